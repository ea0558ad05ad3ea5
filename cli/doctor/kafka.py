"""Checks of the connection to Kafka, of permissions, and of each topic."""

from collections.abc import Iterator, Mapping
from typing import Any

from confluent_kafka import KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, ConfigResource, ResourceType

from gridwarden.agents.jobs import JOBS
from gridwarden.agents.live.layout import topics_of
from gridwarden.agents.live.saving import OLDEST
from gridwarden.cli.doctor.finding import Finding
from gridwarden.events.errors import GridwardenError
from gridwarden.streams.cluster import Cluster
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.status import Status
from gridwarden.streams.topics import READINGS, Topics

_PATIENCE = 5
_LEAST_RECORD_BYTES = 1_000_000


def check_kafka(
    settings: Settings, status: Status | None, read: Mapping[str, int], shards: Mapping[str, int]
) -> Iterator[Finding]:
    """`read` and `shards` are the offsets, and each job's number of shards, that Redis holds."""
    topics = Topics(settings.prefix)
    inputs = topics_of(JOBS, topics)
    names = list(dict.fromkeys(inputs + topics.all()))
    try:
        cluster = Cluster(settings)
        metadata = cluster.metadata(_PATIENCE)
    except GridwardenError as error:
        yield Finding("fault", str(error), "Check `kafka` and the other `kafka_…` settings.")
        return
    yield Finding("ok", f"Kafka answers at {settings.kafka}; brokers: {len(metadata.brokers)}.")
    if cluster.is_mock:
        text = "This is the demo's mock broker, which keeps 5 MiB a partition and nothing on disk."
        yield Finding("warning", text, "Use Apache Kafka for anything that matters.")
        return
    present = [name for name in names if name in metadata.topics]
    ages = (
        [status.now - s.snapshot for s in status.shards if s.snapshot and s.lag] if status else []
    )
    needed = 3 * max([OLDEST, *ages])  # two snapshots back, and time to restart
    sizes = {name: len(metadata.topics[name].partitions) for name in present}
    wanted = _wanted_partitions(settings, names, sizes, shards)
    found = list(_missing(cluster, topics, {n: wanted[n] for n in names if n not in sizes}))
    found += _partitions(topics, sizes, wanted, shards)
    try:
        found += _rights(cluster, settings, present)
        for name, config in _configs(cluster, present).items():
            copies = min(len(part.replicas) for part in metadata.topics[name].partitions.values())
            found += _topic(topics, name, config, needed if name in inputs else 0)
            found += _copies(name, config, copies, len(metadata.brokers))
        counts = {name: count for name, count in sizes.items() if name in inputs}
        for start in cluster.ends(counts, _PATIENCE, earliest=True):
            name = f"{start.topic}/{start.partition}"
            if read.get(name, start.offset) < start.offset:
                text = f"Offsets {read[name]} to {start.offset - 1} of {name} were deleted unread."
                found.append(Finding("fault", text, "Publish them again, and lengthen retention."))
    except (KafkaException, GridwardenError) as error:
        mend = _grant(settings, "Describe DescribeConfigs Read Write")
        found.append(Finding("fault", f"The topics cannot be examined: {error}", mend))
    server = f".sh --bootstrap-server {settings.kafka} --"
    found = [each._replace(mend=each.mend.replace(".sh --", server, 1)) for each in found]
    yield from found or [Finding("ok", f"All {len(names)} topics are as they should be.")]


def _grant(settings: Settings, operations: str, kind: str = "topic") -> str:
    name = (
        f"{settings.prefix}. --resource-pattern-type prefixed"
        if kind == "topic"
        else settings.prefix
    )
    asked = " ".join(f"--operation {operation}" for operation in operations.split())
    user = settings.kafka_username or "NAME"
    return f"kafka-acls.sh --add --allow-principal User:{user} {asked} --{kind} {name}"


def _wanted_partitions(
    settings: Settings, names: list[str], sizes: Mapping[str, int], shards: Mapping[str, int]
) -> dict[str, int]:
    """As a worker would create them: an inbox has one for each shard."""
    topics = Topics(settings.prefix)
    wanted = {name: 1 if topics.is_single(name) else settings.partitions for name in names}
    for job in JOBS:
        of_input = sizes.get(topics.of(job.streams[0]), settings.partitions)
        wanted[topics.inbox(job.name)] = (shards.get(job.name) or of_input) if job.sharded else 1
    return wanted


def _partitions(
    topics: Topics, sizes: Mapping[str, int], wanted: Mapping[str, int], shards: Mapping[str, int]
) -> Iterator[Finding]:
    for job in JOBS:
        name = topics.inbox(job.name)
        if name in sizes and sizes[name] < wanted[name]:
            mend = f"kafka-topics.sh --alter --topic {name} --partitions {wanted[name]}"
            if shards.get(job.name):
                text = f"{name} has fewer partitions than the {wanted[name]} shards of {job.name}."
                yield Finding("fault", text, mend)
            else:
                text = f"{name} will fix the shards of {job.name} at {sizes[name]}, for good."
                yield Finding("warning", text, mend)


