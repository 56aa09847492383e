"""`runlink runs` and `runlink show`."""

from collections import Counter
from typing import Annotated

import typer
from rich.text import Text
from rich.tree import Tree

from runlink.answers import runs as answers
from runlink.answers.ask import ask
from runlink.answers.runs import RunTree
from runlink.cli.output import AsJson, At, console, plain, print_json
from runlink.core.checks import Check
from runlink.store.reads.runs import Run

_SCREENFUL = 50
_SHORT_TOOLS = {"great_expectations": "gx"}
_MARKS = {
    "succeeded": ("✓", "green"),
    "passed": ("✓", "green"),
    "failed": ("✗", "red"),
    "warned": ("!", "yellow"),
    "errored": ("?", "magenta"),
    "skipped": ("-", "dim"),
    "aborted": ("-", "yellow"),
    "running": ("…", "cyan"),
}


def runs(
    job: Annotated[str | None, typer.Argument(help="A DAG, `dag.task`, or a dbt node's name.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help=f"How many. Default: {_SCREENFUL}; all with --json.")] = None,
    at: At = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    if as_json:
        return print_json(ask(answers.runs, job, limit, at))
    shown = limit or _SCREENFUL
    found = ask(answers.runs, job, shown + 1, at)
    if not found:
        return print(
            "No runs yet. Run a DAG, or load events with `runlink ingest`; `runlink doctor` checks the set-up."
        )
    lines = [Text(f"{'RUN':<36}  {'STARTED (UTC)':<19}  {'TOOK':>8}  {'OUTCOME':<9}  {'COMMIT':<7}  JOB", "bold")]
    lines += [
        Text.assemble(
            f"{plain(run.run_id):<36}  {run.started_at:%Y-%m-%d %H:%M:%S}  {_duration(run):>8}  ",
            (f"{run.outcome:<9}", _MARKS[run.outcome][1]),
            plain(f"  {(run.git_sha or '')[:7]:<7}  {run.job}"),
        )
        for run in found[:shown]
    ]
    if len(found) > shown:
        lines.append(Text("There are older runs: raise --limit.", "dim"))
    return console().print(Text("\n").join(lines), soft_wrap=True)


def show(
    run_id: Annotated[str, typer.Argument(help="A run's ID, or the start of it.")], as_json: AsJson = False
) -> None:
    """Show a run as a tree of tasks, models and commits, then the checks on each table."""
    top = ask(answers.show, run_id)
    if as_json:
        return print_json(top)
    screen = console()
    tree = Tree(_headline(top) + Text(f"  {top.started_at:%Y-%m-%d %H:%M:%S} UTC  {plain(top.run_id)}", "dim"))
    _grow(tree, top)
    screen.print(tree)
    for table, checks in _checks_by_table(top).items():
        screen.print(Text("\n").join([Text(), Text(plain(table), "bold"), *_check_lines(checks)]))
    return None


def _grow(tree: Tree, run: RunTree) -> None:
    if run.message:
        tree.add(Text(plain(_first_lines(run.message)), _MARKS[run.outcome][1]))
    for output in run.outputs:
        rows = "" if output.row_count is None else f" ({output.row_count:,} rows)"
        tree.add(Text(plain(f"→ {output.name}{rows}"), "dim"))
    for table in run.checked:
        tree.add(Text(plain(f"checked {table.name}: {_tally(table.checks)}"), "dim"))
    if "log" in run.links and run.outcome == "failed":
        tree.add(Text(plain(f"log: {run.links['log']}"), "dim"))
    for folder in sorted({url.rpartition("/")[0] or url for label, url in run.links.items() if label != "log"}):
        tree.add(Text(plain(f"artifacts: {folder}"), "dim"))
    for child in run.children:
        _grow(tree.add(_headline(child)), child)


def _headline(run: RunTree) -> Text:
    mark, style = _MARKS[run.outcome]
    name = run.job + ("" if run.map_index is None else f"[{run.map_index}]")
    notes = [
        f"try {run.try_number}" if (run.try_number or 1) > 1 else "",
        run.outcome if run.outcome != "succeeded" else "",
        _duration(run),
        f"@{run.git_sha[:7]}" if run.git_sha else "",
    ]
    return Text.assemble((f"{mark} ", style), (plain(name), "bold"), plain("".join(f"  {n}" for n in notes if n)))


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


def _check_lines(checks: list[Check]) -> list[Text]:
    tools = [_SHORT_TOOLS.get(check.tool or "", check.tool or "") for check in checks]
    width = max(map(len, tools), default=0)
    lines = []
    for check, tool in zip(checks, tools, strict=True):
        mark, style = _MARKS[check.outcome]
        name = (check.name or check.assertion).removeprefix(f"{check.suite}.")
        what = f"{check.assertion}({', '.join(check.columns)})" if check.columns else name
        facts = {"expected ": check.expected, "got ": check.actual, "": check.message and _first_lines(check.message)}
        detail = "; ".join(label + value for label, value in facts.items() if value and check.outcome != "passed")
        rest = f"  {tool:<{width}}  {what}{f' [{check.batch}]' if check.batch else ''}  {detail}"
        lines.append(Text.assemble((f"  {mark} {check.outcome:<7}", style), plain(rest.rstrip())))
    return lines


def _tally(checks: list[Check]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(Counter(c.outcome for c in checks).items()))


def _first_lines(message: str) -> str:
    return "\n".join(message.strip().splitlines()[:4])[:600]


def _duration(run: Run) -> str:
    if run.ended_at is None:
        return ""
    seconds = max(0, (run.ended_at - run.started_at).total_seconds())
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes = int(seconds // 60)
    return f"{minutes}m{int(seconds % 60):02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
