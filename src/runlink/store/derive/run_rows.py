"""The rows that follow from runs' states."""

from typing import Any

from runlink.store.derive.batch import DECLARATION
from runlink.store.keys import NOTHING, digest
from runlink.store.run_state import RunState, encode, rows_written

_ABSENT = (0, None)
_OUTCOMES = {"unchanged": "succeeded", "written": "succeeded", "emptied": "succeeded", "partial": "failed"}


class RunRows:
    """Rows for the tables of the same names, in their column order. A run's state is not packed yet."""

    def __init__(self) -> None:
        self.runs: list[tuple[Any, ...]] = []
        self.writes: list[tuple[Any, ...]] = []
        self.input_sets: list[tuple[int, int]] = []
        self.recipes: set[tuple[int, int, int]] = set()
        self.observations: set[tuple[int, int, str, int, str, int]] = set()
        self._input_set_ids: dict[tuple[int, ...], int] = {}

    def add(self, run_id: str, state: RunState) -> None:
        ending, ended_at = state.ending()
        at = state.last_at if ended_at is None else ended_at
        started_at = state.started_at
        if run_id.startswith(DECLARATION):
            ending = "inferred" if "runlink_evidence" in state.job_facets else "declared"
        else:
            facts = map(state.fact, ("parent", "root", "sha", "dag"))
            self.runs.append((run_id, state.job[1], _OUTCOMES.get(ending, ending), started_at, ended_at, *facts, state))
            if "streaming" in state.facts:
                # A stream never completes: its last sign of life stands for a write, and its edges date from its start.
                self._add_writes(DECLARATION + run_id, state, "declared", started_at, started_at)
                ending = "written" if ending == "running" else ending
        self._add_writes(run_id, state, ending, at, started_at)
        for dataset_id, facet_id, kind, seen_at, _ in state.observations:
            own = dataset_id in state.outputs and ending not in ("unchanged", "declared", "inferred")
            seen = at if own else started_at if seen_at is None else seen_at
            self.observations.add((dataset_id, seen, run_id, facet_id, kind, int(own)))

    def datasets(self) -> set[int]:
        """Those that the runs read, wrote or checked."""
        return {row[1] for row in (*self.input_sets, *self.writes)} | {row[0] for row in self.observations}

    def _add_writes(self, run_id: str, state: RunState, ending: str, at: int, started_at: int) -> None:
        job_id, last_inputs, inputs_id = state.job[1], None, 0
        sql = state.job_facets.get("sql", _ABSENT)[1] if ending == "declared" else None
        for output, inputs in state.recipes():
            details = state.outputs.get(output, {})
            schema, lineage, untraced, keeps, dropped = (
                details.get(name, _ABSENT)[1]
                for name in ("schema", "columnLineage", "runlink_untraced", "keeps", "dropped")
            )
            if state.scratch_read:  # Its columns are traced to a table that is not in the graph.
                lineage = untraced = None
            if state.parts and {it.written for it in state.parts if it.dataset_id == output} == {False}:
                keeps = 1  # It was made from a part of itself, as a table is from its dbt temporary.
            result = "dropped" if dropped and ending in ("written", "declared") else ending
            if inputs is not last_inputs:  # Hashing shared inputs for each output would take their product in time.
                last_inputs, inputs_id = inputs, self._input_set(inputs)
            self.recipes.add((inputs_id, output, job_id))
            when = (int(result == "written"), at, started_at)
            facts = (inputs_id, schema, lineage, untraced, rows_written(details), keeps, sql)
            self.writes.append((run_id, output, job_id, result, *when, *facts))

    def _input_set(self, inputs: tuple[int, ...]) -> int:
        if inputs not in self._input_set_ids:
            key = self._input_set_ids[inputs] = digest(encode(inputs))
            self.input_sets += [(key, member) for member in inputs or (NOTHING,)]
        return self._input_set_ids[inputs]
