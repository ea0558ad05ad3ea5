"""Run history through the live processors, with no Kafka or Redis."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from gridwarden.agents.jobs import JOBS
from gridwarden.agents.processor import Batch, Outcome
from gridwarden.events.columns import microseconds
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import STREAMS

# Small cuts also keep published streams abreast, well within the time that workers wait.
_BULK_EVENTS, _OTHER_EVENTS = 32_768, 2_000


def in_batches(streams: Batch) -> Iterator[tuple[Batch, Mapping[str, int]]]:
    """Cut streams, each in order of time, at the same times. Also gives each cut's first row.

    Topology applies as of its own times, so all of it comes first.
    """
    starts = dict.fromkeys(streams, 0)
    changes = {name: table for name, table in streams.items() if STREAMS[name].change_types}
    yield changes, starts
    times = {name: microseconds(streams[name]["time"]) for name in streams if name not in changes}
    sizes = {name: _BULK_EVENTS if STREAMS[name].takes_arrow else _OTHER_EVENTS for name in times}
    marks = [each[sizes[name] :: sizes[name]] for name, each in times.items()]
    cuts = np.unique(np.concatenate([[2**62], *marks]))
    for cut in cuts.tolist():
        ends = {name: int(np.searchsorted(each, cut)) for name, each in times.items()}
        yield {name: streams[name][starts[name] : end] for name, end in ends.items()}, starts
        starts = ends


def replay(streams: Mapping[str, pa.Table], settings: Settings) -> Iterator[Outcome]:
    """Outcomes for streams that are each in order of time, with rejections by row of the whole."""
    jobs = [job for job in JOBS if any(stream.name in streams for stream in job.streams)]
    processors = [job.prepare(settings)(True) for job in jobs]
    for batch, starts in in_batches(streams):
        for processor in processors:
            outcome = processor.process(batch)
            outcome.rejections = {
                name: [found._replace(position=found.position + starts[name]) for found in rejected]
                for name, rejected in outcome.rejections.items()
            }
            yield outcome
            while slow_jobs := processor.slow_jobs():
                job_id = next(iter(slow_jobs))
                yield processor.finish(job_id, slow_jobs[job_id]())
    for processor in processors:
        if tick := processor.pulse():
            yield processor.tick(tick)
