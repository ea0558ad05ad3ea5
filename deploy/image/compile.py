"""Fill numba's cache for workers and consoles, by doing a little of all their work."""

from datetime import UTC, datetime, timedelta

from gridwarden.agents.jobs import JOBS
from gridwarden.agents.live.warming import warm
from gridwarden.agents.replay import Replay
from gridwarden.console.bodies import events_in
from gridwarden.streams.outgoing import checked_tables
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import READINGS, STREAMS, stream_named
from gridwarden.training.story import Story

# Long enough for a feeder to trip and for the crews' labels to be learned.
SECONDS = 40


def compile_kernels() -> None:
    events_in(READINGS, b"[]")
    settings = Settings()
    for job in JOBS:
        warm(job, job.prepare(settings))
    replay = Replay(STREAMS, settings, learn=True, incidents=True)
    story, start = Story(), datetime.now(UTC)
    for second in range(SECONDS):
        for name, events in story.second(second, start + timedelta(seconds=second)):
            for stream, table in checked_tables(stream_named(name), events):
                list(replay.feed({stream.name: table}))
    replay.close()


if __name__ == "__main__":
    compile_kernels()
