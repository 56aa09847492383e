"""Which events may overtake each other on their way to a backend."""

from collections.abc import Hashable, Iterable, Sequence

import msgspec


class _Name(msgspec.Struct, frozen=True):
    namespace: str
    name: str


class _Parent(msgspec.Struct):
    job: _Name


class _Facets(msgspec.Struct):
    parent: _Parent | None = None


class _Run(msgspec.Struct):
    runId: str
    facets: _Facets | None = None


class _Event(msgspec.Struct):
    run: _Run | None = None
    job: _Name | None = None
    dataset: _Name | None = None
    inputs: list[_Name] = []
    outputs: list[_Name] = []

    def reads(self) -> list[Hashable]:
        parent = self.run and self.run.facets and self.run.facets.parent
        return [*self.inputs, parent.job] if parent else [*self.inputs]

    def writes(self) -> list[Hashable]:
        return [each for each in (self.run and self.run.runId, self.job, self.dataset, *self.outputs) if each]


def run_id(event: bytes) -> str | None:
    found = _read(event)
    return found.run.runId if found and found.run else None


def may_overtake(events: Sequence[bytes]) -> list[bytes]:
    """The events that can go before the first without overtaking one of their own run."""
    first_of_run: dict[Hashable, bytes] = {}
    for event in events:
        first_of_run.setdefault(run_id(event) or event, event)
    return list(first_of_run.values())[1:]


def waves(events: Iterable[bytes]) -> list[list[bytes]]:
    """Groups whose events may travel at once, if each group waits for the last. They end at an unreadable event.

    Marquez and its like link a run to what is current as its event arrives. So besides a run's own events, order holds
    within a job, between a parent and its children, and between a dataset's writer and all else that names it.
    """
    found: list[list[bytes]] = []
    after_write: dict[Hashable, int] = {}
    after_use: dict[Hashable, int] = {}
    for data in events:
        if not (event := _read(data)):
            break
        reads, writes = event.reads(), event.writes()
        wave = max([0, *(after_write.get(key, 0) for key in reads), *(after_use.get(key, 0) for key in writes)])
        if wave == len(found):
            found.append([])
        found[wave].append(data)
        for key in reads:
            after_use[key] = max(after_use.get(key, 0), wave + 1)
        for key in writes:
            after_write[key] = after_use[key] = wave + 1
    return found


def _read(event: bytes) -> _Event | None:
    try:
        return msgspec.json.decode(event, type=_Event)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
