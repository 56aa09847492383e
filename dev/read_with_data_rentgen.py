"""Reads Runlink's events with Data.Rentgen's event model and extractor, which share no code with Runlink.

    runlink export > events.jsonl
    python dev/read_with_data_rentgen.py events.jsonl

Prints each dbt table with the chain of jobs above it. Exits 1 if a run event is refused, or if a table or a parent that
the events name is not found. Job and dataset events are passed over: Data.Rentgen has no model for them.
"""

import json
import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def extract(events: dict[int, Any]) -> tuple[Any, list[str]]:
    from data_rentgen.consumer.extractors import BatchExtractor
    from data_rentgen.openlineage.run_event import OpenLineageRunEvent

    extractor, refusals = BatchExtractor(), []
    for line, event in events.items():
        try:
            extractor.add_events([OpenLineageRunEvent.model_validate(event)])
        except (ValueError, TypeError, AttributeError) as error:
            refusals.append(f"line {line} is refused: {error}")
    return extractor.result, refusals


def ancestors(result: Any, operation: Any) -> Iterator[Any]:
    """To Data.Rentgen a dbt node is an operation of its parent run."""
    run = operation.run
    while run:
        run = result.get_run(run.unique_key)
        yield run
        run = run.parent_run


def faults(events: dict[int, Any], result: Any) -> Iterator[str]:
    written = {(str(output.operation.id), output.dataset.name): output for output in result.outputs()}
    tables = dict(dbt_tables(events))
    if not tables:
        yield "no run event has a dbt table"
    for (run_id, name), parent in sorted(tables.items(), key=lambda item: item[0][::-1]):
        if (output := written.get((run_id, name))) is None:
            yield f"the table {name} was not found"
            continue
        chain = list(ancestors(result, output.operation))
        print(" > ".join([*(run.job.name for run in reversed(chain)), output.operation.name]), "writes", name)
        if {parent["run"]["runId"], parent["root"]["run"]["runId"]} - {str(run.id) for run in chain}:
            yield f"the chain above {name} lacks its parent or its root"


def dbt_tables(events: dict[int, Any]) -> Iterator[tuple[tuple[str, str], Any]]:
    for event in events.values():
        if event["job"].get("facets", {}).get("jobType", {}).get("integration") == "DBT":
            for output in event.get("outputs", []):
                yield (event["run"]["runId"], output["name"]), event["run"]["facets"]["parent"]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if not find_spec("data_rentgen"):
        sys.path.insert(0, str(Path(__file__).parent.parent))
        from dev.bench.rentgen import rentgen_python

        python = rentgen_python()
        os.execv(python, [python, "-P", __file__, sys.argv[1]])
    with Path(sys.argv[1]).open("rb") as file:
        everything = {number: json.loads(line) for number, line in enumerate(file, 1) if line.strip()}
    events = {number: event for number, event in everything.items() if "run" in event}
    result, refusals = extract(events)
    found = [*refusals, *faults(events, result)]
    print(f"Accepted {len(events) - len(refusals)} of {len(events)} run events: {result!r}")
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
