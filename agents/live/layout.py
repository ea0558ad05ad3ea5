"""Which partitions a job's shards read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gridwarden.agents.jobs import JOBS, Job
from gridwarden.events.errors import GridwardenError
from gridwarden.streams.cluster import Topic
from gridwarden.streams.source import Log
from gridwarden.streams.topics import Stream, Topics


def followed_by(job: Job) -> list[Job]:
    return [other for other in JOBS if other.name in job.follows]


def topics_of(jobs: Iterable[Job], topics: Topics) -> list[str]:
    """Those whose partitions their layouts name."""
    names: list[str] = []
    for job in jobs:
        names += map(topics.of, job.inputs)
        names += topics_of(followed_by(job), topics) if job.follows else [topics.inbox(job.name)]
    return list(dict.fromkeys(names))


@dataclass(frozen=True)
class Layout:
    job: Job
    topics: Topics
    found: dict[str, Topic]
    shards: int
    followed: tuple["Layout", ...]

    @classmethod
    def of(
        cls, job: Job, topics: Topics, found: Mapping[str, Topic], stored: Mapping[str, int]
    ) -> "Layout":
        """Until Redis has `stored` a job's number of shards, its inbox's partitions give it."""
        inbox = topics.inbox(job.name)
        shards = stored.get(job.name) or found[inbox].partitions if job.sharded else 1
        if job.sharded and found[inbox].partitions < shards:
            raise GridwardenError(
                f"{job.name} has {shards} shards, but {inbox} has only {found[inbox].partitions} "
                f"partitions. Give that topic {shards}."
            )
        followed = tuple(cls.of(other, topics, found, stored) for other in followed_by(job))
        own = {name: found[name] for name in topics_of([job], topics)}
        return cls(job, topics, own, shards, followed)

    def inbox(self, shard: int) -> Log:
        return Log(self.topics.inbox(self.job.name), shard)

    def logs(self, *streams: Stream) -> list[Log]:
        names = dict.fromkeys(map(self.topics.of, streams))
        return [Log(name, n) for name in names for n in range(self.found[name].partitions)]

    def change_logs(self) -> list[Log]:
        return self.logs(*self.job.inputs[len(self.job.streams) :])

    def own_logs(self, shard: int) -> list[Log]:
        own = [log for log in self.logs(*self.job.streams) if log.partition % self.shards == shard]
        return own if self.job.follows else [self.inbox(shard), *own]

    def answers_for(self, shard: int) -> list[Log]:
        """Several shards read some logs, and one of them reports their offsets and losses."""
        logs = self.own_logs(shard) + (self.change_logs() if shard == 0 else [])
        others = JOBS[: JOBS.index(self.job)]
        taken = {self.topics.of(stream) for job in others for stream in job.inputs}
        return [log for log in logs if log.topic not in taken]

    def streams_of(self, topic: str) -> list[Stream]:
        return [stream for stream in self.job.inputs if self.topics.of(stream) == topic]

    def is_first_reader(self, stream: Stream) -> bool:
        return next(job for job in JOBS if stream in job.inputs) == self.job
