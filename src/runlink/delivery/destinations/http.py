"""An OpenLineage HTTP backend, a Runlink server included.

The client's HTTP transports are not used to send: one sleeps through retries and hides the last answer, the other
drops what it cannot deliver, and neither has batches.
"""

import gzip
import time
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError, NewConnectionError
from urllib3.exceptions import TimeoutError as TimedOut

from runlink.core.errors import RunlinkError
from runlink.core.times import as_utc
from runlink.delivery.destinations.base import Destination, Doubtful, Receipt, Refused, Unavailable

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


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class _FailedEvent(msgspec.Struct):
    index: int
    reason: str | None = None
    retriable: bool = False


class _BatchAnswer(msgspec.Struct):
    failed_events: list[_FailedEvent] | None = None


class HttpDestination(Destination):
    def __init__(
        self,
        url: str,
        headers: Callable[[], dict[str, str]],
        *,
        timeout: float,
        compress: bool,
        batch: bool | None,
        verify: bool | str = True,
        cert: str | tuple[str, str] | None = None,
        connections: int = 1,
    ) -> None:
        """`batch` is whether `url`/batch takes an array of events. None asks the backend."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise RunlinkError("The URL must start with http:// or https:// and name a host.")
        self._shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._headers, self._timeout, self._compress, self._takes_batches = headers, timeout, compress, batch
        self.connections = connections
        if batch is False:
            self.batch_size = 1
        # requests reads the proxies, certificates and the URL's credentials, once. urllib3 sends, at half its cost.
        self._adapter = adapter = HTTPAdapter(pool_maxsize=connections)
        try:
            with requests.Session() as session:
                found = session.merge_environment_settings(url, {}, None, verify, cert)
            request, proxies = requests.Request("GET", url).prepare(), found["proxies"]
            self._pool = adapter.get_connection_with_tls_context(request, found["verify"], proxies, found["cert"])
            adapter.cert_verify(self._pool, url, found["verify"], found["cert"])
        except ValueError:  # Its message quotes the URL.
            raise RunlinkError(f"Cannot use {self._shown}. Check the URL, and any proxy's.") from None
        self._target = adapter.request_url(request, proxies)
        path, mark, query = self._target.partition("?")
        self._batch_target = f"{path.rstrip('/')}/batch{mark}{query}"
        self._credentials = {name: str(value) for name, value in request.headers.items()}

    def send(self, events: Sequence[bytes]) -> Receipt:
        if len(events) > 1 and self._takes_batches is None and not self._has_batch_route():
            self._takes_batches, self.batch_size = False, 1
        if self._takes_batches or (len(events) > 1 and self._takes_batches is None):
            fitting = bisect(list(accumulate(map(len, events))), _BATCH_BYTES)
            return self._send_batch(events[: fitting or 1])
        self._accept(self._request(self._target, events[0]))
        return Receipt(1)

    def check(self) -> str:
        if self._takes_batches:
            self._accept(self._request(self._batch_target, b"[]"))
            return f"{self._shown} takes events"
        answer = self._request(self._target)
        if answer.status in (401, *_BUSY, *_REDIRECTS):
            raise failure(answer, self._shown)
        return f"{self._shown} answers"

    def close(self) -> None:
        self._adapter.close()

    def _has_batch_route(self) -> bool:
        # A POST would prove nothing: proxies and webhooks accept one at any path, and then drop the array.
        answer = self._request(self._batch_target)
        if answer.status in _BUSY:
            raise failure(answer, self._shown)
        return answer.status == 405

    def _send_batch(self, events: Sequence[bytes]) -> Receipt:
        body = b"[" + b",".join(events) + b"]"
        answer = self._request(self._batch_target, body, _BATCH_TIMEOUT)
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

    def _request(self, target: str, body: bytes | None = None, least_timeout: float = 0) -> Answer:
        """POST a body, or GET. Threads may call it at once."""
        method, timeout = "GET" if body is None else "POST", max(self._timeout, least_timeout)
        headers = {"Content-Type": "application/json", "Accept": "*/*", **self._headers(), **self._credentials}
        if body and self._compress:
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        try:
            # A redirect turns a POST into a GET, and a login page would then pass for a receipt.
            response = self._pool.urlopen(
                method, target, body, headers, retries=False, redirect=False, assert_same_host=False, timeout=timeout
            )
        except (HTTPError, ValueError) as error:  # The second is a header that cannot be sent.
            if isinstance(error, TimedOut) and not isinstance(error, NewConnectionError):
                raise Unavailable(f"{self._shown} did not answer within {timeout:g} s.") from None
            raise Unavailable(f"Cannot reach {self._shown}: {root_cause(error)}.") from None
        return Answer(response.status, response.headers, response.data)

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


def root_cause(error: BaseException) -> str:
    """The operating system's words alone: the library's own quote the query string and headers."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or type(error).__name__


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
