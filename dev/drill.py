"""A synthetic drill for `runlink why`: plant one fault in a generated history, and see whether it is ranked first.

    python -m dev.drill                  # the seeds that are reported; nothing is tuned on them
    python -m dev.drill --first 0 -v     # the seeds to tune on, with each miss

A history is 8 to 35 days of a nightly pipeline: 3 to 5 sources and 8 to 18 models that end in a KPI and its dashboard.
Its noise is the same with and without a fault: growth, weekends and scatter in every measure, retries, passing
warnings, run-time dates in SQL, and commits that do no harm, some of which rewrite the very expression that the KPI
sums. How much is recorded (row counts, metrics, column lineage) varies from one history to the next, but a fault always
leaves its own trace: a load whose code is at fault has a repository of its own. It lasts 1 to 3 days.
In three drills of four a check on the KPI fails; in the rest nothing does, and `why` is given `--good-at`.
A drill is won when the first suspect has the planted dataset and kind, and for code the planted commit.
"""

import argparse
import random
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from dev.bench.harness import report
from runlink.answers.why import Why, why
from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.events import dataset_entry
from runlink.store.database import Store
from tests.support.history import Story, at, entry, reading, table

REPORTED_SEEDS = 1_000_000

# Fault: the kind of suspect that names it, and where it can be planted.
FAULTS = {
    "expression": ("code", "model"),
    "filter": ("code", "model"),
    "task code": ("code", "load"),
    "input swap": ("inputs", "model"),
    "retyped column": ("schema", "load"),
    "failed run": ("failed_run", "any"),
    "skipped run": ("skipped_run", "any"),
    "missing run": ("missing_run", "model"),
    "stopped load": ("stale_source", "load"),
    "lost rows": ("drift", "load"),
    "nulls": ("drift", "load"),
    "bad rows": ("check", "load"),
}
# Harmless commit: how often, of all commits.
HARMLESS = {"other file": 8, "comment": 3, "format": 3, "new column": 3, "other column": 2, "same column": 1}
_STALLS = ("failed run", "skipped run", "missing run", "stopped load")


@dataclass
class Node:
    name: str
    inputs: list[str]
    size: float
    counts_rows: bool
    has_metrics: bool
    has_date: bool
    edits: Counter = field(default_factory=Counter)

    def sql(self, day: datetime) -> str:
        edits, first = self.edits, self.inputs[0]
        amount = " + ".join(f"{name}.amount" for name in self.inputs) + " + 0" * edits["same column"]
        columns = [
            f"{first}.id",
            f"{amount}{' * 0.88' * edits['expression']} as amount",
            f"{'trim(' * edits['other column']}{first}.note{')' * edits['other column']} as note",
            *(f"{n} as extra_{n}" for n in range(edits["new column"])),
        ]
        lines = [
            f"-- {self.name}, revision {edits['comment']}",
            "SELECT" if edits["format"] % 2 else "select",
            ",\n".join(" " * (2 + edits["format"]) + column for column in columns),
            f"from {first}" + "".join(f" join {name} using (id)" for name in self.inputs[1:]),
            f"where {first}.id > 0" + f" and {first}.day <= '{day:%Y-%m-%d}'" * self.has_date,
            f"and {first}.id % 8 > 0" * edits["filter"],
        ]
        return "\n".join(lines)


