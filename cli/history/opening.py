"""The history that a command was given: files, a recording, or a range of the topics."""

import base64
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gridwarden.agents.processor import Batch, Outcome
from gridwarden.agents.replay import Replay, Results
from gridwarden.cli.accounts import Counts
from gridwarden.cli.history.sources import Sources, span_of
from gridwarden.cli.imports import spare_blas
from gridwarden.cli.loading import open_feed
from gridwarden.cli.printing import Progress
from gridwarden.events.columns import Rejection, to_events
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Label
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import GRIDS, LABELS, STREAMS

if TYPE_CHECKING:
    from gridwarden.agents.replay.served import Served

Reject = Callable[[str, Iterable[Rejection]], None]
"""Reports and counts rows of a batch, by their stream and their positions in its table."""
Piece = tuple[Batch, Reject, int]
"""With the number of the history's rows that it completes."""


@dataclass
class History:
    streams: list[str]
    total: int
    counts: dict[str, Counts]
    read: Callable[[], Iterable[Piece]]
    """May be called again."""
    served: Callable[[Collection[str]], "Served | None"] = lambda replaced: None
    """The versions that served live, but for the models named."""
    _unjoined: dict[Label, tuple[str, str]] = field(default_factory=dict)

    def batches(self, doing: str, progress: Progress) -> Iterator[tuple[Batch, Reject]]:
        done = 0
        for batch, reject, rows in self.read():
            progress(doing, done / max(self.total, 1))
            yield batch, reject
            done += rows

    def play(self, run: Replay, progress: Progress) -> Iterator[Results]:
        for batch, reject in self.batches("Replaying", progress):
            for results in run.feed(batch):
                yield results
                self.account(results, reject)
        yield (results := run.close())
        self._note_letters(results)
        # A label is known to be unusable only long after its batch has gone.
        for batch, reject in self.batches("Finding labels", progress) if self._unjoined else ():
            labels = to_events(Label, batch[LABELS.name]) if LABELS.name in batch else []
            found = ((at, self._unjoined.get(label)) for at, label in enumerate(labels))
            reject(LABELS.name, [Rejection(at, *why) for at, why in found if why])

    def account(self, outcome: Outcome, reject: Reject) -> None:
        for name, rejections in outcome.rejections.items():
            reject(name, rejections)
        for name, count in outcome.repeats.items():
            if name in self.counts:
                self.counts[name].repeated += count
        self._note_letters(outcome)

    def _note_letters(self, outcome: Outcome) -> None:
        for letter in outcome.dead_letters:
            if letter.topic == LABELS.name:
                label = Label.model_validate_json(base64.b64decode(letter.payload))
                self._unjoined[label] = letter.reason, letter.detail


def named_files(sources: Sources) -> dict[str, list[str]]:
    """By option."""
    options = ["grid" if name == GRIDS.name else name for name in STREAMS]
    return {name: getattr(sources, name) for name in options if getattr(sources, name)}


@contextmanager
def open_history(sources: Sources, settings: Settings, progress: Progress) -> Iterator[History]:
    files, span = named_files(sources), span_of(sources.since, sources.until, sources.timezone)
    others = files.keys() - {LABELS.name} or sources.nominal_voltage or sources.wiring
    recorded = sources.recording or sources.kafka or (not others and (span.since or span.until))
    if not (files or recorded):
        raise InputError(
            "name a file with --readings or another option of --help, a --recording, or a range "
            "of the topics with --since and --until"
        )
    if recorded and others:
        raise InputError("of the files, only --labels goes with --recording or --kafka")
    spare_blas()
    with ExitStack() as stack:
        if not recorded:
            feed = stack.enter_context(open_feed(sources, None, progress, span))
            yield History(
                feed.streams,
                feed.total,
                feed.accounts.counts,
                lambda: ((batch, batch.reject, batch.rows) for batch in feed),
            )
            return
        from gridwarden.cli.history.recordings import Recorded, record
        from gridwarden.streams.recording.reader import Recording

        labels = stack.enter_context(open_feed(sources, None, progress)) if files else None
        folder = sources.recording
        if folder is None:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gridwarden-")))
            record(settings, folder, span, progress)
        source = Recorded(stack.enter_context(closing(Recording(folder, span))), labels, progress)
        rows = source.recording.rows
        if all(STREAMS[name].change_types for name in rows):
            where = sources.recording or f"Kafka at {settings.kafka}"
            when = " in that range" if span.since or span.until else ""
            raise InputError(f"{where} has no usable events{when}")
        yield History(
            list(rows), sum(rows.values()), source.accounts.counts, source.read, source.served
        )
