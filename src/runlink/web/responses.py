"""Answers as JSON, described in OpenAPI by their msgspec types, which FastAPI cannot read."""

from typing import Any

import msgspec
from fastapi import FastAPI, Response

from runlink.core.facets import Json

_TYPE = "x-python-type"
_REFUSALS: dict[int | str, str] = {
    "4XX": "The request was refused: bad input, no permission, or an unknown name.",
    "503": "The store cannot be reached now. Try again.",
}


class Problem(msgspec.Struct):
    detail: str


_types: list[Any] = [Problem]


def json_response(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def json_of(kind: Any) -> Json:
    """The `content` of a body of this type."""
    if kind not in _types:
        _types.append(kind)
    return {"application/json": {"schema": {_TYPE: _types.index(kind)}}}


def returns(kind: Any) -> dict[int | str, Json]:
    """The `responses` of a route that answers with this type."""
    refusals = {status: {"description": text, "content": json_of(Problem)} for status, text in _REFUSALS.items()}
    return {200: {"content": json_of(kind)}, **refusals}


def complete_schema(app: FastAPI) -> None:
    """Make the app's OpenAPI document fill in those types. They are made together, so that they share components."""
    draft = app.openapi

    def document() -> Json:
        if app.openapi_schema is None:
            schemas, components = msgspec.json.schema_components(_types, ref_template="#/components/schemas/{name}")
            drafted = draft()
            app.openapi_schema = _filled(drafted, schemas) | {
                "components": {
                    "schemas": drafted.get("components", {}).get("schemas", {}) | components,
                    "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                },
                "security": [{"token": []}, {}],
            }
        return app.openapi_schema

    app.openapi = document  # type: ignore[method-assign]


def _filled(value: Any, schemas: tuple[Json, ...]) -> Any:
    if not isinstance(value, dict):
        return value
    return schemas[value[_TYPE]] if _TYPE in value else {key: _filled(item, schemas) for key, item in value.items()}
