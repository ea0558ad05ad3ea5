"""Reaching a Kafka cluster, and making sure of its topics."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ClusterMetadata, NewTopic, OffsetSpec

from gridwarden.events.errors import GridwardenError, UnreachableError
from gridwarden.streams import security
from gridwarden.streams.outages import Outage
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import Topics

_ATTEMPT_SECONDS = 3
# librdkafka would write a line to standard error for every failed connection.
_silent = logging.getLogger("gridwarden.librdkafka")
_silent.disabled = True


def librdkafka_options(settings: Settings) -> dict[str, Any]:
    options = {"bootstrap.servers": settings.kafka, "client.id": "gridwarden", "logger": _silent}
    return options | security.for_librdkafka(settings)


class Topic(NamedTuple):
    partitions: int
    identity: str
    """Differs for a topic that was deleted and made again. Empty on the mock."""


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._refusal = ""
        options: dict[str, Any] = {"error_cb": self._note}
        self.admin = AdminClient(librdkafka_options(settings) | options)
        self.outage = Outage(f"Kafka at {settings.kafka}")
        self.is_mock = False
        """librdkafka's mock cluster keeps only the last 5 MiB of each partition."""

    def _note(self, error: KafkaError) -> None:
        if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
            self._refusal = error.str()

    def metadata(self, patience: float, topic: str | None = None) -> ClusterMetadata:
        deadline = time.monotonic() + patience
        while True:
            try:
                metadata = self.admin.list_topics(topic, timeout=min(patience, _ATTEMPT_SECONDS))
            except KafkaException:
                self.admin.poll(0)
                self.outage.failed(self._refusal or "no broker answers")
                if time.monotonic() >= deadline:
                    raise UnreachableError(
                        f"gave up on {self.outage.service} after {patience:g} s. "
                        + (
                            self._refusal
                            or "Name a running broker with --kafka or GRIDWARDEN_KAFKA."
                        )
                    ) from None
            else:
                self._refusal = ""
                self.is_mock = (metadata.cluster_id or "").startswith("mockCluster")
                return metadata

    def ensure(self, wanted: Mapping[str, int], patience: float) -> dict[str, int]:
        """Create the missing topics with these partition counts; return the actual counts."""
        existing = self.metadata(patience).topics
        missing = [name for name in wanted if name not in existing]
        # The mock has no request to create a topic; asking about one creates it.
        refusals = self.create({name: wanted[name] for name in missing if not self.is_mock})
        deadline = time.monotonic() + min(patience, self._settings.timeout)
        for name in missing:
            while not (topic := self.metadata(patience, name).topics[name]).partitions:
                if name in refusals or time.monotonic() > deadline:
                    raise (GridwardenError if name in refusals else UnreachableError)(
                        f"the topic {name} does not exist and could not be created: "
                        f"{refusals.get(name, topic.error)}"
                    )
                time.sleep(0.1)
            existing[name] = topic
        # A new partition shows in the metadata a moment before its leader serves it.
        self.ends({name: len(existing[name].partitions) for name in missing}, patience)
        return {name: len(existing[name].partitions) for name in wanted}

    def describe(self, names: Sequence[str], patience: float) -> dict[str, Topic]:
        """Those of these topics that exist."""
        if self.is_mock:
            existing = self.metadata(patience).topics
            return {n: Topic(len(existing[n].partitions), "") for n in names if n in existing}
        asked, found = TopicCollection(list(names)), {}
        for name, answer in self.admin.describe_topics(asked, request_timeout=patience).items():
            try:
                topic = answer.result()
                found[name] = Topic(len(topic.partitions), str(topic.topic_id))
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    self.admin.poll(0)
                    self.outage.failed(self._refusal or error.args[0].str())
                    raise UnreachableError(f"{name}: {error.args[0].str()}") from None
        return found

    def ends(
        self, partitions: Mapping[str, int], patience: float, earliest: bool = False
    ) -> list[TopicPartition]:
        """The next offset of each partition of these topics, or else the first."""
        asked = [
            TopicPartition(name, n) for name, count in partitions.items() for n in range(count)
        ]
        deadline = time.monotonic() + patience
        while asked:
            answers = self.admin.list_offsets(
                dict.fromkeys(asked, OffsetSpec.earliest() if earliest else OffsetSpec.latest()),
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=_ATTEMPT_SECONDS,
            )
            try:
                return [
                    TopicPartition(log.topic, log.partition, answer.result().offset)
                    for log, answer in answers.items()
                ]
            except KafkaException as error:
                if time.monotonic() > deadline:
                    cause = error.args[0].str()
                    raise UnreachableError(f"gave up on {self.outage.service}: {cause}") from None
                time.sleep(0.1)
        return []

    def create(self, wanted: Mapping[str, int], validate_only: bool = False) -> dict[str, str]:
        """Returns the refusals, by topic."""
        ours = Topics(self._settings.prefix)
        topics = [
            NewTopic(name, 1 if ours.is_single(name) else count, config=ours.config(name))
            for name, count in wanted.items()
        ]
        refusals = {}
        asked = self.admin.create_topics(topics, validate_only=validate_only) if topics else {}
        for name, created in asked.items():
            try:
                created.result()
            except KafkaException as refusal:
                if refusal.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    refusals[name] = refusal.args[0].str()
        return refusals
