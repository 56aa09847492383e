"""`runlink runs` and `runlink show`."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

import click

from runlink.answers import runs as answers
from runlink.answers.ask import ask
from runlink.answers.runs import ListedRun, RunTree
from runlink.cli.output import at_option, json_option, plain, print_json
from runlink.core.checks import Check
from runlink.core.wording import listing, one_line, span
from runlink.store.reads.runs import Run

_SCREENFUL = 50
_SHORT_TOOLS = {"great_expectations": "gx"}
_MARKS = {
    "succeeded": ("✓", "green"),
    "passed": ("✓", "green"),
    "failed": ("✗", "red"),
    "warned": ("!", "yellow"),
    "errored": ("?", "magenta"),
    "skipped": ("-", None),
    "aborted": ("-", "yellow"),
    "running": ("…", "cyan"),
}


@click.command()
@click.argument("job", required=False)
@click.argument("dag_run", required=False)
@click.option("--limit", type=click.IntRange(1), help=f"How many. Default: {_SCREENFUL}; all with --json.")
@at_option
@json_option
def runs(job: str | None, dag_run: str | None, limit: int | None, at: datetime | None, as_json: bool) -> None:
    """List runs, newest first.

    JOB is a DAG, `dag.task`, or a dbt node's name. DAG_RUN is Airflow's run ID or a logical date, and may stand alone.
    """
    if as_json:
        return print_json(ask(answers.runs, job, limit, at, dag_run))
    shown = limit or _SCREENFUL
    found = ask(answers.runs, job, shown + 1, at, dag_run)
    if not found:
        return print(
            "No runs yet. Run a DAG, or load events with `runlink ingest`; `runlink doctor` checks the set-up."
        )
    heading = f"{'RUN':<36}  {'STARTED (UTC)':<19}  {'TOOK':>8}  {'OUTCOME':<9}  {'COMMIT':<7}  JOB"
    lines = [click.style(heading, bold=True)]
    lines += [
        f"{one_line(run.run_id):<36}  {run.started_at:%Y-%m-%d %H:%M:%S}  {_duration(run):>8}  "
        + _coloured(f"{run.outcome:<9}", run.outcome)
        + one_line(f"  {(run.git_sha or '')[:7]:<7}  {run.job}")
        + _airflows_words(run)
        for run in found[:shown]
    ]
    if len(found) > shown:
        lines.append(_dim("There are older runs: raise --limit."))
    return click.echo("\n".join(lines))


@click.command()
@click.argument("dag", nargs=-1, metavar="[DAG]")
@click.argument("run_id")
@json_option
def show(dag: tuple[str, ...], run_id: str, as_json: bool) -> None:
    """Show a run as a tree of tasks, models and commits, then the checks on each table.

    RUN_ID is a run's ID, or the start of it. For a DAG run it may be Airflow's ID, or the logical date.
    """
    if len(dag) > 1:
        raise click.UsageError("Give one run, after at most one DAG. Quote a date that holds a space.")
    top = ask(answers.show, run_id, dag[0] if dag else None)
    if as_json:
        return print_json(top)
    lines = [_headline(top) + _dim(f"  {top.started_at:%Y-%m-%d %H:%M:%S} UTC  {top.run_id}"), *_branches(top, "")]
    for table, checks in _checks_by_table(top).items():
        lines += ["", click.style(one_line(table), bold=True), *_check_lines(checks)]
    return click.echo("\n".join(lines))


def _branches(run: RunTree, indent: str) -> Iterator[str]:
    """Rich's tree would take a millisecond for each run."""
    branches: list[list[str] | RunTree] = [*_notes(run), *run.children]
    for left, branch in zip(range(len(branches), 0, -1), branches, strict=True):
        fork, trunk = ("├── ", "│   ") if left > 1 else ("└── ", "    ")
        if isinstance(branch, RunTree):
            yield indent + fork + _headline(branch)
            yield from _branches(branch, indent + trunk)
        else:
            yield from (indent + (trunk if number else fork) + line for number, line in enumerate(branch))


