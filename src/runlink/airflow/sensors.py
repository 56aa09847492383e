"""A quality gate for DAGs."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from airflow.sdk import BaseSensorOperator, Context

from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings
from runlink.core.times import as_utc, now, parse_time


class GoodDataSensor(BaseSensorOperator):
    """Waits until a dataset has a good, fresh version: no check failed on it, or on anything it was built from.

    :param dataset: `NAMESPACE#NAME`, or a unique ending of the name.
    :param newer_than: It must have been written at or after this time, such as `"{{ data_interval_end }}"`.
    :param max_age: It must be no older than this. With neither, a day.
    :param require_checks: Refuse a version that no check has judged.
    :param wait_on_unusual: Also refuse one whose figures, or those of what it was built from, are unusual.
    """

    template_fields: Sequence[str] = ("dataset", "newer_than")

    def __init__(
        self,
        *,
        dataset: str,
        newer_than: str | datetime | None = None,
        max_age: timedelta | None = None,
        require_checks: bool = False,
        wait_on_unusual: bool = False,
        mode: str = "reschedule",
        **kwargs: Any,
    ) -> None:
        super().__init__(mode=mode, **kwargs)
        self.dataset = dataset
        self.newer_than = newer_than
        self.max_age = timedelta(days=1) if max_age is None and newer_than is None else max_age
        self.require_checks = require_checks
        self.wait_on_unusual = wait_on_unusual

    def poke(self, context: Context) -> bool:
        if reason := self._obstacle():
            self.log.info("Waiting for %s: %s", self.dataset, reason)
        return not reason

    def _obstacle(self) -> str | None:
        # Parsing a DAG must not pay for importing the store.
        from runlink.answers.ask import ask
        from runlink.answers.health import health, obstacle
        from runlink.store.database import StoreError, store_exists
        from runlink.store.reads.names import UnknownDataset

        settings, oldest = load_settings(), self._oldest()
        if not settings.store_is_remote and not store_exists(settings.store):
            return "there is no store on this host yet. On another host than the scheduler's, set `store`."
        try:
            answer = ask(health, self.dataset)
            return obstacle(answer, oldest, require_checks=self.require_checks, wait_on_unusual=self.wait_on_unusual)
        except RunlinkError as error:
            # Its first write, or the store, may yet come. A server's refusals cannot be told apart.
            if settings.store_is_remote or isinstance(error, UnknownDataset | StoreError):
                return str(error)
            raise

    def _oldest(self) -> datetime:
        limits = [] if self.max_age is None else [now() - self.max_age]
        if self.newer_than is not None:
            limits.append(parse_time(self.newer_than) if isinstance(self.newer_than, str) else as_utc(self.newer_than))
        if not limits:
            raise RunlinkError("newer_than came out as None. Does this DAG run have a logical date?")
        return max(limits)
