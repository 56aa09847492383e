"""A route for each page."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import parse_qsl

from fastapi import APIRouter, Body, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from runlink.answers.coverage import Coverage, coverage
from runlink.answers.explain import explain
from runlink.answers.impact import DEFAULT_LIMIT, impact, upstream
from runlink.answers.incident_report import case_report
from runlink.answers.incidents import MAX_NOTE, Case, diagnose, find_case, worded
from runlink.answers.pages.browse import FIELDS, Index, browse, index
from runlink.answers.pages.daily_trends import incident_trends
from runlink.answers.pages.failed_checks import failures, with_failed_checks
from runlink.answers.pages.neighbourhood import BOTH, neighbourhood
from runlink.answers.pages.overview import overview
from runlink.answers.pages.run_comparison import compare_runs
from runlink.answers.pages.run_report import errors, run_report
from runlink.answers.runs import runs
from runlink.answers.search import search
from runlink.answers.sla import sla
from runlink.answers.why import why
from runlink.core.column_index import Direction
from runlink.core.errors import RunlinkError
from runlink.core.times import now, parse_time
from runlink.lineage.history import History
from runlink.quality.deadlines.present import silent_since
from runlink.quality.decisions import Action
from runlink.web.access import refuse_other_sites
from runlink.web.api.incidents import decide, may_decide
from runlink.web.dependencies import CurrentBackend, CurrentHistory, CurrentViewer
from runlink.web.pages.background import BackgroundAnswer, BackgroundAnswers
from runlink.web.pages.filters import url
from runlink.web.pages.rendering import ASSETS, HEADERS, PageRoute, asset, page
from runlink.web.pages.spreadsheet import impact_csv

ROWS = 100
CARDS = 30
_ACTIONS: dict[str, Action] = {"ack": "ack", "accept": "accept"}
QUICK_WALK = 2500

Opened = Annotated[list[str], Query(alias="open", default_factory=list, max_length=100)]
PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**7)]
Skipped = Annotated[int, Query(ge=0, le=10**6)]
Id = Annotated[str, Query(alias="id", min_length=1)]
Everything = Annotated[bool, Query(alias="all")]

router = APIRouter(route_class=PageRoute, include_in_schema=False)


class _Background(NamedTuple):
    health: BackgroundAnswers[list[Case]]
    ended: BackgroundAnswers[list[Case]]
    coverage: BackgroundAnswers[Coverage]
    datasets: BackgroundAnswers[Index]


def _background(request: Request) -> _Background:
    if not hasattr(request.app.state, "background"):
        health = BackgroundAnswers(lambda history: diagnose(history, now()), patience=3)
        request.app.state.background = _Background(
            health,
            BackgroundAnswers(_ended, patience=3),
            BackgroundAnswers(coverage, patience=0.2),
            BackgroundAnswers(index, patience=0.2),
        )
    background: _Background = request.app.state.background
    return background


def _ended(history: History) -> list[Case]:
    return [it for it in diagnose(history, now(), ended=True) if it.incident.state == "ended"]


def _incidents(history: History, kept: BackgroundAnswer[list[Case]] | None, number: int) -> dict[str, Any]:
    cases = kept.answer if kept else []
    found = worded(history, cases[(number - 1) * CARDS : number * CARDS], 30)
    failed = errors(history, (it.run_id for it in found if it.kind == "failed"))
    return {
        "kept": kept,
        "incidents": found,
        "errors": failed,
        "total": len(cases),
        "number": number,
        "rows": CARDS,
    }


@router.get("/")
def home_page(request: Request, history: CurrentHistory, backend: CurrentBackend, number: PageNumber = 1) -> Response:
    latest = runs(history, limit=300)
    tops = ([run for run in latest if run.run_id == run.root_run_id] or latest)[:8]
    kept, updating = _background(request).health.latest(backend, history.visibility.rights)
    return page(
        "home",
        **_incidents(history, kept, number),
        runs=tops,
        failed_checks=with_failed_checks(history, tops),
        extent=history.versions.extent(),
        silent_since=silent_since(history, now()),
        updating=updating,
    )


@router.get("/ended")
def ended_page(request: Request, history: CurrentHistory, backend: CurrentBackend, number: PageNumber = 1) -> Response:
    kept, _ = _background(request).ended.latest(backend, history.visibility.rights)
    return page("ended", **_incidents(history, kept, number))


@router.get("/incident")
def incident_page(history: CurrentHistory, viewer: CurrentViewer, key: Id, number: PageNumber = 1) -> Response:
    when = now()
    case = find_case(history, key, when)
    report = case_report(history, case, when)
    it = report.incident
    return page(
        "incident",
        report=report,
        trends=incident_trends(history, it),
        error=errors(history, [it.run_id]).get(it.run_id or "") if it.kind == "failed" else None,
        may_decide=may_decide(history, viewer, case.incident),
        max_note=MAX_NOTE,
        number=number,
        rows=ROWS,
    )


@router.post("/incident")
def decide_page(
    request: Request,
    history: CurrentHistory,
    viewer: CurrentViewer,
    backend: CurrentBackend,
    key: Id,
    form: Annotated[bytes, Body()] = b"",
) -> Response:
    refuse_other_sites(request)
    # FastAPI's own forms need python-multipart.
    fields = dict(parse_qsl(form.decode(errors="replace")))
    if not (action := _ACTIONS.get(fields.get("action", ""))):
        raise RunlinkError("`action` must be `ack` or `accept`.")
    it = decide(history, viewer, backend, key, action, fields.get("note", "").replace("\r\n", "\n"))
    return RedirectResponse(url("incident", id=it.id), 303)


@router.get("/datasets")
def datasets_page(
    request: Request, history: CurrentHistory, backend: CurrentBackend, number: PageNumber = 1
) -> Response:
    chosen = {field: value for field in FIELDS if (value := request.query_params.get(field))}
    kept, _ = _background(request).datasets.latest(backend, history.visibility.rights)
    found = browse(history, kept.answer if kept else None, chosen, ROWS, (number - 1) * ROWS)
    return page("datasets", it=found, kept=kept, chosen=chosen, number=number, rows=ROWS)


@router.get("/search")
def search_page(history: CurrentHistory, q: str = "") -> Response:
    found = search(history, q)
    failed = with_failed_checks(history, [job.last_run for job in found.jobs if job.last_run])
    return page("search", found=found, query=q, failed_checks=failed)


@router.get("/dataset")
def dataset_page(
    history: CurrentHistory, dataset: str, opened: Opened, column: str = "", at: str = "", good_at: str = ""
) -> Response:
    """The times are only handed on to the other tabs."""
    answer = overview(history, dataset, column or None, opened)
    return page(
        "dataset", it=answer, graph=answer.graph, opened=opened, direction=None, at=_time(at), good_at=_time(good_at)
    )


@router.get("/graph")
def graph_part(
    history: CurrentHistory, dataset: str, opened: Opened, column: str = "", direction: Direction | None = None
) -> Response:
    """The graph alone, which a page fetches to swap in."""
    graph = neighbourhood(history, history.resolve(dataset), column or None, opened, [direction] if direction else BOTH)
    return page("graph", graph=graph, opened=opened, direction=direction)


@router.get("/explain")
def explain_page(history: CurrentHistory, dataset: str, column: str = "", at: str = "", good_at: str = "") -> Response:
    return page("explain", it=explain(history, dataset, column, _time(at)), good_at=_time(good_at))


@router.get("/checks")
def checks_page(
    history: CurrentHistory, dataset: str, column: str = "", at: str = "", good_at: str = "", number: PageNumber = 1
) -> Response:
    name = history.resolve(dataset)
    found, total = failures(history, name, CARDS, (number - 1) * CARDS)
    asked: dict[str, Any] = {"id": str(name), "column": column, "at": _time(at), "good_at": _time(good_at)}
    return page("checks", failures=found, total=total, number=number, rows=CARDS, **asked)


@router.get("/why")
def why_page(history: CurrentHistory, dataset: str, column: str = "", at: str = "", good_at: str = "") -> Response:
    answer = why(history, dataset, column.strip() or None, _time(at), _time(good_at))
    return page("why", it=answer, at=_time(at), good_at=_time(good_at), now=now())


@router.get("/impact")
def impact_page(
    history: CurrentHistory,
    dataset: str,
    opened: Opened,
    column: str = "",
    direction: Direction = "downstream",
    at: str = "",
    good_at: str = "",
    number: PageNumber = 1,
    everything: Everything = False,
) -> Response:
    question = impact if direction == "downstream" else upstream
    answer = question(history, dataset, column, _time(at), limit=DEFAULT_LIMIT if everything else QUICK_WALK)
    return page(
        "impact", it=answer, opened=opened, number=number, rows=ROWS, everything=everything, good_at=_time(good_at)
    )


@router.get("/impact.csv")
def impact_file(
    history: CurrentHistory, dataset: str, column: str = "", direction: Direction = "downstream", at: str = ""
) -> Response:
    answer = (impact if direction == "downstream" else upstream)(history, dataset, column, _time(at))
    if answer.truncated:
        raise RunlinkError(f"A file holds at most {DEFAULT_LIMIT:,} datasets. Use `runlink impact --json --limit`.")
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{direction}.csv"'}
    return Response(impact_csv(answer), 200, headers, "text/csv")


@router.get("/runs")
def runs_page(history: CurrentHistory, job: str = "", before: str = "", skip: Skipped = 0) -> Response:
    found = runs(history, job or None, skip + ROWS + 1, _time(before))
    older = found[-1].started_at if found[skip + ROWS :] else None
    # More runs than fill a page may start at one instant, as the nodes that dbt skips do.
    seen = sum(run.started_at == older for run in found[:-1])
    listed = found[skip : skip + ROWS]
    return page("runs", runs=listed, failed_checks=with_failed_checks(history, listed), job=job, older=older, skip=seen)


@router.get("/run")
def run_page(history: CurrentHistory, run_id: Id, everything: Everything = False) -> Response:
    return page("run", it=run_report(history, run_id), everything=everything)


@router.get("/compare")
def compare_page(history: CurrentHistory, key: Id, other: str = "", everything: Everything = False) -> Response:
    answer = compare_runs(history, key, other)
    failed = with_failed_checks(history, [run for top in answer.runs for run in top.walk()])
    return page("compare", it=answer, failed_checks=failed, key=key, other=other, most=10**6 if everything else ROWS)


@router.get("/sla")
def sla_page(history: CurrentHistory, period: Literal["today", "week"] = "today", number: PageNumber = 1) -> Response:
    deadlines = sla(history, since=now() - timedelta(days=7) if period == "week" else None)
    return page("sla", deadlines=deadlines, period=period, number=number, rows=ROWS)


@router.get("/coverage")
def coverage_page(
    request: Request,
    viewer: CurrentViewer,
    backend: CurrentBackend,
    paged: Annotated[str, Query(alias="list")] = "",
    number: PageNumber = 1,
) -> Response:
    kept, updating = _background(request).coverage.latest(backend, viewer.rights)
    return page("coverage", kept=kept, updating=updating, paged=paged, number=number, rows=ROWS)


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    """Open to anyone, since the page that refuses a visitor needs these too."""
    if name not in ASSETS:
        raise HTTPException(404, "There is no such file.")
    return Response(asset(name), 200, HEADERS | {"Cache-Control": "public, max-age=31536000"}, ASSETS[name])


def _time(text: str) -> datetime | None:
    """A form sends an empty field for no time."""
    return parse_time(text) if text.strip() else None
