"""A node as it is written, before dbt compiles it."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache

from runlink.dbt.artifacts import Macro, Node
from runlink.dbt.project import Project
from runlink.dbt.templating.branches import DEPENDS_ON_THE_RUN, DIFFERS_FROM_CI, IS_INCREMENTAL, live_branches
from runlink.dbt.templating.jinja import NAME, TAG
from runlink.sql.text import WRITING_WORD, uncommented

HOOKS = ("pre-hook", "post-hook")
_CALL = re.compile(r"\b(?:(\w+)\.)?(\w+)\s*\(")
_ROW_SETTINGS = ("unique_key", "incremental_predicates", "event_time", "updated_at", "check_cols")
_PARENT_ADAPTERS = {"redshift": "postgres", "databricks": "spark"}
_CLOCK = re.compile(r"run_started_at|datetime\b")
# Built into dbt and its adapters, these change with its version and not with the project.
_BUILT_IN = re.compile(r"macro\.dbt(_(athena|bigquery|databricks|duckdb|postgres|redshift|snowflake|spark|trino))?\.")


def raw_code(node: Node) -> str:
    return node.raw_code or node.raw_sql or ""


def key_names(node: Node) -> set[str]:
    """The words of the settings by which an incremental model or a snapshot matches its rows, in lower case."""
    keeps_rows = node.kind == "snapshot" or node.setting("materialized") == "incremental"
    return set(NAME.findall(" ".join(str(node.setting(key) or "") for key in _ROW_SETTINGS if keeps_rows).lower()))


class Templates:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._with_callees = cache(self._find_callees)  # Most models call the same few macros.

    @cached_property
    def _all_macros(self) -> dict[str, Macro]:
        return self._project.manifest.read_macros()

    @cached_property
    def _macros(self) -> dict[str, Macro]:
        return {key: macro for key, macro in self._all_macros.items() if not _BUILT_IN.match(key)}

    def inlined(self, node: Node) -> list[Node]:
        """A node, and the ephemeral models and functions that are part of it."""
        found = {node.unique_id: node}
        waiting = [node]
        while waiting:
            for parent in filter(None, map(self._project.nodes.get, waiting.pop().needs)):
                if (parent.is_ephemeral or parent.kind == "function") and parent.unique_id not in found:
                    found[parent.unique_id] = parent
                    waiting.append(parent)
        return list(found.values())

    def macros(self, keys: Iterable[str], *, built_in: bool = False) -> dict[str, str]:
        """The text of these macros and of all that they call."""
        return self._with_callees(tuple(keys), built_in)

    def _find_callees(self, keys: tuple[str, ...], built_in: bool) -> dict[str, str]:
        macros = self._all_macros if built_in else self._macros
        found: dict[str, str] = {}
        waiting = list(keys)
        while waiting:
            key = waiting.pop()
            if key not in found and (macro := macros.get(key)):
                found[key] = macro.macro_sql
                waiting += (macro.depends_on and macro.depends_on.macros) or ()
        return found

    def texts(self, node: Node) -> dict[str, str]:
        """All that a node is compiled from, by unique ID. Its own code is under the empty key."""
        parts = self.inlined(node)
        own = {"" if part is node else part.unique_id: _python(part) or raw_code(part) for part in parts}
        return own | self.macros(key for part in parts for key in (*part.macros, *self._unlisted_macros(part)))

    def _unlisted_macros(self, node: Node) -> list[str]:
        """dbt lists only the macros that it ran, and so not those of a branch that it skipped."""
        code = raw_code(node)
        return self._called(node, code) if DEPENDS_ON_THE_RUN.search(code) else []

    def _called(self, node: Node, code: str) -> list[str]:
        called = _calls(code)
        keys = (f"macro.{package or node.package_name}.{name}" for package, name in called)
        return [*keys, *(f"macro.{self._project.name}.{name}" for package, name in called if not package)]

    def naming(self, part: str, package: str | None) -> dict[str, str]:
        """The macros for one part of a table's name, with all that they call. A package's serve only its own nodes."""
        name = f"generate_{part}_name"
        own = (f"macro.{package}.", f"macro.{self._project.name}.")
        built_in = self._all_macros.get(f"macro.dbt.{name}")
        dispatched = (built_in and built_in.depends_on and built_in.depends_on.macros) or ()
        return self.macros([*dispatched, *(key for key in self._macros if key.startswith(own) and key.endswith(name))])

    def materialization(self, node: Node) -> dict[str, str]:
        """The macros that write a node's table, with all that they call, where they are not dbt's own."""
        name, project = node.setting("materialized"), self._project.name
        adapter = self._project.manifest.metadata.adapter_type or ""
        keys = []
        for fit in (adapter, _PARENT_ADAPTERS.get(adapter), "default"):
            packages = self._materializations.get(f"materialization_{name}_{fit}", [])
            if packages:
                # The closest adapter wins, and then the project. A package cannot replace a built-in one.
                is_built_in = not {"dbt", f"dbt_{fit}"}.isdisjoint(packages)
                chosen = [project] if project in packages or is_built_in else packages
                keys = [f"macro.{package}.materialization_{name}_{fit}" for package in chosen]
                break
        if name == "incremental":
            keys.append(f"macro.{project}.get_incremental_{node.setting('incremental_strategy') or 'default'}_sql")
        return self.macros(keys)

    @cached_property
    def _materializations(self) -> dict[str, list[str]]:
        """The packages that define each."""
        found: dict[str, list[str]] = {}
        for key in (key for key in self._all_macros if ".materialization_" in key):
            package, _, name = key.removeprefix("macro.").partition(".")
            found.setdefault(name, []).append(package)
        return found

    def hooks(self, node: Node) -> Iterator[tuple[str, dict[str, str]]]:
        """The other SQL that a node runs: where, and its text under the empty key beside its macros."""
        if node.kind == "operation":
            yield (
                "on-run-start" if "on-run-start" in node.unique_id else "on-run-end",
                self._with_macros(node, raw_code(node)),
            )
            return
        for place in HOOKS:
            for hook in node.setting(place) or ():
                yield place, self._with_macros(node, str(hook.get("sql") if isinstance(hook, dict) else hook))
        if header := node.setting("sql_header"):
            yield "sql_header", self._with_macros(node, str(header))
        texts = self._with_macros(node, raw_code(node)) if "{" in raw_code(node) and node.language != "python" else {}
        if any(map(_runs_queries, texts.values())) and any(map(_may_write, texts.values())):
            yield "query", texts

    def _with_macros(self, node: Node, text: str) -> dict[str, str]:
        return {"": text} | self.macros(self._called(node, text))

    def row_names(self, node: Node) -> set[str]:
        """Words that may name columns which decide a model's rows outside its compiled SQL, in lower case."""
        return self._branch_names(node, DIFFERS_FROM_CI) | key_names(node)

    def incremental_names(self, node: Node) -> set[str]:
        """Those of them in the branches that a full refresh skips."""
        return self._branch_names(node, IS_INCREMENTAL) if node.setting("materialized") == "incremental" else set()

    def _branch_names(self, node: Node, about: re.Pattern[str]) -> set[str]:
        return set(NAME.findall(" ".join(map(uncommented, live_branches(self.texts(node), about))).lower()))

    def lists_columns(self, node: Node) -> bool:
        """Whether it asks the warehouse for a table's columns, so that its compiled SQL has those of the last build."""
        return any("get_columns_in_" in text for text in self.texts(node).values())

    def reads_the_clock(self, node: Node) -> bool:
        return any(map(_CLOCK.search, self.texts(node).values()))


@lru_cache(maxsize=10_000)  # The two sides of a check share nearly all their code.
def _calls(code: str) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys(_CALL.findall(" ".join(TAG.findall(code)))))


@lru_cache(maxsize=1024)
def _runs_queries(code: str) -> bool:
    return "run_query" in code or "statement(" in code


@lru_cache(maxsize=1024)
def _may_write(code: str) -> bool:
    return bool(WRITING_WORD.search(uncommented(code)))


def _python(node: Node) -> str | None:
    """A Python model as one quoted word, since case and indentation matter in it while comments do not."""
    if node.language != "python":
        return None
    try:
        meaning = ast.dump(ast.parse(raw_code(node)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        meaning = raw_code(node)
    return f"'{meaning.encode(errors='replace').hex()}'"
