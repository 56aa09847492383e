"""Lays a neighbourhood out. Graphviz gets only sizes and numbers, and the template writes the SVG."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from runlink.answers.neighbourhood import Fold, Line, Neighbourhood, Place
from runlink.answers.wording import short

_POINTS = 72
_MARGIN = 16
_HEIGHT = 50
_FOLD_HEIGHT = 26
_LONGEST = 34
# Routing lines around boxes takes seconds when there are hundreds.
_MOST_ROUTED = 160
_MOST_LAID_OUT = 400
_COLUMN_WORDS = {"*": "all columns", "?": "columns unknown"}

_graphviz = threading.Lock()  # It keeps its state in globals.

_Size = tuple[int, int]
_Point = tuple[float, float]


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int
    title: str
    note: str
    subject: Place | Fold


class Drawing(NamedTuple):
    width: int
    height: int
    places: list[Box]
    folds: list[Box]
    lines: list[tuple[str, Line]]
    """Each with its SVG path."""
    fold_lines: list[str]


def draw(graph: Neighbourhood) -> Drawing:
    subjects: list[Place | Fold] = [*graph.places, *graph.folds]
    labels = [*map(_label, graph.places), *((f"+{fold.count:,}", "") for fold in graph.folds)]
    sizes = tuple(_size(*label) for label in labels)
    number = {place.id: index for index, place in enumerate(graph.places)}
    pairs = [
        (number[fold.of], index) if fold.direction == "downstream" else (index, number[fold.of])
        for index, fold in enumerate(graph.folds, len(number))
    ] + [(number[line.source], number[line.target]) for line in graph.lines]
    (width, height), centres, routes = _lay_out(sizes, tuple(pairs[:_MOST_LAID_OUT]))
    boxes = [
        Box(round(x - size[0] / 2), round(y - size[1] / 2), *size, *label, subject)
        for (x, y), size, label, subject in zip(centres, sizes, labels, subjects, strict=True)
    ]
    paths = [_path(routes.get(pair) or _curve(boxes[pair[0]], boxes[pair[1]])) for pair in pairs]
    lines = list(zip(paths[len(graph.folds) :], graph.lines, strict=True))
    return Drawing(width, height, boxes[: len(number)], boxes[len(number) :], lines, paths[: len(graph.folds)])


def _label(place: Place) -> tuple[str, str]:
    title = place.name if place.kind == "job" else short(place.name)
    if place.columns:
        return _cut(title), _cut(", ".join(_COLUMN_WORDS.get(name, name) for name in place.columns))
    word = place.condition.word if place.condition else "unknown"
    schema = place.name.removesuffix(title).rstrip(".").rpartition(".")[2]
    facts = (
        word not in ("good", "unknown") and word,
        schema if schema and place.kind in ("table", "view") else place.kind,
        place.tier == 0 and "tier 0",
    )
    return _cut(title), _cut(" · ".join(fact for fact in facts if fact))


def _cut(text: str) -> str:
    """Names in one family differ at either end."""
    return text if len(text) <= _LONGEST else f"{text[:13]}…{text[14 - _LONGEST :]}"


def _size(title: str, note: str) -> _Size:
    if not note:
        return 22 + 8 * len(title), _FOLD_HEIGHT
    return max(110, 46 + round(max(_ems(title) * 13, _ems(note) * 11))), _HEIGHT


def _ems(text: str) -> float:
    """The browser's font is not known here, so this errs on the wide side."""
    return sum(1 if letter > "\u2e80" else 0.74 if letter.isupper() or letter in "mw" else 0.55 for letter in text)


@lru_cache(maxsize=64)
def _lay_out(
    sizes: tuple[_Size, ...], pairs: tuple[tuple[int, int], ...]
) -> tuple[_Size, list[_Point], dict[tuple[int, int], list[_Point]]]:
    import pygraphviz

    routed = len(pairs) <= _MOST_ROUTED
    source = "\n".join(
        [
            f"digraph {{ rankdir=LR; ranksep=0.55; nodesep=0.18; nslimit=4; mclimit=0.5; splines={str(routed).lower()}",
            'node [shape=box, fixedsize=true, label=""]; edge [dir=none, tailport=e, headport=w]',
            *(f"{n} [width={w / _POINTS:.3f}, height={h / _POINTS:.3f}]" for n, (w, h) in enumerate(sizes)),
            *(f"{tail} -> {head}" for tail, head in pairs),
            "}",
        ]
    )
    with _graphviz:
        graph = pygraphviz.AGraph(string=source)
        plain = graph.draw(format="plain", prog="dot").decode()
        graph.close()
    head, *rows = (line.split() for line in plain.replace("\\\n", "").splitlines())
    width, height = (float(value) * _POINTS for value in head[2:4])

    def points(values: Sequence[str]) -> list[_Point]:
        xs, ys = values[::2], values[1::2]
        return [
            (float(x) * _POINTS + _MARGIN, height - float(y) * _POINTS + _MARGIN) for x, y in zip(xs, ys, strict=True)
        ]

    centres = {int(row[1]): points(row[2:4])[0] for row in rows if row[0] == "node"}
    edges = (row for row in rows if row[0] == "edge" and routed)
    routes = {(int(row[1]), int(row[2])): points(row[4 : 4 + 2 * int(row[3])]) for row in edges}
    size = round(width) + 2 * _MARGIN, round(height) + 2 * _MARGIN
    return size, [centres[index] for index in range(len(sizes))], routes


def _curve(tail: Box, head: Box) -> list[_Point]:
    start, end = (tail.x + tail.width, tail.y + tail.height / 2), (head.x, head.y + head.height / 2)
    middle = (start[0] + end[0]) / 2
    return [start, (middle, start[1]), (middle, end[1]), end]


def _path(points: list[_Point]) -> str:
    first, *rest = (f"{x:.1f},{y:.1f}" for x, y in points)
    return f"M{first}C{' '.join(rest)}"
