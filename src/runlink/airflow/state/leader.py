"""Which scheduler collects events and closes runs: the oldest that is alive."""

from datetime import timedelta
from typing import Any

from sqlalchemy import select

from runlink.airflow._compat.internals import conf
from runlink.airflow._compat.models import Job, get_hostname
from runlink.core.times import now


def is_on_this_host(session: Any) -> bool:
    """True too when no scheduler is alive."""
    silence = timedelta(seconds=conf.getint("scheduler", "scheduler_health_check_threshold"))
    alive = (Job.job_type == "SchedulerJob", Job.state == "running", Job.latest_heartbeat > now() - silence)
    host = session.scalar(select(Job.hostname).where(*alive).order_by(Job.id).limit(1))
    return host in (None, get_hostname())  # type: ignore[no-untyped-call]
