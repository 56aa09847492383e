"""An impact answer in words, as Markdown and as Mermaid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from runlink.answers.impact import Impact, Node, path_to
from runlink.core.wording import count, listing, some
from runlink.lineage.audience import Contact
from runlink.render.markup import code, escape, mermaid_label, table

# GitHub takes a comment of 65,536 characters, and draws a diagram of 500 edges.
MARKDOWN_ROWS = 100
MERMAID_NODES = 200
MERMAID_EDGES = 450


def subject(answer: Impact) -> str:
    return answer.start.name + (f".{answer.column}" if answer.column else "")


def summary(answer: Impact) -> str:
    """The rest of a sentence that starts with the subject."""
    when = f" as of {answer.at.isoformat()}" if answer.at else ""
    if not answer.datasets and not answer.jobs:
        return f"has nothing known {answer.direction} of it{when}."
    critical = sum(node.tier == 0 for node in answer.datasets)
    dashboards = sum(node.kind == "dashboard" for node in answer.datasets)
    among = [*([f"{critical:,} tier 0"] if critical else []), *([count(dashboards, "dashboard")] if dashboards else [])]
    detail = f" ({', '.join(among)})" if among else ""
    return (
        f"{'reaches' if answer.direction == 'downstream' else 'comes from'} {'at least ' if answer.truncated else ''}"
        f"{count(len(answer.datasets), 'dataset')}{detail}"
        f" and {count(len(answer.jobs), 'job')}{when}."
    )


def labels(nodes: Iterable[Node]) -> dict[str, str]:
    """Names by ID, with the namespace only where two would look the same."""
    listed = list(nodes)
    namesakes = Counter(node.name for node in listed)
    return {node.id: node.name if namesakes[node.name] == 1 else node.id for node in listed}


def columns_in_words(node: Node) -> str:
    if node.only_named:
        return "all columns: its SQL names the column without using it"
    if node.by_table:
        return "columns unknown" + (f", at least {some(node.columns)}" if node.columns else "")
    return "all columns" if node.rows else some(node.columns)


def checks_in_words(node: Node) -> str:
    outcomes = [check.outcome for check in node.checks if check.outcome != "passed"]
    others = ", ".join([f"{outcomes.count(it)} {it}" for it in sorted(set(outcomes))])
    return count(len(node.checks), "check") + (f" ({others})" if others else "") if node.checks else ""


def pii_in_words(node: Node) -> str:
    if node.pii is None:
        return ""
    columns = "all columns" if "*" in node.pii.columns else some(node.pii.columns)
    maybe = ("maybe more" if columns else "possible") if node.pii.maybe_more else ""
    return ", ".join(filter(None, (columns, maybe)))


def contact_in_words(contact: Contact) -> str:
    ways = ", ".join(filter(None, (contact.email, contact.slack)))
    return f"{contact.name} ({ways})" if ways else contact.name


def short_path(node: Node, nodes: Mapping[str, Node], names: Mapping[str, str], arrow: str) -> str:
    steps = [names[step.id] for step in path_to(node, nodes)]
    return f" {arrow} ".join(steps if len(steps) <= 7 else [*steps[:3], f"({len(steps) - 6:,} more)", *steps[-3:]])


def arrow_of(answer: Impact) -> str:
    return "→" if answer.direction == "downstream" else "←"


def markdown(answer: Impact) -> str:
    nodes = answer.nodes()
    names = labels(nodes.values())
    rows = [
        {
            "Dataset": code(names[node.id]),
            "Kind": escape(node.kind),
            "Tier": "" if node.tier is None else str(node.tier),
            "Owners": escape(some(node.owners)),
            **({"Columns": escape(columns_in_words(node))} if answer.column else {}),
            **({"PII": escape(pii_in_words(node))} if node.pii else {}),
            "Checks": checks_in_words(node),
            "Evidence": node.evidence,
            "Path": code(short_path(node, nodes, names, arrow_of(answer))),
        }
        for node in answer.datasets[:MARKDOWN_ROWS]
    ]
    left_out = len(answer.datasets) - len(rows)
    jobs = [code(job.name) for job in sorted(answer.jobs, key=lambda job: not job.only_reads)]
    contacts = [escape(contact_in_words(contact)) for contact in answer.contacts]
    blocks = [
        f"{code(subject(answer))} {summary(answer)}",
        *(f"> {escape(note)}" for note in answer.notes),
        table(list(rows[0]), (list(row.values()) for row in rows)) if rows else "",
        f"And {left_out:,} more, which `--json` lists." if left_out else "",
        f"**Jobs:** {listing(jobs, 30)}" if jobs else "",
        f"**Owners:** {listing(contacts, 30)}" if contacts else "",
    ]
    return "\n\n".join(filter(None, blocks))


def mermaid(answer: Impact) -> str:
    nodes = answer.nodes()
    names = labels(nodes.values())
    drawn = {key: f"n{number}" for number, key in enumerate(_worth_drawing(answer, nodes))}
    lines = ["flowchart LR"]
    for key, handle in drawn.items():
        node = nodes[key]
        facts = [
            names[key],
            columns_in_words(node),
            "" if node.tier is None else f"tier {node.tier}",
            some(node.owners),
        ]
        label = "<br>".join(mermaid_label(fact) for fact in facts if fact)
        lines.append(f'  {handle}(["{label}"])' if node.kind == "dashboard" else f'  {handle}["{label}"]')
    arrows: dict[str, None] = {}
    for edge in answer.edges:
        if edge.source in drawn and (edge.target is None or edge.target in drawn):
            line = "-->" if edge.evidence == "observed" else f"-. {edge.evidence} .->"
            end = drawn[edge.target] if edge.target else f'j{len(arrows)}[/"{mermaid_label(edge.job)}"/]'
            arrows[f"  {drawn[edge.source]} {line} {end}"] = None
    lines += islice(arrows, MERMAID_EDGES)
    notes = list(answer.notes)
    if len(drawn) < len(nodes) or len(arrows) > MERMAID_EDGES:
        notes.append(f"Too large to draw whole: the JSON has all {len(answer.datasets):,} datasets and their edges.")
    lines += [f'  note{number}>"{mermaid_label(note)}"]' for number, note in enumerate(notes)]
    lines.append("  style n0 stroke-width:4px")
    lines += [f"  style {handle} stroke:#d33" for key, handle in drawn.items() if nodes[key].tier == 0]
    return "\n".join(lines)


def _worth_drawing(answer: Impact, nodes: Mapping[str, Node]) -> list[str]:
    """The start, then the path to each dataset in order of urgency."""
    chosen = {answer.start.id: None}
    for node in answer.datasets:
        if len(chosen) >= MERMAID_NODES:
            break
        chosen |= dict.fromkeys(step.id for step in path_to(node, nodes))
    return list(islice(chosen, MERMAID_NODES))
