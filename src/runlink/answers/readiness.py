"""Whether a dataset is fit to be read now."""

from datetime import datetime

from runlink.answers.health import Health
from runlink.core.wording import listing, moment

# After these, the table may not hold the version that was judged.
_UNSETTLED = {"running": "a run is writing it", "failed": "its last run failed", "dropped": "it was dropped"}


def obstacle(answer: Health, oldest: datetime, *, require_checks: bool, wait_on_unusual: bool = False) -> str | None:
    """Why not, in words; None when it is."""
    status = answer.dataset
    assert status is not None
    if status.cause and (wait_on_unusual or status.status != "unusual"):
        return f"it is {status.label}: {status.cause.detail}."
    if status.written_at is None:
        return "no recorded run has written it."
    if status.written_at < oldest:
        return f"it was written at {moment(status.written_at)}, before {moment(oldest)}."
    if status.attempt and status.attempt.state in _UNSETTLED:
        return f"{_UNSETTLED[status.attempt.state]}."
    if answer.awaited_checks:
        return f"these checks have not judged the new version yet: {listing(answer.awaited_checks)}."
    if require_checks and status.checked in ("unchecked", "errored"):
        return "a check could not run." if status.checked == "errored" else "no check has judged it."
    return None
