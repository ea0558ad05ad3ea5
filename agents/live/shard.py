"""One shard's memory: a function of the steps applied to it, with no clock and no I/O."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa

from gridwarden.agents.live.holding import Holding
from gridwarden.agents.live.layout import Layout
from gridwarden.agents.processor import Outcome, Processor, Tick
from gridwarden.events.columns import Rejection
from gridwarden.events.outputs import Output
from gridwarden.streams.codecs import Record, arrow_records
from gridwarden.streams.codecs.decoding import Decoded, decode
from gridwarden.streams.codecs.origins import PARTITION, POSITION, TOPIC, dead_letters
from gridwarden.streams.outages import log
from gridwarden.streams.partitioning import partitions_of
from gridwarden.streams.source import Log, log_name
from gridwarden.streams.topics import Stream

_KEYED = "_keyed"


@dataclass
class Effects:
    """What steps gave rise to. Forwards must be in Kafka before the rest is committed."""

    outputs: list[Output] = field(default_factory=list)
    forwards: dict[int, list[bytes]] = field(default_factory=dict)
    views: dict[str, str | None] = field(default_factory=dict)
    events: int = 0


class Shard:
    """Effects add up in `effects` until the caller takes them."""

    def __init__(self, layout: Layout, number: int, processor: Processor) -> None:
        self._layout, self._number, self.processor = layout, number, processor
        self.holding = Holding(by_subject=not layout.job.one_order)
        # Forwarding is at least once, and in rising order for each partition.
        self._forwarded_up_to: dict[str, int] = {}
        self.effects = Effects()

    def take_effects(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        return effects

    def read(self, source: Log, records: Sequence[Record]) -> None:
        if not records:
            return
        if source == self._layout.inbox(self._number):
            self._read_inbox(records)
            return
        stream = self._layout.stream_of(source.topic)
        decoded = decode(stream, source, records)
        self.effects.events += decoded.table.num_rows + len(decoded.dead_letters)
        shards = self._shards_of(stream, decoded.table)
        if stream.change_types:
            # Every shard reads every change, and one of them reports the unreadable ones.
            self.effects.outputs += decoded.dead_letters if self._number == 0 else []
            self._process_decoded(stream.name, decoded, shards == self._number)
            return
        self.effects.outputs += decoded.dead_letters
        keyed = np.zeros(len(shards), bool)
        if stream.key and not self._layout.job.one_order:
            keyed = decoded.keyed(stream.key)
        at_home = keyed & (shards == self._number)
        self._process_decoded(stream.name, decoded, at_home)
        for shard in np.unique(shards[~at_home]).tolist():
            rows = np.flatnonzero(~at_home & (shards == shard))
            if shard == self._number:
                self.holding.add(stream.name, decoded.traced(rows))
            else:
                strays = decoded.traced(rows).append_column(_KEYED, pa.array(keyed[rows]))
                forwards = self.effects.forwards.setdefault(shard, [])
                forwards += [value for _, value in arrow_records.write(strays, "lz4")]

    def release(self, arrived_before: int, sent_before: int) -> None:
        self._process_traced(self.holding.release(arrived_before, sent_before))

    def tick(self, now: int, unbroken_since: int) -> None:
        self._note(self.processor.tick(Tick(now, unbroken_since)))

    def finish(self, job_id: str, result: str) -> None:
        if job_id in self.processor.slow_jobs():
            self._note(self.processor.finish(job_id, result))

    def state(self) -> dict[str, np.ndarray]:
        forwarded = np.frombuffer(json.dumps(self._forwarded_up_to).encode(), np.uint8)
        return self.processor.state() | self.holding.state() | {"forwarded_up_to": forwarded}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.processor.restore(state)
        self.holding.restore(state)
        self._forwarded_up_to = json.loads(state["forwarded_up_to"].tobytes())

    def _shards_of(self, stream: Stream, table: pa.Table) -> np.ndarray:
        if self._layout.shards == 1:
            return np.zeros(table.num_rows, np.int32)
        return partitions_of(table[stream.key], self._layout.shards)

    def _read_inbox(self, records: Sequence[Record]) -> None:
        in_order = []
        for record in records:
            try:
                traced = arrow_records.read_table(record.value or b"")
                source = Log(traced[TOPIC][0].as_py(), traced[PARTITION][0].as_py())
            except (pa.ArrowException, OSError, LookupError):
                log.warning("Skipped a foreign record at offset %d of an inbox.", record.offset)
                continue
            positions, keyed = traced[POSITION].to_numpy(), traced[_KEYED].to_numpy()
            reached = self._forwarded_up_to.get(log_name(source), -1)
            self._forwarded_up_to[log_name(source)] = max(reached, int(positions[-1]))
            new, stream = positions > reached, self._layout.stream_of(source.topic).name
            self.effects.events += len(new)
            traced = traced.drop_columns(_KEYED)
            if (new & ~keyed).any():
                self.holding.add(stream, traced.filter(new & ~keyed))
            if (new & keyed).any():
                in_order.append(
                    (stream, traced if (new & keyed).all() else traced.filter(new & keyed))
                )
        for stream, parts in groupby(in_order, itemgetter(0)):
            self._process_traced({stream: pa.concat_tables(table for _, table in parts)})

    def _process_decoded(self, stream: str, decoded: Decoded, chosen: np.ndarray) -> None:
        if not chosen.any():
            return
        table = decoded.table if chosen.all() else decoded.table.filter(chosen)
        outcome = self._note(self.processor.process({stream: table}))
        if rejections := outcome.rejections.get(stream):
            rows = np.flatnonzero(chosen)[_positions(rejections)]
            self.effects.outputs += dead_letters(decoded.traced(rows), rejections)

    def _process_traced(self, batch: Mapping[str, pa.Table]) -> None:
        for stream, rejections in self._note(self.processor.process(batch)).rejections.items():
            if rejections:
                rejected = batch[stream].take(_positions(rejections))
                self.effects.outputs += dead_letters(rejected, rejections)

    def _note(self, outcome: Outcome) -> Outcome:
        if self._layout.job.publishes_verdicts:
            self.effects.outputs += outcome.verdicts
        self.effects.outputs += outcome.alerts
        self.effects.views |= outcome.views
        return outcome


def _positions(rejections: Sequence[Rejection]) -> list[int]:
    return [rejection.position for rejection in rejections]
