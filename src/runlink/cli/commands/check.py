"""`runlink check`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from runlink.answers.check import gate
from runlink.answers.check.approvals import DEFAULT_PATH
from runlink.cli.output import PATH, Format, format_option, json_option, print_json
from runlink.core.wording import one_line, some
from runlink.render import check as views
from runlink.render import impact as impact_views

_AFFECTED_SHOWN = 50
_COLOURS = {"blocked": "red", "approved": "green"}


@click.command()
@click.option("--base", type=PATH, metavar="DIR", required=True, help="dbt's target folder before the change.")
@click.option("--head", type=PATH, metavar="DIR", required=True, help="dbt's target folder after it.")
@click.option(
    "--approvals", type=PATH, metavar="FILE", help=f"Signed-off changes. By default {DEFAULT_PATH}, if there."
)
@click.option("--catalog", type=PATH, metavar="FILE", help="In place of the `catalog` setting.")
@click.option("--protect", multiple=True, metavar="PATTERN", help="Guard these datasets as if tier 0. Repeatable.")
@click.option("--namespace", metavar="NS", help="The warehouse's OpenLineage namespace.")
@format_option(Format.text)
@json_option
def check(
    base: Path,
    head: Path,
    approvals: Path | None,
    catalog: Path | None,
    protect: tuple[str, ...],
    namespace: str | None,
    form: Format,
    as_json: bool,
) -> None:
    """Compare two versions of a dbt project. Exit 1 if a change would reach tier-0 or protected data unapproved."""
    verdict = gate.check(base, head, approvals=approvals, catalog=catalog, protect=protect, namespace=namespace)
    if as_json or form == Format.json:
        print_json(verdict)
    else:
        click.echo(views.markdown(verdict) if form == Format.markdown else "\n".join(_report(verdict, approvals)))
    sys.exit(1 if verdict.blocked else 0)


def _report(verdict: gate.Verdict, approvals: Path | None) -> Iterator[str]:
    yield click.style(views.headline(verdict), fg="red" if verdict.blocked else "green", bold=True)
    sections = {
        "Changes": list(_changes(verdict)),
        "Affected": list(_affected(verdict)),
        "Also read by": list(map(one_line, verdict.readers)),
        "Owners": [one_line(impact_views.contact_in_words(contact)) for contact in verdict.contacts],
        "Notes": list(map(one_line, verdict.notes)),
    }
    for title, lines in sections.items():
        if lines:
            yield "\n" + click.style(title, bold=True)
            yield from (f"  {line}" for line in lines)
    if verdict.blocked:
        yield f"\nTo approve, fill this in and add it to {approvals or DEFAULT_PATH}:\n"
        yield views.approval_to_fill(verdict)


def _changes(verdict: gate.Verdict) -> Iterator[str]:
    for change in verdict.changes:
        yield one_line(f"{change.kind:<8}  {views.subject(change)}: {views.description(change)}")
        if change.guarded:
            needs = f"; needs {', '.join(change.needs)}" if change.needs else ""
            status = click.style(f"{change.status} {change.id}", fg=_COLOURS[change.status])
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
            f"owner {some(node.owners)}" if node.owners else "",
        ]
        yield one_line("  ".join(filter(None, facts)))
    if len(verdict.affected) > _AFFECTED_SHOWN:
        yield f"and {len(verdict.affected) - _AFFECTED_SHOWN:,} more, which --json lists"
