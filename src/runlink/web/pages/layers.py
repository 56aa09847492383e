"""Puts nodes in columns and orders them so that few lines cross, by Sugiyama's method.

Graphviz does the same, but is 22 MB to install.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from runlink.core.reach import parents_first

_GAP = 12
_SWEEPS = 8
# Hundreds of lines would take more room between the boxes than the boxes do.
_MOST_ROUTED = 200

Pair = tuple[int, int]
Route = list[tuple[int, float]]
"""The columns that a line starts in, passes and ends in, with how far down it is in each."""


class Layers(NamedTuple):
    height: float
    columns: list[int]
    """Of each node, counted from the left."""
    middles: list[float]
    """How far down each node's middle is."""
    routes: list[Route]
    """Of each line."""


def layers(heights: Sequence[int], pairs: Sequence[Pair]) -> Layers:
    sizes, columns = list(heights), _columns(len(heights), pairs)
    # A line takes a place of its own, as a node with no height, in each column that it skips.
    paths = []
    for tail, head in pairs:
        way = 1 if columns[tail] < columns[head] else -1
        skipped = range(columns[tail] + way, columns[head], way) if len(pairs) <= _MOST_ROUTED else ()
        paths.append([tail, *range(len(columns), len(columns) + len(skipped)), head])
        columns += skipped
        sizes += [0] * len(skipped)
    steps = [(a, b) if columns[a] < columns[b] else (b, a) for path in paths for a, b in pairwise(path)]
    middles = _middles(sizes, columns, steps)
    height = max(middle + size / 2 for middle, size in zip(middles, sizes, strict=True))
    routes = [[(columns[node], middles[node]) for node in path] for path in paths]
    return Layers(height, columns[: len(heights)], middles[: len(heights)], routes)


def _columns(count: int, pairs: Sequence[Pair]) -> list[int]:
    """Each node stands right of its inputs, and as far right as it can if that shortens most of its lines."""
    order = {node: place for place, node in enumerate(parents_first(range(count), _neighbours(pairs)[0].__getitem__))}
    before, after = _neighbours([(a, b) if order[a] < order[b] else (b, a) for a, b in pairs if a != b])
    columns = [0] * count
    for node in order:
        columns[node] = max((columns[other] + 1 for other in before[node]), default=0)
    for node in reversed(order):
        if after[node] and len(after[node]) >= len(before[node]):
            columns[node] = min(columns[other] for other in after[node]) - 1
    return columns


def _middles(sizes: list[int], columns: list[int], steps: list[Pair]) -> list[float]:
    """Sweeps from side to side, and moves each node towards its neighbours in the columns just passed."""
    before, after = _neighbours(steps)
    both = {node: before[node] + after[node] for node in range(len(sizes))}
    stacks = [[node for node in both if columns[node] == column] for column in range(max(columns) + 1)]
    middles = [0.0] * len(sizes)
    rightwards, leftwards = (before, stacks), (after, stacks[::-1])
    for neighbours, sweep in [rightwards, leftwards] * _SWEEPS + [(both, stacks)] * _SWEEPS:
        for stack in sweep:
            wanted = {node: fmean([middles[it] for it in neighbours[node] or [node]]) for node in stack}
            stack.sort(key=wanted.__getitem__)
            for node, middle in zip(stack, _spread([(wanted[it], sizes[it]) for it in stack]), strict=True):
                middles[node] = middle
    top = min(middle - size / 2 for middle, size in zip(middles, sizes, strict=True))
    return [middle - top for middle in middles]


def _spread(stack: list[tuple[float, int]]) -> list[float]:
    """From each box's wanted middle and height, the nearest middles at which none overlap."""
    offsets = list(accumulate(((a + b) / 2 + _GAP for (_, a), (_, b) in pairwise(stack)), initial=0.0))
    # Boxes that touch move as one group, by the mean of what they want.
    groups: list[tuple[float, int]] = []
    for (wanted, _), offset in zip(stack, offsets, strict=True):
        total, count = wanted - offset, 1
        while groups and groups[-1][0] / groups[-1][1] > total / count:
            above = groups.pop()
            total, count = total + above[0], count + above[1]
        groups.append((total, count))
    shifts = [total / count for total, count in groups for _ in range(count)]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]


def _neighbours(pairs: Sequence[Pair]) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
    before, after = defaultdict(list), defaultdict(list)
    for tail, head in pairs:
        before[head].append(tail)
        after[tail].append(head)
    return before, after
