"""Orders findings: the earliest difference on the path that explains the later ones comes first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Literal, get_args

from runlink.answers.why.code_changes import SAME_SQL, SHARED_COMMIT
from runlink.answers.why.model import STALLS, Finding, Kind
from runlink.core.names import Dataset

_KINDS = get_args(Kind)
_CONVINCING = 0.33
_WEAK = 0.1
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
        return "likely" if self.score >= 0.5 else "possible" if self.score >= _WEAK else "weak"


@dataclass
class Scene:
    asked: set[Dataset]
    """The dataset asked about, and the tables that it shows."""
    derived: set[Dataset]
    """Those that are built from others."""
    readers: Mapping[Dataset, Mapping[Dataset, None]]
    steady: Mapping[Dataset, set[str]]
    onset: datetime | None
    could_fail_a_check: Callable[[Finding], bool]
    """Whether it lies upstream of a failed check, by column where that is known. True when none failed."""
    is_traced: Callable[[Finding], bool]
    """Whether column lineage leads from it to a failed check further down."""


def rank(findings: list[Finding], scene: Scene) -> list[Ranked]:
    reach = cache(lambda dataset: _downstream(dataset, scene.readers))
    harms = [finding for finding in findings if finding.shows_harm]
    harmed = {finding.dataset for finding in harms}
    past_harm = {name for dataset in harmed for name in reach(dataset) - {dataset}}
    ranked = [Ranked(it, _score(it, scene, harms, reach(it.dataset), past_harm)) for it in findings]
    # Upstream first, so that a cause's score is settled before it is used on its effects.
    ranked.sort(key=lambda it: (-len(reach(it.finding.dataset)), it.finding.dataset, _place(it.finding, scene)))
    causes: dict[Finding, float] = {}
    for it in ranked:
        best = max(
            (score for cause, score in causes.items() if _explains(cause, it.finding, reach(cause.dataset))), default=0
        )
        if best and (it.score >= _WEAK or (it.finding.kind == "check" and it.finding.shows_harm)):
            it.score, it.is_effect = min(it.score, best) * 0.6, True
            causes[it.finding] = best  # What this explains, its own cause does.
        elif it.score >= _CONVINCING:
            causes[it.finding] = it.score
    ranked.sort(key=lambda it: -round(it.score, 6))
    return _condensed(ranked, harmed)


def _place(finding: Finding, scene: Scene) -> int:
    """Within a dataset, a finding can explain those after it. The check that raised the question comes last."""
    return len(_KINDS) if finding.kind == "check" and finding.dataset in scene.asked else _KINDS.index(finding.kind)


def _score(finding: Finding, scene: Scene, harms: list[Finding], reach: set[Dataset], past_harm: set[Dataset]) -> float:
    dataset, began = finding.dataset, finding.began
    harmed = {harm.dataset for harm in harms}
    hurt_columns = {column for harm in harms for column in harm.columns or ()}
    unproven = finding.kind == "code" and finding.columns is not None and not scene.is_traced(finding)
    drifted_below = {metric for harm in harms if harm.dataset in reach for metric in harm.metrics}
    unmoved = finding.kind not in STALLS and dataset not in harmed and drifted_below & scene.steady.get(dataset, set())
    doubts = (
        (0.18, finding.kind == "check" and dataset in scene.asked),  # That is the question, not an answer.
        (0.3, not scene.could_fail_a_check(finding)),
        (0.3, bool(began and scene.onset and began > scene.onset and not finding.shows_harm)),
        (0.85, unproven),  # It changed some columns only, and no lineage says that they matter.
        (0.75, unproven and bool(hurt_columns) and hurt_columns.isdisjoint(finding.columns or ())),
        (0.6, finding.kind == "drift" and dataset in scene.derived),  # Most likely something unrecorded caused it.
        (0.4, bool(unmoved)),  # What moved further down was measured here too, and had not.
        (0.6, finding.kind in _DELIBERATE and dataset in past_harm),  # Its input was wrong already.
        (1.3, dataset in harmed and dataset not in past_harm and _is_where_harm_starts(finding, harms)),
    )
    score = finding.strength * (0.5 + 0.5 * len(harmed & reach) / len(harmed) if harmed else 1)
    for factor, applies in doubts:
        score *= factor if applies else 1
    return score


def _is_where_harm_starts(finding: Finding, harms: list[Finding]) -> bool:
    """A check that fails at the end of a pipeline says little of the step where the fault came in."""
    return any(harm.dataset == finding.dataset and harm.kind == "drift" for harm in harms)


def _explains(cause: Finding, effect: Finding, reach: set[Dataset]) -> bool:
    if effect.dataset not in reach or effect.kind == "code":
        return False
    if effect.kind == "inputs":
        return cause.kind == "code" and cause.dataset == effect.dataset and cause.columns is None
    if effect.kind == "schema":
        return cause.kind == "schema" or (cause.kind in _DELIBERATE and cause.dataset == effect.dataset)
    if effect.kind in STALLS:
        # A run is held up by a failure or a failed check before it, or broken by its own code or its inputs' columns.
        breaks = cause.kind == "schema" or (cause.kind in _DELIBERATE and cause.dataset == effect.dataset)
        return cause.kind in (*STALLS, "check") or (breaks and effect.kind == "failed_run")
    return cause.kind != "check" or cause.shows_harm


def _downstream(dataset: Dataset, readers: Mapping[Dataset, Mapping[Dataset, None]]) -> set[Dataset]:
    found, pending = {dataset}, [dataset]
    while pending:
        new = readers[pending.pop()].keys() - found
        found |= new
        pending += new
    return found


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
