"""A route for each page."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from runlink.answers.backfill.plan import incident_plan
from runlink.answers.coverage import coverage
from runlink.answers.dag_runs import describe_dag_runs
from runlink.answers.explain import explain
from runlink.answers.impact import DEFAULT_LIMIT, Impact, impact, upstream
from runlink.answers.incident_report import cause_of
from runlink.answers.incidents import MAX_NOTE, find_case, worded
from runlink.answers.pages.browse import FIELDS, browse, index
from runlink.answers.pages.failed_checks import failures, with_failed_checks
from runlink.answers.pages.incidents import AllIncidents, all_incidents, with_new_decisions
from runlink.answers.pages.neighbourhood import BOTH, neighbourhood
from runlink.answers.pages.overview import overview
from runlink.answers.pages.run_comparison import compare_runs
from runlink.answers.pages.run_report import MOST_RUNS, errors, run_report
from runlink.answers.pages.trends import blamed_commits, incident_trends
from runlink.answers.runs import runs
from runlink.answers.search import search
from runlink.answers.sla import Deadline, sla
from runlink.answers.why import why
from runlink.core.column_index import Direction
from runlink.core.errors import RunlinkError
from runlink.core.times import now, parse_time
from runlink.lineage.history import History
from runlink.quality.deadlines.present import silent_since
from runlink.quality.decisions import JOB as DECISION_JOB
from runlink.quality.decisions import Action
from runlink.store.reads.runs import Run
from runlink.web.access import refuse_other_sites
from runlink.web.api.incidents import decide, may_decide
from runlink.web.backend import CurrentBackend, CurrentHistory, CurrentViewer
from runlink.web.background import Kept
from runlink.web.bodies import Form
from runlink.web.pages.filters import url
from runlink.web.pages.rendering import page, spreadsheet

ROWS = 100
CARDS = 30
QUICK_WALK = 2500
QUICK_STEPS = 3
MOST_AFFECTED = 1000
MOST_PLANNED = 200
"""For an incident that reached more datasets, the rebuild is worked out on request."""
_ACTIONS: dict[str, Action] = {"ack": "ack", "accept": "accept"}


class _Subject:
    """What the tabs of a dataset hand on to each other. A form sends an empty field for what was not given."""

    def __init__(self, dataset: str, column: str = "", at: str = "", good_at: str = "") -> None:
        self.dataset, self.column = dataset, column.strip() or None
        self.at, self.good_at = (parse_time(it) if it.strip() else None for it in (at, good_at))


def _known_incidents(history: CurrentHistory, backend: CurrentBackend) -> AllIncidents:
    kept = backend.background.latest(all_incidents, history, rarely=True)
    return kept.answer if kept else AllIncidents([], {})


Subject = Annotated[_Subject, Depends()]
Known = Annotated[AllIncidents, Depends(_known_incidents)]
Opened = Annotated[list[str], Query(alias="open", default_factory=list, max_length=100)]
PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**7)]
Skipped = Annotated[int, Query(ge=0, le=10**6)]
Id = Annotated[str, Query(alias="id", min_length=1)]
Everything = Annotated[bool, Query(alias="all")]

router = APIRouter(include_in_schema=False)


def _runs(history: History, found: Sequence[Run], known: AllIncidents) -> dict[str, Any]:
    found = [it for it in found if (it.namespace, it.job) != DECISION_JOB]
    faults = known.faults(with_failed_checks(history, found))
    return {"runs": found, "dag_runs": describe_dag_runs(history, found), "faults": faults}


def _incidents(history: History, kept: Kept[AllIncidents], number: int, *, ended: bool) -> dict[str, Any]:
    cases = [it for it in with_new_decisions(history, kept.answer.cases) if (it.incident.state == "ended") == ended]
    found = worded(history, cases[(number - 1) * CARDS : number * CARDS], 30)
    failed = errors(history, (it.run_id for it in found if it.kind == "failed"))
    return {"kept": kept, "incidents": found, "errors": failed, "total": len(cases), "number": number, "rows": CARDS}


@router.get("/")
def home_page(history: CurrentHistory, backend: CurrentBackend, number: PageNumber = 1) -> Response:
    if not (kept := backend.background.latest(all_incidents, history)):
        return page("waiting")
    latest = history.runs.recent(limit=8, tops=True) or history.runs.recent(limit=8)
    return page(
        "home",
        **_incidents(history, kept, number, ended=False),
        **_runs(history, latest, kept.answer),
        extent=history.versions.extent(),
        silent_since=silent_since(history, now()),
    )


@router.get("/ended")
def ended_page(history: CurrentHistory, backend: CurrentBackend, number: PageNumber = 1) -> Response:
    kept = backend.background.latest(all_incidents, history)
    return page("ended", **_incidents(history, kept, number, ended=True)) if kept else page("waiting")


@router.get("/incident")
def incident_page(
    history: CurrentHistory,
    viewer: CurrentViewer,
    backend: CurrentBackend,
    key: Id,
    number: PageNumber = 1,
    everything: Everything = False,
) -> Response:
    if not (kept := backend.background.latest(all_incidents, history)):
        return page("waiting")
    known = with_new_decisions(history, [it for it in kept.answer.cases if it.incident.id == key])
    case = known[0] if known else find_case(history, key, now())
    (it,) = worded(history, [case], CARDS)
    found, why_at = cause_of(history, case.incident, now(), limit=0)
    is_planned = not it.ended and (everything or it.count <= MOST_PLANNED)
    return page(
        "incident",
        kept=kept if known else None,
        it=it,
        reached=case.reached,
        why=found,
        why_at=why_at,
        plan=incident_plan(history, case.incident, now()) if is_planned else None,
        trends=incident_trends(history, it, case.incident.reached),
        commits=blamed_commits(found.cause if found else None),
        error=errors(history, [it.run_id]).get(it.run_id or "") if it.kind == "failed" else None,
        may_decide=may_decide(history, viewer, case.incident),
        needs_token=viewer.needs_token,
        max_note=MAX_NOTE,
        number=number,
        rows=ROWS,
    )


@router.post("/incident")
def decide_page(
    request: Request, history: CurrentHistory, viewer: CurrentViewer, backend: CurrentBackend, key: Id, form: Form
) -> Response:
    refuse_other_sites(request)
    if not (action := _ACTIONS.get(form.get("action", ""))):
        raise RunlinkError("`action` must be `ack` or `accept`.")
    it = decide(history, viewer, backend, key, action, form.get("note", "").replace("\r\n", "\n"))
    return RedirectResponse(url("incident", id=it.id), 303)


@router.get("/datasets")
def datasets_page(
    request: Request, history: CurrentHistory, backend: CurrentBackend, number: PageNumber = 1
) -> Response:
    chosen = {field: value for field in FIELDS if (value := request.query_params.get(field))}
    kept = backend.background.latest(index, history)
    if chosen and not kept:
        return page("waiting")
    found = browse(history, kept.answer if kept else None, chosen, ROWS, (number - 1) * ROWS)
    return page("datasets", it=found, kept=kept, chosen=chosen, number=number, rows=ROWS)


@router.get("/search")
def search_page(history: CurrentHistory, known: Known, q: str = "") -> Response:
    found = search(history, q)
    failed = with_failed_checks(history, [job.last_run for job in found.jobs if job.last_run])
    return page("search", found=found, query=q, faults=known.faults(failed))


@router.get("/dataset")
def dataset_page(history: CurrentHistory, backend: CurrentBackend, asked: Subject, opened: Opened) -> Response:
    answer = overview(history, asked.dataset, asked.column, opened)
    is_wrong = answer.condition.word not in ("good", "unknown")
    keys = _known_incidents(history, backend).reaching(answer.dataset.key) if is_wrong else []
    return page("dataset", it=answer, asked=asked, incidents=keys, opened=opened, direction=None)


@router.get("/graph")
def graph_part(history: CurrentHistory, asked: Subject, opened: Opened, direction: Direction | None = None) -> Response:
    """The graph alone, which a page fetches to swap in."""
    sides = [direction] if direction else BOTH
    graph = neighbourhood(history, history.resolve(asked.dataset), asked.column, opened, sides)
    return page("graph", graph=graph, opened=opened, direction=direction)


@router.get("/explain")
def explain_page(history: CurrentHistory, asked: Subject, everything: Everything = False) -> Response:
    steps = ROWS if everything else QUICK_STEPS
    answer = explain(history, asked.dataset, asked.column, asked.at, steps)
    return page("explain", it=answer, asked=asked, steps=steps, rows=ROWS)


@router.get("/checks")
def checks_page(history: CurrentHistory, asked: Subject, number: PageNumber = 1) -> Response:
    name = history.resolve(asked.dataset)
    found, total = failures(history, name, CARDS, (number - 1) * CARDS)
    return page("checks", id=str(name), asked=asked, failures=found, total=total, number=number, rows=CARDS)


@router.get("/why")
def why_page(history: CurrentHistory, asked: Subject) -> Response:
    answer = why(history, asked.dataset, asked.column, asked.at, asked.good_at, MOST_AFFECTED)
    return page("why", it=answer, asked=asked, now=now())


@router.get("/impact")
def impact_page(
    history: CurrentHistory,
    asked: Subject,
    opened: Opened,
    direction: Direction = "downstream",
    number: PageNumber = 1,
    everything: Everything = False,
) -> Response:
    answer = _walk(history, asked, direction, DEFAULT_LIMIT if everything else QUICK_WALK)
    return page("impact", it=answer, asked=asked, opened=opened, number=number, rows=ROWS, everything=everything)


@router.get("/impact.csv")
def impact_file(history: CurrentHistory, asked: Subject, direction: Direction = "downstream") -> Response:
    answer = _walk(history, asked, direction, DEFAULT_LIMIT)
    if answer.truncated:
        raise RunlinkError(f"A file holds at most {DEFAULT_LIMIT:,} datasets. Use `runlink impact --json --limit`.")
    return spreadsheet(answer)


def _walk(history: History, asked: _Subject, direction: Direction, limit: int) -> Impact:
    question = impact if direction == "downstream" else upstream
    return question(history, asked.dataset, asked.column, asked.at, limit=limit)


@router.get("/runs")
def runs_page(
    history: CurrentHistory,
    known: Known,
    job: str = "",
    before: str = "",
    skip: Skipped = 0,
    everything: Everything = False,
) -> Response:
    job, limit, until = job.strip(), skip + ROWS + 1, parse_time(before) if before else None
    tops = [] if job or everything else history.runs.recent(None, limit, until, tops=True)
    found: Sequence[Run] = tops or runs(history, job or None, limit, until)
    older = found[-1].started_at if found[skip + ROWS :] else None
    # More runs than fill a page may start at one instant, as the nodes that dbt skips do.
    seen = sum(run.started_at == older for run in found[:-1])
    return page(
        "runs", **_runs(history, found[skip : skip + ROWS], known), job=job, tops=bool(tops), older=older, skip=seen
    )


@router.get("/run")
def run_page(history: CurrentHistory, known: Known, run_id: Id, everything: Everything = False) -> Response:
    answer = run_report(history, run_id, None if everything else MOST_RUNS)
    return page("run", it=answer, faults=known.faults(answer.failed_checks), everything=everything)


@router.get("/compare")
def compare_page(
    history: CurrentHistory, known: Known, key: Id, other: str = "", everything: Everything = False
) -> Response:
    answer = compare_runs(history, key, other, None if everything else MOST_RUNS)
    faults = known.faults(answer.failed_checks)
    return page("compare", it=answer, faults=faults, key=key, other=other, most=10**6 if everything else ROWS)


@router.get("/sla")
def sla_page(
    history: CurrentHistory, backend: CurrentBackend, period: Literal["today", "week"] = "today", number: PageNumber = 1
) -> Response:
    kept = backend.background.latest(_sla_of_week if period == "week" else sla, history)
    return page("sla", kept=kept, period=period, number=number, rows=ROWS) if kept else page("waiting")


def _sla_of_week(history: History) -> list[Deadline]:
    return sla(history, since=now() - timedelta(days=7))


@router.get("/coverage")
def coverage_page(
    history: CurrentHistory,
    backend: CurrentBackend,
    paged: Annotated[str, Query(alias="list")] = "",
    number: PageNumber = 1,
) -> Response:
    kept = backend.background.latest(coverage, history)
    return page("coverage", kept=kept, paged=paged, number=number, rows=ROWS) if kept else page("waiting")
