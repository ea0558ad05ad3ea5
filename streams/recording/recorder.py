"""Decode the input topics into a recording."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from threading import Event

import numpy as np
import pyarrow as pa

from gridwarden.events.adoptions import Adoption
from gridwarden.events.columns import to_events
from gridwarden.events.errors import InputError, UnreachableError
from gridwarden.events.outputs import DeadLetter
from gridwarden.streams.codecs import Record
from gridwarden.streams.codecs.decoding import decode
from gridwarden.streams.codecs.origins import POSITION, ROW_BITS
from gridwarden.streams.recording.folder import ORIGINS, UNUSABLE, Writer, is_event_stream
from gridwarden.streams.recording.span import Span
from gridwarden.streams.recording.tap import Log, Tap
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import ADOPTIONS, STREAMS, Stream, Topics

FLUSH_SECONDS = 10
_LETTERS = pa.schema(
    (name, pa.string() if field.annotation is str else pa.int64())
    for name, field in DeadLetter.model_fields.items()
).append(pa.field("stream", pa.string()))


class Recorder:
    """Kafka's timestamps are not event times, so a range is found by reading everything."""

    def __init__(self, settings: Settings, writer: Writer) -> None:
        self._settings, self._writer = settings, writer
        self._span = Span(writer.manifest.since, writer.manifest.until)
        self._streams: dict[str, list[Stream]] = {}
        for stream in (*STREAMS.values(), ADOPTIONS):
            self._streams.setdefault(Topics(settings.prefix).of(stream), []).append(stream)
        self._in_range: dict[Log, bool] = {}
        self.adopted: dict[str, Adoption] = {}
        """By digest, the versions that workers have scored with."""

    def run(self, follow: bool, stop: Event) -> Iterator[float]:
        """Record to the topics' ends, or on until `stop`. Gives the share done after each poll."""
        with closing(Tap(self._settings)) as tap:
            ends = tap.find(self._streams)
            if not (ends or follow):
                raise InputError(
                    f"Kafka at {self._settings.kafka} has no topic such as "
                    f"{self._settings.prefix}.readings; is --prefix right?"
                )
            # Only now, so that a wrong address leaves the folder empty for the next try.
            self._writer.flush()
            try:
                yield from self._record(tap, ends, follow, stop)
            finally:
                self._writer.manifest.losses += tap.losses
                self._writer.flush()

    def _record(self, tap: Tap, ends: dict[Log, int], follow: bool, stop: Event) -> Iterator[float]:
        for fetched in tap.up_to(ends):
            self._save(fetched)
            yield sum(min(tap.offsets[log], end) for log, end in ends.items()) / sum(ends.values())
            if stop.is_set():
                return
        while follow and not stop.is_set():
            self._writer.flush()
            with suppress(UnreachableError):
                tap.find(self._streams)
            flush_at = time.monotonic() + FLUSH_SECONDS
            while time.monotonic() < flush_at and not stop.is_set():
                self._save(tap.poll())
                yield 1
        # Following ends with all that was sent before the stop, and either way with the changes
        # and adoptions that the last events met.
        ends = tap.find(self._streams)
        wanted = {log: ends[log] for log in ends if follow or not self._holds_events(log)}
        for fetched in tap.up_to(wanted):
            self._save(fetched)
        self._writer.manifest.complete = True
        yield 1

    def _holds_events(self, log: Log) -> bool:
        return is_event_stream(self._streams[log[0]][0].name)

    def _save(self, fetched: Mapping[Log, Sequence[Record]]) -> None:
        for log, records in fetched.items():
            for stream in self._streams[log[0]]:
                decoded = decode(stream, log, records)
                table = decoded.traced(np.arange(decoded.table.num_rows))
                table = table.select([*decoded.table.column_names, *ORIGINS.names])
                letters = decoded.dead_letters
                if stream is ADOPTIONS:
                    self.adopted |= {each.digest: each for each in to_events(Adoption, table)}
                    letters = []
                elif is_event_stream(stream.name):
                    table, letters = self._within_range(log, table, letters)
                self._writer.add(stream.name, table)
                rows = [letter.model_dump() | {"stream": stream.name} for letter in letters]
                self._writer.add(UNUSABLE, pa.Table.from_pylist(rows, _LETTERS))

    def _within_range(
        self, log: Log, table: pa.Table, letters: list[DeadLetter]
    ) -> tuple[pa.Table, list[DeadLetter]]:
        """An unusable record has no time, so it goes with the event before it in its partition."""
        inside = self._span.holds(table)
        kept = np.concatenate([[self._in_range.get(log, True)], inside])
        self._in_range[log] = bool(kept[-1])
        offsets = table[POSITION].to_numpy() >> ROW_BITS
        letters = [each for each in letters if kept[np.searchsorted(offsets, each.offset, "right")]]
        return table.filter(inside), letters
