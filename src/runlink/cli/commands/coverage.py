"""`runlink coverage`."""

import gc
import sys

import click

from runlink.answers import coverage as answers
from runlink.answers.ask import ask
from runlink.answers.coverage import Coverage, EdgeFinding
from runlink.cli.output import json_option, print_json
from runlink.core.wording import count, one_line, some

_SHOWN = 20


@click.command()
@click.option("--all", "everything", is_flag=True, help=f"List more than {_SHOWN} findings of a kind.")
@json_option
def coverage(everything: bool, as_json: bool) -> None:
    """Show what the graph cannot prove. Exits 1 if a tier-0 dataset lacks an owner, SLA, check or observed lineage."""
    gc.disable()  # The whole graph is millions of objects, and none is garbage before the command ends.
    answer = ask(answers.coverage)
    if as_json:
        print_json(answer)
    else:
        click.echo(_headline(answer))
        for title, lines in _sections(answer).items():
            if lines:
                shown = lines if everything else lines[:_SHOWN]
                click.secho(f"\n{title} ({len(lines):,})", bold=True)
                click.echo("\n".join(f"  {one_line(line)}" for line in shown))
                if len(shown) < len(lines):
                    click.secho(f"  # and {len(lines) - len(shown):,} more: use --all", dim=True)
    sys.exit(int(answer.failed))


def _headline(answer: Coverage) -> str:
    size = f"{count(answer.datasets, 'dataset')} and {count(answer.edges, 'edge')}."
    if not answer.tier_0:
        return f"{size} None is tier 0: mark the critical ones in the catalog, or with `meta.tier` in dbt."
    return f"{size} Tier 0: {answer.tier_0 - len(answer.unproven):,} of {answer.tier_0:,} fully covered."


def _sections(answer: Coverage) -> dict[str, list[str]]:
    return {
        "Tier 0 with something missing": [f"{it.dataset}  no {', no '.join(it.missing)}" for it in answer.unproven],
        "Not measured": [f"{it.dataset}  {it.reason}" for it in answer.not_measured],
        "Catalog": [f"{it.where}: {it.problem}" for it in answer.catalog],
        "Names that look like one table; if so, paste under `aliases:`": [it.alias for it in answer.lookalikes],
        "Stale edges": list(map(_edge, answer.stale_edges)),
        "Declared, but not observed": list(map(_edge, answer.never_observed)),
        "Observed, but not declared": list(map(_edge, answer.never_declared)),
        "Unknown columns": [
            "  ".join(filter(None, (it.dataset, "any" if "*" in it.columns else some(it.columns), _via(it.job))))
            for it in answer.unknown_columns
        ],
        "Orphans, with no known input or reader": answer.orphans,
    }


def _edge(edge: EdgeFinding) -> str:
    return f"{edge.source or '(outside)'} → {edge.target or '(read only)'}  {_via(edge.job)}".rstrip()


def _via(job: str | None) -> str:
    return f"via {job}" if job else ""
