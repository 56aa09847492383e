"""Puts the steps of `why` together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from runlink.answers.impact import removal_notes
from runlink.answers.why.baseline import Baseline, find_baseline, given_baseline
from runlink.answers.why.checks import check_change_findings, check_findings
from runlink.answers.why.code_changes import code_findings
from runlink.answers.why.columns import by_column, column_fault, column_status
from runlink.answers.why.comparison import Comparison, Pair
from runlink.answers.why.evidence import column_walks, evidence, rows_query
from runlink.answers.why.figures import Figures
from runlink.answers.why.model import LIKELY, STALLS, Finding, Suspect, Why
from runlink.answers.why.ranking import Ranked, rank
from runlink.answers.why.run_trouble import run_findings, stale_input_findings
from runlink.answers.why.shape_changes import input_findings, schema_findings
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.times import as_asked, now
from runlink.core.wording import exact, listing, moment
from runlink.lineage.audience import MAX_AFFECTED, blast_radius, contacts
from runlink.lineage.history import History
from runlink.lineage.traversal import Walk
from runlink.quality.deadlines.cadence import is_overdue
from runlink.quality.deadlines.present import PATIENCE, present
from runlink.quality.decisions import Decision, decisions
from runlink.quality.status import Status, Viewer, checks_of, describe
from runlink.quality.taint.faults import lapse_before
from runlink.quality.taint.states import State, Tracer
from runlink.store.reads.facets import schema_fields
from runlink.store.reads.windows import Window

MAX_SUSPECTS = 50


def why(
    history: History,
    dataset: str,
    column: str | None = None,
    at: datetime | None = None,
    good_at: datetime | None = None,
    limit: int = MAX_AFFECTED,
) -> Why:
    """What differs between the dataset at `at` and its last good version, or the one current at `good_at`.

    `limit` bounds the affected datasets. With 0 they are not looked for.
    """
    name = history.resolve(dataset)
    at, good_at = at and as_asked(at), good_at and as_asked(good_at)
    extent = history.versions.extent()
    when = at or present(history)
    if good_at and good_at >= (at or max(when, now())):
        raise RunlinkError("The time at which it was good must be earlier than the time at which it is wrong.")
    tracer = Tracer(history, at)
    bad = tracer.state(name)
    baseline = given_baseline(tracer, bad, good_at) if good_at else find_baseline(history, tracer, bad, when, PATIENCE)
    if good_at and bad.version and not baseline.anchor:
        raise RunlinkError(f"{name.name} had no version yet at {moment(good_at)}. Give a later time.")
    comparison = Comparison(history, tracer, Pair(bad, baseline.good, when, baseline.at, patience=PATIENCE))
    narrowed = _narrow(history, comparison, column)
    pairs = [pair for pair in comparison.pairs if not narrowed or pair.dataset in narrowed.reached]
    figures = Figures(history, tracer.judge, pairs)
    fault = column_fault(bad, narrowed) if narrowed else bad.cause
    known_wrong = bool(good_at) or (bad.status != "good" and (fault is not None or bad.status != "unusual"))
    findings = _findings(history, tracer.at, pairs, figures, known_wrong=known_wrong)
    findings = list(by_column(findings, narrowed)) if narrowed else findings
    findings = [it for it in findings if not (it.anomalies and tracer.virtual.is_spared(name, it.dataset, it.columns))]
    accepted = None if known_wrong else _last_accepted(history, bad, tracer.at)
    if accepted:  # What came before the decision has been looked into.
        findings = [it for it in findings if it.kind in STALLS or not it.began or it.began > accepted.at]
    failed = _failed_columns(findings)
    ranked = rank(findings, comparison, figures, baseline.onset, comparison.feeding(failed) if failed else None)
    if not known_wrong and not any(it.kind in STALLS and it.strength >= LIKELY for it in findings):
        ranked = [replace(it, score=min(it.score, LIKELY - 0.01)) for it in ranked]

    writes = [write for pair in comparison.pairs for write in (pair.bad.version, pair.old, pair.last_attempt) if write]
    good = baseline.anchor.version if baseline.anchor and baseline.good and baseline.good.status == "good" else None
    good = bad.version if accepted and bad.version and bad.version.at <= accepted.at else good
    viewer = Viewer(history, [*writes, good, *(it.finding.write for it in ranked)])
    viewer.visible.update(history.runs.get(it.finding.run_id for it in ranked if it.finding.run_id))
    status = describe(history, tracer, [(name, tracer.at)])[name, tracer.at]
    summary = _summary(history.names.short(name), status)
    if accepted:
        change = f"The change in {history.names.short(accepted.subjects[0])} since {moment(accepted.began)}"
        summary += f" {change} was accepted as right at {moment(accepted.at)} (incident {accepted.incident})."
    if column and narrowed and status.cause:
        status, summary = column_status(history, status, fault, narrowed, column)
    cause = ranked[0].finding if ranked and ranked[0].weight != "weak" else None
    start, columns = (cause.dataset, cause.columns) if cause else (name, None)
    reached, cut = blast_radius(history, start, at, columns, limit) if limit > 0 else ([], False)
    gaps = [
        *removal_notes(history, name, at),
        *_baseline_gaps(history, tracer, bad, baseline, good_at),
        *_graph_gaps(history, pairs, narrowed, figures),
    ]
    if hidden := len({write.run_id for write in writes} - viewer.visible):
        gaps.append(f"You may not read {hidden} of the runs upstream, so their code and errors were not compared.")
    if cut:
        gaps.append(f"Only the nearest {limit:,} affected datasets, and their owners, are counted.")
    due_in_silence = is_overdue(comparison.top.times, now(), PATIENCE) and not comparison.top.overdue
    if not at and extent and (due_in_silence or now() - extent[1] > timedelta(days=2)):
        gaps.append(f"Nothing at all has been recorded since {moment(extent[1])}.")
    suspects = [_suspect(it, comparison, viewer) for it in ranked[:MAX_SUSPECTS]]
    moved = {it.dataset: it.anomalies[0] for it in findings if it.anomalies}
    for it, suspect in zip(ranked, suspects, strict=False):
        if suspect.weight in ("likely", "possible"):
            walks = column_walks(history, tracer, comparison, cause if it.finding is cause else None, narrowed)
            suspect.nature = it.finding.nature
            suspect.evidence = list(evidence(history, figures, comparison.path(it.finding.dataset), moved, walks))
            if it.finding.anomalies and it.finding.dataset not in comparison.derived:
                suspect.query = rows_query(it.finding.dataset, figures.latest(it.finding.dataset), suspect.anomalies[0])
    return Why(
        dataset=str(name),
        column=column,
        summary=summary,
        last_good=viewer.version(good),
        suspects=suspects,
        affected=[it for it in reached if it.key != name and not (cause and it.key == cause.dataset)],
        tell=contacts(sorted(reached, key=lambda it: not (cause and it.key == cause.dataset))),
        gaps=gaps,
        status=status,
        truncated=cut or len(ranked) > MAX_SUSPECTS,
    )


def _narrow(history: History, comparison: Comparison, column: str | None) -> Walk | None:
    if column is None:
        return None
    top = comparison.top
    schemas = history.facets.load(write.schema_key for write in (top.bad.version, top.old) if write)
    known = sorted({field["name"] for facet in schemas.values() for field in schema_fields(facet)})
    if known and not {column.lower(), column.lower().partition(".")[0]} & {name.lower() for name in known}:
        raise RunlinkError(f"{top.dataset.name} has no column {column!r}. It has {listing(known, 30)}.")
    return comparison.feeding({top.dataset: [column]})


def _findings(
    history: History, at: datetime, pairs: list[Pair], figures: Figures, *, known_wrong: bool
) -> list[Finding]:
    edits = [*code_findings(history, pairs, figures.unusual), *input_findings(history, pairs)]
    findings = [
        *figures.findings(edits, known_wrong=known_wrong),
        *schema_findings(history, pairs),
        *run_findings(history, pairs),
        *check_findings(history, pairs, at),
        *check_change_findings(history, pairs),
    ]
    stalled = {it.dataset for it in findings if it.kind in STALLS}
    return findings + [it for it in stale_input_findings(history, pairs[0]) if it.dataset not in stalled]


def _failed_columns(findings: list[Finding]) -> dict[Dataset, frozenset[str] | None]:
    failed: dict[Dataset, frozenset[str] | None] = {}
    for finding in (it for it in findings if it.shows_harm and it.kind != "drift"):
        known = failed.get(finding.dataset, frozenset())
        failed[finding.dataset] = None if known is None or finding.columns is None else known | finding.columns
    return failed


def _suspect(ranked: Ranked, comparison: Comparison, viewer: Viewer) -> Suspect:
    finding = ranked.finding
    version = viewer.version(finding.write)
    return Suspect(
        kind=finding.kind,
        dataset=str(finding.dataset),
        run_id=version.run_id if version else finding.run_id if finding.run_id in viewer.visible else None,
        detail=finding.detail,
        namespace=finding.dataset.namespace,
        name=finding.dataset.name,
        weight=ranked.weight,
        at=finding.began,
        job=version.job if version else None,
        git_sha=version.git_sha if version else None,
        path=[dataset.name for dataset in comparison.path(finding.dataset)],
        columns=sorted(finding.columns or ()),
        code=finding.code,
        path_datasets=list(map(str, comparison.path(finding.dataset))),
        anomalies=finding.anomalies,
    )


def _summary(name: str, status: Status) -> str:
    if status.cause:
        return f"{name} is {status.label}: {status.cause.detail}"
    if status.status == "unknown":
        return f"No run has written or checked {name}."
    if status.attempt and status.attempt.state in ("failed", "skipped", "aborted"):
        return f"{name} was not rebuilt: its last run ended as {status.attempt.state}."
    if status.not_rechecked:
        return f"{name} is not proven yet: {listing(status.not_rechecked)} failed earlier, and has not run on it since."
    measured = ", and its figures are ordinary" if status.measured_at else ""
    if not measured and status.checked == "unchecked":
        measured = ", but nothing has looked at its data: no check ran on it, and no figures were compared"
    return f"No check has failed on {name} or on what it was built from{measured}."


def _last_accepted(history: History, bad: State, at: datetime) -> Decision | None:
    """The latest decision on a dataset upstream, if the data asked about is of that time or soon after."""
    upstream, since = {it.dataset for it in bad.upstream()}, lapse_before(min(at, bad.written_at or at))
    accepted = [it for it in decisions(history, at) if it.action == "accept" and it.at >= since]
    shown = history.names.shown(it.subjects[0] for it in accepted)
    return next((it for it in reversed(accepted) if shown[it.subjects[0]] in upstream), None)


def _baseline_gaps(
    history: History, tracer: Tracer, bad: State, baseline: Baseline, good_at: datetime | None
) -> Iterator[str]:
    short = history.names.short
    if wrong := baseline.passed_over:
        yield f"The version before was {wrong.status}, and was passed over.{_how_to_ask(history, wrong, tracer.at)}"
    if not baseline.good:
        which = "earlier version" if bad.status == "good" and not wrong else "good version"
        yield f"There is no {which} to compare with."
    elif good_at:
        if baseline.good is bad:
            yield f"It has not been written since {moment(good_at)}."
        if baseline.good.status != "good":
            yield f"It was compared with the version of {moment(good_at)}, which is {baseline.good.status}."
    elif bad.status == "good":
        examined = "runs since the last good version were" if wrong else "latest run was"
        yield f"Only the {examined} examined. If the fault is older, give a time when it was right with --good-at."
    elif fault := bad.cause:
        then = [state for state in baseline.good.upstream() if state.dataset == fault.dataset]
        if fault.failures and then and not any(checks_of(history, then, tracer.at).values()):
            yield f"{short(fault.dataset)} was not checked when last good. If the fault is older, use --good-at."


def _how_to_ask(history: History, wrong: State, at: datetime) -> str:
    """`--at` knows only the checks that had run by then, so the time of the write itself would not do."""
    fault = wrong.cause
    assert fault is not None
    (failures,) = history.versions.observations([Window(fault.dataset, fault.since, at)], "failed").values()
    stood_at = wrong.version.at if wrong.version and wrong.is_table else wrong.reads_at
    known = max(stood_at, fault.since, *(it.at for it in failures[:1]))
    return f" For its cause, ask with --at {exact(known)}."


def _graph_gaps(history: History, pairs: list[Pair], narrowed: Walk | None, figures: Figures) -> Iterator[str]:
    short = history.names.short
    unwritten = {pair.dataset for pair in pairs if not (pair.bad.version or pair.bad.inputs or pair.attempts)}
    if unwritten := {name for name in unwritten if not figures.is_judged(name)}:
        yield f"No recorded run writes {listing(sorted(map(short, unwritten)))}, so a change there may not show."
    if narrowed and (untraced := {step.edge.target for step in narrowed.steps if step.gap and step.edge.target}):
        yield f"{listing(sorted(map(short, untraced)))}: column lineage is missing, so every input was considered."
