"""Orders findings: the earliest difference on the path that explains the later ones comes first."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import reduce
from math import prod
from operator import or_
from typing import Literal, get_args

from runlink.answers.why.code_changes import SAME_SQL, SHARED_COMMIT
from runlink.answers.why.columns import is_fed
from runlink.answers.why.comparison import Comparison
from runlink.answers.why.figures import Figures
from runlink.answers.why.model import LIKELY, STALLS, Finding, Kind
from runlink.core.names import Dataset
from runlink.lineage.traversal import Walk

_KINDS = get_args(Kind)
_CONVINCING = 0.33
_WEAK = 0.1
_LONGEST_BUILD = timedelta(hours=6)
# A person made these, so nothing upstream is their cause.
_DELIBERATE = ("code", "inputs")


@dataclass
class Ranked:
    finding: Finding
    score: float
    is_effect: bool = False

    @property
    def weight(self) -> Literal["likely", "possible", "effect", "weak"]:
        if self.is_effect:
            return "effect"
        return "likely" if self.score >= LIKELY else "possible" if self.score >= _WEAK else "weak"


class _Reach:
    """What each dataset feeds, itself included. Sets are bits, since those of a long chain hold its length squared."""

    def __init__(self, readers: Mapping[Dataset, Iterable[Dataset]]) -> None:
        self.bit = {dataset: 1 << place for place, dataset in enumerate(readers)}
        self.below = dict(self.bit)
        growing = True
        while growing:
            before = dict(self.below)
            for dataset, fed in readers.items():
                self.below[dataset] = reduce(or_, map(self.below.__getitem__, fed), self.below[dataset])
            growing = self.below != before

    def bits(self, datasets: Iterable[Dataset]) -> int:
        return reduce(or_, map(self.bit.__getitem__, datasets), 0)


class _Harm:
    """Where the data is known to be wrong, as bits of a `_Reach`."""

    def __init__(self, findings: list[Finding], reach: _Reach) -> None:
        harms = [finding for finding in findings if finding.shows_harm]
        self.datasets = {harm.dataset for harm in harms}
        self.bits = reach.bits(self.datasets)
        self.further_down = reduce(or_, (reach.below[name] & ~reach.bit[name] for name in self.datasets), 0)
        self.columns = {column for harm in harms for column in harm.columns or ()}
        self.drifted = {harm.dataset for harm in harms if harm.kind == "drift"}
        self.in_rows = reach.bits(harm.dataset for harm in harms if harm.kind == "drift" and harm.columns is None)


class _Causes:
    """The findings that can explain later ones, each with its score."""

    def __init__(self, reach: _Reach) -> None:
        self._reach = reach
        self._own: dict[Dataset, list[tuple[Finding, float]]] = {}
        # Beyond their own datasets, causes that are alike in these explain the same, so one stands for all.
        self._alike: dict[tuple[float, Kind, bool], tuple[Finding, int]] = {}

    def add(self, cause: Finding, score: float, *, is_contained: bool = False) -> None:
        """One that `is_contained` explains nothing beyond its own dataset."""
        self._own.setdefault(cause.dataset, []).append((cause, score))
        if is_contained:
            return
        first, below = self._alike.get((score, cause.kind, cause.shows_harm), (cause, 0))
        self._alike[score, cause.kind, cause.shows_harm] = first, below | self._reach.below[cause.dataset]

    def best_for(self, effect: Finding) -> float:
        bit = self._reach.bit[effect.dataset]
        above = [(cause, score) for (score, _, _), (cause, below) in self._alike.items() if below & bit]
        candidates = [*above, *self._own.get(effect.dataset, ())]
        return max((score for cause, score in candidates if _explains(cause, effect)), default=0)


def rank(
    findings: list[Finding], comparison: Comparison, figures: Figures, onset: datetime | None, checked: Walk | None
) -> list[Ranked]:
    """`onset` is when the data stopped being good, and `checked` is what feeds the checks that failed, if any did."""
    reach = _Reach(comparison.readers)
    harm, causes = _Harm(findings, reach), _Causes(reach)
    derived = comparison.derived
    # A check on a source is an answer, since nothing is known upstream of it.
    asked = derived.intersection(state.dataset for state in comparison.top.bad.upstream(through_tables=False))
    first_moved, steady = harm.drifted, figures.steady()

    def score(finding: Finding, harm: _Harm, onset: datetime | None) -> float:
        dataset, kind, began, below = finding.dataset, finding.kind, finding.began, reach.below[finding.dataset]
        is_past_harm = bool(reach.bit[dataset] & harm.further_down)
        feeds_check = checked is None or is_fed(checked, dataset, finding.columns)
        reached = checked.reached[dataset] if checked and feeds_check else None
        is_traced = reached is not None and reached.depth > 0 and not reached.by_table
        unproven = kind == "code" and finding.columns is not None and not is_traced
        moved_below = dataset in steady and bool(harm.in_rows & below)
        unmoved = moved_below and kind not in STALLS and dataset not in harm.datasets
        if first_moved and (finding.may_be_unseen or dataset in first_moved):
            unproven = unmoved = False
        is_elsewhere = bool(first_moved) and dataset not in first_moved
        doubts = (
            (0.18, kind == "check" and dataset in asked),  # That is the question, not an answer.
            (0.3, not feeds_check),
            (0.3, bool(began and onset and began > onset and not finding.shows_harm)),
            (0.85, unproven),  # It changed some columns only, and no lineage says that they matter.
            (0.75, unproven and bool(harm.columns) and harm.columns.isdisjoint(finding.columns or ())),
            (0.11, kind in _DELIBERATE and is_elsewhere and figures.is_judged(dataset) and not finding.may_be_unseen),
            (0.5, kind in STALLS and is_elsewhere and not below & reach.bits(first_moved)),
            (0.6, kind == "drift" and dataset in derived),  # Most likely something unrecorded caused it.
            (0.4, unmoved),  # What moved further down was measured here too, and had not.
            (0.6, kind in _DELIBERATE and is_past_harm),  # Its input was wrong already.
            # Drift, unlike a check that fails at the end of a pipeline, shows the step where the fault came in.
            (1.3, dataset in harm.drifted and not is_past_harm),
        )
        explained = (harm.bits & below).bit_count() / len(harm.datasets) if harm.bits else 1
        return finding.strength * (0.5 + 0.5 * explained) * prod(factor for factor, applies in doubts if applies)

    def place(finding: Finding) -> int:
        """Within a dataset, a finding can explain those after it. The check that raised the question comes last."""
        return len(_KINDS) if finding.kind == "check" and finding.dataset in asked else _KINDS.index(finding.kind)

    # An incident that is already open must not hide a new one, nor pass for its cause.
    older = _older_faults(findings, figures.since, derived)
    recent = (_Harm([it for it in findings if it.dataset not in older], reach), None) if older else (harm, onset)
    ranked = [
        Ranked(it, min(LIKELY, score(it, harm, onset)) if it.dataset in older else score(it, *recent))
        for it in findings
    ]
    # Upstream first, so that a cause's score is settled before it is used on its effects.
    sizes = {dataset: below.bit_count() for dataset, below in reach.below.items()}
    ranked.sort(key=lambda it: (-sizes[it.finding.dataset], it.finding.dataset, place(it.finding)))
    for it in ranked:
        matters = it.score >= _WEAK or (it.finding.kind == "check" and it.finding.shows_harm)
        if matters and (best := causes.best_for(it.finding)):
            it.score, it.is_effect = min(it.score, best) * 0.6, True
            # What this explains, its own cause does.
            causes.add(it.finding, best, is_contained=it.finding.dataset in older)
        elif it.score >= _CONVINCING:
            causes.add(it.finding, it.score, is_contained=it.finding.dataset in older)
    ranked.sort(key=lambda it: -round(it.score, 6))
    return _condensed(ranked, harm.datasets)


def _older_faults(findings: list[Finding], unusual: Mapping[Dataset, datetime], derived: set[Dataset]) -> set[Dataset]:
    """The datasets that were unusual since an earlier build, when another source broke or a change of code did harm."""
    own = {it.dataset for it in findings if it.kind in _DELIBERATE and it.strength >= LIKELY}
    own |= unusual.keys() - derived
    newest = max((time for name, time in unusual.items() if name in own), default=None)
    return {name for name, time in unusual.items() if newest and time < newest - _LONGEST_BUILD}


def _explains(cause: Finding, effect: Finding) -> bool:
    """Given that the effect's dataset is the cause's, or downstream of it."""
    if effect.kind in ("code", "check_change"):
        return False
    if cause.kind == "check_change":
        return effect.kind == "check" and effect.dataset == cause.dataset
    if effect.kind == "inputs":
        return cause.kind == "code" and cause.dataset == effect.dataset and cause.columns is None
    if effect.kind == "schema":
        return cause.kind == "schema" or (cause.kind in _DELIBERATE and cause.dataset == effect.dataset)
    if effect.kind in STALLS:
        # A run is held up by a failure or a failed check before it, or broken by its own code or its inputs' columns.
        breaks = cause.kind == "schema" or (cause.kind in _DELIBERATE and cause.dataset == effect.dataset)
        return cause.kind in (*STALLS, "check") or (breaks and effect.kind == "failed_run")
    return cause.kind != "check" or cause.shows_harm


def _condensed(ranked: list[Ranked], harmed: set[Dataset]) -> list[Ranked]:
    """One for each kind and dataset, and one for a commit that only passed over many jobs."""
    groups: dict[object, list[Ranked]] = {}
    for it in ranked:
        finding = it.finding
        passing = finding.strength == SAME_SQL or (finding.strength == SHARED_COMMIT and finding.dataset not in harmed)
        key = (finding.strength, finding.code.bad_sha) if finding.code and passing else (finding.kind, finding.dataset)
        groups.setdefault(key, []).append(it)
    for first, *rest in groups.values():
        if others := len({it.finding.dataset for it in rest} - {first.finding.dataset}):
            detail = f"{first.finding.detail}; likewise {others} other dataset{'s' * (others > 1)}"
            first.finding = replace(first.finding, detail=detail)
    return [first for first, *_ in groups.values()]
