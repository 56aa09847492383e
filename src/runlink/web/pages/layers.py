"""Graphviz puts nodes in columns and orders them so that few lines cross. It is given only numbers."""

import threading
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_POINTS = 72
# Finding a way between the boxes takes seconds when there are hundreds of lines.
_MOST_ROUTED = 200

_graphviz = threading.Lock()  # It keeps its state in globals.

Pair = tuple[int, int]


class Layers(NamedTuple):
    height: float
    columns: list[int]
    """Of each node, counted from the left."""
    middles: list[float]
    """How far down each node's middle is."""
    passes: dict[Pair, dict[int, float]]
    """How far down a line passes each column that it skips."""


@lru_cache(maxsize=64)
def layers(heights: tuple[int, ...], pairs: tuple[Pair, ...]) -> Layers:
    routed = len(pairs) <= _MOST_ROUTED
    head, *rows = _plain(
        f"rankdir=LR; nodesep=0.17; nslimit=4; splines={'polyline' if routed else 'none'}",
        'node [shape=box, fixedsize=true, width=0.1, label=""]; edge [dir=none]',
        *(f"{number} [height={height / _POINTS:.3f}]" for number, height in enumerate(heights)),
        *(f"{tail} -> {head}" for tail, head in pairs),
    )
    height = float(head[3]) * _POINTS

    def points(values: list[str]) -> list[tuple[float, float]]:
        return [(float(x), height - float(y) * _POINTS) for x, y in zip(values[::2], values[1::2], strict=True)]

    found = {int(row[1]): points(row[2:4])[0] for row in rows if row[0] == "node"}
    centres = [found[number] for number in range(len(heights))]
    xs = sorted({x for x, _ in centres})
    passes = {
        (int(row[1]), int(row[2])): _crossings(points(row[4 : 4 + 2 * int(row[3])]), xs)
        for row in rows
        if row[0] == "edge" and routed
    }
    return Layers(height, [xs.index(x) for x, _ in centres], [y for _, y in centres], passes)


def _plain(*statements: str) -> list[list[str]]:
    import pygraphviz

    with _graphviz:
        graph = pygraphviz.AGraph(string="digraph {{\n{}\n}}".format("\n".join(statements)))
        plain = graph.draw(format="plain", prog="dot").decode()
        graph.close()
    return [line.split() for line in plain.replace("\\\n", "").splitlines()]


def _crossings(route: list[tuple[float, float]], xs: list[float]) -> dict[int, float]:
    return {
        column: y1 + (y2 - y1) * (x - x1) / (x2 - x1)
        for (x1, y1), (x2, y2) in pairwise(route)
        for column, x in enumerate(xs)
        if x1 != x2 and min(x1, x2) <= x <= max(x1, x2)
    }
