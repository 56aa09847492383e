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
import requests

from runlink.core.errors import RunlinkError
from runlink.core.times import as_utc
from runlink.delivery.destinations.base import Destination, Doubtful, Receipt, Refused, Unavailable

_BATCH_BYTES = 4 * 2**20
_BATCH_TIMEOUT = 60
_LONGEST_RETRY_AFTER = 3600
_REFUSALS = {400, 409, 413, 422}
_BUSY = {408, 429, 502, 503, 504}
_NO_BATCH_ROUTE = {400, 404, 405, 415, 422, 501}
_ADVICE = {
    401: "Check the token or API key.",
    403: "Check the token or API key.",
    404: "Check the URL and the endpoint.",
    405: "Check the URL and the endpoint.",
} | dict.fromkeys((301, 302, 303, 307, 308), "Redirects are not followed: set the final URL.")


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
        self._batch_url = url._replace(path=f"{url.path.rstrip('/')}/batch").geturl()
        self._shown = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        self._takes_batches = endpoint.batch
        if endpoint.batch is False:
            self.batch_size = 1
        self._session = requests.Session()
        # Reading proxies and certificates from the environment once halves the cost of a request.
        found = self._session.merge_environment_settings(endpoint.url, {}, None, endpoint.verify, endpoint.cert)
        self._session.proxies, self._session.verify = found["proxies"], found["verify"]
        self._session.cert, self._session.trust_env = found["cert"], False

    def send(self, events: Sequence[bytes]) -> Receipt:
        if len(events) > 1 and self._takes_batches is None and not self._has_batch_route():
            self._takes_batches, self.batch_size = False, 1
        if self._takes_batches or (len(events) > 1 and self._takes_batches is None):
            return self._send_batch(events[: _fitting(events)])
        self._accept(self._request("POST", self._endpoint.url, events[0], self._endpoint.timeout))
        return Receipt(1)

    def check(self) -> str:
        if self._endpoint.batch:
            self._accept(self._request("POST", self._batch_url, b"[]", self._endpoint.timeout))
            return f"{self._shown} takes events"
        response = self._request("GET", self._endpoint.url, None, self._endpoint.timeout)
        if response.status_code in (401, *_BUSY) or response.is_redirect:
            raise failure(response, self._shown)
        return f"{self._shown} answers"

    def close(self) -> None:
        self._session.close()

    def _has_batch_route(self) -> bool:
        # A POST would prove nothing: proxies and webhooks accept one at any path, and then drop the array.
        response = self._request("GET", self._batch_url, None, self._endpoint.timeout)
        if response.status_code in _BUSY:
            raise failure(response, self._shown)
        return response.status_code == 405

    def _send_batch(self, events: Sequence[bytes]) -> Receipt:
        body = b"[" + b",".join(events) + b"]"
        response = self._request("POST", self._batch_url, body, max(self._endpoint.timeout, _BATCH_TIMEOUT))
        if self._takes_batches is None and response.status_code in _NO_BATCH_ROUTE:
            self._takes_batches, self.batch_size = False, 1
            return self.send(events[:1])
        self._accept(response)
        self._takes_batches = True
        failed = [each for each in _failed_events(response) if 0 <= each.index < len(events)]
        count = min((each.index for each in failed if each.retriable), default=len(events))
        if count == 0:
            raise Doubtful(f"{self._shown} asked for an event again: {failed[0].reason}")
        return Receipt(
            count, [(each.index, each.reason or "No reason given.") for each in failed if each.index < count]
        )

    def _request(self, method: str, url: str, body: bytes | None, timeout: float) -> requests.Response:
        headers = {"Content-Type": "application/json", **self._endpoint.headers()}
        if body and self._endpoint.compress:
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        try:
            # A redirect turns a POST into a GET, and a login page would then pass for a receipt.
            return self._session.request(
                method, url, data=body, headers=headers, timeout=timeout, allow_redirects=False
            )
        except requests.Timeout:
            raise Unavailable(f"{self._shown} did not answer within {timeout:g} s.") from None
        except requests.RequestException as error:
            raise Unavailable(f"Cannot reach {self._shown}: {_cause(error)}.") from None

    def _accept(self, response: requests.Response) -> None:
        if response.status_code // 100 != 2:
            raise failure(response, self._shown)
        if response.content[:100].lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise Unavailable(f"{self._shown} answered with a web page. Set the URL of the API, not of the UI.")


def failure(response: requests.Response, backend: str) -> RunlinkError:
    """What an unsuccessful answer means for the event."""
    status = response.status_code
    detail = _ADVICE.get(status) or " ".join(response.content[:2000].decode(errors="replace").split())
    reason = f"{backend} answered {status}. {detail}".strip()
    if status in _REFUSALS:
        return Refused(reason)
    wait = _retry_after(response.headers.get("Retry-After", ""))
    if status == 500 and wait is None:
        return Doubtful(reason)
    return Unavailable(reason, (wait or 0) if status in _BUSY else wait)


def _retry_after(header: str) -> float | None:
    with suppress(ValueError, OverflowError):
        is_number = header.strip().replace(".", "", 1).isdecimal()
        seconds = float(header) if is_number else as_utc(parsedate_to_datetime(header)).timestamp() - time.time()
        return min(max(seconds, 0), _LONGEST_RETRY_AFTER)
    return None


def _failed_events(response: requests.Response) -> list[_FailedEvent]:
    try:
        return msgspec.json.decode(response.content, type=_BatchAnswer).failed_events or []
    except (ValueError, msgspec.DecodeError):  # A backend may accept a batch and give no details.
        return []


def _fitting(events: Sequence[bytes]) -> int:
    size = 0
    for position, event in enumerate(events):
        size += len(event)
        if size > _BATCH_BYTES:
            return max(position, 1)
    return len(events)


def _cause(error: BaseException) -> str:
    """The operating system's words alone: the library's own quote the query string and headers."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or type(error).__name__
