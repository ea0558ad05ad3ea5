"""Kafka record values to columns, and back."""

from collections.abc import Sequence
from typing import NamedTuple


class Record(NamedTuple):
    """What is used of a fetched record. aiokafka's own record types have these fields too."""

    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]] = ()
