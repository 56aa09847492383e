"""Tells from a name alone that it is a part of a table, or a scratch table. In doubt, it is a dataset of its own."""

import re
from enum import Enum
from functools import lru_cache

from runlink.warehouses.table import holds_files, warehouse


class Scratch(Enum):
    TABLE = "scratch"


_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_TIME = r"(?:[Tt_ /-]?\d\d(?:[:_/-]?\d\d){0,2}(?:\.\d+)?(?:Z|\+\d\d:?\d\d)?)?"
_DATE = rf"(?<!\d)(?:19|20)\d\d(?:[-_/]?{_MONTH}[-_/]?{_DAY}{_TIME}|[-/]{_MONTH})(?![\da-z])"
_ID = r"(?i:(?<![^\W_])[\da-f]{8}(?:(?:[-_][\da-f]{4}){3}[-_][\da-f]{12}|[\da-f]*)(?![^\W_]))"
_SCRATCH_WORD = r"(?<![a-z])(?:tmp|temp|scratch|staging|stage|stg)(?![a-z])"
_SCRATCH = (
    rf"(?i){_SCRATCH_WORD}.*{_ID}|{_ID}_(?:tmp|temp)\b"
    # Beside the plainest words a shorter or non-hexadecimal suffix will do, as from Python's `tempfile`.
    r"|(?<![a-z])(?:tmp|temp|scratch)_(?:\w*_)?(?=[^\W_]{6})(?![a-z]{1,2}\d[a-z]{4,}\b)"  # Not `ga4events`.
    r"(?:[^\W_]*\d[a-z][^\W_]*|[\da-f]*\d|[a-z]{24,})(?:\.\w+)?$"
    r"|^tmp(?=\w{8}(?:\.\w+)?$)\w*\d[a-z_]"
    r"|^_(?:script)?[\da-f]{40}\."  # BigQuery's datasets for results and scripts.
)
# Most names have none of these, and need no closer look.
_CUE = r"[*$=]|\d\d|\d[a-zA-Z_]|(?i:tmp|temp|scratch|part|dbt)|/_"
_TABLE_CUE = r"[*$]|\d{8}|[\da-f]{40}|tmp|temp|scratch|stag|stg|dbt"
_DBT_TEMPORARY = r"(?i)(?<=.)__dbt_(?:tmp|backup)[\dT_]*$"
_BOOKKEEPING = r"/_(?:delta_log|temporary)\b"
_SHARD = rf"(?<=[^\d.])(?:19|20)\d\d{_MONTH}{_DAY}$|(?<=_)\d+\*$"
_PARTITION = r"(?!(?:table|dataset|entity|topic|stream|source|schema|database|db|env)(?:_?name)?=)[\w.-]+=.*"
# As Spark, Hadoop, Dask, Hive, Redshift and Snowflake name them.
_PART_FILE = (
    r"(?:part[-_.](?:[rm]-)?(?:\d{5}.*|[\d*]+)|\d{6}_\d+\w*|\d+_part_\d+|data(?:_\d+){3}|_SUCCESS|[-\d_]*\*[-\d_*]*)"
    r"(?:\.[a-z]\w*)*"
)


@lru_cache(maxsize=4096)
def whole_of(namespace: str, name: str) -> str | Scratch:
    """The name of the dataset that this is a part of, which is most often the name itself.

    `pets/day=2027-01-01/part-0.parquet` gives `pets`, `raw/2027-01-01/pets.csv` gives `raw/*/pets.csv`, and BigQuery's
    `hits$20270101` and `hits_20270101` give `hits` and `hits_*`.
    """
    if not re.search(_CUE, name):
        return name
    if holds_files(namespace):
        return _whole_path(name)
    if not re.search(_TABLE_CUE, name.lower()):
        return name
    whole = re.sub(_DBT_TEMPORARY, "", name)
    if warehouse(namespace).has_shards:
        whole = re.sub(_SHARD, "*", whole.partition("$")[0]) or name
    place, dot, table = whole.rpartition(".")
    schema = place.rpartition(".")[2] + dot
    # No two pipelines can share a name with a date in it, so here one dataset joins nothing that it should not.
    if re.search(_SCRATCH_WORD, schema + table, re.IGNORECASE):
        table = re.sub(rf"(?<![\da-f]){_DATE}", "*", table)
    return Scratch.TABLE if re.search(_SCRATCH, schema + table) else place + dot + table


def scratch_name(namespace: str, name: str) -> str:
    """The same for a scratch folder and for the parts in it."""
    folder, _, last = name.rpartition("/")
    is_inside = folder and _is_part(re.sub(_ID, "*", last), folder.split("/"))
    return scratch_name(namespace, folder) if is_inside and whole_of(namespace, folder) is Scratch.TABLE else name


def part_name(name: str, whole: str) -> str:
    """Empty if the name stands for all of the dataset, as a pattern, a Delta log or a dbt temporary does."""
    folder = folder_of_file(name).removesuffix("/") if "*" in name else name
    is_whole = folder == whole or "*" in folder or re.search(_BOOKKEEPING, name) or re.search(_DBT_TEMPORARY, name)
    return "" if is_whole else folder


def folder_of_file(name: str) -> str:
    """For one of the files that make up a folder's data, that folder with a slash. Any other name is unchanged."""
    folder, slash, last = name.rpartition("/")
    return folder + slash if slash and re.fullmatch(rf"{_PART_FILE}|(?:data|file|output)\.\w+", last) else name


def _whole_path(name: str) -> str | Scratch:
    path = re.split(_BOOKKEEPING, name)[0]
    segments = re.sub(rf"(?<![^/=]){_ID}(?![^/])|{_DATE}", "*", path).split("/")
    while segments and _is_part(re.sub(_ID, "*", segments[-1]), segments[:-1]):
        segments.pop()
    if not any(segments):
        return "/"
    # The folder alone would join all that ever passed through it.
    is_shared = re.fullmatch(rf"(?i)[._]?{_SCRATCH_WORD}", segments[-1]) and re.search(_ID, re.sub(_DATE, "", path))
    if is_shared or re.search(_SCRATCH, segments[-1]):
        return Scratch.TABLE
    return "/".join([*segments[:-1], re.sub(_ID, "*", segments[-1])])


def _is_part(segment: str, folders: list[str]) -> bool:
    if re.fullmatch(_PARTITION, segment) or re.fullmatch(_PART_FILE, segment):
        return True
    in_partition = any(folder == "*" or re.fullmatch(_PARTITION, folder) for folder in folders)
    word = segment.partition(".")[0].strip("-_*0123456789")
    # In a folder for each day, pets.csv and owners.csv are two datasets, and data.csv is the folder's.
    if in_partition and word in ("", "data", "file", "output"):
        return True
    return (in_partition or "*" in segment) and word in folders
