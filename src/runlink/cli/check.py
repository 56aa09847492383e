"""`runlink check`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from runlink.answers import impact_views
from runlink.answers.check import gate, views
from runlink.answers.check.approvals import DEFAULT_PATH
from runlink.answers.markup import one_line
from runlink.cli.output import AsJson, Format, print_json

_AFFECTED_SHOWN = 50
_COLOURS = {"blocked": "red", "approved": "green"}


def check(
    base: Annotated[Path, typer.Option(help="dbt's target folder before the change.", metavar="DIR")],
    head: Annotated[Path, typer.Option(help="dbt's target folder after it.", metavar="DIR")],
    approvals: Annotated[
        Path | None, typer.Option(help=f"Signed-off changes. By default {DEFAULT_PATH}, if there.", metavar="FILE")
    ] = None,
    catalog: Annotated[Path | None, typer.Option(help="In place of the `catalog` setting.", metavar="FILE")] = None,
    protect: Annotated[
        list[str] | None, typer.Option(help="Guard these datasets as if tier 0. Repeatable.", metavar="PATTERN")
    ] = None,
    namespace: Annotated[str | None, typer.Option(help="The warehouse's OpenLineage namespace.", metavar="NS")] = None,
    form: Annotated[Format, typer.Option("--format", case_sensitive=False, help="What to print.")] = Format.text,
    as_json: AsJson = False,
) -> None:
    """Compare two versions of a dbt project. Exit 1 if a change would reach tier-0 or protected data unapproved."""
    verdict = gate.check(base, head, approvals=approvals, catalog=catalog, protect=protect or (), namespace=namespace)
    if as_json or form == Format.json:
        print_json(verdict)
    else:
        typer.echo(views.markdown(verdict) if form == Format.markdown else "\n".join(_report(verdict, approvals)))
    raise typer.Exit(1 if verdict.blocked else 0)


def _report(verdict: gate.Verdict, approvals: Path | None) -> Iterator[str]:
    yield typer.style(views.headline(verdict), fg="red" if verdict.blocked else "green", bold=True)
    sections = {
        "Changes": list(_changes(verdict)),
        "Affected": list(_affected(verdict)),
        "Also read by": list(map(one_line, verdict.readers)),
        "Owners": [one_line(impact_views.contact_in_words(contact)) for contact in verdict.contacts],
        "Notes": list(map(one_line, verdict.notes)),
    }
    for title, lines in sections.items():
        if lines:
            yield "\n" + typer.style(title, bold=True)
            yield from (f"  {line}" for line in lines)
    if verdict.blocked:
        yield f"\nTo approve, fill this in and add it to {approvals or DEFAULT_PATH}:\n"
        yield views.approval_to_fill(verdict)


def _changes(verdict: gate.Verdict) -> Iterator[str]:
    for change in verdict.changes:
        yield one_line(f"{change.kind:<8}  {views.subject(change)}: {views.description(change)}")
        if change.guarded:
            needs = f"; needs {', '.join(change.needs)}" if change.needs else ""
            status = typer.style(f"{change.status} {change.id}", fg=_COLOURS[change.status])
            yield f"{'':<10}{status}: " + one_line(f"reaches {views.guarded_names(change)}{needs}")


def _affected(verdict: gate.Verdict) -> Iterator[str]:
    names = impact_views.labels(verdict.affected)
    for node in verdict.affected[:_AFFECTED_SHOWN]:
        columns = impact_views.columns_in_words(node)
        facts = [
            names[node.id],
            f"[{columns}]" if columns else "",
            "" if node.kind == "table" else node.kind,
            "" if node.tier is None else f"tier {node.tier}",
            "protected" if node.protected else "",
            f"owner {impact_views.some(node.owners)}" if node.owners else "",
        ]
        yield one_line("  ".join(filter(None, facts)))
    if len(verdict.affected) > _AFFECTED_SHOWN:
        yield f"and {len(verdict.affected) - _AFFECTED_SHOWN:,} more, which --json lists"
