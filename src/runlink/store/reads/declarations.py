"""What manifests and job events say that each dataset is made from, whatever its runs have done."""

from __future__ import annotations

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.names import Dataset
from runlink.store.batch import DECLARATION
from runlink.store.bulk import among, rows_for
from runlink.store.reads.names import Names
from runlink.store.tables import input_sets, writes

_DECLARED = (
    sa.select(writes.c.dataset_id, writes.c.job_id, writes.c.inputs_id)
    .where(writes.c.run_id > DECLARATION, writes.c.run_id < f"{DECLARATION}~", writes.c.state == "declared")
    .order_by(writes.c.at, writes.c.run_id)
)
_MEMBERS = sa.select(input_sets.c.inputs_id, input_sets.c.dataset_id).where(among(input_sets.c.inputs_id))


def declared_inputs(connection: Connection, names: Names) -> dict[Dataset, set[Dataset]]:
    """The inputs in each job's newest declaration of each dataset."""
    newest: dict[tuple[int, int], int] = {(row[0], row[1]): row[2] for row in connection.execute(_DECLARED)}
    members: dict[int, list[int]] = {}
    for inputs, source in rows_for(connection, _MEMBERS, set(newest.values())):
        members.setdefault(inputs, []).append(source)
    named = names.of_keys({target for target, _ in newest}.union(*members.values()))
    found: dict[Dataset, set[Dataset]] = {}
    for (target, _), inputs in newest.items():
        if target in named:
            found.setdefault(named[target], set()).update(named[key] for key in members[inputs] if key in named)
    return found
