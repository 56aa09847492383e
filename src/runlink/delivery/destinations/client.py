"""Makes a destination of any openlineage-python transport config."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any
from urllib.parse import urljoin

import requests
from openlineage.client.serde import Serde
from openlineage.client.transport import HttpConfig, KafkaTransport, Transport, get_default_factory
from openlineage.client.utils import import_from_string

from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.delivery.destinations.base import Destination, Doubtful, Receipt, Refused, Unavailable
from runlink.delivery.destinations.http import Answer, HttpDestination, failure
from runlink.delivery.destinations.typed import typed_event
from runlink.delivery.transports import members

_FLUSH_SECONDS = 60
_CONNECTIONS = 16
# One request at a time keeps order through the producer's own retries.
_KAFKA_DEFAULTS = {"message.timeout.ms": 30_000, "max.in.flight.requests.per.connection": 1}
_SEND_AT_ONCE = {"async_transport_rules": {}, "retry": {"total": 0, "raise_on_status": False}}


class ClientDestination(Destination):
    """A transport may buffer, and only `close` says whether all was sent. So each batch has a transport of its own."""

    batch_size = 100

    def __init__(self, create: Callable[[], Transport]) -> None:
        self._create = create
        self._unused: Transport | None = create()

    def send(self, events: Sequence[bytes]) -> Receipt:
        typed = [typed_event(event) for event in events]
        transport, self._unused = self._unused or self._create(), None
        count = 0
        try:
            for event in typed:
                transport.emit(event)
                count += 1
        except Exception as error:
            if count:  # The event that failed comes first in the next batch, and its error is raised then.
                return Receipt(count)
            if isinstance(error, requests.HTTPError) and error.response is not None:
                answer = Answer(error.response.status_code, error.response.headers, error.response.content)
                if isinstance(meaning := failure(answer, "The backend"), Refused):
                    return Receipt(1, [(0, str(meaning))])
                raise meaning from None
            raise
        finally:
            if transport.close(_FLUSH_SECONDS) is False:
                raise Doubtful("The transport closed with events unsent.")
        return Receipt(count)


class Transformed(Destination):
    def __init__(self, config: Json) -> None:
        transformer = import_from_string(config["transformer_class"])
        self._transform = transformer(properties=config.get("transformer_properties") or {}).transform
        self._inner = connect_transport(config["transport"])

    def send(self, events: Sequence[bytes]) -> Receipt:
        changed = [self._transform(typed_event(event)) for event in events[: self._inner.batch_size]]
        kept = [position for position, event in enumerate(changed) if event is not None]
        if not kept:
            return Receipt(len(changed))
        receipt = self._inner.send([Serde.to_json(changed[position]).encode() for position in kept])
        count = [*kept, len(changed)][receipt.handled]
        return Receipt(count, [(kept[position], reason) for position, reason in receipt.rejected])

    def check(self) -> str:
        return self._inner.check()

    def close(self) -> None:
        self._inner.close()


class Failover(Destination):
    """A composite that stops at the first transport that works."""

    def __init__(self, config: Json) -> None:
        configs = list(members(config).values())
        if config.get("sort_transports"):
            configs.sort(key=lambda each: -int(each.get("priority", 0)))
        self._choices = [connect_transport(each) for each in configs]

    def send(self, events: Sequence[bytes]) -> Receipt:
        return self._first(lambda choice: choice.send(events[: choice.batch_size]))  # type: ignore[no-any-return]

    def check(self) -> str:
        return str(self._first(lambda choice: choice.check()))

    def close(self) -> None:
        for choice in self._choices:
            choice.close()

    def _first(self, action: Callable[[Destination], Any]) -> Any:
        errors = []
        for choice in self._choices:
            try:
                return action(choice)
            except Exception as error:  # noqa: BLE001 - Someone else's transport, and the next may work.
                errors.append(error)
        raise next((error for error in errors if not isinstance(error, Refused)), errors[0])


def connect_transport(config: Json) -> Destination:
    """`config` is one of `transports.split`'s."""
    try:
        return _KINDS.get(config["type"], _from_class)(deepcopy(config))
    except KeyError as error:
        raise RunlinkError(f"The {config.get('type')} transport lacks a setting: {error}") from None


def _http(config: Json) -> Destination:
    parsed = HttpConfig.from_dict(config)

    def headers() -> dict[str, str]:
        try:
            bearer = parsed.auth.get_bearer()
        except RuntimeError as error:
            raise Unavailable(str(error)) from None
        return ({"Authorization": bearer} if bearer else {}) | parsed.custom_headers

    tls = getattr(parsed, "ssl_context", None)  # Older clients have none.
    return HttpDestination(
        urljoin(parsed.url.strip(), parsed.endpoint),
        headers,
        timeout=float(parsed.timeout),
        compress=parsed.compression is not None,
        batch=config.get("batch"),
        verify=(tls and tls.ca_cert_path) or parsed.verify,
        cert=tls.as_requests_cert() if tls else None,
        connections=max(1, int(config.get("max_concurrent_requests", _CONNECTIONS))),
    )


def _from_class(config: Json) -> Destination:
    # The client's factory is passed over: with OPENLINEAGE_DISABLED set, it makes a transport that drops everything.
    known = get_default_factory().transports
    kind: Any = known.get(config["type"], config["type"])
    if isinstance(kind, str) and "." not in kind:
        raise RunlinkError(f"No transport has the type {kind!r}. Use one of {', '.join(sorted(known))}, or a class.")
    kind = import_from_string(kind) if isinstance(kind, str) else kind
    if not issubclass(kind, KafkaTransport):
        return ClientDestination(partial(_create, kind, config))
    try:
        from runlink.delivery.destinations.kafka import KafkaDestination
    except ModuleNotFoundError:
        raise RunlinkError("Kafka needs its client: pip install 'openlineage-python[kafka]'.") from None
    return KafkaDestination(_create(kind, config | {"config": _KAFKA_DEFAULTS | config["config"]}))


def _create(kind: Any, config: Json) -> Any:
    config_class: Any = kind.config_class
    config_class = import_from_string(config_class) if isinstance(config_class, str) else config_class
    return kind(config_class.from_dict({key: config[key] for key in config.keys() - {"name", "priority"}}))


_KINDS: dict[str, Callable[[Json], Destination]] = {
    "http": _http,
    "async_http": _http,
    "composite": Failover,
    "transform": Transformed,
    "datadog": lambda config: _from_class(config | _SEND_AT_ONCE),
}
