"""One shard's memory: a function of the steps applied to it, with no clock and no I/O."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from gridwarden.agents.live import inbox, quarantine
from gridwarden.agents.live.holding import Holding
from gridwarden.agents.live.layout import Layout
from gridwarden.agents.processor import Batch, Outcome, Processor, Tick
from gridwarden.events.adoptions import MOST_HELD, Adoption
from gridwarden.events.base import Event
from gridwarden.events.columns import Rejection
from gridwarden.events.errors import InputError
from gridwarden.events.outputs import DeadLetter, Output
from gridwarden.models.bundle import Bundle
from gridwarden.streams.codecs import Record
from gridwarden.streams.codecs.decoding import PORTION_BYTES, PORTION_ROWS, Decoded, decode
from gridwarden.streams.codecs.origins import POSITION, ROW_BITS, SENT, dead_letters
from gridwarden.streams.outages import log
from gridwarden.streams.partitioning import evident_partitions, partitions_of
from gridwarden.streams.source import Log, log_name
from gridwarden.streams.topics import Stream


@dataclass
class Effects:
    """What steps gave rise to. Forwards must be in Kafka before the rest is committed."""

    outputs: list[Output] = field(default_factory=list)
    sent: list[tuple[str, Event]] = field(default_factory=list)
    forwards: dict[int, list[bytes]] = field(default_factory=dict)
    views: dict[str, str | None] = field(default_factory=dict)
    events: Counter[str] = field(default_factory=Counter)
    """By stream, those read from its own topic."""
    forwarded_events: int = 0


class Notes(BaseModel):
    """What a shard remembers beside its processor's state and its held events."""

    forwarded: dict[str, tuple[int, int]] = {}
    """By log, the furthest position and latest timestamp among its forwards."""
    adopted: dict[str, str] = {}
    """By model, the digest of the version that scores."""
    regrouping: bool = False


