"""`runlink backfill`."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

import click

from runlink.answers import backfill as answers
from runlink.answers.ask import ask
from runlink.answers.backfill import Backfill
from runlink.cli.output import at_option, json_option, print_json, time_option
from runlink.core.wording import count, exact, listing, moment, one_line, span


@click.command()
@click.argument("dataset")
@time_option("--since", "When it became wrong.", required=True)
@time_option("--until", "When it was right again.")
@at_option
@json_option
def backfill(dataset: str, since: datetime, until: datetime | None, at: datetime | None, as_json: bool) -> None:
    """List what was built from bad data, and the commands that rebuild it. Runs nothing.

    DATASET is the one that was wrong.
    """
    answer = ask(answers.backfill, dataset, since, until, at)
    if as_json:
        return print_json(answer)
    return print("\n".join(map(one_line, _report(answer))))


def _report(answer: Backfill) -> Iterator[str]:
    period = f"from {moment(answer.since)}" + (f" to {moment(answer.until)}" if answer.until else " on")
    name = answer.dataset.partition("#")[2]
    yield f"Taking {name} as wrong {period}: {count(len(answer.versions), 'version')} to replace."
    current = {version.dataset for version in answer.versions if version.is_still_wrong}
    for dataset, number in Counter(version.dataset for version in answer.versions).items():
        yield f"  {dataset.partition('#')[2]}: {count(number, 'version')}{', still wrong now' * (dataset in current)}"
    if not answer.until and answer.dataset not in current:
        yield "No check shows when it was right again, so every version since is counted, repaired or not."
        if answer.clear_since:
            yield f"If its rebuild after the last failed check was the fix, add --until {exact(answer.clear_since)}"
        else:
            yield "If it has been fixed, give that time with --until."
    if answer.consumers:
        yield f"Shown in: {listing([it.label for it in answer.consumers], 6)}"
    if hidden := sum(version.run_id is None for version in answer.versions):
        yield f"{hidden} of them come from runs that you may not read, and are missing below."
    if answer.jobs:
        yield from ("", f"Rerun in this order, in about {span(timedelta(seconds=answer.estimated_seconds))}:")
    for number, job in enumerate(answer.jobs, 1):
        dates = listing([f"{date:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for date in job.logical_dates], 4)
        took = span(timedelta(seconds=job.estimated_seconds))
        label = f"{job.job} (checks)" if job.only_checks else job.job
        yield f"  {number}. {label}  {count(job.runs, 'run')}, {took}{dates and f'  for {dates}'}"
    if answer.airflow:
        yield from ("", "With Airflow, letting each finish first:", *(f"  {command}" for command in answer.airflow))
    if any(command.startswith("curl") for command in answer.airflow):
        yield "For curl, set AIRFLOW_URL, and AIRFLOW_TOKEN to a token from its /auth/token."
    for project, command in answer.dbt.items():
        yield from ("", f"With dbt, in {project or 'its project'} (incremental models need --full-refresh):")
        yield f"  {command}"
