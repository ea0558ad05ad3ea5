"""Compile a job's kernels, or load them from the cache, before there is work."""

import json

import pyarrow as pa

from gridwarden.agents.jobs import Factory, Job
from gridwarden.agents.processor import Tick
from gridwarden.streams.codecs import Record
from gridwarden.streams.codecs.decoding import decode
from gridwarden.streams.partitioning import partitions_of


def warm(job: Job, factory: Factory) -> None:
    """Take each stream's example through a processor that is then thrown away."""
    processor = factory(False)
    for stream in job.inputs:
        if stream.example:
            record = Record(0, 0, None, json.dumps(stream.example).encode())
            processor.process({stream.name: decode(stream, ("", 0), [record]).table})
    partitions_of(pa.array([job.name]), 1)
    processor.pulse()
    processor.tick(Tick(2**50, 0))
