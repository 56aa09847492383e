"""How names, times and documents are written in the store's columns."""

import sys
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from runlink.core.names import Dataset
from runlink.core.times import as_utc

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

NOTHING = 0
"""Stands for the output of a job that only reads, and the input of one that only writes."""
FOREVER = 2**62
DAY = 86_400_000_000
ENDING_LENGTH = 200

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Job(NamedTuple):
    namespace: str
    name: str


LineageKey = tuple[int, int | None]
"""The keys of a `columnLineage` facet, and of the `runlink_untraced` one beside it."""


def digest(data: bytes | memoryview) -> int:
    return int.from_bytes(sha256(data).digest()[:8], signed=True)


def dataset_key(dataset: Dataset) -> int:
    return digest(f"dataset\0{dataset.namespace}\0{dataset.name}".encode(errors="replace"))


def job_key(job: Job) -> int:
    return digest(f"job\0{job.namespace}\0{job.name}".encode(errors="replace"))


def ending(name: str) -> str:
    return name.lower()[::-1][:ENDING_LENGTH]


def to_micros(time: datetime) -> int:
    return ((time if time.tzinfo else as_utc(time)) - _EPOCH) // _MICROSECOND


def stamp_of(at: int, rank: int) -> int:
    """Orders facets by time, and those of a START and a COMPLETE that share a time by `rank`, from 0 to 3."""
    return at << 2 | rank


def until(time: datetime | None) -> int:
    """An upper bound on a time column; None is no bound."""
    return FOREVER if time is None else to_micros(time)


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


# What small facets and runs' states mostly consist of. It is part of the store's format: never edit it.
_DICTIONARY = (
    b'{"_producer":"https://github.com/OpenLineage/OpenLineage/tree/1.","_schemaURL":"https://openlineage.io/spec/facets'
    b'/1-2-0/ParentRunFacet.json#/$defs/ParentRunFacet","run":{"runId":""},"job":{"namespace":"default","name":""},"root"'
    b'DatasetFacet.json#/$defs/OutputStatisticsOutputDatasetFacet","rowCount":NominalTimeRunFacet","nominalStartTime":"'
    b'{"_producer":"urn:runlink:0.4.0","_schemaURL":"urn:runlink:facets:runlink_dbt:1","invocationId":"","command":"build"'
    b',"project":"","uniqueId":"model.","selector":"","status":"success"}'
    b"\xabnominalTime\xafrunlink_airflow\xa6parent\xa4root\xa3sha\xa3dag\xb1processing_engine\xabrunlink_dbt"
    b"\xafrunlink_outcome\xa7jobType\xb2sourceCodeLocation\xa3sql\xacrunlink_code\xa9ownership\xa6schema"
    b"\xadcolumnLineage\xa4rows\xa6passed\xa7metrics\xa7figures"
)


class _Codecs(threading.local):
    """A Zstandard compressor is costly to make, so each thread keeps one."""

    def __init__(self) -> None:
        # What formats 0001 and 0002 compressed with no dictionary reads the same with one.
        dictionary = zstd.ZstdDict(_DICTIONARY, is_raw=True)
        compressor = zstd.ZstdCompressor(level=1, zstd_dict=dictionary.as_digested_dict)
        self.compress = partial(compressor.compress, mode=compressor.FLUSH_FRAME)
        self.decompress = partial(zstd.decompress, zstd_dict=dictionary)


codecs = _Codecs()
