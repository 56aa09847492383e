"""What the events of one run add up to.

Every field merges by minimum, maximum or union, so events may come in any order and any number of times.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.store.bulk import among, tuples_for
from runlink.store.keys import FOREVER, NOTHING, codecs
from runlink.store.tables import runs

_K = TypeVar("_K")
_V = TypeVar("_V", int, str, tuple[int, ...])

WriteState = Literal[
    "written",
    "unchanged",
    "running",
    "failed",
    "partial",
    "emptied",
    "skipped",
    "aborted",
    "dropped",
    "declared",
    "inferred",
]

_STATES = sa.select(runs.c.run_id, runs.c.state).where(among(runs.c.run_id))
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

READ, CHECKED = 1, 2
MEASURED = ("metrics", "figures")
"""The kinds of observation that hold no checks: the standard facet, and Runlink's own."""
# Of two endings at one instant, the later in this list stands.
ENDINGS = ["unchanged", "written", "skipped", "aborted", "failed", "partial", "emptied"]


class Observation(NamedTuple):
    dataset_id: int
    facet_id: int
    kind: str
    at: int | None
    """None when only a closing event told of it, so it saw what the run read."""
    part: str = ""


class Part(NamedTuple):
    """A partition, shard or file of a dataset, by the name that the run gave it."""

    dataset_id: int
    written: bool
    name: str


class RunState(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """A `(stamp, value)` pair is replaced by a greater one. This is stored: add fields at the end only."""

    first_at: int = FOREVER
    last_at: int = -FOREVER
    start_at: int = FOREVER
    job: tuple[int, int] = (-FOREVER, 0)
    endings: set[tuple[int, int]] = set()
    facts: dict[str, tuple[int, str]] = {}
    run_facets: dict[str, tuple[int, int]] = {}
    job_facets: dict[str, tuple[int, int]] = {}
    inputs: dict[int, int] = {}
    outputs: dict[int, dict[str, tuple[int, int]]] = {}
    stated_inputs: dict[int, tuple[int, tuple[int, ...]]] = {}
    """For outputs whose inputs are spelled out, rather than being all of the run's."""
    observations: set[Observation] = set()
    parts: set[Part] = set()
    scratch_read: set[int] = set()
    scratch_written: set[int] = set()
    through: set[int] = set()
    """The datasets that it read by way of scratch tables."""
    steps: set[str] = set()
    """The runs that wrote those scratch tables."""

    def merge(self, other: "RunState") -> None:
        self.first_at = min(self.first_at, other.first_at)
        self.last_at = max(self.last_at, other.last_at)
        self.start_at = min(self.start_at, other.start_at)
        self.job = max(self.job, other.job)
        self.endings |= other.endings
        self.observations |= other.observations
        self.parts |= other.parts
        self.scratch_read |= other.scratch_read
        self.scratch_written |= other.scratch_written
        self.through |= other.through
        self.steps |= other.steps
        _keep_all_newest(self.facts, other.facts)
        _keep_all_newest(self.run_facets, other.run_facets)
        _keep_all_newest(self.job_facets, other.job_facets)
        _keep_all_newest(self.stated_inputs, other.stated_inputs)
        for key, use in other.inputs.items():
            self.inputs[key] = self.inputs.get(key, 0) | use
        for key, details in other.outputs.items():
            _keep_all_newest(self.outputs.setdefault(key, {}), details)

    @property
    def started_at(self) -> int:
        if self.start_at != FOREVER:
            return self.start_at
        # An ending that came first and was overruled, as Dagster's early FAIL is, does not show that the run had begun.
        return max(self.endings)[0] if self.endings and min(self.endings)[0] == self.first_at else self.first_at

    def fact(self, name: str) -> str | None:
        return self.facts[name][1] if name in self.facts else None

    def ending(self) -> tuple[str, int | None]:
        """The last ending stands, but marking a run as succeeded does not undo the write that it made."""
        if not self.endings:
            return "running", None
        at, rank = max(self.endings)
        if ENDINGS[rank] == "unchanged":
            at, rank = max((end for end in self.endings if ENDINGS[end[1]] == "written"), default=(at, rank))
        return ENDINGS[rank], at

    def recipes(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each output with the inputs that it was made from. A run that only checks data yields nothing."""
        writes = self.outputs or self.scratch_written
        direct = (key for key, use in self.inputs.items() if use == READ or (use & READ and writes))
        inputs = tuple(sorted(self.through.union(direct)))
        for output in self.outputs:
            stated = self.stated_inputs.get(output)
            yield output, tuple(sorted(self.through.union(stated[1]))) if stated else inputs
        if inputs and not self.outputs:
            yield NOTHING, inputs


def rows_written(details: dict[str, tuple[int, int]]) -> int | None:
    """Of one output: the count for the whole, else the sum for its parts."""
    if "rows" in details:
        return details["rows"][1]
    counts = [count for name, (_, count) in details.items() if name.startswith("rows ")]
    return min(sum(counts), 2**63 - 1) if counts else None


def keep_newest(values: dict[_K, tuple[int, _V]], key: _K, value: tuple[int, _V]) -> None:
    if key not in values or value > values[key]:
        values[key] = value


def _keep_all_newest(values: dict[_K, tuple[int, _V]], others: dict[_K, tuple[int, _V]]) -> None:
    for key, value in others.items():
        keep_newest(values, key, value)


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(RunState).decode


def pack(state: RunState) -> bytes:
    return codecs.compress(encode(state))


def unpack(packed: bytes) -> RunState:
    """Formats 0001 and 0002 did not compress it."""
    return _decode(codecs.decompress(packed) if bytes(packed[:4]) == _ZSTD_MAGIC else packed)


def stored_states(connection: Connection, run_ids: Iterable[str]) -> dict[str, RunState]:
    return {run_id: unpack(packed) for run_id, packed in tuples_for(connection, _STATES, run_ids)}
