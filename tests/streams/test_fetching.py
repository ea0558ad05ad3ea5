import asyncio
import struct
from unittest.mock import Mock

import pytest
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from confluent_kafka import Producer
from hypothesis import given
from hypothesis import strategies as st

from gridwarden.cli.stack import mock_kafka
from gridwarden.streams import fetching
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import Log, Source

LOG = Log("t", 0)


def batches_of(gaps):
    """Each record lies so many offsets after the last, as on a compacted topic."""
    encoded, base = b"", 0
    for own in gaps:
        builder, delta = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**20), -1
        for gap in own:
            builder.append(delta := delta + gap, 1, None, b"x", [])
        encoded += struct.pack(">q", base) + bytes(builder.build())[8:]
        base += delta + 1
    return encoded, base


@given(
    st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=6), min_size=1, max_size=4),
    st.integers(0, 10),
    st.integers(1, 7),
)
def test_portions_add_up_to_what_aiokafka_gives(gaps, start, most):
    encoded, end = batches_of(gaps)

    def reader():
        records = MemoryRecords(encoded)
        return PartitionRecords(LOG, records, None, start, None, None, True, READ_COMMITTED)

    ours, offsets = reader(), []
    result = Mock(_partition_records=ours)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetching, "PORTION_RECORDS", most)
        while result._partition_records:
            portion = [record.offset for record in fetching._next_portion(result)]
            offsets += portion
            assert len(portion) <= most
            assert not portion or ours.next_fetch_offset == portion[-1] + 1
    assert offsets == [record.offset for record in reader()]
    assert ours.next_fetch_offset == end


def test_waiting_batches_are_fetched_as_one_and_a_wait_can_be_ended():
    async def read(source):
        await source.open({})
        try:
            (part,) = await source.fetch()
            waiting = asyncio.create_task(source.fetch())
            source.wake()
            await asyncio.sleep(0)
            return [record.value for record in part.records], waiting.result()
        finally:
            await source.close()

    values = [b"%d" % number for number in range(10)]
    with mock_kafka() as kafka:
        producer = Producer({"bootstrap.servers": kafka})
        for value in values:
            producer.produce(LOG.topic, value, partition=0)
            producer.flush()

        async def run():
            return await read(Source(Settings(kafka=kafka), [], [LOG], strict=False, interval=0))

        assert asyncio.run(run()) == (values, [])
