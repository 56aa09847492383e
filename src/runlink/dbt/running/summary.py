"""How an invocation went, for the people and tasks that come after it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from runlink.core.checks import CheckOutcome
from runlink.core.events import Outcome
from runlink.core.redaction import redact
from runlink.dbt.artifacts import Result
from runlink.dbt.build_flags import Flags
from runlink.dbt.origin import Origin
from runlink.dbt.outcomes import CHECK_KINDS, check_outcome, ending, is_failure, message_of
from runlink.dbt.project import Project
from runlink.dbt.running.process import describe_exit

_BUILT_KINDS = ("model", "seed", "snapshot", "function")
_MAX_LISTED = 20


@dataclass
class Summary:
    command: str
    origin: Origin
    exit_code: int
    interrupted: bool
    last_error: str | None
    """What dbt said when it stopped for something other than a node, such as a parse error."""
    project: Project | None = None
    results: Mapping[str, Result] = field(default_factory=dict)
    flags: Flags = field(default_factory=dict)
    """As dbt's results give them. Empty when it left none."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Its artifacts, without secrets."""
    artifacts: dict[str, str] = field(default_factory=dict)
    """Their URLs."""
    written_earlier: Sequence[str] = ()
    """By the attempts that this one resumed."""

    @property
    def failed(self) -> bool:
        return self.exit_code != 0 or self.interrupted

    @property
    def ran_nothing(self) -> bool:
        return not any(result.kind in _BUILT_KINDS + CHECK_KINDS for result in self.results.values())

    def written(self) -> list[str]:
        """The unique IDs of the tables that were built."""
        nodes = self.project.nodes if self.project else {}
        tables = (result for key, result in self.results.items() if key in nodes and nodes[key].is_table)
        now = [result.unique_id for result in tables if result.kind != "source" and ending(result).wrote]
        return [key for key in dict.fromkeys([*self.written_earlier, *now]) if key in nodes]

    def failure_table(self) -> str:
        rows = [("NODE", "STATUS", "MESSAGE")] + [
            (result.unique_id, str(result.status), " ".join(redact(message_of(result) or "").split())[:300])
            for result in self.results.values()
            if is_failure(result)
        ]
        widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
        lines = (f"{node:<{widths[0]}}  {status:<{widths[1]}}  {message}" for node, status, message in rows)
        return "\n".join(lines) if len(rows) > 1 else ""

    def error(self) -> str:
        how = "was interrupted" if self.interrupted else describe_exit(self.exit_code)
        failed = [key for key, result in self.results.items() if is_failure(result)]
        more = f" and {len(failed) - _MAX_LISTED} more" if len(failed) > _MAX_LISTED else ""
        cause = f"These failed: {', '.join(failed[:_MAX_LISTED])}{more}." if failed else self.last_error or ""
        return redact(f"dbt {self.command} {how}. {cause}".strip())

    def to_json(self) -> dict[str, Any]:
        context, results = self.origin.context, self.results.values()
        nodes = Counter(ending(result).outcome for result in results if result.kind in _BUILT_KINDS)
        checks = Counter(check_outcome(result) for result in results if result.kind in CHECK_KINDS)
        return {
            "run_id": context.run.run_id,
            "namespace": context.run.namespace,
            "job": context.run.job,
            "root_run_id": context.top.run_id,
            "invocation_id": self.project.manifest.metadata.invocation_id if self.project else None,
            "git_sha": self.origin.source.sha if self.origin.source else None,
            "nodes": {outcome: nodes[outcome] for outcome in get_args(Outcome)},
            "checks": {outcome: checks[outcome] for outcome in get_args(CheckOutcome)},
            "artifacts": self.artifacts,
        }
