"""An OpenLineage HTTP backend, a Runlink server included.

The client's HTTP transports are not used to send: one sleeps through retries and hides the last answer, the other
drops what it cannot deliver, and neither has batches.
"""

import gzip
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.times import as_utc
from runlink.delivery.destinations.base import Destination, Doubtful, Receipt, Refused, Unavailable
from runlink.delivery.destinations.connections import Answer, Connections

_BATCH_BYTES = 4 * 2**20
_BATCH_TIMEOUT = 60
_LONGEST_RETRY_AFTER = 3600
_REFUSALS = {400, 409, 413, 422}
_BUSY = {408, 429, 502, 503, 504}
_REDIRECTS = {301, 302, 303, 307, 308}
_NO_BATCH_ROUTE = {400, 404, 405, 415, 422, 501}
_ADVICE = {
    401: "Check the token or API key.",
    403: "Check the token or API key.",
    404: "Check the URL and the endpoint.",
    405: "Check the URL and the endpoint.",
} | dict.fromkeys(_REDIRECTS, "Redirects are not followed: set the final URL.")


@dataclass
class Endpoint:
    url: str
    headers: Callable[[], dict[str, str]] = field(repr=False)
    timeout: float
    compress: bool
    batch: bool | None
    """Whether `url`/batch takes an array of events. None asks the backend."""
    verify: bool | str = True
    cert: str | tuple[str, str] | None = None
    connections: int = 1


class _FailedEvent(msgspec.Struct):
    index: int
    reason: str | None = None
    retriable: bool = False


class _BatchAnswer(msgspec.Struct):
    failed_events: list[_FailedEvent] | None = None


class HttpDestination(Destination):
    def __init__(self, endpoint: Endpoint) -> None:
        url = urlsplit(endpoint.url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise RunlinkError("The URL must start with http:// or https:// and name a host.")
        self._endpoint = endpoint
        self._shown = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        self._takes_batches = endpoint.batch
        if endpoint.batch is False:
            self.batch_size = 1
        self.connections = endpoint.connections
        try:
            self._connections = Connections(endpoint.url, endpoint.verify, endpoint.cert, endpoint.connections)
        except ValueError:  # Its message quotes the URL.
            raise RunlinkError(f"Cannot use {self._shown}. Check the URL, and any proxy's.") from None

    def send(self, events: Sequence[bytes]) -> Receipt:
        if len(events) > 1 and self._takes_batches is None and not self._has_batch_route():
            self._takes_batches, self.batch_size = False, 1
        if self._takes_batches or (len(events) > 1 and self._takes_batches is None):
            return self._send_batch(events[: _fitting(events)])
        self._accept(self._request("POST", "", events[0], self._endpoint.timeout))
        return Receipt(1)

    def check(self) -> str:
        if self._endpoint.batch:
            self._accept(self._request("POST", "batch", b"[]", self._endpoint.timeout))
            return f"{self._shown} takes events"
        answer = self._request("GET", "", None, self._endpoint.timeout)
        if answer.status in (401, *_BUSY, *_REDIRECTS):
            raise failure(answer, self._shown)
        return f"{self._shown} answers"

    def close(self) -> None:
        self._connections.close()

    def _has_batch_route(self) -> bool:
        # A POST would prove nothing: proxies and webhooks accept one at any path, and then drop the array.
        answer = self._request("GET", "batch", None, self._endpoint.timeout)
        if answer.status in _BUSY:
            raise failure(answer, self._shown)
        return answer.status == 405

    def _send_batch(self, events: Sequence[bytes]) -> Receipt:
        body = b"[" + b",".join(events) + b"]"
        answer = self._request("POST", "batch", body, max(self._endpoint.timeout, _BATCH_TIMEOUT))
        if self._takes_batches is None and answer.status in _NO_BATCH_ROUTE:
            self._takes_batches, self.batch_size = False, 1
            return self.send(events[:1])
        self._accept(answer)
        self._takes_batches = True
        failed = [each for each in _failed_events(answer) if 0 <= each.index < len(events)]
        count = min((each.index for each in failed if each.retriable), default=len(events))
        if count == 0:
            raise Doubtful(f"{self._shown} asked for an event again: {failed[0].reason}")
        rejected = [(each.index, each.reason or "No reason given.") for each in failed if each.index < count]
        duplicates = answer.headers.get("Runlink-Duplicates", "")
        return Receipt(count, rejected, int(duplicates) if duplicates.isdecimal() else 0)

    def _request(self, method: str, subpath: str, body: bytes | None, timeout: float) -> Answer:
        headers = {"Content-Type": "application/json", "Accept": "*/*", **self._endpoint.headers()}
        if body and self._endpoint.compress:
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        try:
            return self._connections.call(method, subpath, body, headers, timeout)
        except TimeoutError:
            raise Unavailable(f"{self._shown} did not answer within {timeout:g} s.") from None
        except ConnectionError as error:
            raise Unavailable(f"Cannot reach {self._shown}: {error}.") from None

    def _accept(self, answer: Answer) -> None:
        if answer.status // 100 != 2:
            raise failure(answer, self._shown)
        if answer.body[:100].lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise Unavailable(f"{self._shown} answered with a web page. Set the URL of the API, not of the UI.")


def failure(answer: Answer, backend: str) -> RunlinkError:
    """What an unsuccessful answer means for the event."""
    status = answer.status
    detail = _ADVICE.get(status) or " ".join(answer.body[:2000].decode(errors="replace").split())
    reason = f"{backend} answered {status}. {detail}".strip()
    if status in _REFUSALS:
        return Refused(reason)
    wait = _retry_after(answer.headers.get("Retry-After", ""))
    if status == 500 and wait is None:
        return Doubtful(reason)
    return Unavailable(reason, (wait or 0) if status in _BUSY else wait)


def _retry_after(header: str) -> float | None:
    with suppress(ValueError, OverflowError):
        is_number = header.strip().replace(".", "", 1).isdecimal()
        seconds = float(header) if is_number else as_utc(parsedate_to_datetime(header)).timestamp() - time.time()
        return min(max(seconds, 0), _LONGEST_RETRY_AFTER)
    return None


def _failed_events(answer: Answer) -> list[_FailedEvent]:
    try:
        return msgspec.json.decode(answer.body, type=_BatchAnswer).failed_events or []
    except (ValueError, msgspec.DecodeError):  # A backend may accept a batch and give no details.
        return []


def _fitting(events: Sequence[bytes]) -> int:
    size = 0
    for position, event in enumerate(events):
        size += len(event)
        if size > _BATCH_BYTES:
            return max(position, 1)
    return len(events)
