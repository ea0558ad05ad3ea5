"""Quix Streams with its RocksDB state store and changelog, keyed by meter.

It hands over one record at a time, and its place for batches is a sink. A checkpoint flushes the
sinks before it saves state, so rows that the sink writes are saved with their readings' offsets.
"""

from typing import Any

from quixstreams import Application, State
from quixstreams.kafka import Producer
from quixstreams.models import TopicAdmin, TopicConfig, TopicManager
from quixstreams.sinks import BaseSink

from benchmarks.peers import job
from gridwarden.streams.source import tune_memory_for_batches


class Admin(TopicAdmin):
    """Does not ask for topics' settings at the start, which the mock broker cannot tell."""

    def inspect_topics(self, topic_names: list[str], **_: Any) -> dict[str, TopicConfig]:
        kept = {"retention.ms": "-1", "retention.bytes": "-1"}
        return {name: TopicConfig(job.PARTITIONS, 1, dict(kept)) for name in topic_names}


class Scorer(BaseSink):
    def __init__(self) -> None:
        super().__init__()
        self._batch, self._seen = job.Batch(), 0
        self._producer = Producer(job.KAFKA, extra_config=job.PRODUCER)

    def take(self, value: bytes, key: bytes, _time: int, _headers: Any, state: State) -> None:
        self._batch.readings.append(value)
        self._batch.cells[key.decode()] = state

    def add(self, *_: Any, **__: Any) -> None:
        """A sink is not given the state, so records come through `take`."""

    def after_poll(self) -> None:
        """Score once a poll has brought nothing, or the batch is full."""
        waiting = len(self._batch.readings)
        if 0 < waiting == self._seen or waiting >= job.BATCH:
            self._score()
        else:
            self._seen = waiting

    def flush(self) -> None:
        self._score()
        self._producer.flush()

    def _score(self) -> None:
        self._seen = 0
        for key, value in self._batch.judge():
            self._producer.produce(job.ALERTS_TOPIC, value, key)


if __name__ == "__main__":
    app = Application(
        job.KAFKA,
        consumer_group=job.PREFIX,
        auto_offset_reset="earliest",
        commit_interval=job.SNAPSHOT_SECONDS,
        consumer_extra_config=job.CONSUMER,
        consumer_poll_timeout=0.001,
        state_dir=job.FOLDER,
        topic_manager=TopicManager(Admin(job.KAFKA), job.PREFIX),
        loglevel="WARNING",
    )
    scorer, frame = Scorer(), app.dataframe(app.topic(job.READINGS_TOPIC, "bytes"))
    frame.update(scorer.take, stateful=True, metadata=True)
    # `frame.sink` would also pass each record to `add`, and timers have no public name.
    frame.processing_context.sink_manager.register(scorer)
    app._dataframe_registry.register_periodic_task(scorer.after_poll)
    tune_memory_for_batches()
    app.run()
