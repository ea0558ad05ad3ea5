"""Stock Faust: its own Kafka transport, `take_events()` for batches, and a Table keyed by meter."""

import asyncio
from typing import Any

import faust
import mode
import uvloop

from benchmarks.peers import job
from gridwarden.streams.source import tune_memory_for_batches

asyncio.set_event_loop(uvloop.new_event_loop())
app = faust.App(
    job.PREFIX,
    broker=f"kafka://{job.KAFKA}",
    store="memory://",
    datadir=job.FOLDER,
    key_serializer="raw",
    value_serializer="raw",
    broker_commit_interval=job.SNAPSHOT_SECONDS,
    broker_max_poll_records=job.BATCH,
    consumer_max_fetch_size=4 * 2**20,
    stream_buffer_maxsize=2 * job.BATCH,
    producer_linger=0.02,
    producer_max_batch_size=2**19,
    topic_partitions=job.PARTITIONS,
    topic_allow_declare=False,
    topic_disable_leader=True,
    web_enabled=False,
)
alerts, batch = app.topic(job.ALERTS_TOPIC), job.Batch()
# In a batch there is no current event to take the changelog's partition from.
rows = app.Table("rows", key_type=bytes, value_type=bytes, use_partitioner=True)


class Row:
    def __init__(self, meter: bytes) -> None:
        self._meter = meter

    def get_bytes(self, key: bytes) -> bytes | None:
        return rows.get(self._meter)

    def set_bytes(self, key: bytes, value: bytes) -> None:
        rows[self._meter] = value


@app.agent(app.topic(job.READINGS_TOPIC), supervisor_strategy=mode.CrashingSupervisor)
async def watch(stream: Any) -> None:
    # A Table's first write fails unless the producer already knows the changelog's partitions.
    await app.producer._ensure_producer().partitions_for(rows.changelog_topic.get_topic_name())
    async for events in stream.take_events(job.BATCH, within=1):
        batch.readings = [event.value for event in events]
        batch.cells = {key.decode(): Row(key) for key in {event.key for event in events}}
        receipts = [await alerts.send(key=key, value=value) for key, value in batch.judge()]
        await asyncio.gather(*receipts)


if __name__ == "__main__":
    tune_memory_for_batches()
    faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()
