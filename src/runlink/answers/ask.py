"""Puts a question to the configured store, whether it is a database or a Runlink server.

A question is a function that takes a `History` and then plain values, and returns msgspec structs. A server answers
those in `QUESTIONS` at `GET /api/v1/answers/<name>`, with the values as query parameters.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import msgspec

from runlink.core.settings import Settings, load_settings
from runlink.delivery.sender import catch_up
from runlink.lineage.history import History, read_history
from runlink.store.database import Store

_P = ParamSpec("_P")
_T = TypeVar("_T")

# Question: its module in this package.
QUESTIONS = {
    "backfill": "backfill",
    "coverage": "coverage",
    "explain": "explain",
    "health": "health",
    "impact": "impact",
    "incident": "incident_report",
    "incidents": "incidents",
    "runs": "runs",
    "search": "search",
    "show": "runs",
    "sla": "sla",
    "stored_downstream": "check.stored",
    "stored_figures": "check.stored",
    "upstream": "impact",
    "why": "why",
}


def question_named(name: str) -> Callable[..., Any]:
    question: Callable[..., Any] = getattr(import_module(f"runlink.answers.{QUESTIONS[name]}"), name)
    return question


def ask(question: Callable[Concatenate[History, _P], _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    return ask_with(load_settings(), question, *args, **kwargs)


def ask_with(
    settings: Settings, question: Callable[Concatenate[History, _P], _T], /, *args: _P.args, **kwargs: _P.kwargs
) -> _T:
    if not settings.store_is_remote:
        with local_history(settings) as history:
            return question(history, *args, **kwargs)

    from runlink.answers.remote import fetch

    values = dict(list(inspect.signature(question).bind(None, *args, **kwargs).arguments.items())[1:])
    body = fetch(settings, f"answers/{question.__name__}", msgspec.to_builtins(values))
    answer: _T = msgspec.json.decode(body, type=get_type_hints(question)["return"])
    return answer


@contextmanager
def local_history(settings: Settings) -> Iterator[History]:
    catch_up(settings)
    with Store(settings.store) as store, read_history(store, settings) as history:
        yield history
