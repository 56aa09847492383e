"""The names of the Variables through which a worker's events reach the scheduler.

An XCom would not do: Airflow wipes those when the next try starts, and at each poke of a sensor.
"""

COLLECTED_AT = "runlink.collected_at"
"""When a scheduler last looked for batches."""
PUBLIC_KEY = "runlink.public_key"

BATCH = "runlink.outbox."
TRY_BATCH = f"{BATCH}task."
"""The start or the end of a try."""
WORKER_BATCH = f"{BATCH}worker."
"""What was emitted into a worker's outbox."""
REGISTERED_BATCH = f"{BATCH}events."
"""Events that have been through a run registry, which would drop them as repeats."""
