"""Which partitions a job's shards read."""

from dataclasses import dataclass

from gridwarden.agents.jobs import Job
from gridwarden.events.outputs import SOURCES
from gridwarden.streams.cluster import Cluster
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import Log
from gridwarden.streams.topics import Stream, Topics


@dataclass(frozen=True)
class Layout:
    job: Job
    topics: Topics
    partitions: dict[str, int]

    @classmethod
    def ensure(cls, job: Job, cluster: Cluster, settings: Settings, patience: float) -> "Layout":
        """Create the job's missing topics. The inbox's partitions fix its number of shards."""
        topics = Topics(settings.prefix)
        inputs = [topics.of(stream) for stream in job.inputs]
        outputs = [*map(topics.alerts, SOURCES), topics.verdicts, topics.dead_letters]
        counts = cluster.ensure(dict.fromkeys(inputs + outputs, settings.partitions), patience)
        inbox = {topics.inbox(job.name): counts[inputs[0]] if job.sharded else 1}
        return cls(
            job, topics, {name: counts[name] for name in inputs} | cluster.ensure(inbox, patience)
        )

    @property
    def shards(self) -> int:
        return self.partitions[self.inbox(0).topic] if self.job.sharded else 1

    def inbox(self, shard: int) -> Log:
        return Log(self.topics.inbox(self.job.name), shard)

    def logs(self, *streams: Stream) -> list[Log]:
        topics = map(self.topics.of, streams)
        return [Log(topic, number) for topic in topics for number in range(self.partitions[topic])]

    def own_logs(self, shard: int) -> list[Log]:
        return [log for log in self.logs(*self.job.streams) if log.partition % self.shards == shard]

    def stream_of(self, topic: str) -> Stream:
        return next(s for s in self.job.inputs if self.topics.of(s) == topic)
