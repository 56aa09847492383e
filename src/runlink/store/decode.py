"""Reads the frame of an event, leaving its facets as bytes, and refuses what the store cannot keep."""

from typing import Annotated, NamedTuple

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.times import parse_time
from runlink.store.keys import to_micros

MAX_EVENT_BYTES = 32 * 2**20
MAX_NESTING = 200

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=2000)]
RunId = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
Facets = dict[Annotated[str, msgspec.Meta(max_length=500)], msgspec.Raw]

_EVENT_TYPES = {"START", "RUNNING", "COMPLETE", "ABORT", "FAIL", "OTHER"}
_AS_PARENTHESES = bytes.maketrans(b"[{]}", b"(())")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class BadEvent(RunlinkError):
    """An event that will never be accepted."""


class DatasetEntry(msgspec.Struct, rename="camel", gc=False):
    namespace: Name
    name: Name
    facets: Facets | None = None
    input_facets: Facets | None = None
    output_facets: Facets | None = None


class JobEntry(msgspec.Struct, gc=False):
    namespace: Name
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=600)]
    facets: Facets | None = None


class RunEntry(msgspec.Struct, rename="camel", gc=False):
    run_id: RunId
    facets: Facets | None = None


class Frame(msgspec.Struct, rename="camel", gc=False):
    event_time: str
    event_type: str | None = None
    run: RunEntry | None = None
    job: JobEntry | None = None
    dataset: DatasetEntry | None = None
    inputs: list[DatasetEntry] | None = None
    outputs: list[DatasetEntry] | None = None


class Event(NamedTuple):
    body: bytes
    """The event as sent, on one line."""
    frame: Frame
    at: int
    kind: str


_decode_frame = msgspec.json.Decoder(Frame).decode


def decode(raw: bytes) -> Event:
    if len(raw) > MAX_EVENT_BYTES:
        raise BadEvent(f"the event is larger than {MAX_EVENT_BYTES >> 20} MB")
    try:
        _check_nesting(raw)
        raw.decode()  # The frame's decoder does not look inside facets.
        body = msgspec.json.format(raw, indent=-1)
        frame = _decode_frame(body)
        at = to_micros(parse_time(frame.event_time))
    except RecursionError:
        raise BadEvent(f"the event nests deeper than {MAX_NESTING} levels") from None
    except UnicodeDecodeError:
        raise BadEvent("the event is not UTF-8") from None
    except (msgspec.DecodeError, RunlinkError) as error:
        raise BadEvent(str(error)) from None
    kind = (frame.event_type or "OTHER").upper()
    if kind not in _EVENT_TYPES:
        raise BadEvent(f"eventType {kind[:40]!r} is not one of {', '.join(sorted(_EVENT_TYPES))}")
    if frame.job is None and (frame.run or frame.dataset is None):
        raise BadEvent("the event needs a `job`, or else a `dataset` and no `run`")
    if b"\\u0000" in body and any("\0" in name for name in _names(frame)):
        raise BadEvent("a name in the event holds a NUL character")
    return Event(body, frame, at, kind)


def _names(frame: Frame) -> list[str]:
    names = [frame.run.run_id] if frame.run else []
    for entry in filter(None, [frame.job, frame.dataset, *(frame.inputs or ()), *(frame.outputs or ())]):
        names += [entry.namespace, entry.name, *(entry.facets or ())]
    return names


def _check_nesting(raw: bytes) -> None:
    brackets = raw.translate(_AS_PARENTHESES, _NOT_BRACKETS)
    for _ in range(MAX_NESTING + 1):
        # Each round removes the innermost level.
        shorter = brackets.replace(b"()", b"") if len(brackets) > 2 else brackets
        if len(shorter) == len(brackets):
            return
        brackets = shorter
    raise RecursionError
