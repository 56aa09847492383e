"""Kafka, through the client's transport. Left alone, that transport only logs a message that was not delivered."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from openlineage.client.transport import KafkaTransport

from runlink.delivery.destinations.base import Destination, Receipt, Unavailable
from runlink.delivery.destinations.typed import typed_event

_REFUSALS = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.INVALID_RECORD}


class _ReportingProducer:
    """Stands in for the transport's producer, and keeps the broker's verdict on each message."""

    def __init__(self, producer: Any) -> None:
        self.producer = producer
        self.errors: list[KafkaError | None] = []

    def produce(self, **message: Any) -> None:
        position = len(self.errors)
        self.producer.produce(**message | {"on_delivery": partial(self._delivered, position)})
        self.errors.append(KafkaError(KafkaError._MSG_TIMED_OUT))

    def _delivered(self, position: int, error: KafkaError | None, _message: object) -> None:
        self.errors[position] = error


class KafkaDestination(Destination):
    def __init__(self, transport: KafkaTransport) -> None:
        self._transport: Any = transport
        self._producer: Any = transport.producer
        transport.flush = False

    def send(self, events: Sequence[bytes]) -> Receipt:
        self._transport.producer = reports = _ReportingProducer(self._producer)
        for event in [typed_event(each) for each in events]:
            try:
                self._transport.emit(event)
            except KafkaException as raised:
                reports.errors.append(raised.args[0])
                break
        self._producer.flush()  # Bounded by message.timeout.ms.
        count, error = next(((at, each) for at, each in enumerate(reports.errors) if each), (len(events), None))
        if count or error is None:
            return Receipt(count)
        reason = f"Kafka topic {self._transport.topic}: {error.str()}"
        if error.code() in _REFUSALS:
            return Receipt(1, [(0, reason)])
        raise Unavailable(reason)

    def check(self) -> str:
        try:
            brokers = self._producer.list_topics(timeout=5).brokers
        except KafkaException as error:
            raise Unavailable(f"Cannot reach Kafka: {error.args[0].str()}") from None
        return f"Kafka answers, with {len(brokers)} brokers"
