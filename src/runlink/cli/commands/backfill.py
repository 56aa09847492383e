"""`runlink backfill`."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from itertools import groupby

import click

from runlink.answers import backfill as answers
from runlink.answers.ask import ask
from runlink.answers.backfill import Backfill
from runlink.cli.output import at_option, json_option, print_json, time_option
from runlink.core.wording import count, exact, listing, moment, one_line, span
from runlink.lineage.audience import labels


@click.command()
@click.argument("dataset")
@time_option("--since", "When it became wrong. Not needed for an incident.")
@time_option("--until", "When it was right again.")
@at_option
@json_option
def backfill(dataset: str, since: datetime | None, until: datetime | None, at: datetime | None, as_json: bool) -> None:
    """List what was built from bad data, and the commands that rebuild it. Runs nothing.

    DATASET is the one that was wrong, or an incident's ID.
    """
    answer = ask(answers.backfill, dataset, since, until, at)
    if as_json:
        return print_json(answer)
    return print("\n".join(map(one_line, _report(answer, since is not None))))


def _report(answer: Backfill, is_by_hand: bool) -> Iterator[str]:
    period = f"from {moment(answer.since)}" + (f" to {moment(answer.until)}" if answer.until else " on")
    name = answer.dataset.partition("#")[2]
    is_done = not (answer.jobs or answer.commands or any(it.is_current or not it.run_id for it in answer.versions))
    versions = f": {count(len(answer.versions), 'version')} {'replaced' if is_done else 'to replace'}"
    yield f"Taking {name} as wrong {period}{versions if answer.versions else ''}."
    current = {version.dataset for version in answer.versions if version.is_still_wrong}
    for dataset, number in Counter(version.dataset for version in answer.versions).items():
        yield f"  {dataset.partition('#')[2]}: {count(number, 'version')}{', still wrong now' * (dataset in current)}"
    if not answer.until and answer.dataset not in current and is_by_hand:
        yield "No check shows when it was right again, so every version since is counted, repaired or not."
        if answer.clear_since:
            yield f"If its rebuild after the last failed check was the fix, add --until {exact(answer.clear_since)}"
        else:
            yield "If it has been fixed, give that time with --until."
    if answer.consumers:
        yield f"Shown in: {listing(labels(answer.consumers), 6)}"
    if hidden := sum(version.run_id is None for version in answer.versions):
        yield f"{hidden} of them come from runs that you may not read, and are missing below."
    yield from answer.advice
    if answer.jobs:
        yield from ("", f"Rerun in this order, in about {span(timedelta(seconds=answer.estimated_seconds))}:")
    for number, job in enumerate(answer.jobs, 1):
        dates = listing([f"{date:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for date in job.logical_dates], 4)
        took = span(timedelta(seconds=job.estimated_seconds))
        label = f"{job.job} (checks)" if job.only_checks else job.job
        yield f"  {number}. {label}  {count(job.runs, 'run')}, {took}{dates and f'  for {dates}'}"
    yield from _commands(answer)
    if answer.days:
        yield from ("", "By the figures:")
    for it in answer.days:
        earlier = ", and earlier days that are not measured" if it.and_earlier else ""
        parts = [f"wrong {_days(it.wrong)}{earlier}"] if it.wrong else []
        parts += [f"right again {_days(it.right_again)}"] if it.right_again else []
        yield f"  {it.dataset.partition('#')[2]}: {'; '.join(parts)}"


def _commands(answer: Backfill) -> Iterator[str]:
    if answer.commands:
        yield from ("", f"{'Run' if answer.until else 'Fix the cause, then run'} these, letting each finish first:")
    elif not answer.jobs and not answer.advice:
        yield "Nothing is left to rebuild."
    yield from (f"  {command}" for command in answer.commands)
    if any(command.startswith("curl") for command in answer.commands):
        yield "In place of curl, clear those tasks in Airflow's UI, with the latest bundle version if it offers that."
        yield "For curl, set AIRFLOW_URL, and AIRFLOW_TOKEN to a token from its /auth/token."
    if any(command.startswith("runlink dbt") for command in answer.commands):
        yield "Run dbt in its project, with the target, variables and Runlink settings of the usual build."
    else:
        for project, command in answer.dbt.items():
            heading = f"Or only the dbt models, in project {project or 'unknown'} with its usual target:"
            yield from ("", heading, f"  {command}")
    if names := [name.partition("#")[2] for name in answer.cannot_rebuild]:
        yield f"dbt cannot replace the old rows of {listing(names)}. Correct them by hand, then accept the incident."


def _days(days: list[date]) -> str:
    runs = ([day for _, day in run] for _, run in groupby(enumerate(days), lambda it: it[1].toordinal() - it[0]))
    return listing([f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs], 6)
