"""HTTP connections to one URL's server."""

from collections.abc import Mapping
from typing import NamedTuple

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError, NewConnectionError
from urllib3.exceptions import TimeoutError as TimedOut


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Connections(HTTPAdapter):
    """requests reads the proxies, certificates and the URL's credentials, once. urllib3 sends, at half its cost."""

    def __init__(self, url: str, verify: bool | str, cert: str | tuple[str, str] | None, count: int) -> None:
        super().__init__(pool_maxsize=count)
        with requests.Session() as session:
            found = session.merge_environment_settings(url, {}, None, verify, cert)
        request = requests.Request("GET", url).prepare()
        self._pool = self.get_connection_with_tls_context(request, found["verify"], found["proxies"], found["cert"])
        self.cert_verify(self._pool, url, found["verify"], found["cert"])
        self._path, mark, query = self.request_url(request, found["proxies"]).partition("?")
        self._query = mark + query
        self._credentials = {name: str(value) for name, value in request.headers.items()}

    def call(self, method: str, subpath: str, body: bytes | None, headers: dict[str, str], timeout: float) -> Answer:
        """Raises TimeoutError or ConnectionError. Threads may call it at once."""
        target = (f"{self._path.rstrip('/')}/{subpath}" if subpath else self._path) + self._query
        try:
            # A redirect turns a POST into a GET, and a login page would then pass for a receipt.
            response = self._pool.urlopen(
                method,
                target,
                body,
                headers | self._credentials,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=timeout,
            )
        except (HTTPError, ValueError) as error:  # The second is a header that cannot be sent.
            is_late = isinstance(error, TimedOut) and not isinstance(error, NewConnectionError)
            raise (TimeoutError if is_late else ConnectionError)(root_cause(error)) from None
        return Answer(response.status, response.headers, response.data)


def root_cause(error: BaseException) -> str:
    """The operating system's words alone: the library's own quote the query string and headers."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or type(error).__name__
