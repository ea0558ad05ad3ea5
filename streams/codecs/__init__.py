"""Kafka record values to columns, and back."""

from collections.abc import Sequence
from typing import NamedTuple


class Unopened(bytes):
    """The empty value of a record that stands for a batch that was too large to unpack."""

    why: str

    def __bool__(self) -> bool:
        return True  # so that it is not taken for a missing value


class Record(NamedTuple):
    """What is used of a fetched record. aiokafka's own record types have these fields too."""

    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]] = ()
