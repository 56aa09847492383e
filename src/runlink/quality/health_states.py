"""The words for how a dataset is doing, worst first."""

from typing import Literal

HealthState = Literal["bad", "tainted", "failed", "late", "stale", "blocked", "unusual", "unproven", "good", "unknown"]
"""`bad`: a check failed on it. `tainted`: it holds data from a bad version. `failed`: its last run did. `late`: a
`ready_by` deadline is missed. `stale`: it is older than its `max_age`. `blocked`: a failed build upstream leaves it
without new data. `unusual`: its figures moved, or it holds data from a dataset whose did. `unproven`: it was rebuilt,
and the checks that failed have not passed since."""
