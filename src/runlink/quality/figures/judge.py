"""Finds the unusual figures in a store.

Each dataset is first judged on a sample of its measurements, so the cost does not grow with how often it is built.
Only where that finds something are they all read, to tell exactly when it began and ended.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import cached_property, partial
from itertools import chain, pairwise

from runlink.core.names import Dataset
from runlink.core.reach import parents_first
from runlink.lineage.history import History
from runlink.quality.decisions import accepted_times
from runlink.quality.figures.measurement import WRITTEN, YOUNG, Measurement
from runlink.quality.figures.model import Stretch
from runlink.quality.figures.monitor import Monitor
from runlink.quality.figures.readings import Readings, look_back
from runlink.quality.figures.step import Cell, Code, Other, Seen, Step, relative
from runlink.quality.figures.whole_table import LEAST_CHANGE
from runlink.sql.comparison import compare
from runlink.store.reads.facets import text
from runlink.store.reads.windows import DAWN, NEVER, TICK, Window

_SAME_BUILD = timedelta(hours=1)
_MOST_OLD_GAPS = 3
_CLOCK = re.compile(r"\b(current_(date|time)|localtime|sysdate|getdate|(now|today|rand|random)\s*\()", re.IGNORECASE)


class Judge:
    """Knows only what had been recorded by `at`."""

    def __init__(self, history: History, at: datetime = NEVER, lately_right: Collection[Dataset] = ()) -> None:
        self.readings = Readings(history, at, lately_right)
        self._history = history
        self._at = at
        self._found: dict[Dataset, list[Stretch]] = {}
        self._upstream: dict[Dataset, frozenset[Stretch]] = {}
        self._days: dict[Stretch, set[date | None]] = {}
        self._worsened: dict[Stretch, list[tuple[datetime, datetime]]] = {}

    @cached_property
    def _accepted(self) -> Mapping[Dataset, Sequence[datetime]]:
        return accepted_times(self._history, self._at)

    def stretches(self, datasets: Iterable[Dataset] | None = None) -> list[Stretch]:
        """Those of these datasets, or of all, that lasted into the 35 days up to each one's last measurement."""
        wanted = self.readings.load(datasets)
        new = [name for name in wanted if name not in self._found and _may_be_unusual(self.readings.sample[name])]
        self._found |= {name: [] for name in set(wanted).difference(self._found, new)}
        inputs = self.readings.lineage(new)
        self.readings.load(inputs)
        unjudged = [name for name in inputs if name not in self._found and self.readings.is_measured(name)]
        # A table that is built less often than its inputs may hold a fault that they had only briefly.
        self.readings.add_what_was_read((name, self.readings.sample[name][-1].at) for name in unjudged)
        self.readings.add((name, time) for name in inputs for time in self._accepted.get(name, ()))
        self.readings.load_inputs(unjudged)
        for name in _in_order(inputs):
            self._note_upstream(name)
            if name not in self._found:
                self._found[name] = self._judge(name)
        return [it for name in wanted for it in self._found[name] if self._is_recent(it)]

    def unusual_upstream(self, dataset: Dataset) -> set[Dataset]:
        """Of one that has been judged."""
        return {it.dataset for it in self._upstream.get(dataset, ())}

    def _is_recent(self, stretch: Stretch) -> bool:
        return stretch.until > look_back(self.readings.sample[stretch.dataset][-1].at)

    def _judge(self, dataset: Dataset) -> list[Stretch]:
        sample = self.readings.sample.get(dataset, [])
        first = self._follow(dataset, sample) if _may_be_unusual(sample) else []
        if not any(map(self._is_recent, first)):
            return first
        gaps = (gap for it in filter(self._is_recent, first) for gap in self._worsened[it][:_MOST_OLD_GAPS])
        every = self.readings.every(dataset, gaps)
        found = self._follow(dataset, every) if len(every) > len(sample) else first
        # The samples upstream may have passed over a fault that began these stretches, or that these days still hold.
        starts = (pair for it in found for pair in pairwise(every) if pair[1].run_id == it.run_id)
        days = {day for it in first[-1].anomalies if it.rule == "ratio" for day in it.days}
        arrivals = (
            next((it for it in every if day in it.measurement.places and it.is_over(day)), None) for day in days
        )
        if self._look_upstream(dataset, [*chain.from_iterable(starts), *filter(None, arrivals)]) and found:
            return self._follow(dataset, every)
        return found

    def _look_upstream(self, dataset: Dataset, builds: list[Seen]) -> bool:
        """Judges again with what these builds read. Returns whether that was new."""
        grown = self.readings.add_what_was_read((dataset, it.at) for it in builds)
        self.readings.load_inputs(grown)
        for name in _in_order(self.readings.lineage([dataset])) if grown else ():
            self._note_upstream(name)
            if name in grown and name != dataset:
                self._found[name] = self._judge(name)
        return bool(grown)

    def _note_upstream(self, dataset: Dataset) -> None:
        inputs = self.readings.inputs[dataset]
        above = (self._upstream.get(it, frozenset()).union(self._found.get(it, ())) for it in inputs)
        self._upstream[dataset] = frozenset[Stretch]().union(*above)

    def _follow(self, dataset: Dataset, readings: list[Seen]) -> list[Stretch]:
        monitor = Monitor()
        accepted, found = sorted(self._accepted.get(dataset, ())), list[Stretch]()
        built, earlier = readings[0], list[Step]()
        for n, seen in enumerate(readings):
            before, following = readings[n - 1] if n else None, readings[n + 1].at if readings[n + 1 :] else NEVER
            step = Step(before, seen, self._inputs(dataset, before, seen), earlier=earlier[-8:])
            figures = seen.measurement.figures
            # A full refresh applies to old rows every change of code since the last one.
            step.find_code = partial(self._code, built if figures and figures.full_refresh else before, seen)
            step.has_code_of = partial(self._is_same_code, seen)
            step.find_siblings = partial(self._siblings, dataset, step, following, _has_days)
            if seen.measurement.keys:
                step.find_linked = partial(
                    self._siblings, dataset, step, following, partial(_are_linked, seen.measurement)
                )
            was_unusual = monitor.is_unusual
            has_worsened = monitor.take(step, partial(self._is_effect, dataset, step))
            earlier += [step] if step.advance or not before else []
            built = built if figures and figures.keeps_old_rows else seen
            if monitor.is_unusual and not was_unusual:
                found.append(Stretch(dataset, self._changed_at(dataset, before, seen), NEVER, seen.run_id, []))
            elif was_unusual and not monitor.is_unusual:
                found[-1].until = self._changed_at(dataset, before, seen)
            if monitor.is_unusual:
                found[-1].anomalies = monitor.anomalies(seen)
                # From a step earlier, since the rules learn from the builds before a fault.
                self._worsened.setdefault(found[-1], []).extend([(readings[max(0, n - 2)].at, seen.at)] * has_worsened)
                self._days.setdefault(found[-1], set()).update(*(it.days or [None] for it in found[-1].anomalies))
                if times := [it for it in accepted if seen.at <= it < following and it <= self._at]:
                    found[-1].until, found[-1].accepted = times[0], True
                    monitor.accept(step)
        return found

    def _changed_at(self, dataset: Dataset, before: Seen | None, seen: Seen) -> datetime:
        """A table that is measured when it is read has had those figures since it was written."""
        window = Window(dataset, before.at + TICK if before else DAWN, seen.at)
        write = self._history.versions.last([window])[window]
        if write:
            return write.at
        # A source is measured once for a whole build, whose threads may all have begun to read it.
        start = self._history.measurements.parent_start(seen.run_id) or seen.at
        return start if window.since <= start and seen.at - _SAME_BUILD < start < seen.at else seen.at

    def _inputs(self, dataset: Dataset, before: Seen | None, seen: Seen) -> list[Other]:
        if seen.measurement.figures is None:
            return []
        as_read, since = self.readings.as_read, before.at if before else DAWN
        return [
            Other(name, as_read(name, since), as_read(name, seen.at, since)) for name in self.readings.inputs[dataset]
        ]

    def _siblings(
        self, dataset: Dataset, step: Step, following: datetime, is_wanted: Callable[[Measurement], bool]
    ) -> list[Other]:
        """As the same builds found them, though each was measured when it was first read."""
        before, seen, sample = step.before, step.after, self.readings.sample
        half_way = (seen.at - before.at) / 2 if before else _SAME_BUILD
        then = before.at + min(_SAME_BUILD, half_way) if before else None
        now = min(self._at, seen.at + min(_SAME_BUILD, (following - seen.at) / 2))
        names = [it for it in self.readings.siblings(dataset) if is_wanted(sample[it][-1].measurement)]
        found = self.readings.at((name, time) for name in names for time in (then, now) if time)
        pairs = ((name, found[name, then] if then else None, found[name, now]) for name in names)
        return [
            Other(name, old.measurement if old else None, new.measurement)
            for name, old, new in pairs
            if new and new != old
        ]

    def _code(self, before: Seen | None, seen: Seen) -> Code:
        if before is None or seen.measurement.figures is None or seen.measurement.figures.kind in ("source", "seed"):
            return Code(changed=False)
        keys = self._history.measurements.job_facet_keys([before.run_id, seen.run_id])
        old, new = (keys.get(it.run_id, {}) for it in (before, seen))
        loaded = self._history.facets.load(it.get(name) for it in (old, new) for name in ("sql", "runlink_code"))
        sql = [text(loaded.get(it.get("sql")), "query") or "" for it in (old, new)]
        digests = [text(loaded.get(it.get("runlink_code")), "digest") for it in (old, new)]
        # The SQL of an incremental model differs between a full refresh and other builds.
        if all(digests) and (digests[0] != digests[1] or seen.measurement.figures.kind == "incremental"):
            changed = digests[0] != digests[1]
        else:
            changed = sql[0] != sql[1] and compare(sql[0], sql[1]).kind in ("logic", "additive")
        return Code(changed, not changed and (sql[0] != sql[1] or _CLOCK.search(sql[1]) is not None))

    def _is_same_code(self, seen: Seen, earlier: Seen) -> bool:
        return not self._code(earlier, seen).changed

    def _is_effect(self, dataset: Dataset, step: Step, cells: list[Cell]) -> bool:
        """Whether unusual figures upstream, or their repair, account for these."""
        start, end = step.before.at if step.before else DAWN, step.after.at
        near = [it for it in self._upstream[dataset] if it.since <= end and it.until > start]
        if not near or (step.should_be_same and step.before):
            return False
        if not step.code.changed:
            return True
        days = set[date | None]().union(*(self._days[it] for it in near))
        if any(start < it.since or (it.until <= end and not it.accepted) for it in near):
            # Two faults may come at once: the new code has restated days that the fault upstream left alone.
            others = {cell.day for cell in cells if cell.rule == "restated" and cell.day} - days
            return None in days or len(others) < 2 * YOUNG or len(others) < len(days)
        return all(cell.rule != "restated" and (cell.day in days or None in days) for cell in cells)


def _has_days(seen: Measurement) -> bool:
    return bool(seen.days)


def _are_linked(ours: Measurement, theirs: Measurement) -> bool:
    share_a_key = theirs.keys and (ours.keys & theirs.keys or "id" in ours.keys | theirs.keys)
    return bool(share_a_key) and not (ours.days and theirs.days)


def _may_be_unusual(sample: Sequence[Seen]) -> bool:
    """Most producers report only the rows written, and those seldom jump."""
    if any(seen.measurement.totals.keys() != {WRITTEN} for seen in sample):
        return True
    counts = [seen.measurement.totals[WRITTEN] for seen in sample]
    return len(counts) > 3 and any(relative(*pair) > LEAST_CHANGE for pair in pairwise(counts))


def _in_order(inputs: Mapping[Dataset, Collection[Dataset]]) -> list[Dataset]:
    """Inputs first."""
    return list(parents_first(sorted(inputs), lambda it: sorted(inputs.get(it, ()))))