class Drill:
    def __init__(self, seed: int, fault: str | None) -> None:
        self.rng = rng = random.Random(seed)
        self.story = Story()
        self.fault = fault
        self.days = rng.randint(8, 35)
        self.first_day = rng.randrange(7)
        self.fault_day = self.days - rng.randint(1, 3)
        self.is_caught = rng.random() < 0.75
        self.has_lineage = rng.random() < 0.7
        self.growth = rng.choice([0, 0, 0.003, 0.02])
        self.weekend = rng.choice([1, 1, 0.9, 0.6])
        self.scatter = rng.choice([0.002, 0.01, 0.03, 0.05])
        self.nodes = self._pipeline()
        self.shas = {
            name: self._sha() for name in ("models", *(it.name for it in self.nodes.values() if not it.inputs))
        }
        self.one_repository = rng.random() < 0.5 and fault != "task code"
        self.fault_sha = self.target = None
        self.tainted: set[str] = set()
        if fault:
            self._choose_target()
        self.story.declare("dashboard", self.time(0), ["kpi"], [entry("dashboard", kind="DASHBOARD")])
        for day in range(self.days):
            self._commit(day)
            self._night(day)

    def time(self, day: int, hours: float = 0) -> datetime:
        return at(hours, days=self.first_day + day)

    def answer(self) -> Why:
        good_at = self.time(self.fault_day - 1, 23) if self.fault and not self.is_caught else None
        with (
            tempfile.TemporaryDirectory() as folder,
            Store(f"sqlite:///{Path(folder, 'drill.db')}") as store,
            reading(self.story.save(store)) as history,
        ):
            return why(history, self.rng.choice(["kpi", "dashboard"]), None, self.time(self.days - 1, 9), good_at)

    def is_won(self, answer: Why) -> bool:
        first, kind = answer.cause, FAULTS[self.fault][0]
        named = first is not None and (first.name, first.kind) == (self.target.name, kind)
        return named and (kind != "code" or first.code.bad_sha == self.fault_sha)

    def _pipeline(self) -> dict[str, Node]:
        rng = self.rng
        counted, measured = rng.choice([0, 0.5, 1]), rng.choice([0, 0.3, 0.6])
        nodes: dict[str, Node] = {}
        sources, models = rng.randint(3, 5), rng.randint(8, 18)
        for n in range(sources + models):
            name = f"raw_{n}" if n < sources else "kpi" if n == sources + models - 1 else f"model_{n}"
            pool = list(nodes)[-4:] if name == "kpi" else list(nodes)
            inputs = [] if n < sources else rng.sample(pool, rng.randint(1 + (name == "kpi"), 3))
            recorded = rng.random() < counted, rng.random() < measured
            nodes[name] = Node(name, inputs, 10 ** rng.uniform(2.5, 7), *recorded, rng.random() < 0.3)
        return nodes

    def _choose_target(self) -> None:
        upstream = {"kpi"}
        for node in reversed(self.nodes.values()):
            upstream |= set(node.inputs) if node.name in upstream else set()
        where = FAULTS[self.fault][1]
        fitting = [self.nodes[name] for name in sorted(upstream - {"kpi"})]
        self.target = self.rng.choice([it for it in fitting if where in ("any", "model" if it.inputs else "load")])
        self.target.counts_rows |= self.fault == "lost rows"
        self.target.has_metrics |= self.fault == "nulls"
        self.tainted = {self.target.name}
        for node in self.nodes.values():
            self.tainted |= {node.name} if self.tainted.intersection(node.inputs) else set()

    def _sha(self) -> str:
        return f"{self.rng.getrandbits(160):040x}"

    def _commit(self, day: int) -> None:
        rng, models = self.rng, [node for node in self.nodes.values() if node.inputs]
        for _ in range(rng.choices([0, 1, 2], [5, 4, 1])[0]):
            rng.choice(models).edits[rng.choices(list(HARMLESS), list(HARMLESS.values()))[0]] += 1
            self.shas["models"] = self._sha()
        if rng.random() < 0.05:
            self.shas[rng.choice(list(self.shas))] = self._sha()
        if day == self.fault_day and self.fault and FAULTS[self.fault][0] == "code":
            self.target.edits[self.fault] += 1
            self.shas["models" if self.target.inputs else self.target.name] = self.fault_sha = self._sha()

    def _night(self, day: int) -> None:
        clock, held_up = self.time(day, 1 + self.rng.uniform(0, 0.4)), set()
        is_wrong = self.fault is not None and day >= self.fault_day
        # Half of the stalls hold up the jobs after them, as within one DAG. In the rest those run on old data.
        holds_up = self.fault in ("failed run", "skipped run") and self.days % 2 and not self.is_caught
        for node in self.nodes.values():
            clock += timedelta(minutes=self.rng.uniform(4, 8))
            fault = self.fault if is_wrong and node is self.target else None
            if held_up.intersection(node.inputs):
                fault = "skipped run"
            if fault in _STALLS and holds_up:
                held_up.add(node.name)
            self._run(node, day, clock, fault, is_wrong and node.name in self.tainted)
        outcome = "failed" if is_wrong and self.is_caught else "passed"
        self.story.check("kpi", clock + timedelta(minutes=5), Check("sum_between", outcome, "total", ("amount",)))

    def _run(self, node: Node, day: int, start: datetime, fault: str | None, is_wrong: bool) -> None:
        if fault in ("missing run", "stopped load"):
            return
        rng, reads = self.rng, [*node.inputs[:-1], "archive"] if fault == "input swap" else node.inputs
        code = {
            "sha": self.shas["models" if node.inputs or self.one_repository else node.name],
            "job_facets": facets.sql(node.sql(start)) if node.inputs else {},
        }
        if fault in _STALLS or rng.random() < 0.02:
            outcome = "skipped" if fault == "skipped run" else "failed"
            self.story.run(node.name, start - timedelta(minutes=2), reads, [node.name], outcome=outcome, **code)
            if fault in _STALLS:
                return
        rows = node.size * (1 + self.growth) ** day * rng.lognormvariate(0, self.scatter)
        rows *= self.weekend if start.weekday() >= 5 else 1
        rows *= {"lost rows": 0.45, "filter": 0.875, "input swap": 0.7}.get(self.fault, 1) if is_wrong else 1
        amount = "text" if fault == "retyped column" else "numeric"
        schema = {"id": "bigint", "amount": amount, "note": "text"}
        schema |= {f"extra_{n}": "integer" for n in range(node.edits["new column"])}
        lineage = {name: [f"{source}.{name}" for source in reads] for name in ("id", "amount", "note")}
        output = entry(
            node.name,
            schema=schema,
            columns=lineage if self.has_lineage and reads else None,
            rows=round(rows) if node.counts_rows else None,
        )
        self.story.run(node.name, start, reads, [output], **code)
        self._examine(node, start + timedelta(seconds=90), rows, fault, is_wrong)

    def _examine(self, node: Node, when: datetime, rows: float, fault: str | None, is_wrong: bool) -> None:
        rng = self.rng
        checks = [
            Check("in_range", "failed" if fault == "bad rows" else "passed", "in_range", ("amount",)),
            Check("not_null", "warned" if rng.random() < 0.02 else "passed", "filled", (rng.choice(["id", "note"]),)),
        ]
        read = entry(node.name, checks=checks)["inputFacets"]
        if node.has_metrics:
            nulls = 0.25 if is_wrong and self.fault == "nulls" else 0.01 * rng.lognormvariate(0, 0.2)
            total = rows * 40 * rng.lognormvariate(0, self.scatter / 2) * (0.88 if is_wrong else 1)
            columns = {"amount": {"nullCount": round(rows * nulls), "sum": total}}
            read |= facets.standard("DataQualityMetricsInputDatasetFacet", rowCount=round(rows), columnMetrics=columns)
        self.story.run(f"{node.name}.tests", when, [dataset_entry(table(node.name), read=read)])


