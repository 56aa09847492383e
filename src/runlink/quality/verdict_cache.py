"""The verdicts on all measured tables, kept on disk, so that a table is judged again only when it may have changed.

Judging takes some milliseconds for each table. When the cache cannot be read or written, all are judged afresh.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec

from runlink.core.names import Dataset
from runlink.delivery.queue import write_whole
from runlink.lineage.history import History
from runlink.quality import figures
from runlink.quality.decisions import accepted_periods
from runlink.quality.figures.judge import Judge
from runlink.quality.figures.model import Stretch
from runlink.quality.figures.readings import look_back
from runlink.store.dataset_cache import change_counters
from runlink.store.reads.measurements import Report
from runlink.store.reads.windows import Window


class _Verdict(msgspec.Struct, array_like=True):
    dataset: Dataset
    basis: bytes
    """A digest of what it was judged on."""
    measured_at: datetime
    stretches: list[Stretch]
    causes: set[Dataset]
    """The tables upstream to which its figures were put down, or might yet be."""


def all_stretches(history: History, judge: Judge, at: datetime) -> list[Stretch]:
    """As `judge.stretches()`."""
    kinds = history.measurements.kinds()
    windows = (Window(name, until=at) for name in sorted(kinds) if "figures" in kinds[name])
    newest = {
        it.dataset: found[-1] for it, found in history.measurements.newest("figures", windows, 1).items() if found
    }
    path = history.settings.home / "cache" / f"verdicts-{_digest(history.settings.store).hex()}"
    bases, saved = _bases(history, judge, newest, at), {it.dataset: it for it in _load(path) if it.dataset in newest}
    same = {name for name, it in saved.items() if it.basis == bases[name]}
    same = {name for name in same if same >= saved[name].causes}
    stale = [name for name in newest if name not in same]
    right = {
        name for name, it in saved.items() if not it.stretches and look_back(newest[name].at) < it.measured_at <= at
    }
    others = judge.stretches(sorted(kinds.keys() - newest.keys()))
    judged = sorted(newest.keys() & judge.readings.lineage(stale))
    judge = _after_judging(judged, judge, Judge(history, at, right) if right else judge, saved)
    for name in judged:
        found = judge.stretches([name])
        # Judging a table can show a brief fault in a table upstream, which that one's own sample passed over.
        if name not in same or len(found) > len(saved[name].stretches):
            causes = judge.readings.lineage([name]) if found else judge.unusual_upstream(name)
            saved[name] = _Verdict(name, bases[name], newest[name].at, found, newest.keys() & causes)
    if stale:
        _save(path, list(saved.values()))
    return [*(it for name in newest for it in saved[name].stretches), *others]


def _after_judging(names: list[Dataset], judge: Judge, quick: Judge, saved: Mapping[Dataset, _Verdict]) -> Judge:
    """A table that was lately right has no older fault, and `quick` skips that search. `judge` confirms what is new."""
    known = {(name, it.since) for name, verdict in saved.items() for it in verdict.stretches}
    faulty = sorted({it.dataset for it in quick.stretches(names) if (it.dataset, it.since) not in known})
    ours, theirs = ([(it.dataset, it.since, it.until) for it in each.stretches(faulty)] for each in (quick, judge))
    if ours == theirs:
        return quick
    judge.stretches(names)
    return judge


def _bases(history: History, judge: Judge, newest: Mapping[Dataset, Report], at: datetime) -> dict[Dataset, bytes]:
    """A model is judged against its inputs, and a source against the other sources."""
    keys, changes = history.names.keys(newest), dict.fromkeys(newest, 0)
    for key, counter in change_counters(history.connection, keys).items():
        changes[keys[key]] += counter
    inputs = judge.readings.lineage(newest)
    sources = _digest([report for name, report in newest.items() if not inputs[name]])
    accepted = _digest(sorted(accepted_periods(history, at).items()))
    return {
        name: _digest([accepted, changes[name], report, [(it, newest.get(it)) for it in inputs[name]] or sources])
        for name, report in newest.items()
    }


def _load(path: Path) -> list[_Verdict]:
    with suppress(OSError, msgspec.DecodeError):
        rules, verdicts = msgspec.msgpack.decode(path.read_bytes(), type=tuple[bytes, list[_Verdict]])
        return verdicts if rules == _rules() else []
    return []


def _save(path: Path, verdicts: list[_Verdict]) -> None:
    with suppress(OSError, OverflowError):  # Counts that another producer made up may add up to more than 64 bits.
        write_whole(path, msgspec.msgpack.encode((_rules(), verdicts)), sync=False)


@cache
def _rules() -> bytes:
    return _digest([file.read_bytes() for file in sorted(Path(figures.__file__).parent.glob("*.py"))])


def _digest(value: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(value)).digest()[:12]
