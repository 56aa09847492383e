"""A differential test of `runlink check`: edit a dbt project at random, build both versions on DuckDB, and compare.

    python -m dev.gate_drill --edits 150          # the seeds that are reported; nothing is tuned on them
    python -m dev.gate_drill --first 0 -v         # the seeds to tune on, with each edit

The gate sees only `dbt compile` of each version. The head is then built on a copy of the base's database, after one
more day of orders has been loaded. Each edit has a verdict for each table, as if that were the only guarded one. A miss
is a pass although the build failed or that table's rows differ. A block is needless when neither happened. All is
judged twice: with a catalog.json, which lists the sources' columns, and without one. Without one, nothing tells a
misspelt new source column from a real one, and the gate only notes it. Such a miss is counted, but fails nothing.
"""

import argparse
import gc
import importlib
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import duckdb
from dbt.cli.main import dbtRunner

from dev.gate_project import LOAD, RAW, edit, new_project, write
from runlink.answers.check.gate import check

REPORTED_SEEDS = 3_000_000
# Loaded on first use, which would otherwise be once in each fork.
_LATE_IMPORTS = ("dbt.adapters.duckdb", "dbt.task.build", "sqlglot.dialects.duckdb", "runlink.sql.fingerprints")


class Outcome(NamedTuple):
    edit: str
    is_broken: bool
    changed: set[str]
    blocked: dict[str, set[str]]
    """With and without a catalog: the tables that, when guarded, made the gate block."""
    is_doubted: bool
    """Whether the report without a catalog says that a column may not exist."""


def in_child(function, *arguments):
    """dbt keeps its connection and its flags in globals, so each build gets a fork, which imports nothing anew."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def dbt(*command):
    quiet = ["--log-level", "none", "--log-level-file", "none", *["--no-write-json"] * (command == ("build",))]
    return dbtRunner().invoke([*command, *quiet]).success


def rows(tables):
    """Each table's rows, on the columns given for it or else on all. None if it lacks one."""
    found = {}
    with duckdb.connect("shop.duckdb") as database:
        for name, columns in tables.items():
            try:
                result = database.execute(f"select {', '.join(columns or '*')} from {name}")
            except duckdb.Error:
                found[name] = None
                continue
            names = [column[0] for column in result.description]
            kept = [at for at, column in enumerate(names) if not column.startswith("dbt_")]
            found[name] = (
                [names[at] for at in kept],
                Counter(tuple(row[at] for at in kept) for row in result.fetchall()),
            )
    return found


def build_base(folder):
    """Leaves the checkout `base`, whose database awaits its second build, and gives the rows after that build."""
    project = new_project()
    os.chdir(write(project, folder / "head"))
    with duckdb.connect("shop.duckdb") as database:
        database.execute(RAW + LOAD.format(first=0, end=120))
    assert dbt("build")
    with duckdb.connect("shop.duckdb") as database:
        database.execute(LOAD.format(first=120, end=132) + "checkpoint")
    assert dbt("compile", "--full-refresh")
    assert dbt("docs", "generate", "--no-compile", "--select", "source:*")
    shutil.copytree(folder / "head", folder / "base")
    assert dbt("build")
    return rows({name: None for name, model in project.models.items() if model.materialized != "ephemeral"})


def try_edit(folder, seed, expected):
    project = new_project()
    description = edit(project, random.Random(seed))
    shutil.rmtree(folder / "head")
    os.chdir(write(project, shutil.copytree(folder / "base", folder / "head")))
    assert dbt("compile", "--full-refresh"), description
    targets = folder / "base/target", folder / "head/target"
    blocked = {}
    for mode, (old, new) in {"with a catalog": ("json", "off"), "without": ("off", "json")}.items():
        verdict = check(*targets, protect=list(expected))
        changes = verdict.changes
        reached = {name.rpartition(".")[2] for change in changes for name in change.guarded}
        blocked[mode] = set(expected) if any(change.must_be_approved for change in changes) else reached
        for target in targets:
            (target / f"catalog.{old}").rename(target / f"catalog.{new}")
    is_broken = not dbt("build")
    found = rows({name: columns for name, (columns, _) in expected.items()})
    changed = {name for name in expected if found[name] != expected[name]}
    return Outcome(description, is_broken, changed, blocked, any("may not exist" in note for note in verdict.notes))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edits", type=int, default=150)
    parser.add_argument("--first", type=int, default=REPORTED_SEEDS)
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("-v", "--verbose", action="store_true")
    options = parser.parse_args()
    for name in _LATE_IMPORTS:
        importlib.import_module(name)
    gc.disable()  # Each fork is short-lived.
    totals = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"RUNLINK_HOME": f"{scratch}/home", "RUNLINK_STORE": "none"}
        expected = in_child(build_base, Path(scratch))
        for seed in options.seeds or range(options.first, options.first + options.edits):
            it = in_child(try_edit, Path(scratch), seed, expected)
            harmed = set(expected) if it.is_broken else it.changed
            for mode, blocked in it.blocked.items():
                missed, needless = harmed - blocked, blocked - harmed
                totals[mode].update(edits=1, broken=int(it.is_broken), verdicts=len(expected), harmful=len(harmed))
                totals[mode].update(missed=len(missed), blocks=len(blocked), needless=len(needless))
                totals[mode].update(noted=len(missed) * (mode == "without" and it.is_doubted))
                if missed or options.verbose:
                    print(f"{seed} {mode}: {it.edit}; {it.is_broken=} {missed=} {needless=}", flush=True)
    for mode, total in totals.items():
        print(
            f"{mode}:",
            "{edits} edits, of which {broken} broke the build. {verdicts} verdicts: {harmful} harmful, {missed} missed"
            " ({noted} of them noted); {blocks} blocks, {needless} needless".format_map(total),
            f"({total['needless'] / max(total['blocks'], 1):.1%} of blocks).",
        )
    sys.exit(any(total["missed"] > total["noted"] for total in totals.values()))


if __name__ == "__main__":
    main()