def _missing(cluster: Cluster, topics: Topics, wanted: Mapping[str, int]) -> Iterator[Finding]:
    refusals = cluster.create(wanted, validate_only=True)
    for name, cause in refusals.items():
        config = " ".join(f"--config {key}={value}" for key, value in topics.config(name).items())
        mend = f"kafka-topics.sh --create --topic {name} --partitions {wanted[name]} {config}"
        yield Finding("fault", f"{name} is missing, and may not be created: {cause}", mend)
    if later := len(wanted) - len(refusals):
        yield Finding("ok", f"A worker will create the {later} topics that are missing.")


def _rights(cluster: Cluster, settings: Settings, names: list[str]) -> Iterator[Finding]:
    asked: dict[str, Any] = {"include_authorized_operations": True, "request_timeout": _PATIENCE}
    answers = cluster.admin.describe_topics(TopicCollection(names), **asked) if names else {}
    for needed in AclOperation.READ, AclOperation.WRITE:
        if denied := [
            n for n, a in answers.items() if needed not in a.result().authorized_operations
        ]:
            text = f"This user may not {needed.name.lower()} {', '.join(denied)}."
            yield Finding("fault", text, _grant(settings, needed.name.title()))
    (group,) = cluster.admin.describe_consumer_groups([settings.prefix], **asked).values()
    if group.exception() or AclOperation.READ not in group.result().authorized_operations:
        text = f"This user may not show its offsets as the group {settings.prefix}."
        yield Finding("fault", text, _grant(settings, "Read", "group"))


def _configs(cluster: Cluster, names: list[str]) -> dict[str, dict[str, str]]:
    asked = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    answers = cluster.admin.describe_configs(asked, request_timeout=_PATIENCE) if names else {}
    return {
        resource.name: {key: entry.value for key, entry in answer.result().items()}
        for resource, answer in answers.items()
    }


def _alter(name: str, key: str, value: object) -> str:
    return f"kafka-configs.sh --alter --topic {name} --add-config {key}={value}"


def _topic(
    topics: Topics, name: str, config: Mapping[str, str], needed: float
) -> Iterator[Finding]:
    """`needed` is how many seconds back recovery may have to read it."""
    wanted, kept = topics.config(name), int(config["retention.ms"])
    if "compact" in config["cleanup.policy"]:
        text = f"{name} is compacted, which drops all but each key's last record."
        yield Finding("fault", text, _alter(name, "cleanup.policy", "delete"))
    lengthen = _alter(name, "retention.ms", wanted["retention.ms"])
    if wanted["retention.ms"] == "-1" and kept >= 0:
        yield Finding("fault", f"{name} is not kept for ever, and is needed whole.", lengthen)
    elif 0 <= kept < needed * 1000:
        text = f"{name} is kept {kept / 6e4:.0f} minutes; recovery may need {needed / 60:.0f}."
        yield Finding("fault", text, lengthen)
    uncut = _alter(name, "retention.bytes", -1)
    if wanted["retention.ms"] == "-1" and int(config["retention.bytes"]) >= 0:
        yield Finding("fault", f"{name} is cut by size, and is needed whole.", uncut)
    elif needed and int(config["retention.bytes"]) >= 0:
        text = f"{name} is also cut by size, so a burst may delete what recovery needs."
        yield Finding("warning", text, uncut)
    largest = int(wanted.get("max.message.bytes", _LEAST_RECORD_BYTES))
    if int(config["max.message.bytes"]) < largest:
        level: Any = "warning" if name == topics.of(READINGS) else "fault"
        text = f"{name} refuses records over {int(config['max.message.bytes']):,} bytes."
        yield Finding(level, text, _alter(name, "max.message.bytes", largest))


def _copies(name: str, config: Mapping[str, str], copies: int, brokers: int) -> Iterator[Finding]:
    if config["unclean.leader.election.enable"] == "true":
        text = f"{name} may elect a leader that lacks records."
        yield Finding("warning", text, _alter(name, "unclean.leader.election.enable", "false"))
    if copies == 1 < brokers:
        mend = "Add replicas with kafka-reassign-partitions.sh; set default.replication.factor=3."
        yield Finding("warning", f"{name} has one replica, so one broker's loss loses it.", mend)
    elif copies > 2 and config["min.insync.replicas"] == "1":
        text = f"{name} acknowledges records that only one broker has."
        yield Finding("warning", text, _alter(name, "min.insync.replicas", 2))
