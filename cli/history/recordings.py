"""Make a recording, and read one as a command's history."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from threading import Event

import numpy as np
import pyarrow as pa

from gridwarden.agents.processor import Batch
from gridwarden.agents.replay.served import Served
from gridwarden.cli.accounts import Accounts
from gridwarden.cli.history.opening import Piece
from gridwarden.cli.loading import Feed
from gridwarden.cli.printing import Progress, log_to_stderr, tell
from gridwarden.events.columns import Rejection
from gridwarden.models.bundle import Bundle, load_bundle
from gridwarden.streams.codecs.origins import PARTITION, POSITION, ROW_BITS, ROW_MASK, SENT
from gridwarden.streams.recording.folder import MODELS, Manifest, Writer
from gridwarden.streams.recording.reader import Recording
from gridwarden.streams.recording.span import Span
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import LABELS, STREAMS, Topics

_FROM_A_FILE = -1


def record(
    settings: Settings,
    folder: Path,
    span: Span,
    progress: Progress,
    follow: bool = False,
    stop: Event | None = None,
) -> Writer:
    from gridwarden.agents.replay.keeping import Keeper
    from gridwarden.streams.recording.recorder import Recorder

    log_to_stderr()
    writer = Writer(folder, Manifest(prefix=settings.prefix, since=span.since, until=span.until))
    recorder, keeper = Recorder(settings, writer), Keeper(settings, folder)
    for share in recorder.run(follow, stop or Event()):
        keeper.keep_new(recorder.adopted.values())
        progress(f"Recorded {writer.rows.total():,} rows", share)
    keeper.try_again()
    writer.manifest.versions = keeper.kept
    writer.manifest.missing_versions = [f"{a.model} {a.version}" for a in keeper.missing.values()]
    writer.flush()
    return writer


class Recorded:
    """A recording with its accounts. `labels` are files that add to its own."""

    def __init__(self, recording: Recording, labels: Feed | None, progress: Progress) -> None:
        self.recording, self._topics = recording, Topics(recording.manifest.prefix)
        if not recording.manifest.complete:
            tell(f"{recording.folder} is unfinished, and may lack events of any time")
        for loss in recording.manifest.losses:
            tell(loss)
        recording.load(partial(progress, "Sorting"))
        self.accounts = labels.accounts if labels else Accounts()
        for name, rows in recording.rows.items():
            self.accounts.counts[name].read += rows
        self._files = [batch for batch in labels or () if LABELS.name in batch]
        if labels:
            recording.add(LABELS.name, self._labels_with_origins())
        for table in recording.unusable():
            for letter in table.drop_columns("payload").to_pylist():
                self.accounts.counts[letter["stream"]].read += 1
                place = letter["partition"], letter["offset"], letter["row"]
                self._reject(letter["stream"], *place, letter["reason"], letter["detail"])

    def read(self) -> Iterator[Piece]:
        for batch in self.recording.batches():
            yield batch, partial(self._reject_rows, batch), sum(map(len, batch.values()))

    def served(self, replaced: Collection[str]) -> Served | None:
        adoptions = [each for each in self.recording.adoptions() if each.model not in replaced]
        by_digest = {adoption.digest: adoption for adoption in adoptions}

        @cache
        def bundle(digest: str) -> Bundle | None:
            folder, adoption = self.recording.folder / MODELS / digest, by_digest[digest]
            if folder.is_dir():
                return load_bundle(folder)
            tell(
                f"version {adoption.version} of the {adoption.model} model was not kept, so the "
                "one last in use scores its events"
            )
            return None

        return Served(self.recording.manifest.prefix, adoptions, bundle) if adoptions else None

    def _labels_with_origins(self) -> Iterator[pa.Table]:
        for number, batch in enumerate(self._files):
            table = batch[LABELS.name]
            origins = {
                PARTITION: np.full(len(table), _FROM_A_FILE, np.int32),
                POSITION: number << 32 | np.arange(len(table)),
                SENT: np.zeros(len(table), np.int64),
            }
            for name, column in origins.items():
                table = table.append_column(name, [column])
            yield table

    def _reject_rows(self, batch: Batch, name: str, rejections: Iterable[Rejection]) -> None:
        for bad in rejections:
            partition, position = (
                batch[name][c][bad.position].as_py() for c in (PARTITION, POSITION)
            )
            if partition == _FROM_A_FILE:
                self._files[position >> 32].reject(name, [bad._replace(position=position % 2**32)])
            else:
                row = (position & ROW_MASK) - 1 if position & ROW_MASK else None
                self._reject(name, partition, position >> ROW_BITS, row, bad.reason, bad.detail)

    def _reject(self, name: str, partition: int, offset: int, row: int | None, *why: str) -> None:
        where = f"offset {offset}" + ("" if row is None else f", row {row}")
        self.accounts.reject(name, f"{self._topics.of(STREAMS[name])}/{partition}", where, *why)
