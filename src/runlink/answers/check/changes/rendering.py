"""Runs a hook's Jinja with no warehouse, to learn which tables its arguments and variables stand for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any

from jinja2 import Template, Undefined
from jinja2.sandbox import SandboxedEnvironment

from runlink.answers.check.changes.actions import THIS, UNKNOWN
from runlink.dbt.templating.jinja import called_as, plain

_BRANCH = re.compile(r"\{%(?:(elif|else)|if|endif)\b.*?%\}", re.DOTALL)


class _Anything(Undefined):
    """A relation, or a value that only a run could give. It takes whatever a macro does with it."""

    unsafe_callable = alters_data = False

    def __init__(self, *_: object, text: str = UNKNOWN, **__: object) -> None:
        self._text = text

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Anything() if name in ("schema", "database") else self

    def __str__(self) -> str:
        return self._text

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        yield self

    def _itself(self, *_: object, **__: object) -> Any:
        return self

    __call__ = __getitem__ = __add__ = __radd__ = __sub__ = __mul__ = _itself


class _Scope(dict[str, Any]):
    """Also stands for `adapter` and for each package, whose members are looked up like any other name."""

    def __missing__(self, name: str) -> Any:
        return _Anything()


_ENVIRONMENT = SandboxedEnvironment(undefined=_Anything, extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])


def rendered(texts: dict[str, str], variables: dict[str, Any]) -> str:
    """The SQL of a hook, once as it is written and once with every branch taken. What cannot be run is UNKNOWN."""
    written = {key: plain(text) for key, text in texts.items()}
    unbranched = {key: _BRANCH.sub(lambda tag: ";" * bool(tag[1]), text) for key, text in written.items()}
    versions = [written] if written == unbranched else [written, unbranched]
    return ";".join(sql for version in versions for sql in _Run(version, variables).statements())


class _Run:
    def __init__(self, texts: dict[str, str], variables: dict[str, Any]) -> None:
        self._texts = texts
        self._variables = variables
        self._sent: list[str] = []
        self._returned: list[list[object]] = [[]]
        self._macros: dict[str, list[Callable[..., object]]] = {}
        self._scope = _Scope(_ENVIRONMENT.globals)

    def statements(self) -> list[str]:
        scope = self._scope
        scope |= {key.split(".")[1]: scope for key in self._texts if key}
        scope |= {"adapter": scope, "dispatch": lambda name, *_, **__: scope[name], "return": self._return}
        scope |= {"this": _Anything(text=THIS), "ref": _relation, "source": _relation, "run_query": self._send}
        scope |= {"var": self._var, "get_relation": _named, "api": {"Relation": {"create": _named}}}
        scope["statement"] = lambda *_, caller, **__: self._send(caller())
        for key in filter(None, self._texts):
            for name in called_as(key):
                self._macros.setdefault(name, []).append(partial(self._run_macro, key))
                scope[name] = partial(self._call, name)
        try:
            self._send(_template(self._texts[""]).render(scope))
        except Exception:  # noqa: BLE001  A template can raise anything.
            self._send(UNKNOWN)
        return self._sent

    def _var(self, name: str, default: object = None) -> object:
        value = self._variables.get(name, default)
        return _Anything() if value is None else deepcopy(value)

    def _send(self, sql: object) -> _Anything:
        self._sent.append(str(sql))
        return _Anything()

    def _return(self, value: object) -> str:
        """It does not stop the macro, so that a guard at its top hides nothing."""
        self._returned[-1].append(value)
        return ""

    def _call(self, name: str, /, *arguments: object, **named: object) -> object:
        """A macro that dispatches comes first, and each call goes one deeper among those of its name."""
        macros = self._macros[name]
        macro = macros.pop(0)
        try:
            return macro(*arguments, **named)
        finally:
            macros.insert(0, macro)

    def _run_macro(self, key: str, /, *arguments: object, **named: object) -> object:
        macro = getattr(_template(self._texts[key]).make_module(self._scope), key.rpartition(".")[2])
        self._returned.append([])
        text, values = macro(*arguments, **named), self._returned.pop()
        return values[-1] if values and not text.strip("; \t\r\n") else text


def _relation(*names: object, **_: object) -> _Anything:
    return _Anything(text=str(names[-1]))


def _named(database: object = None, schema: object = None, identifier: object = UNKNOWN, **_: object) -> _Anything:
    return _relation(identifier)


@lru_cache(maxsize=1024)
def _template(code: str) -> Template:
    return _ENVIRONMENT.from_string(code)
