"""`runlink explain` and `runlink search`."""

from collections.abc import Iterator
from datetime import datetime

import click

from runlink.answers import explain as explanations
from runlink.answers import search as searches
from runlink.answers.ask import ask
from runlink.answers.explain.question import DEFAULT_STEPS
from runlink.cli.output import Format, at_option, column_option, format_option, json_option, print_json
from runlink.core.wording import one_line, some
from runlink.lineage.audience import Affected
from runlink.render import explain as views

_DESCRIPTION_LENGTH = 80


@click.command()
@click.argument("dataset")
@column_option("The column to explain.")
@at_option
@click.option("--steps", type=click.IntRange(1), default=DEFAULT_STEPS, help="How many models get their formulas.")
@format_option(Format.text)
@json_option
def explain(dataset: str, column: str | None, at: datetime | None, steps: int, form: Format, as_json: bool) -> None:
    """Show how a column or a metric is calculated, or what a table is.

    DATASET is NAMESPACE#NAME, or a unique ending of the name.
    """
    answer = ask(explanations.explain, dataset, column, at, steps)
    if as_json or form == Format.json:
        return print_json(answer)
    return click.echo(views.markdown(answer) if form == Format.markdown else views.text(answer))


@click.command()
@click.argument("text", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1, searches.MOST), default=10, help="The most of each kind to list.")
@json_option
def search(text: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Find tables, columns, metrics, jobs and owners by name, description or tag."""
    answer = ask(searches.search, " ".join(text), limit)
    return print_json(answer) if as_json else click.echo("\n".join(map(one_line, _hits(answer))))


def _hits(answer: searches.Search) -> Iterator[str]:
    def line(name: str, dataset: Affected, *more: str | None) -> str:
        tier = None if dataset.tier is None else f"tier {dataset.tier}"
        kind = None if dataset.kind == "table" else dataset.kind
        return "  ".join(filter(None, (name, *more, kind, tier, some([owner.name for owner in dataset.owners]))))

    def about(key: str) -> str | None:
        said = answer.descriptions.get(key)
        return said and f'"{said[:_DESCRIPTION_LENGTH]}{"..." * (len(said) > _DESCRIPTION_LENGTH)}"'

    def named(dataset: Affected) -> str:
        twins = sum(it.name == dataset.name for it in {it.dataset: it for it in every}.values())
        return dataset.dataset if twins > 1 else dataset.name

    every = [*answer.datasets, *answer.described, *answer.owned, *(hit.dataset for hit in answer.columns)]
    sections = {
        "Datasets": [line(named(it), it) for it in answer.datasets],
        "Columns": [line(f"{named(it.dataset)}.{it.column}", it.dataset, it.type) for it in answer.columns],
        "By description": [line(named(it), it, about(it.dataset)) for it in answer.described],
        "By owner or tag": [line(named(it), it) for it in answer.owned],
        "Jobs": [it.name for it in answer.jobs],
    }
    if answer.corrected:
        yield f"Nothing matches {answer.query!r}. These match {answer.corrected!r}."
    for title, lines in sections.items():
        yield from ([title, *(f"  {it}" for it in lines)] if lines else ())
    if not any(sections.values()):
        yield f"Nothing matches {answer.query!r}."
    elif answer.truncated:
        yield "There is more. Add a word, or raise --limit."