class Shard:
    """Effects add up in `effects` until the caller takes them. `bundles` are by digest."""

    def __init__(
        self, layout: Layout, number: int, processor: Processor, bundles: Mapping[str, Bundle]
    ) -> None:
        self._layout, self._number, self.processor = layout, number, processor
        self._bundles = bundles
        self.holding = Holding(by_subject=not layout.job.one_order)
        self.notes, self.effects = Notes(), Effects()
        self.unkeyed = 0
        """How many events it has read that some shard must hold. No snapshot keeps this."""
        self.careful = False
        """Set aside what makes the processor fail, at the cost of copying its state each time."""

    def take_effects(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        return effects

    def read(self, source: Log, records: Sequence[Record]) -> Sequence[Record]:
        """Takes one portion, and returns the records beyond it."""
        if source == self._layout.inbox(self._number):
            return self._read_inbox(records)
        rest: Sequence[Record] = ()
        for stream in self._layout.streams_of(source.topic) if records else ():
            if stream.change_types:
                self._read_changes(stream, source, records)
                continue
            decoded = decode(stream, source, records, whole=False)
            rest = decoded.rest
            self._answer_for(stream, len(decoded.table), decoded.dead_letters)
            if self._layout.job.follows:
                self._process_traced({stream.name: decoded.traced()})
            else:
                self._route(stream, decoded, self._shards_of(stream, decoded.table))
        return rest

    def release(self, arrived_before: int, sent_before: int) -> None:
        self._process_traced(self.holding.release(arrived_before, sent_before))

    def regroup(self, regrouping: bool) -> None:
        """Hold even keyed events, while a subject's come from two partitions or two backlogs."""
        self.notes.regrouping = regrouping
        if not regrouping:
            self._process_traced(self.holding.release_keyed())

    def tick(self, now: int, unbroken_since: int) -> None:
        self._call(lambda: self.processor.tick(Tick(now, unbroken_since)))

    def finish(self, job_id: str, result: str) -> None:
        if job_id in self.processor.slow_jobs():
            self._call(lambda: self.processor.finish(job_id, result))

    def adopt(self, model: str, digest: str) -> None:
        """Recovery may meet a version that is no longer kept, and goes on with the one it has."""
        if digest in self._bundles:
            self.processor.adopt(model, self._bundles[digest])
            self.notes.adopted[model] = digest

    def begin(self) -> None:
        """Let a job that follows others publish its views. Not a step: a snapshot must follow."""
        self._call(lambda: self.processor.process({}))

    def adoption(self, model: str, offsets: Mapping[Log, int], now: datetime) -> Adoption:
        """Where in the input a model's present version begins, given what has been read."""
        reached = {name: position + 1 for name, (position, _) in self.notes.forwarded.items()}
        own = set(self._layout.own_logs(self._number)) - {self._layout.inbox(self._number)}
        own |= set() if self._layout.job.sharded else set(self._layout.change_logs())
        return Adoption(
            job=self._layout.job.name,
            shard=self._number,
            shards=self._layout.shards,
            model=model,
            version=self._bundles[self.notes.adopted[model]].version,
            digest=self.notes.adopted[model],
            time=now,
            reached=reached | {log_name(part): offsets[part] << ROW_BITS for part in own},
            held=self.holding.positions(MOST_HELD),
        )

    def state(self) -> dict[str, np.ndarray]:
        notes = np.frombuffer(self.notes.model_dump_json().encode(), np.uint8)
        return self.processor.state() | self.holding.state() | {"shard": notes}

    def restore(self, state: Mapping[str, np.ndarray]) -> dict[str, str]:
        """Returns the versions to `adopt` again."""
        self.processor.restore(state)
        self.holding.restore(state)
        stored = Notes.model_validate_json(state["shard"].tobytes())
        self.notes = stored.model_copy(update={"adopted": self.notes.adopted})
        return stored.adopted

    def _read_changes(self, stream: Stream, source: Log, records: Sequence[Record]) -> None:
        """Every shard reads every change, but decodes only those that may be its own."""
        owners = np.zeros(len(records), np.int32)
        if self._layout.shards > 1 and stream.key:
            values = [record.value or b"" for record in records]
            owners = evident_partitions(values, stream.key, self._layout.shards)
        chosen = np.flatnonzero((owners == self._number) | (owners < 0)).tolist()
        decoded = decode(stream, source, [records[i] for i in chosen])
        own = self._shards_of(stream, decoded.table) == self._number
        # The first shard answers for what is neither valid nor evidently another's.
        unclear = {records[i].offset for i in chosen if self._number and owners[i] < 0}
        letters = [letter for letter in decoded.dead_letters if letter.offset not in unclear]
        self._answer_for(stream, int(own.sum()), letters)
        self._process_decoded(stream.name, decoded, own)

    def _answer_for(self, stream: Stream, events: int, letters: Sequence[DeadLetter]) -> None:
        if self._layout.is_first_reader(stream):
            self.effects.outputs += letters
            self.effects.events[stream.name] += events + len(letters)

    def _shards_of(self, stream: Stream, table: pa.Table) -> np.ndarray:
        if self._layout.shards == 1:
            return np.zeros(table.num_rows, np.int32)
        return partitions_of(table[stream.key], self._layout.shards)

    def _route(self, stream: Stream, decoded: Decoded, shards: np.ndarray) -> None:
        keyed = np.zeros(len(shards), bool)
        if stream.key and not self._layout.job.one_order:
            keyed = decoded.keyed(stream.key)
        self.unkeyed += len(keyed) if self.notes.regrouping else int(np.count_nonzero(~keyed))
        at_once = keyed & (shards == self._number) & (not self.notes.regrouping)
        self._process_decoded(stream.name, decoded, at_once)
        for shard in () if at_once.all() else np.unique(shards[~at_once]).tolist():
            rows = np.flatnonzero(~at_once & (shards == shard))
            if shard == self._number:
                self.holding.add(stream.name, decoded.traced(rows), keyed[rows])
            else:
                forwards = self.effects.forwards.setdefault(shard, [])
                forwards += inbox.pack(decoded.traced(rows), keyed[rows])

    def _read_inbox(self, records: Sequence[Record]) -> Sequence[Record]:
        in_order, rows, size, taken = [], 0, 0, 0
        while taken < len(records) and rows < PORTION_ROWS and size < PORTION_BYTES:
            record, taken = records[taken], taken + 1
            try:
                stream, source, traced = inbox.unpack(self._layout, record.value or b"")
            except (InputError, OverflowError):
                log.warning("Skipped a foreign record at offset %d of an inbox.", record.offset)
                continue
            rows, size = rows + traced.num_rows, size + traced.get_total_buffer_size()
            new, keyed = self._unseen(source, traced), traced[inbox.KEYED].to_numpy()
            self.effects.forwarded_events += len(new)
            traced = traced.drop_columns(inbox.KEYED)
            at_once = new & keyed & (not self.notes.regrouping)
            if (held := new & ~at_once).any():
                self.holding.add(stream, traced.filter(held), keyed[held])
            if at_once.any():
                in_order.append((stream, traced if at_once.all() else traced.filter(at_once)))
        for stream, parts in groupby(in_order, itemgetter(0)):
            self._process_traced({stream: pa.concat_tables(table for _, table in parts)})
        return records[taken:]

    def _unseen(self, source: Log, traced: pa.Table) -> np.ndarray:
        """Forwarding is at least once, and in rising order for each partition."""
        positions, sent = traced[POSITION].to_numpy(), traced[SENT].to_numpy()
        reached, latest = self.notes.forwarded.get(log_name(source), (-1, -1))
        if positions[0] <= reached and sent[0] > latest:
            reached = -1  # The topic was made anew, and its offsets began again.
        furthest = max(reached, int(positions[-1])), max(latest, int(sent.max()))
        self.notes.forwarded[log_name(source)] = furthest
        return positions > reached

    def _process_decoded(self, stream: str, decoded: Decoded, chosen: np.ndarray) -> None:
        if not chosen.any():
            return
        table = decoded.table if chosen.all() else decoded.table.filter(chosen)
        for outcome in self._process({stream: table}):
            if rejections := outcome.rejections.get(stream):
                rows = np.flatnonzero(chosen)[_positions(rejections)]
                self.effects.outputs += dead_letters(decoded.traced(rows), rejections)

    def _process_traced(self, batch: Batch) -> None:
        for outcome in self._process(batch):
            for stream, rejections in outcome.rejections.items():
                if rejections:
                    rejected = batch[stream].take(_positions(rejections))
                    self.effects.outputs += dead_letters(rejected, rejections)

    def _process(self, batch: Batch) -> Iterable[Outcome]:
        def process(part: Batch) -> Outcome:
            return self._settled(self.processor.process(part))

        if self.careful:
            return map(self._note, quarantine.sift(self.processor, batch, process))
        return [self._note(process(batch))]

    def _call(self, call: Callable[[], Outcome]) -> None:
        def settled() -> Outcome:
            return self._settled(call())

        outcome = quarantine.attempt(self.processor, settled) if self.careful else settled()
        if isinstance(outcome, Exception):
            log.error("Skipped a step of %s that failed.", self._layout.job.name, exc_info=outcome)
        else:
            self._note(outcome)

    def _settled(self, outcome: Outcome) -> Outcome:
        outcome.verdicts = list(outcome.verdicts) if self._layout.job.publishes_verdicts else []
        return outcome

    def _note(self, outcome: Outcome) -> Outcome:
        self.effects.outputs += [*outcome.verdicts, *outcome.alerts, *outcome.dead_letters]
        self.effects.sent += [(name, e) for name, events in outcome.sent.items() for e in events]
        self.effects.views |= outcome.views
        return outcome


def _positions(rejections: Sequence[Rejection]) -> list[int]:
    return [rejection.position for rejection in rejections]
