"""`runlink impact` and `runlink upstream`."""

from collections.abc import Callable, Iterator
from datetime import datetime
from enum import StrEnum

import click

from runlink.answers import impact as answers
from runlink.answers.ask import ask
from runlink.answers.impact import Impact, Node
from runlink.cli.output import at_option, column_option, format_option, json_option, print_json
from runlink.core.wording import one_line, some
from runlink.render import impact as views

_CRITICAL_SHOWN = 30
_DEEPEST_INDENT = 20


class Format(StrEnum):
    tree = "tree"
    json = "json"
    markdown = "markdown"
    mermaid = "mermaid"


def _command(question: Callable[..., Impact], purpose: str) -> click.Command:
    @click.command(help=f"{purpose}\n\nDATASET is NAMESPACE#NAME, or a unique ending of the name.")
    @click.argument("dataset")
    @column_option("Follow this column only.")
    @at_option
    @click.option("--depth", type=click.IntRange(1), help="Stop after this many steps.")
    @click.option(
        "--limit", type=click.IntRange(1), default=answers.DEFAULT_LIMIT, help="Stop after this many datasets."
    )
    @click.option("--pii", is_flag=True, help="Trace which columns hold personal data.")
    @format_option(Format.tree)
    @json_option
    def command(
        dataset: str,
        column: str | None,
        at: datetime | None,
        depth: int | None,
        limit: int,
        pii: bool,
        form: Format,
        as_json: bool,
    ) -> None:
        answer = ask(question, dataset, column, at, depth, limit, pii)
        if as_json or form == Format.json:
            return print_json(answer)
        render = {Format.tree: _report, Format.markdown: views.markdown, Format.mermaid: views.mermaid}[form]
        return click.echo(render(answer))

    return command


impact = _command(answers.impact, "Show what breaks if a dataset or a column changes, and whom to ask.")
upstream = _command(answers.upstream, "Show what a dataset or a column is made from.")


def _report(answer: Impact) -> str:
    """Plain lines, since laying out thousands of them with Rich would take seconds."""
    nodes = answer.nodes()
    names = views.labels(nodes.values())
    critical = [node for node in answer.datasets if node.is_critical]
    first = []
    for node in critical[:_CRITICAL_SHOWN]:
        path = views.short_path(node, nodes, names, views.arrow_of(answer))
        first += [f"  {_describe(node, names)}", f"    {_styled(path, dim=True)}"]
    if len(critical) > _CRITICAL_SHOWN:
        first.append(f"  and {len(critical) - _CRITICAL_SHOWN:,} more, in the tree below")
    contacts = [f"  {one_line(views.contact_in_words(contact))}" for contact in answer.contacts]
    blocks = [
        [f"{_styled(views.subject(answer), bold=True)} {views.summary(answer)}"],
        [_styled("Tier 0 and dashboards", bold=True), *first] if first else [],
        list(_tree(answer, names)),
        [_styled("Owners", bold=True), *contacts] if contacts else [],
        [_styled(note, fg="yellow") for note in answer.notes],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _tree(answer: Impact, names: dict[str, str]) -> Iterator[str]:
    branches = _branches(answer, names)
    roots = [(answer.start.id, _describe(answer.start, names))]
    for root, title in roots:
        yield title
        stack = [(branches.get(root, [])[::-1], "")]
        while stack:
            remaining, indent = stack[-1]
            if not remaining:
                stack.pop()
                continue
            key, text = remaining.pop()
            # Indenting a long chain to its end would take space that grows with the square of its length.
            too_deep = key in branches and len(stack) >= _DEEPEST_INDENT
            yield f"{indent}{'├── ' if remaining else '└── '}{text}{'  (goes on below)' if too_deep else ''}"
            if too_deep:
                roots.append((key, f"\n{one_line(names[key])}, continued"))
            elif key in branches:
                stack.append((branches[key][::-1], indent + ("│   " if remaining else "    ")))


def _branches(answer: Impact, names: dict[str, str]) -> dict[str, list[tuple[str, str]]]:
    """The ID and line of each child of each node. The branch with the most urgent dataset on it comes first."""
    nodes, placed = answer.nodes(), set()
    branches: dict[str, list[tuple[str, str]]] = {}
    for node in answer.datasets:
        while node.parent and node.id not in placed:
            placed.add(node.id)
            branches.setdefault(node.parent, []).append((node.id, _describe(node, names)))
            node = nodes[node.parent]
    owners = {job.name: job.owners for job in answer.jobs if job.only_reads}
    fed = {(edge.target, edge.job) for edge in answer.edges if edge.source}
    for edge in answer.edges:
        if edge.target and (edge.target, edge.job) not in fed and answer.direction == "upstream":
            branches.setdefault(edge.target, []).append(("", _styled(f"loaded by {edge.job}", dim=True)))
        elif edge.source and edge.target is None:
            facts = [f"read by {edge.job}", some(owners.get(edge.job or "", [])), _doubt(edge.evidence)]
            branches.setdefault(edge.source, []).append(("", one_line("  ".join(filter(None, facts)))))
    return branches


def _describe(node: Node, names: dict[str, str]) -> str:
    columns, pii = views.columns_in_words(node), views.pii_in_words(node)
    facts = [
        _styled(names[node.id], bold=node.is_critical),
        columns and _styled(f"[{columns}]", fg="yellow" if node.by_table else "cyan"),
        "" if node.kind == "table" else _styled(node.kind, fg="magenta"),
        "" if node.tier is None else _styled(f"tier {node.tier}", fg="red" if node.tier == 0 else None),
        one_line(f"owner {some(node.owners)}") if node.owners else "",
        pii and _styled(f"PII: {pii}", fg="red"),
        views.checks_in_words(node),
        _doubt(node.evidence) and _styled(node.evidence, fg="yellow"),
        node.job and _styled(f"via {node.job}", dim=True),
    ]
    return "  ".join(filter(None, facts))


def _doubt(evidence: str) -> str:
    return "" if evidence == "observed" else evidence


def _styled(text: str, *, fg: str | None = None, bold: bool = False, dim: bool = False) -> str:
    return click.style(one_line(text), fg=fg, bold=bold or None, dim=dim or None)
