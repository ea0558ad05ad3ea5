"""Compile a job's kernels, or load them from the cache, before there is work."""

import json

from aiokafka import ConsumerRecord

from gridwarden.agents.jobs import Factory, Job
from gridwarden.streams.codecs.decoding import decode
from gridwarden.streams.partitioning import partitions_of
from gridwarden.streams.topics import TOPOLOGY


def warm(job: Job, factory: Factory) -> None:
    """Take each stream's example through a processor that is then thrown away."""
    processor = factory(False)
    for stream in (TOPOLOGY, *job.streams):
        value = json.dumps(stream.example).encode()
        record = ConsumerRecord("", 0, 0, 0, 0, None, value, None, -1, len(value), ())
        table = decode(stream, [record]).table
        partitions_of(table[stream.key], 1)
        processor.process({stream.name: table})
    if tick := processor.pulse():
        processor.tick(tick)
