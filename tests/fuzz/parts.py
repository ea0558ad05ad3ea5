"""A shard with no worker around it, and records for it."""

from gridwarden.agents.jobs import JOBS
from gridwarden.agents.live.layout import Layout, topics_of
from gridwarden.agents.live.shard import Shard
from gridwarden.streams.cluster import Topic
from gridwarden.streams.codecs import Record
from gridwarden.streams.source import Log
from gridwarden.streams.topics import Topics
from tests.builders import meter_processor

READINGS_LOG = Log("p.readings", 0)


def records(*values):
    return [Record(offset, 5, None, value) for offset, value in enumerate(values)]


def meter_layout():
    job, topics = JOBS[0], Topics("p")
    return Layout.of(job, topics, dict.fromkeys(topics_of([job], topics), Topic(2, "")), {})


def meter_shard(number):
    return Shard(meter_layout(), number, meter_processor(), {})
