"""Score each recorded event with the versions that its shard then had."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from gridwarden.agents.jobs import Job
from gridwarden.agents.processor import Batch
from gridwarden.events.adoptions import Adoption
from gridwarden.events.columns import microseconds
from gridwarden.models.bundle import Bundle
from gridwarden.streams.codecs.origins import PARTITION, POSITION
from gridwarden.streams.topics import STREAMS, Stream, Topics


@dataclass
class _Lane:
    """One shard's adoptions in order, and the number of the set of versions that each left."""

    adoptions: list[Adoption] = field(default_factory=list)
    sets: list[int] = field(default_factory=list)

    def sets_at(self, log: str, positions: np.ndarray) -> np.ndarray:
        # After Redis was wiped a shard starts again, but subscribers keep the first alerts.
        reached = np.maximum.accumulate([each.reached.get(log, 0) for each in self.adoptions])
        passed = np.searchsorted(reached, positions, "right")
        for count, adoption in enumerate(self.adoptions, 1):
            if log in adoption.held:
                passed[(passed == count - 1) & np.isin(positions, adoption.held[log])] = count
        return np.array(self.sets)[np.maximum(passed - 1, 0)]


class Served:
    """`bundle` gives a version by its digest, or None if that model is to stay as it is."""

    def __init__(
        self, prefix: str, adoptions: Sequence[Adoption], bundle: Callable[[str], Bundle | None]
    ) -> None:
        self._topics, self._bundle = Topics(prefix), bundle
        self._sets: list[dict[str, str]] = []
        self._lanes: dict[str, dict[int, _Lane]] = {}
        self._shards = {adoption.job: adoption.shards for adoption in adoptions}
        self._adopted: dict[str, str] = {}
        firsts: dict[tuple[str, int], dict[str, str]] = {}
        for each in adoptions:
            firsts.setdefault((each.job, each.shard), {}).setdefault(each.model, each.digest)
        for each in adoptions:
            lane = self._lanes.setdefault(each.job, {}).setdefault(each.shard, _Lane())
            before = self._sets[lane.sets[-1]] if lane.sets else firsts[each.job, each.shard]
            versions = before | {each.model: each.digest}
            if versions != before or not lane.sets:
                if versions not in self._sets:
                    self._sets.append(versions)
                lane.adoptions.append(each)
                lane.sets.append(self._sets.index(versions))

    def cut(
        self, jobs: Sequence[Job], adopt: Callable[[str, Bundle], None], batch: Batch
    ) -> Iterator[Batch]:
        """Cut wherever the versions change, and adopt them before giving the piece."""
        names = [name for name in STREAMS if batch.get(name)]
        if not names:
            return
        # Sorting is stable, so events of one time follow the order of the streams.
        order = np.argsort(
            np.concatenate([_times(name, batch[name]) for name in names]), stable=True
        )
        streams = np.repeat(np.arange(len(names)), [len(batch[name]) for name in names])[order]
        switches: dict[int, list[int]] = {0: []}
        for job in jobs:
            sets = np.concatenate([self._sets_of(job, STREAMS[n], batch[n]) for n in names])[order]
            rows = np.flatnonzero(sets >= 0)
            for row in rows[np.diff(sets[rows], prepend=-1) != 0].tolist():
                switches.setdefault(0 if row == rows[0] else row, []).append(sets[row])
        cuts = sorted(switches)
        bounds = {
            name: np.searchsorted(np.flatnonzero(streams == number), [*cuts, len(order)])
            for number, name in enumerate(names)
        }
        for i, cut in enumerate(cuts):
            for number in switches[cut]:
                self._adopt(self._sets[number], adopt)
            yield {n: batch[n][at[i] : at[i + 1]] for n, at in bounds.items() if at[i] < at[i + 1]}

    def _adopt(self, versions: Mapping[str, str], adopt: Callable[[str, Bundle], None]) -> None:
        for model, digest in versions.items():
            if self._adopted.get(model) != digest:
                self._adopted[model] = digest
                if bundle := self._bundle(digest):
                    adopt(model, bundle)

    def _sets_of(self, job: Job, stream: Stream, table: pa.Table) -> np.ndarray:
        """-1 where a row makes no demand."""
        sets, lanes = np.full(len(table), -1), self._lanes.get(job.name, {})
        # Only a grid's changes are themselves answered with a model.
        if not lanes or stream not in (job.streams if job.sharded else job.inputs):
            return sets
        if len(known := {number for lane in lanes.values() for number in lane.sets}) == 1:
            return np.full(len(table), known.pop())
        shards = np.zeros(len(table), np.int32)
        if self._shards[job.name] > 1:
            from gridwarden.streams.partitioning import partitions_of

            shards = partitions_of(table[stream.key], self._shards[job.name])
        partitions, positions = table[PARTITION].to_numpy(), table[POSITION].to_numpy()
        pairs = partitions.astype(np.int64) * self._shards[job.name] + shards
        for pair in np.unique(pairs).tolist():
            partition, shard = divmod(pair, self._shards[job.name])
            log, rows = f"{self._topics.of(stream)}/{partition}", pairs == pair
            if shard in lanes and (
                stream in job.streams or log in lanes[shard].adoptions[0].reached
            ):
                sets[rows] = lanes[shard].sets_at(log, positions[rows])
        return sets


def _times(name: str, table: pa.Table) -> np.ndarray:
    if STREAMS[name].change_types:
        return np.zeros(len(table), np.int64)
    return microseconds(table["time"])
