"""A verdict in words, and as a pull-request comment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from runlink.answers.check.approvals import DEFAULT_PATH, blank_entry
from runlink.answers.check.gate import Judged, Verdict
from runlink.core.wording import count, listing, some
from runlink.render import impact
from runlink.render.markup import code, escape, fenced, table

# GitHub refuses a longer comment than 65,536 characters.
MAX_COMMENT_LENGTH = 60_000
_MOST_ROWS = 100


def headline(verdict: Verdict) -> str:
    if not verdict.changes:
        return "Passed: no changes."
    statuses = Counter(change.status for change in verdict.changes)
    total = count(len(verdict.changes), "change")
    if verdict.blocked:
        return f"Blocked: {statuses['blocked']:,} of {total} would reach tier-0 or protected data without approval."
    if statuses["approved"]:
        return f"Passed: {total}, {statuses['approved']:,} approved."
    return f"Passed: {total}, and no tier-0 or protected data is at risk."


def subject(change: Judged) -> str:
    return change.name + (f".{change.column}" if change.column else "")


def description(change: Judged) -> str:
    macros = f" (the model uses the edited macro {listing(change.macros, 3)})" if change.macros else ""
    breaks = f"; still read by {listing(change.breaks, 3)}, which will fail to build" if change.breaks else ""
    return change.detail.rstrip(".") + macros + breaks


def guarded_names(change: Judged) -> str:
    return listing([name.partition("#")[2] for name in change.guarded], 3)


def approval_to_fill(verdict: Verdict, most: int | None = None) -> str:
    return blank_entry([change.id for change in verdict.changes if change.status == "blocked"][:most])


def markdown(verdict: Verdict) -> str:
    rows = _MOST_ROWS
    while len(text := "\n\n".join(_blocks(verdict, rows))) > MAX_COMMENT_LENGTH and rows:
        rows //= 2
    return text


def _blocks(verdict: Verdict, rows: int) -> Iterator[str]:
    yield f"### Runlink check\n\n**{headline(verdict)}**"
    yield from (f"> {escape(note[:1000])}" for note in verdict.notes)
    if verdict.changes:
        headings = ["Change", "Kind", "What", "Reaches", "Status", "ID"]
        yield table(headings, map(_change_row, verdict.changes[:rows]))
    if verdict.affected:
        nodes = {node.id: node for node in verdict.affected}
        names = impact.labels(verdict.affected)
        cells = (
            [
                code(names[node.id]),
                escape(node.kind),
                ", ".join([*([] if node.tier is None else [str(node.tier)]), *["protected"] * node.protected]),
                escape(some(node.owners)),
                escape(impact.columns_in_words(node)),
                code(impact.short_path(node, nodes, names, "→")) if node.parent else "changed",
            ]
            for node in verdict.affected[:rows]
        )
        yield table(["Affected", "Kind", "Tier", "Owners", "Columns", "Path"], cells)
    if max(len(verdict.changes), len(verdict.affected)) > rows:
        yield f"Each table stops after {count(rows, 'row')}. `--json` lists all {len(verdict.affected):,} datasets."
    if verdict.readers and rows:
        yield f"**Also read by:** {listing([code(job) for job in verdict.readers], 30)}"
    if verdict.contacts and rows:
        yield f"**Owners:** {listing([escape(impact.contact_in_words(contact)) for contact in verdict.contacts], 30)}"
    if verdict.blocked:
        yield f"To approve, fill this in and add it to `{DEFAULT_PATH}`:"
        yield fenced(approval_to_fill(verdict, _MOST_ROWS), "yaml")


def _change_row(change: Judged) -> list[str]:
    status = f"**blocked**: needs {escape(some(change.needs))}" if change.needs else change.status
    reaches = escape(guarded_names(change))
    return [code(subject(change)), change.kind, escape(description(change)), reaches, status, code(change.id)]
