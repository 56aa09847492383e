"""Findings in the figures: where they first moved, and which datasets they clear."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import date, datetime
from functools import cache

from runlink.answers.why.code_changes import SAME_SQL, SHARED_COMMIT
from runlink.answers.why.comparison import Pair
from runlink.answers.why.model import LIKELY, Finding
from runlink.core.names import Dataset
from runlink.core.wording import listing, moment, short_names
from runlink.lineage.history import History
from runlink.quality.figures import sentences
from runlink.quality.figures.differences import before_and_after, is_identical, moves
from runlink.quality.figures.judge import Judge
from runlink.quality.figures.measurement import ROWS
from runlink.quality.figures.model import Anomaly, Stretch, wrong_columns
from runlink.quality.figures.step import Seen, relative
from runlink.quality.status import anomalies_text
from runlink.quality.taint.states import State
from runlink.store.reads.windows import TICK

_NOTICED, _MOVED, _HINT, _BUSINESS = 0.9, 0.75, 0.3, 0.25
_CLEARED = 0.04
_STEADY, _MEAN = 0.07, 0.03
_LARGE = 1 / 3
_BUSINESS_CHANGE = 0.15


class Figures:
    """The measurements of each compared dataset, when the data was good and now."""

    def __init__(self, history: History, judge: Judge, pairs: list[Pair]) -> None:
        self._judge = judge
        self._history = history
        self._top = pairs[0]
        self._pairs = {pair.dataset: pair for pair in reversed(pairs)}
        self._stretches: dict[Dataset, Stretch] = {}
        self._ended: dict[tuple[Dataset, datetime], Stretch] = {}
        cause = self._top.bad.cause
        for stretch in judge.stretches(self._pairs):
            # One that is over may still be the cause, where an incremental table holds rows from that time.
            pair = self._pairs[stretch.dataset]
            is_read = stretch.since <= pair.read_at < stretch.until
            if not stretch.accepted and (is_read or (cause and cause.stretch is stretch)):
                self._stretches[stretch.dataset] = stretch
            elif not stretch.accepted and stretch.until <= pair.read_at:
                self._ended[stretch.dataset, stretch.since] = stretch
        self.seen = self._read()
        """The good measurement and the present one, where there are both."""
        self.moves = cache(self._moves)
        self.unusual = {name: self._columns(own) for name, own in self._stretches.items()}
        """For each dataset whose own figures are, the columns that moved, and "" for its rows."""
        self.since = {name: own.since for name, own in self._stretches.items()}

    def findings(self, edits: list[Finding], *, known_wrong: bool) -> list[Finding]:
        """The changes of code or inputs, weighed, and where the figures moved."""
        changed = {it.dataset for it in edits if it.strength >= LIKELY}
        edits = [self._weighed(it, changed) for it in edits]
        found = [self._finding(name, it.anomalies, _NOTICED, it) for name, it in self._stretches.items()]
        # What moved by too little to be noticed may still be what made a later step move by much.
        derived = [name for name in self._stretches if self._pairs[name].bad.inputs]
        unexplained = [name for name in derived if name not in changed or self._left_old_days_alone(name)]
        within = set[Dataset]().union(*map(self._above, unexplained))
        edited_below = set[Dataset]().union(*map(self._above, derived))
        within.update(it for it in edited_below.intersection(self.seen) if self._was_overwritten(it))
        slight = []
        for name in self._first_moved(within.intersection(self.seen) if found else self.seen):
            anomalies, is_exact = self.moves(name), self.is_judged(name)
            size = max(relative(it.before or 0, it.after or 0) for it in anomalies)
            if size > _LARGE or known_wrong or (is_exact and name in changed):
                found.append(self._finding(name, anomalies, _MOVED + size / 20 if is_exact or size > _LARGE else _HINT))
            elif is_exact:
                slight.append(self._finding(name, anomalies, _HINT - 0.1 + size / 20))
        changed.update(it.dataset for it in edits if it.strength >= LIKELY)
        hinted = changed.union(it.dataset for it in found)
        for name in (it for it in unexplained if it not in changed and self._above(it).isdisjoint(hinted)):
            found += self._loaded_sources(name)
        return edits + (found or [*self._business(), *slight])

    def _above(self, dataset: Dataset) -> set[Dataset]:
        return {it.dataset for it in self._pairs[dataset].bad.upstream()[1:]}

    def _left_old_days_alone(self, dataset: Dataset) -> bool:
        """Whether it was built whole and only its new days are off, so that new code is the less likely cause."""
        if not self.is_judged(dataset) or any(it.rule == "restated" for it in self._stretches[dataset].anomalies):
            return False
        seen = self.seen[dataset][1].measurement
        return bool(seen.days and seen.figures and not seen.figures.keeps_old_rows)

    def _was_overwritten(self, dataset: Dataset) -> bool:
        """Whether it is a source whose old rows changed."""
        return self.seen[dataset][1].measurement.is_source and any(it.rule == "restated" for it in self.moves(dataset))

    def _loaded_sources(self, dataset: Dataset) -> Iterator[Finding]:
        """The same code gave other figures, so the rows that came differ in what is not measured. Largest first."""
        above = self._above(dataset)
        if not above <= self.seen.keys():
            return
        sources = {it: self.seen[it] for it in above if not self._pairs[it].bad.inputs}
        loaded = [it for it, (old, new) in sources.items() if old.measurement is not new.measurement]
        loaded.sort(key=lambda it: (-(sources[it][1].measurement.count or 0), it))
        anomaly, name = self._stretches[dataset].anomalies[0], self._history.names.short(dataset)
        what = f"one of {len(loaded)} sources" if loaded[1:] else "all"
        text = f"is {what} that changed upstream of {name}, whose code did not"
        moved = [Anomaly(anomaly.rule, ROWS, text, anomaly.days)]
        for place, source in enumerate(loaded[:3]):
            yield self._finding(source, moved, _HINT + 0.05 - place / 100 if loaded[1:] else _MOVED)

    def _weighed(self, edit: Finding, edited: Collection[Dataset]) -> Finding:
        """A change of code or of inputs, in the light of what it did to the dataset's figures."""
        name = edit.dataset
        if not self.is_judged(name) or edit.strength == SAME_SQL or (edit.write and edit.write.state != "written"):
            return edit
        if edit.write and (ended := self._ended.get((name, edit.write.at))):
            detail = f"{edit.detail}; that made its figures wrong until {moment(ended.until)}, and they are right again"
            return replace(edit, strength=2 * _CLEARED, detail=detail)
        if edit.write and any((it.dataset, it.until) == (name, edit.write.at) for it in self._ended.values()):
            return replace(edit, strength=_CLEARED, detail=f"{edit.detail}; that put its figures right")
        if name in self._stretches:  # The figures moved with it, so even one that seems harmless is not cleared.
            least = _MOVED if edit.strength > SHARED_COMMIT else _HINT - 0.04
            return edit if name in edited else replace(edit, strength=least + edit.strength / 20)
        is_above = any(name in self._above(it) for it in self._stretches if it not in edited)
        is_wrong = is_above or (not self._stretches and self._top.bad.status != "good")
        if is_wrong and edit.strength >= _HINT and not all(self._has_figures(name, it) for it in edit.columns or ()):
            return replace(edit, may_be_unseen=True)
        if is_above and edit.strength >= _HINT and not self.moves(name):  # Its values may have gone to other rows.
            return replace(edit, strength=_HINT + 0.1, may_be_unseen=True)
        old, new = self.seen[name]
        figures = new.measurement.figures
        # An incremental model leaves its old days alone, whatever its code now does.
        if figures is None or figures.keeps_old_rows or not self._judge.readings.has_baseline(name, new):
            return edit
        if figures.withholds_sums and new.measurement.days:  # Its days then say nothing of its amounts.
            return edit
        if is_identical(old, new):
            same = "its settled days are identical" if new.measurement.days else "its figures are identical"
        elif not is_wrong and not self.moves(name):
            same = "its figures moved no more than they do in other builds"
        else:
            return edit
        return replace(edit, strength=_CLEARED, detail=f"{edit.detail}; cleared, since {same}")

    def steady(self) -> set[Dataset]:
        counts = {name: [it.measurement.count for it in both] for name, both in self.seen.items()}
        return {name for name, (old, new) in counts.items() if old and new and relative(old, new) < _STEADY}

    def latest(self, dataset: Dataset) -> Seen:
        return self._judge.readings.sample[dataset][-1]

    def is_judged(self, dataset: Dataset) -> bool:
        """Whether Runlink measured it both times, so that a change of its own would have been noticed."""
        return dataset in self.seen and self.seen[dataset][1].measurement.figures is not None

    def _columns(self, stretch: Stretch) -> set[str]:
        columns = {it.figure.column for it in stretch.anomalies}
        if "" not in columns:
            return columns
        # Other rows move every count and sum, so only a mean tells of a column. Days are judged by their means.
        both = [it.measurement for it in self.seen.get(stretch.dataset) or [self.latest(stretch.dataset)] * 2]
        sums = (it for it in stretch.anomalies if it.figure.measure == "sum")
        means = (it for it in sums if it.days or relative(*(seen.level(it.figure) or 0 for seen in both)) > _MEAN)
        return {"", both[1].time_column or "", *(it.figure.column for it in means)}

    def _has_figures(self, dataset: Dataset, column: str) -> bool:
        """Of a key or of free text, only the nulls are counted."""
        seen = self.seen[dataset][1].measurement
        return any(it.column == column and it.measure != "nulls" for it in (*seen.totals, *seen.daily))

    def _read(self) -> dict[Dataset, tuple[Seen, Seen]]:
        measured = self._judge.readings.load(self._pairs)
        pairs = [pair for name in measured if (pair := self._pairs[name]).good]
        states = (state for pair in pairs for state in (pair.good, pair.bad))
        tables = {it: (it.dataset, it.version.at) for it in states if it and it.version and it.is_table}
        ends = self._history.versions.replaced(tables.values())

        def moment(state: State, read_at: datetime) -> tuple[Dataset, datetime]:
            """A table may be measured at any time until it is replaced."""
            return state.dataset, ends[tables[state]] - TICK if state in tables else read_at

        moments = {
            pair.dataset: (moment(pair.good, pair.good_read_at), moment(pair.bad, pair.read_at))
            for pair in pairs
            if pair.good and pair.good_read_at
        }
        found = self._judge.readings.at(it for both in moments.values() for it in both)
        both = ((name, found[then], found[now]) for name, (then, now) in moments.items())
        return {name: (old, new) for name, old, new in both if old and new and old.at < new.at}

    def _moves(self, dataset: Dataset) -> list[Anomaly]:
        old, new = self.seen[dataset]
        if old.measurement is new.measurement:
            return []
        return moves([it for it in self._judge.readings.sample[dataset] if it.at < old.at], old, new)

    def _first_moved(self, datasets: Collection[Dataset]) -> list[Dataset]:
        """Those whose figures moved while their inputs' did not."""
        moved = {name for name in datasets if self.moves(name)}
        inputs = {name: {it.dataset for it in self._pairs[name].bad.inputs} for name in moved - self._stretches.keys()}
        return sorted(name for name, sources in inputs.items() if moved.isdisjoint(sources))

    def _finding(
        self, dataset: Dataset, anomalies: list[Anomaly], strength: float, stretch: Stretch | None = None
    ) -> Finding:
        pair = self._pairs[dataset]
        run_id = stretch.run_id if stretch else self.seen[dataset][1].run_id
        anomalies = anomalies if self._history.runs.get([run_id]) else []
        began = stretch.since if stretch else pair.after[0].at if pair.after else self.seen[dataset][1].at
        write = next((it for it in pair.after if it.at >= began), pair.bad.version)
        return Finding(
            "drift",
            dataset,
            strength,
            anomalies_text(anomalies),
            write,
            wrong_columns(anomalies),
            run_id=run_id,
            at=began,
            shows_harm=strength > _HINT,
            anomalies=anomalies,
        )

    def _business(self) -> Iterator[Finding]:
        """Nothing is unusual, yet a new day of the sources is not like others: every step has kept its ratio."""
        sources = {name: it for name, it in self.seen.items() if not self._pairs[name].bad.inputs}
        changes = {name: change for name, it in sources.items() if (change := _volume_change(*it))}
        if not changes:
            return
        name = max(changes, key=lambda it: (changes[it].before, it))
        finding = self._finding(name, [changes[name]], _BUSINESS)
        others = sorted(
            text for it, text in short_names(changes).items() if it != name and changes[it].days == changes[name].days
        )
        finding.detail += f"; {listing(others)} moved with it, and" if others else "; but"
        finding.detail += " every step kept its ratio, so this looks like a change in the business"
        finding.is_business = True
        yield finding


def _volume_change(old: Seen, new: Seen) -> Anomaly | None:
    """The latest new day whose rows are far from those of the same weekday."""
    days: list[date] = [it for it in new.measurement.days[-7:] if new.is_over(it)]
    for day in reversed(days):
        is_new = old.measurement.days and (day > old.measurement.days[-1] or not old.is_over(day))
        pair = before_and_after(old, new, ROWS, [day]) if is_new else None
        if pair and relative(*pair) > _BUSINESS_CHANGE and (pair[0] - pair[1]) ** 2 > 9 * pair[0]:
            text = f"has {sentences.number(pair[1])} rows for {sentences.day_text(day, new.at)}, "
            text += f"where {day:%A}s have about {sentences.number(pair[0])}{sentences.change_text(*pair)}"
            return Anomaly("history", ROWS, text, (day,), *pair)
    return None