def _notes(run: RunTree) -> Iterator[list[str]]:
    if words := _airflows_words(run):
        yield [_dim("Airflow:") + words]
    if run.message:
        yield [_coloured(line, run.outcome) for line in plain(_first_lines(run.message)).split("\n")]
    for output in run.outputs:
        name = listing(output.parts) if output.parts else output.name
        yield [_dim(f"→ {name}" + ("" if output.row_count is None else f" ({output.row_count:,} rows)"))]
    for table in run.checked:
        yield [_dim(f"checked {table.name}: {_tally(table.checks)}")]
    if "log" in run.links and run.outcome == "failed":
        yield [_dim(f"log: {run.links['log']}")]
    for folder in sorted({url.rpartition("/")[0] or url for label, url in run.links.items() if label != "log"}):
        yield [_dim(f"artifacts: {folder}")]


def _airflows_words(run: ListedRun) -> str:
    if not (found := run.airflow):
        return ""
    date = found.logical_date and f"for {found.logical_date:%Y-%m-%d %H:%M:%S}"
    trigger = " by ".join(filter(None, [found.run_type, listing(found.triggered_by)]))
    return "".join(f"  {_dim(words)}" for words in (found.dag_run_id, date, trigger) if words)


def _dim(text: str) -> str:
    return click.style(one_line(text), dim=True)


def _coloured(text: str, outcome: str) -> str:
    return click.style(text, fg=_MARKS[outcome][1], dim=outcome == "skipped" or None)


def _headline(run: RunTree) -> str:
    name = run.job + ("" if run.map_index is None else f"[{run.map_index}]")
    notes = [
        f"try {run.try_number}" if (run.try_number or 1) > 1 else "",
        run.outcome if run.outcome != "succeeded" else "",
        _duration(run),
        f"@{run.git_sha[:7]}" if run.git_sha else "",
    ]
    mark = _coloured(_MARKS[run.outcome][0], run.outcome)
    return f"{mark} {click.style(one_line(name), bold=True)}" + one_line("".join(f"  {n}" for n in notes if n))


def _checks_by_table(top: RunTree) -> dict[str, list[Check]]:
    tables: dict[tuple[str, str], list[Check]] = {}
    for run in top.walk():
        for table in run.checked:
            tables.setdefault((table.name, table.namespace), []).extend(table.checks)
    namesakes = Counter(name for name, _ in tables)
    titled = {
        f"Checks on {name if namesakes[name] == 1 else f'{namespace}#{name}'}": checks
        for (name, namespace), checks in sorted(tables.items())
    }
    others = [check for run in top.walk() for check in run.other_checks]
    return titled | ({"Checks on no known table": others} if others else {})


def _check_lines(checks: list[Check]) -> list[str]:
    tools = [_SHORT_TOOLS.get(check.tool or "", check.tool or "") for check in checks]
    width = max(map(len, tools), default=0)
    lines = []
    for check, tool in zip(checks, tools, strict=True):
        name = (check.name or check.assertion).removeprefix(f"{check.suite}.")
        what = f"{check.assertion}({', '.join(check.columns)})" if check.columns else name
        facts = {"expected ": check.expected, "got ": check.actual, "": check.message and _first_lines(check.message)}
        detail = "; ".join(label + value for label, value in facts.items() if value and check.outcome != "passed")
        rest = f"  {tool:<{width}}  {what}{f' [{check.batch}]' if check.batch else ''}  {detail}"
        verdict = _coloured(f"  {_MARKS[check.outcome][0]} {check.outcome:<7}", check.outcome)
        lines.append(verdict + one_line(rest).rstrip())
    return lines


def _tally(checks: list[Check]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(Counter(c.outcome for c in checks).items()))


def _first_lines(message: str) -> str:
    return "\n".join(message.strip().splitlines()[:4])[:600]


def _duration(run: Run) -> str:
    return span(run.ended_at - run.started_at) if run.ended_at else ""
