"""The least that any Python consumer pays: fetch with aiokafka, and decode to columns."""

import asyncio
from multiprocessing.sharedctypes import Synchronized

import pyarrow as pa
import pyarrow.json
from aiokafka import AIOKafkaConsumer

from gridwarden.events.columns import arrow_schema
from gridwarden.events.readings import Reading
from gridwarden.streams.codecs.arrow_records import read_table
from gridwarden.streams.codecs.arrow_sizes import STREAM_MAGIC
from gridwarden.streams.source import FETCH_OPTIONS, tune_memory_for_batches

_PARSE = pyarrow.json.ParseOptions(arrow_schema(Reading), unexpected_field_behavior="ignore")


def _decode(values: list[bytes]) -> pa.Table:
    if values[0].startswith(STREAM_MAGIC):
        return pa.concat_tables(map(read_table, values))
    block = b"\n".join(values)
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    return pyarrow.json.read_json(pa.BufferReader(block), options, _PARSE)


async def _consume(kafka: str, topic: str, decoded: Synchronized) -> None:
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=kafka, auto_offset_reset="earliest", **FETCH_OPTIONS
    ) as consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=200)).values():
                decoded.value += _decode([record.value for record in records]).num_rows


def run(kafka: str, topic: str, decoded: Synchronized) -> None:
    """Count decoded readings in `decoded` until terminated."""
    tune_memory_for_batches()
    asyncio.run(_consume(kafka, topic, decoded))
