"""The SQL that measures a table. It only reads, and holds no value from the table's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise

import sqlglot
from sqlglot import exp

from runlink.core.figures import MIN_CATEGORY_ROWS, QUERY_COMMENT
from runlink.measure.columns import Column

DAYS = 63
"""Nine of each weekday."""
SAMPLE_ROWS = 5_000
MAX_CATEGORY_ROWS = 20_000

_ALIAS = "runlink_table"
"""Without one, BigQuery takes a column that is named like its table for the whole row."""
_FIRST_DAY = date(1900, 1, 2)  # Earlier ones stand for "unknown".
_SIZES = (0.01, 0.1, *(10**n for n in range(13)))


@dataclass(frozen=True)
class Queries:
    relation: str
    dialect: str | None
    last_day: date
    """Later days are in the future."""
    time_column: str | None = None
    since: date | None = None
    """Read only the rows from this day on."""

    def last(self, days: int) -> "Queries":
        """The same for only so many days before today."""
        return replace(self, since=self.last_day - timedelta(days + 1))

    def columns(self) -> str:
        return self._written("select * from t where 1 = 0 limit 0")

    def time_spans(self, names: Sequence[str]) -> str:
        """One row: the row count, then for each column its values, those in the future, and 1 if they span days."""
        parts = ["count(*)"]
        for name in map(_quoted, names):
            parts += [
                f"count({name})",
                f"count(case when cast({name} as date) > {_day(self.last_day)} then 1 end)",
                f"case when cast(min({name}) as date) < cast(max({name}) as date) then 1 else 0 end",
            ]
        return self._written(f"select {_named(parts)} from t")

    def distinct_values(self, names: Sequence[str]) -> str:
        """One row: how many values each column has among some of the rows."""
        sample = f"select {_named([_quoted(name) for name in names])} from t {self._recent()} limit {SAMPLE_ROWS}"
        counts = _named([f"count(distinct s.c{at})" for at in range(len(names))])
        return self._written(f"select {counts} from ({sample}) as s")

    def totals(self, columns: Sequence[Column]) -> str:
        """Rows of: a day, its rows that lie in the future, its rows, each column's values, and each sum.

        One more than the newest `DAYS` have a row each, and the rest share one whose day is null.
        """
        parts = ["count(*)", *(f"count({_quoted(column.name)})" for column in columns)]
        parts += (f"sum({_addend(column)})" for column in columns if column.is_summed)
        if self.time_column is None:
            return self._written(f"select null as d, 0 as later, {_named(parts)} from t")
        day = self._row_day()
        days = f"select {day} as d, {_named(parts)} from t {self._recent()} group by {day}"
        is_real = f"days.d between {_day(_FIRST_DAY)} and {_day(self.last_day)}"
        place = f"row_number() over (order by case when {is_real} then 0 else 1 end, days.d desc)"
        ranked = f"select case when {is_real} and {place} <= {DAYS + 1} then days.d end as kept, days.*"
        sums = _named([f"sum(ranked.c{at})" for at in range(len(parts))])
        later = f"count(case when ranked.d > {_day(self.last_day)} then 1 end) as later"
        return self._written(
            f"select ranked.kept, {later}, {sums} from ({ranked} from ({days}) as days) as ranked group by ranked.kept"
        )

    def categories(self, names: Sequence[str], first_day: date | None) -> str:
        """Rows of: a column's position, a day, a value and its rows. A rare value never leaves the warehouse."""
        return self._shares(list(map(_quoted, names)), first_day)

    def bands(self, columns: Sequence[Column]) -> str:
        """As `categories`, with a number for each value's band, which `band_name` puts in words."""
        return self._shares(list(map(self._band, columns)), self.since)

    def distinct_keys(self, names: Sequence[str]) -> str:
        """Rows of: a day, and how many values each column has on it."""
        counts = _named([f"count(distinct {_quoted(name)})" for name in names])
        if self.time_column is None:
            return self._written(f"select null as d, {counts} from t")
        day = self._listed_day(self.since)
        return self._written(f"select {day} as d, {counts} from t {self._recent()} group by {day}")

    def checksum(self, names: Sequence[str]) -> str:
        """One row: the sum over the rows of a few digits of each one's hash."""
        texts = ", '|', ".join(f"coalesce(cast({_quoted(name)} as text), '')" for name in names)
        digits = " + ".join(f"{101**at} * ascii(substring(r.h, {at + 1}, 1))" for at in range(2))
        return self._written(f"select sum({digits}) as n from (select md5(concat({texts}, '|')) as h from t) as r")

    def _band(self, column: Column) -> str:
        name = _quoted(column.name)
        if column.name == self.time_column:
            return f"floor(extract(hour from {name}) / 2)"
        if column.family == "time":
            day, own = f"cast({name} as date)", self._row_day()
            return f"case when {day} < {own} then 0 when {day} = {own} then 1 when {day} > {own} then 2 end"
        if not column.is_summed:
            return f"length(cast({name} as text))"
        tests = [f"{name} < 0", f"{name} = 0", *(f"{name} < {it}" for it in _SIZES), f"{name} is not null"]
        return f"case {' '.join(f'when {test} then {at}' for at, test in enumerate(tests))} end"

    def _listed_day(self, first_day: date | None) -> str:
        if not (self.time_column and first_day):
            return "cast(null as date)"
        day = self._row_day()
        return f"case when {day} between {_day(first_day)} and {_day(self.last_day)} then {day} end"

    def _shares(self, values: Sequence[str], first_day: date | None) -> str:
        day = self._listed_day(first_day)
        counts = " union all ".join(
            f"select {at} as c, r.d, cast(r.v as text) as v, count(*) as n"
            f" from (select {day} as d, {value} as v from t {self._recent()}) as r"
            " where r.v is not null group by r.d, r.v"
            for at, value in enumerate(values)
        )
        shared = f"select counts.*, sum(n) over (partition by c, v) as total from ({counts}) as counts"
        return self._written(
            f"select c, d, v, n from ({shared}) as shared where total >= {MIN_CATEGORY_ROWS} limit {MAX_CATEGORY_ROWS}"
        )

    def _row_day(self) -> str:
        return f"cast({_quoted(self.time_column or '')} as date)"

    def _recent(self) -> str:
        """On the bare column, so that partitions are pruned and an index is used."""
        if not (self.since and self.time_column):
            return ""
        # BigQuery compares no date with a timestamp, and takes text as either.
        bound = f"'{self.since}'" if self.dialect == "bigquery" else _day(self.since)
        return f"where {_quoted(self.time_column)} >= {bound}"

    def _written(self, sql: str) -> str:
        """In the warehouse's dialect, with the relation in place of `t`."""
        tree = sqlglot.parse_one(sql)
        for table in list(tree.find_all(exp.Table)):
            table.set("this", exp.Var(this=self.relation))
            table.set("alias", exp.TableAlias(this=exp.to_identifier(_ALIAS)))
        # Snowflake's query log drops a comment that comes first.
        return tree.sql(self.dialect, copy=False).replace("SELECT", f"SELECT {QUERY_COMMENT}", 1)


def band_name(column: Column, band: int, time_column: str | None) -> str:
    """Each has a space, which no category's key does."""
    if column.name == time_column:
        return f"from {2 * band:02}:00 to {2 * band + 2:02}:00"
    if column.family == "time":
        return f"{('before', 'on', 'after')[band]} the day of {time_column}"
    if not column.is_summed:
        return f"of length {band}"
    ranges = (f"from {low:,} to {high:,}" for low, high in pairwise((0, *_SIZES)))
    return ("below zero", "of zero", *ranges, f"from {_SIZES[-1]:,} up")[band]


def _addend(column: Column) -> str:
    name = _quoted(column.name)
    if column.family == "boolean":
        return f"case when {name} then 1 else 0 end"
    # Integers can overflow, and four-byte floats lose digits.
    return name if column.family == "decimal" else f"cast({name} as double)"


def _named(parts: Sequence[str]) -> str:
    return ", ".join(f"{part} as c{at}" for at, part in enumerate(parts))


@lru_cache(maxsize=4096)
def _quoted(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql()


def _day(day: date) -> str:
    return f"cast('{day}' as date)"
