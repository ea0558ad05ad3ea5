"""Rebuild a shard's memory from its snapshot and journal, and say what could not be rebuilt."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gridwarden.agents.live.journal import ADOPT, READ, Journal, Step
from gridwarden.agents.live.layout import Layout
from gridwarden.agents.live.notices import loss, notice
from gridwarden.agents.live.serving import Serving
from gridwarden.agents.live.shard import Shard
from gridwarden.agents.live.turns import Turns
from gridwarden.events.outputs import Alert
from gridwarden.streams.codecs import Record
from gridwarden.streams.outages import log
from gridwarden.streams.source import Log, Source, log_name
from gridwarden.streams.store.shards import Progress, ShardStore, Stored
from gridwarden.streams.store.snapshots import DamagedSnapshotError

_UNREPEATABLE = "are gone, so windows lack those events"


@dataclass
class Recovery:
    layout: Layout
    number: int
    shard: Shard
    source: Source
    store: ShardStore
    serving: Serving
    turns: Turns
    notices: list[Alert] = field(default_factory=list)
    snapshot_bytes: int = 0
    must_save: bool = False
    """The journal could not be repeated as it stands."""

    async def run(self, stored: Stored) -> Journal:
        """Opens the source where the shard is to go on. May take offsets out of `stored`."""
        self.serving.recoveries += 1
        try:
            first_step = await self._restore(stored)
            if first_step is None:
                first_step = max(stored.journal, default=stored.snapshots[0].next_step) + 1
            journal = {at: step for at, step in stored.journal.items() if at >= first_step}
            steps = await self._open(stored.progress, list(journal.values()))
            if not stored.progress.offsets:
                await self._notice_a_wipe()
            committed = dict(self.source.offsets)
            await self._repeat(steps)
        finally:
            self.serving.recoveries -= 1
        for gone in self.source.take_lost():
            self._lose("state_lost", *gone, _UNREPEATABLE)
        self.source.seek(committed)
        self.shard.processor.reopen([a for a in stored.open_alerts if a.source != "system"])
        return Journal(journal, first_step)

    async def _restore(self, stored: Stored) -> int | None:
        """Returns the index of the first step after the snapshot, if any can be read."""
        name = f"{self.layout.job.name} shard {self.number}"
        for manifest in stored.snapshots:
            try:
                state = await self.store.load_snapshot(manifest)
            except DamagedSnapshotError as error:
                damage, self.must_save = f"a snapshot of {name} is damaged ({error})", True
                log.warning("Going further back: %s.", damage)
                continue
            self.snapshot_bytes = sum(array.nbytes for array in state.values())
            adopted = self.shard.restore(state) if state else {}
            await self._repeat([ADOPT, *version] for version in adopted.items())
            return manifest.next_step
        # Windows refill by themselves, but what was said once has to be read again.
        again = self.layout.change_logs()
        again += self.layout.own_logs(self.number) if self.layout.job.follows else []
        for part in again:
            stored.progress.offsets.pop(log_name(part), None)
        summary = f"{damage}; its windows restart"
        self.notices.append(notice("state_lost", name, stored.snapshots[0].key, summary))
        return None

    async def _notice_a_wipe(self) -> None:
        """Kafka's copy of the offsets outlives Redis."""
        for part in self.layout.answers_for(self.number):
            beginning = self.source.beginnings[part]
            if beginning and await self.source.shown_offset(part):
                gone = "are gone, and so is what Redis held of them; restore a backup"
                self._lose("state_lost", part, 0, beginning, gone)

    async def _open(self, progress: Progress, steps: list[Step]) -> list[Step]:
        """Returns the steps that Kafka can still repeat."""
        known = {
            part: progress.offsets[log_name(part)]
            for part in self.layout.change_logs() + self.layout.own_logs(self.number)
            if log_name(part) in progress.offsets
        }
        remade = {
            name
            for name, topic in self.layout.found.items()
            if progress.topics.get(name, topic).identity != topic.identity
        }
        await self.source.open({part: at for part, at in known.items() if part.topic not in remade})
        ours = self.layout.answers_for(self.number)
        for part, offset in known.items():
            if part.topic in remade:
                self.must_save = True
                if part in ours:
                    old = progress.topics[part.topic].identity
                    gone = f"are lost, if there were any: the topic ({old}) was deleted"
                    self._lose("data_lost", part, offset, None, gone)
            elif offset > (end := self.source.end_of(part)):
                # With the same id it was cut short. Without ids, it may as well be a new one.
                same = bool(self.layout.found[part.topic].identity)
                self.source.seek({part: end if same else self.source.beginnings[part]})
                self._lose("data_lost", part, end, offset, "were read, but Kafka has lost them")
                remade.add(log_name(part))
        repeatable, firsts = [], dict[Log, int]()
        for step in steps:
            if step[0] == READ and {step[1], log_name(Log(*step[1:3]))} & remade:
                firsts.setdefault(Log(*step[1:3]), step[3])
            else:
                repeatable.append(step)
        for part, first in firsts.items():
            self._lose("state_lost", part, first, known.get(part), _UNREPEATABLE)
        return repeatable

    def _lose(self, kind: str, part: Log, start: int, end: int | None, consequence: str) -> None:
        self.notices.append(loss(kind, part, start, end, consequence))
        self.must_save = True

    async def _repeat(self, steps: Iterable[Step]) -> None:
        """What these steps gave rise to was committed with them."""
        steps = list(steps)
        reads = [step[1:] for step in reversed(steps) if step[0] == READ]
        self.source.seek({Log(topic, partition): start for topic, partition, start, _ in reads})
        for kind, *details in steps:
            if kind == READ:
                part = Log(*details[:2])
                async for records in self.source.reread(part, *details[2:]):
                    rest: Sequence[Record] = records
                    while rest:
                        async with self.turns.take():
                            rest = self.shard.read(part, rest)
                        self.shard.take_effects()
                        await asyncio.sleep(0)  # leases must be renewed meanwhile
                continue
            if kind == ADOPT:
                await self.serving.load(*details)
            getattr(self.shard, kind)(*details)
        self.shard.take_effects()
