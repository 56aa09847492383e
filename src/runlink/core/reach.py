"""All that can be reached in any graph. `lineage.traversal` is for walks that also need paths and columns."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def reachable(starts: Iterable[_Node], beyond: Callable[[set[_Node]], Iterable[_Node]]) -> set[_Node]:
    """The starts included. `beyond` gets one level at a time, so that it can read a level with one query."""
    found = set(starts)
    level = set(found)
    while level:
        level = set(beyond(level)) - found
        found |= level
    return found
