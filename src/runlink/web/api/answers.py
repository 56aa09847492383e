"""A route for each question, made from the signature of the function that answers it."""

import inspect
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, get_args, get_type_hints

from fastapi import APIRouter, Query, Request, Response
from pydantic import BeforeValidator

from runlink.answers.ask import QUESTIONS, question_named
from runlink.core.errors import RunlinkError
from runlink.core.times import parse_time
from runlink.web.backend import CurrentHistory
from runlink.web.responses import json_response, returns

_SHORTCUTS = ("impact", "incidents", "upstream")


def answers_router() -> APIRouter:
    router = APIRouter(tags=["Answers"])
    for name in QUESTIONS:
        question = question_named(name)
        for path in [f"/answers/{name}", *([f"/{name}"] if name in _SHORTCUTS else [])]:
            router.add_api_route(
                path,
                _endpoint(question),
                name=name,
                description=inspect.getdoc(question),
                responses=returns(get_type_hints(question)["return"]),
            )
    return router


def _endpoint(question: Callable[..., Any]) -> Callable[..., Response]:
    def endpoint(request: Request, **values: Any) -> Response:
        asked_of = values.pop(history.name)
        # A mistyped parameter, if ignored, would get the answer to another question.
        if unknown := sorted(request.query_params.keys() - values.keys()):
            raise RunlinkError(f"No parameter is named {unknown[0][:60]!r}. It takes: {', '.join(values) or 'none'}.")
        # Held by the request, a large answer is freed after it is sent, and not before.
        request.state.answer = question(asked_of, **values)
        return json_response(request.state.answer)

    hints = get_type_hints(question)
    history, *others = (
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(question).parameters.values()
    )
    parameters = [history.replace(name="request", annotation=Request), history.replace(annotation=CurrentHistory)]
    parameters += [parameter.replace(annotation=as_query(hints[parameter.name])) for parameter in others]
    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return endpoint


def as_query(hint: Any) -> Any:
    """A query parameter of this type. A time is read as on the command line."""
    if datetime in (hint, *get_args(hint)):
        return Annotated[hint, BeforeValidator(parse_time), Query()]
    return Annotated[hint, Query()]
