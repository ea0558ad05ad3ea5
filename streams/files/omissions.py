"""The columns that a file may leave out, and what stands in for them."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.base import Event
from gridwarden.events.columns import measurements
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Label
from gridwarden.streams.files.names import listing
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.sheet import Sheet

# Other dots stay, or feeder.a.csv and feeder.b.csv would be one meter.
_SUFFIXES = r"(?i)(\.[a-z]\w*)?(\.(gz|bz2|xz|zst|lz4|zip))?$"
_TASKS_OF_IDS = {"fault": "cause", "command": "dispatch"}


def lack(sheet: Sheet, model: type[Event], found: Collection[str], long: bool) -> str | None:
    """The complaint, if a column is missing that nothing can stand in for."""
    made = {"meter_id", "fault_id", "event_id", "attributes"}
    # A laboratory's table may list unrelated samples, with neither assets nor times.
    if "asset_id" in model.model_fields and "asset_id" not in found:
        made |= {"asset_id", "time"}
    one_of = [] if long else [list(measurements(model))]
    if model is Label:
        made |= {"task", "time"}
        one_of = [["label", "withdrawn"], ["event_id", "alert_id", "meter_id"]]
    required = (name for name, field in model.model_fields.items() if field.is_required())
    for choices in [*([name] for name in required if name not in made), *one_of]:
        if choices and set(choices).isdisjoint(found):
            field = choices[0] if len(choices) == 1 else "FIELD"
            return (
                f"has no column for {' or '.join(choices)}. {listing(sheet.table.column_names)} "
                f"Name one with --map COLUMN={field}."
            )
    return None


def assumed_meter(sheet: Sheet, options: FileOptions, file_name: str) -> str:
    meter = options.meter_id or re.sub(_SUFFIXES, "", file_name)
    sheet.notes.append(f"No column names the meter, so it was taken as {meter}.")
    return meter


def evident_task(sheet: Sheet, found: Mapping[str, int]) -> str:
    """Of labels, from the name of the column that says what is labelled."""
    name = sheet.table.column_names[found["event_id"]].lower() if "event_id" in found else ""
    tasks = [task for word, task in _TASKS_OF_IDS.items() if word in name]
    tasks += ["meter"] if "meter_id" in found else []
    if len(tasks) != 1:
        raise InputError("has no column for task. Say what its labels are of with --label-task.")
    sheet.notes.append(f"No column names the task, so it was taken as {tasks[0]}.")
    return tasks[0]


def assumed_times(
    sheet: Sheet, model: type[Event], ends: pa.ChunkedArray | None, now: datetime
) -> pa.Array | pa.ChunkedArray:
    if model is not Label:
        sheet.notes.append("No column gives a time, so it was taken as the start of today.")
        return pa.repeat(now.replace(hour=0, minute=0, second=0), len(sheet.lines))
    sheet.notes.append("No column gives a time, so each label dates from its end, or from now.")
    return pa.repeat(now, len(sheet.lines)) if ends is None else ends.fill_null(now)


def made_ids(sheet: Sheet, file_name: str, times: pa.ChunkedArray) -> pa.ChunkedArray:
    lines = pa.array(sheet.lines).cast(pa.string())
    places = pc.binary_join_element_wise(file_name[-100:], lines, ":")
    # Next week's file has the same name and lines, but other times.
    stamps = pc.strftime(times.cast(pa.timestamp("s"), safe=False), "%Y%m%dT%H%M%S")
    return pc.binary_join_element_wise(places, stamps.fill_null(""), "@")
