"""Sizes and labels a neighbourhood's boxes, and curves its lines between them. The template writes the SVG."""

from itertools import accumulate, pairwise
from typing import NamedTuple

from runlink.answers.pages.neighbourhood import Fold, Line, Neighbourhood, Place
from runlink.core.names import Dataset
from runlink.core.wording import listing, short, short_names
from runlink.web.pages.layers import Layers, Pair, Route, layers

_MARGIN = 20
_HEIGHT = 50
_FOLD_HEIGHT = 26
_LONGEST = 48
_COLUMN_WORDS = {"*": "all columns", "?": "columns unknown"}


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
    names = short_names(map(_dataset, graph.places))
    labels = [_label(place, names[_dataset(place)]) for place in graph.places]
    labels += [(f"+{fold.count:,}", "") for fold in graph.folds]
    heights = (_HEIGHT,) * len(graph.places) + (_FOLD_HEIGHT,) * len(graph.folds)
    number = {place.id: index for index, place in enumerate(graph.places)}
    pairs = [
        (number[fold.of], index) if fold.direction == "downstream" else (index, number[fold.of])
        for index, fold in enumerate(graph.folds, len(number))
    ] + [(number[line.source], number[line.target]) for line in graph.lines]
    laid = layers(heights, pairs)
    widths = [_width(*label) for label in labels]
    spans = _column_spans(laid, widths)
    boxes = []
    for subject, (title, note), width, height, column, middle in zip(
        subjects, labels, widths, heights, laid.columns, laid.middles, strict=True
    ):
        left, right = spans[column]
        if isinstance(subject, Fold):
            left, right = (left, left + width) if subject.direction == "downstream" else (right - width, right)
        boxes.append(Box(left, round(middle - height / 2) + _MARGIN, right - left, height, title, note, subject))
    paths = [_path(stops, spans) for stops in laid.routes]
    return Drawing(
        spans[-1][1] + _MARGIN,
        round(laid.height) + 2 * _MARGIN,
        boxes[: len(number)],
        boxes[len(number) :],
        list(zip(paths[len(graph.folds) :], graph.lines, strict=True)),
        paths[: len(graph.folds)],
    )


def _dataset(place: Place) -> Dataset:
    return Dataset(place.id.partition("#")[0], place.name)


def _label(place: Place, name: str) -> tuple[str, str]:
    title = place.name if place.kind == "job" else name
    schema = place.name.removesuffix(short(place.name)).rstrip(".").rpartition(".")[2]
    if title == place.id:  # Another has the same name, and a long title would lose the part that differs.
        title, schema = short(place.name), _dataset(place).namespace
    if place.columns:
        words = [_COLUMN_WORDS.get(name, name) for name in place.columns]
        columns = next((it for most in (3, 2) if len(it := listing(words, most)) <= _LONGEST - 10), listing(words, 1))
        return _cut(name if name == place.id else title), _cut(columns)
    word = place.condition.word if place.condition else "unknown"
    facts = (
        word not in ("good", "unknown") and word,
        schema if schema and place.kind in ("table", "view") else place.kind,
        place.tier == 0 and "tier 0",
    )
    return _cut(title), _cut(" · ".join(fact for fact in facts if fact))


def _cut(text: str) -> str:
    """Names in one family share their start, more often than their end."""
    return text if len(text) <= _LONGEST else f"{text[:8]}…{text[9 - _LONGEST :]}"


def _width(title: str, note: str) -> int:
    return max(110, 48 + round(max(_ems(title) * 13, _ems(note) * 11))) if note else 22 + 8 * len(title)


def _ems(text: str) -> float:
    """The browser's font is not known here, so this errs on the wide side."""
    return sum(1 if letter > "\u2e80" else 0.76 if letter.isupper() or letter in "mw" else 0.54 for letter in text)


def _column_spans(laid: Layers, widths: list[int]) -> list[Pair]:
    """The left and right of each column. The gap after it grows with the steepest line that crosses there."""
    widest, gaps = [0] * (max(laid.columns) + 1), [44] * (max(laid.columns) + 1)
    for column, width in zip(laid.columns, widths, strict=True):
        widest[column] = max(widest[column], width)
    for (one, y1), (other, y2) in (step for stops in laid.routes for step in pairwise(stops)):
        gaps[min(one, other)] = max(gaps[min(one, other)], min(44 + round(abs(y2 - y1) / 4), 200))
    lefts = accumulate((width + gap for width, gap in zip(widest, gaps, strict=True)), initial=_MARGIN)
    return [(left, left + width) for left, width in zip(lefts, widest, strict=False)]


def _path(stops: Route, spans: list[Pair]) -> str:
    """Level through each column that it passes, and an S across each gap. In a loop, one line runs backwards."""
    entry, exit_ = (0, 1) if stops[0][0] < stops[-1][0] else (1, 0)
    parts = [f"M{spans[stops[0][0]][exit_]} {stops[0][1] + _MARGIN:.0f}"]
    for (one, y1), (other, y2) in pairwise((column, round(y) + _MARGIN) for column, y in stops):
        start, end = spans[one][exit_], spans[other][entry]
        parts.append(f"H{start}C{(start + end) // 2} {y1} {(start + end) // 2} {y2} {end} {y2}")
    return "".join(parts)
