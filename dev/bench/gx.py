"""What `LineageAction` adds to checkpoints of 200 and 2,000 expectations, and whether it queries the data.

There is no peer to time: OpenLineage's own action raises on GX 1.x.
"""

import os
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from dev.bench.harness import report

COLUMNS = [f"c{index}" for index in range(40)]
ROWS = 1000  # Few, so that GX's own time is as short as it gets.
REPEATS = 3
NAMED = {"frame": "postgres://db:5432#shop.public.orders"}


def expectations():
    import great_expectations.expectations as gxe

    for column in COLUMNS:
        yield gxe.ExpectColumnValuesToNotBeNull(column=column)
        yield gxe.ExpectColumnValuesToBeBetween(column=column, min_value=0, max_value=ROWS // 2)
        yield gxe.ExpectColumnValuesToBeInSet(column=column, value_set=list(range(50)), severity="warning")
        yield gxe.ExpectColumnMaxToBeBetween(column=column, max_value=ROWS)
        yield gxe.ExpectColumnUniqueValueCountToBeBetween(column=column, min_value=1)


def measure(what, context, batch, parameters):
    import great_expectations as gx
    from sqlalchemy import event
    from sqlalchemy.engine import Engine

    from runlink.gx import LineageAction

    suite = context.suites.add(gx.ExpectationSuite(name=what, expectations=list(expectations())))
    validation = context.validation_definitions.add(gx.ValidationDefinition(name=what, data=batch, suite=suite))
    checkpoint = context.checkpoints.add(gx.Checkpoint(name=what, validation_definitions=[validation]))
    action = LineageAction(datasets=NAMED)
    alone, added, queries = [], [], []
    event.listen(Engine, "before_cursor_execute", lambda *call: queries.append(call[2]))
    own_queries = 0
    for _ in range(REPEATS):
        start = time.perf_counter()
        result = checkpoint.run(parameters)
        checked = time.perf_counter()
        queries.clear()
        assert action.run(result), "The action recorded nothing."
        added.append(time.perf_counter() - checked)
        alone.append(checked - start)
        own_queries += len(queries)
    base = statistics.median(alone)
    report(f"{what}: the checkpoint alone", base * 1000, "ms")
    report(f"{what}: added by the action, first call", 100 * added[0] / base, "%", target="under 5%")
    report(f"{what}: added by the action, median", 100 * statistics.median(added) / base, "%", target="under 5%")
    report(f"{what}: queries by the action", own_queries, "", target="0")


def measure_operator(columns):
    """One expectation for each column. The task's CPU time, but for building and validating, counts as Runlink's."""
    import great_expectations as gx
    import pandas as pd
    from great_expectations.expectations import ExpectColumnMaxToBeBetween

    from runlink.airflow.operators import CheckpointLineageOperator

    spent = []

    class TimedValidation(gx.ValidationDefinition):
        def run(self, **options):
            start = time.process_time()
            result = super().run(**options)
            spent.append(time.process_time() - start)
            return result

    def build(context):
        start = time.process_time()
        context.variables.progress_bars = {"globally": False}
        asset = context.data_sources.add_pandas("frames").add_dataframe_asset("frame")
        wanted = [ExpectColumnMaxToBeBetween(column=column, max_value=ROWS) for column in columns]
        suite = context.suites.add(gx.ExpectationSuite(name="wide", expectations=wanted))
        validation = TimedValidation(name="wide", data=asset.add_batch_definition_whole_dataframe("all"), suite=suite)
        checkpoint = gx.Checkpoint(name="wide", validation_definitions=[context.validation_definitions.add(validation)])
        spent.append(time.process_time() - start)
        return checkpoint

    frame = pd.DataFrame({column: range(10) for column in columns})
    task = CheckpointLineageOperator(task_id="check", checkpoint=build, dataframe=lambda: frame, datasets=NAMED)
    start = time.process_time()
    assert task.execute({})["success"]
    added = time.process_time() - start - sum(spent)
    what = f"The operator, {len(columns):,} columns"
    report(f"{what}: GX's validation", spent[1] * 1000, "ms")
    report(f"{what}: all else, the action included", 100 * added / spent[1], "%", target="under 5%")


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"RUNLINK_HOME": folder, "RUNLINK_OUTBOX_COLLECTED": "1", "GX_ANALYTICS_ENABLED": "false"}
        os.environ |= {"AIRFLOW_HOME": folder, "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
        import great_expectations as gx
        import pandas as pd

        frame = pd.DataFrame({column: range(ROWS) for column in COLUMNS})
        with closing(sqlite3.connect(database := Path(folder, "shop.db"))) as connection:
            frame.to_sql("orders", connection, index=False)
        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = {"globally": False}
        frames = context.data_sources.add_pandas("frames").add_dataframe_asset("frame")
        measure("pandas", context, frames.add_batch_definition_whole_dataframe("all"), {"dataframe": frame})
        tables = context.data_sources.add_sqlite("shop", connection_string=f"sqlite:///{database}")
        measure("SQLite", context, tables.add_table_asset("orders").add_batch_definition_whole_table("all"), {})
        for width in (200, 2000):
            measure_operator([f"c{index}" for index in range(width)])


if __name__ == "__main__":
    main()
