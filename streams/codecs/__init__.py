"""Kafka record values to columns, and back."""

from typing import NamedTuple


class Record(NamedTuple):
    """What is used of a fetched record. aiokafka's own record types have these fields too."""

    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
