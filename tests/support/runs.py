"""Events from Airflow read as runs, and the commits that they name."""

import subprocess
from dataclasses import dataclass, field

CLOSING = ("COMPLETE", "FAIL", "ABORT")


@dataclass
class SeenRun:
    run_id: str
    job: str
    events: list = field(default_factory=list)

    @property
    def types(self):
        return [event["eventType"] for event in self.events if event["eventType"] not in ("OTHER", "RUNNING")]

    @property
    def closing(self):
        return next((event for event in self.events if event["eventType"] in CLOSING), None)

    @property
    def facets(self):
        """Run and job facets of all its events."""
        holders = (event[holder] for event in self.events for holder in ("run", "job"))
        return {key: facet for holder in holders for key, facet in holder.get("facets", {}).items()}

    @property
    def place(self):
        return self.facets["runlink_airflow"]

    @property
    def parent(self):
        return self.facets["parent"]["run"]["runId"]

    @property
    def root(self):
        return self.facets["parent"]["root"]["run"]["runId"]

    @property
    def ending(self):
        """The outcome, whether it wrote, and the reason or the error."""
        facets = self.closing["run"]["facets"]
        ended = facets["runlink_outcome"]
        return ended["outcome"], ended["wrote"], ended.get("reason") or facets.get("errorMessage", {}).get("message")

    def datasets(self, side):
        return sorted(f"{entry['namespace']}#{entry['name']}" for entry in self.closing[side])


def runs_of(events):
    """In the order that they started."""
    runs = {}
    for event in sorted((event for event in list(events) if "run" in event), key=lambda event: event["eventTime"]):
        run_id = event["run"]["runId"]
        runs.setdefault(run_id, SeenRun(run_id, event["job"]["name"])).events.append(event)
    return list(runs.values())


def closed_runs(cluster, events, job, count=1):
    """Wait until `job` has this many closed runs among those that `events()` returns."""

    def closed():
        runs = [run for run in runs_of(events()) if run.job == job and run.closing]
        return runs if len(runs) >= count else None

    return cluster.until(closed, f"{count} closed runs of {job}", 180)


def commit(folder):
    """Commit everything in a folder, which becomes a repository if it is none. Returns the SHA."""
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.test"]
    for command in ("init --quiet --initial-branch=main", "add .", "commit --quiet --allow-empty -m Change"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
