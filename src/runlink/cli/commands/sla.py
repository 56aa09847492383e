"""`runlink sla`."""

import sys
from collections import Counter
from collections.abc import Iterator
from datetime import datetime

import click

from runlink.answers import sla as answers
from runlink.answers.ask import ask
from runlink.answers.sla import Deadline
from runlink.cli.output import at_option, json_option, print_json, time_option
from runlink.core.wording import listing, moment, one_line
from runlink.lineage.audience import labels
from runlink.render.impact import contact_in_words

_COLOURS = {"missed": "red", "late": "yellow", "pending": "cyan", "met": "green"}
_BREACHES = ("missed", "late")


@click.command()
@click.argument("dataset", required=False)
@at_option
@time_option("--since", "Report the record from this time on.")
@json_option
def sla(dataset: str | None, at: datetime | None, since: datetime | None, as_json: bool) -> None:
    """Say whether each dataset was ready, and good, by its deadline. Exits 1 if one was not.

    With a DATASET, only that one.
    """
    found = ask(answers.sla, dataset, at, since)
    if as_json:
        print_json(found)
    elif not found:
        print("No deadline fell in that period." if since else "No known dataset has an `sla` in the catalog.")
    else:
        click.echo("\n".join(_record(found) if since else _standings(found)))
    sys.exit(any(it.status in _BREACHES for it in found))


def _standings(found: list[Deadline]) -> Iterator[str]:
    width = max(len(it.name) for it in found)
    for it in sorted(found, key=lambda it: (list(_COLOURS).index(it.status), it.tier != 0)):
        yield _line(it, f"{it.name:<{width}}  ")
        if it.affected:
            yield one_line(f"{'':<9}affects {listing(labels(it.affected), 6)}")
        if it.status == "missed" and it.owners:
            yield one_line(f"{'':<9}tell {', '.join(map(contact_in_words, it.owners))}")


def _record(found: list[Deadline]) -> Iterator[str]:
    by_rule: dict[tuple[str, str], list[Deadline]] = {}
    for it in found:
        by_rule.setdefault((it.dataset, it.rule), []).append(it)
    for (_, rule), deadlines in by_rule.items():
        counts = Counter(it.status for it in deadlines)
        judged = len(deadlines) - counts["pending"]
        share = f" ({counts['met'] / judged:.0%})" if judged else ""
        yield click.style(one_line(f"{deadlines[0].name} {rule}: met {counts['met']} of {judged}{share}"), bold=True)
        yield from (f"  {_line(it, '')}" for it in deadlines if it.status in _BREACHES)


def _line(it: Deadline, name: str) -> str:
    due = f"due {moment(it.deadline)}" if it.deadline else "no good version"
    return click.style(f"{it.status:<9}", fg=_COLOURS[it.status]) + one_line(f"{name}{due}  {it.detail}").rstrip()
