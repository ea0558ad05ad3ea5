"""One column of times, through all the pieces of a file."""

import numpy as np
import pyarrow as pa

from gridwarden.events.columns import Rejection
from gridwarden.events.errors import InputError
from gridwarden.streams.files.names import zone_hints, zone_in
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.sheet import NO_VALUE, Sheet, as_text, matches, quoted
from gridwarden.streams.files.times import Times, read_times
from gridwarden.streams.files.zones import Localiser, localise, zone_name

_HOPELESS_ROWS = 10_000
_UTC = r"(?i)^(utc|gmt|z)?[-+]?[0:]*$"


class TimeColumn:
    """Reads a column's times, and rejects by row those that are unreadable or name no instant."""

    def __init__(self, name: str, options: FileOptions) -> None:
        self._name, self._options = name, options
        zone = zone_in(name) or options.timezone
        self._zone = zone and zone_name(zone)
        self.localiser = Localiser(self._zone or "UTC", options.repeated_hour)
        self._read = self._unreadable = 0

    def read(
        self, sheet: Sheet, column: pa.ChunkedArray
    ) -> tuple[pa.ChunkedArray, list[Rejection]]:
        times, rejections = self._as_written(sheet, column)
        if not (self._zone and times.zoneless.any()):
            return times.values, rejections
        values, unplaced = localise(times, self._zone, self._options.repeated_hour)
        return values, rejections + unplaced

    def read_in_order(
        self, sheet: Sheet, column: pa.ChunkedArray, subjects: pa.ChunkedArray | None
    ) -> tuple[pa.ChunkedArray, list[Rejection], np.ndarray]:
        """Also marks the rows of a repeated hour, which wait for `localiser.settle`."""
        times, rejections = self._as_written(sheet, column)
        if not (self._zone and times.zoneless.any()):
            return times.values, rejections, np.zeros(len(column), bool)
        values, skipped, waiting = self.localiser.place(times, subjects)
        return values, rejections + skipped, waiting

    def _as_written(self, sheet: Sheet, column: pa.ChunkedArray) -> tuple[Times, list[Rejection]]:
        name, rejections = self._name, []
        times = read_times(column, sheet, self._options.date_order, name, bool(self._zone))
        if times.values.null_count:
            unreadable = np.asarray(times.values.is_null())
            times.zoneless[unreadable] = False
            unreadable = unreadable & ~matches(as_text(column).fill_null(""), NO_VALUE)
            rejections = [
                Rejection(row, "malformed", f"{name}: {quoted(column, row)} is not a date and time")
                for row in np.flatnonzero(unreadable).tolist()
            ]
        self._read += len(column) - times.values.null_count
        self._unreadable += len(rejections)
        self._doubt(sheet, rejections)
        if times.zoneless.any() and not self._zone:
            self._refuse_other_zone(sheet)
            sheet.notes.append("Times had no zone and were taken as UTC; --timezone changes that.")
        return times, rejections

    def _refuse_other_zone(self, sheet: Sheet) -> None:
        names = sheet.table.column_names
        for at in zone_hints(names, self._name):
            if not matches(as_text(sheet.table.column(at)).fill_null(""), _UTC).all():
                raise InputError(
                    f"has its time zone in {names[at]!r}, which is not read. Name the zone as in "
                    "--timezone Europe/Berlin or --timezone +01:00."
                )

    def _doubt(self, sheet: Sheet, rejections: list[Rejection]) -> None:
        topic = "no times", self._name
        for row, _, detail in rejections[:1]:
            sheet.conventions.example(topic, f"line {sheet.lines[row]}: {detail}")
        doubt = (
            f"{sheet.conventions.example(topic)}, nor is any other row's. Check --date-order, "
            "or name the columns with --map COLUMN=time and --map COLUMN=date."
        )
        if not self._read and self._unreadable >= _HOPELESS_ROWS:
            raise InputError(doubt)
        sheet.conventions.doubt(topic, doubt if self._unreadable > 1 and not self._read else None)