def planted(seed: int) -> Drill:
    return Drill(seed, list(FAULTS)[seed % len(FAULTS)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=REPORTED_SEEDS, help="the first seed")
    parser.add_argument("--drills", type=int, default=200)
    parser.add_argument("-v", "--verbose", action="store_true", help="print each miss and false alarm")
    options = parser.parse_args()
    tried, won, alarms = Counter(), Counter(), 0
    for seed in range(options.first, options.first + options.drills):
        drill = planted(seed)
        answer = drill.answer()
        tried[drill.fault] += 1
        won[drill.fault] += drill.is_won(answer)
        drifts = [suspect for suspect in Drill(seed, None).answer().suspects if suspect.kind == "drift"]
        alarms += bool(drifts)
        if options.verbose and not drill.is_won(answer):
            print(f"seed {seed}: {drill.fault} in {drill.target.name}, {'caught' if drill.is_caught else 'uncaught'}")
            print(*(f"  {it.weight} {it.kind} {it.name}: {it.detail}" for it in answer.suspects[:4]), sep="\n")
        if options.verbose and drifts:
            print(f"seed {seed}: no fault, yet {drifts[0].name}: {drifts[0].detail}")
    print(", ".join(f"{fault} {won[fault]}/{tried[fault]}" for fault in tried))
    report("planted cause ranked first (synthetic)", 100 * won.total() / options.drills, "%", target="95 %")
    report("fault-free histories with a drift finding (synthetic)", 100 * alarms / options.drills, "%", target="< 2 %")


if __name__ == "__main__":
    main()
