"""dbt's messages, without terminal colours and without the row values that warehouses quote in their errors."""

import re

from runlink.core.redaction import MASK
from runlink.dbt.artifacts import Result

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# In each pattern the first group is kept, and the rest of the match is a value from a row.
_ROW_VALUES = re.compile(
    "|".join(
        [
            # PostgreSQL and Redshift.
            r"(Key \([^\n]{1,300}?\)=)\(.*\)",
            r"(Failing row contains ).*",
            r'(invalid input (?:syntax|value) for [^:\n]{1,80}: |out of range: |malformed \w+ literal: |value )".*"',
            r"(Invalid digit, Value )'.*'",
            # DuckDB.
            r"""(Could not (?:convert|parse) string |Duplicate key |duplicate key |field format: )["'].*["']""",
            r"(Type \w+ with value |Could not cast value )\S+",
            r"(Original Line: ).*",
            # Snowflake, Databricks and Spark, Trino and Athena, ClickHouse, SQL Server and MySQL.
            r"((?:[Vv]alue:?|Date|Time|Timestamp|String|Cannot cast|Cannot parse string|Duplicate entry) )'.*'",
            r"(Row Values: |The duplicate key value is ).*",
            # BigQuery.
            r"(Bad \w+ value: |Invalid (?:date|timestamp|NUMERIC value): |Failed to parse input string ).*",
        ]
    )
)


def without_row_values(text: str) -> str:
    return _ROW_VALUES.sub(lambda match: match[match.lastindex or 0] + MASK, text)


def plain(text: str) -> str:
    return without_row_values(_COLOUR.sub("", text))


def message_of(result: Result) -> str | None:
    text = result.message or result.error
    return plain(str(text)).strip() if text else None
