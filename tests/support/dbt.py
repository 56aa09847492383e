"""Real dbt projects to run, and ways to look at the events that come of them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import duckdb

from runlink.core.checks import read_checks
from runlink.delivery.outbox import Outbox
from tests.support.cli import runlink
from tests.support.spec import assert_valid

ROOT = Path(__file__).parents[2]
KITCHEN = ROOT / "tests/dbt/kitchen"
CLOSING = ("COMPLETE", "FAIL", "ABORT")


def copy_kitchen(folder):
    """The kitchen project, with its raw tables loaded."""
    shutil.copytree(KITCHEN, folder)
    with duckdb.connect(folder / "kitchen.duckdb") as database:
        database.execute((folder / "load.sql").read_text())
    return folder


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def commit_all(folder):
    """Make the folder a git checkout, and return its commit."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], check=True)
    return subprocess.run([*git, "rev-parse", "HEAD"], check=True, capture_output=True, text=True).stdout.strip()


def held_env(home, **more):
    """An environment in which events stay in the outbox, for `take_events`."""
    return os.environ | {"RUNLINK_HOME": str(home), "RUNLINK_OUTBOX_COLLECTED": "1"} | more


def take_events(home, validate=True):
    outbox, lines = Outbox(home), []
    while parcel := outbox.take():
        lines += parcel.data.splitlines()
        outbox.acknowledge(parcel)
    return Seen(map(json.loads, lines), validate=validate)


def printed(folder, *options, **more):
    """What `runlink dbt ingest --print` makes of a target folder."""
    done = runlink("dbt", "ingest", folder, "--print", *options, **more)
    return Seen(map(json.loads, done.stdout.splitlines()), done.stderr)


class Seen(list):
    """Valid events."""

    def __init__(self, events, warnings="", validate=True):
        super().__init__(assert_valid(events) if validate else events)
        self.warnings = warnings

    def of(self, job):
        return [event for event in self if event.get("job", {}).get("name") == job]

    def under(self, dag):
        """Those of a DAG's runs, and of all the runs below them."""

        def root(event):
            return event["run"].get("facets", {}).get("parent", {}).get("root", event)["job"]["name"]

        return Seen((event for event in self if "run" in event and root(event) == dag), validate=False)

    def closing(self, job):
        (event,) = (event for event in self.of(job) if event.get("eventType") in CLOSING)
        return event

    def outcome(self, job):
        return self.closing(job)["run"]["facets"]["runlink_outcome"]

    def declared(self):
        return {event["job"]["name"]: event for event in self if "job" in event and "run" not in event}

    def written(self):
        ends = (event for event in self if event.get("eventType") == "COMPLETE")
        return {
            name for end in ends if end["run"]["facets"]["runlink_outcome"]["wrote"] for name in names(end["outputs"])
        }

    def checks(self, table):
        entries = (entry for event in self for entry in event.get("inputs", []) if entry["name"] == table)
        facets = (facet for entry in entries for facet in entry.get("inputFacets", {}).values())
        return {check.name: check for facet in facets for check in read_checks(facet)}


def recorded(events):
    """What must not depend on how dbt was started. Tables go by their last name, so schemas may differ."""

    def short(entry):
        return entry["name"].rpartition(".")[2]

    found = {"writes": [], "columns": set(), "checks": [], "rows": set(), "code": set()}
    for event in events:
        closes = event.get("eventType") in CLOSING
        for entry in event["outputs"] if closes else ():
            found["writes"].append((event["job"]["name"], *sorted(map(short, event["inputs"])), short(entry)))
            found["code"].add(event["job"]["facets"].get("sourceCodeLocation", {}).get("version"))
            for name, field in entry.get("facets", {}).get("columnLineage", {}).get("fields", {}).items():
                found["columns"] |= {(short(entry), name, short(it), it["field"]) for it in field["inputFields"]}
        for entry in event["inputs"] + event["outputs"]:
            checks = read_checks(entry.get("inputFacets", {}).get("dataQualityAssertions", {}))
            found["checks"] += [(short(entry), check.name, check.outcome) for check in checks]
            if metrics := entry.get("facets", {}).get("dataQualityMetrics"):
                found["rows"].add((short(entry), metrics.get("rowCount")))
    return {key: sorted(values) for key, values in found.items()}


def names(entries):
    return [entry["name"] for entry in entries]


def column_inputs(event, column):
    fields = event["outputs"][0]["facets"]["columnLineage"]["fields"]
    return {f"{source['name']}.{source['field']}" for source in fields[column]["inputFields"]}
