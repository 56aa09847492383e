"""How far a build's reporting tables are from those of the build without the fault."""

from pathlib import Path

import duckdb

from dev.fault_drill.projects import Project

WRONG = 0.05
Figures = dict[str, dict[str, float]]


def figures(project: Project, database: Path) -> Figures:
    """For each report, its row count and the sum of each number, by day and in total."""
    found: Figures = {}
    with duckdb.connect(database, read_only=True) as db:
        for report, day in project.reports.items():
            numbers = db.execute(
                "select column_name from duckdb_columns() where table_name = ? and numeric_precision is not null "
                "or table_name = ? and data_type = 'HUGEINT'",
                [report, report],
            ).fetchall()
            names = ["count(*)", *(f"sum({name})" for (name,) in numbers)]
            query = f"select 'total', {', '.join(names)} from {report}"
            if day:
                query += f" union all select {day}::text, {', '.join(names)} from {report} group by 1"
            found[report] = {
                f"{name} {when}": float(value or 0)
                for when, *values in db.execute(query).fetchall()
                for name, value in zip(names, values, strict=True)
            }
    return found


def errors(right: Figures, built: Figures) -> dict[str, float]:
    """The largest relative error of each report. A figure that should be zero or absent is 100% wrong."""
    return {
        report: max(
            _error(right[report].get(key, 0), built[report].get(key, 0)) for key in right[report] | built[report]
        )
        for report in right
    }


def _error(right: float, built: float) -> float:
    return abs(built - right) / abs(right) if right else float(built != 0)
