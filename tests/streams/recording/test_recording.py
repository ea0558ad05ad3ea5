import json
import tempfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.events.base import to_microseconds
from gridwarden.events.errors import InputError
from gridwarden.events.topology import MeterChange
from gridwarden.streams.recording import reader
from gridwarden.streams.recording.folder import ORIGINS, Manifest, Writer
from gridwarden.streams.recording.reader import Recording
from gridwarden.streams.recording.span import Span
from tests.builders import START, STEP, reading, table


def sent(events, stamps, partition=0):
    columns = [[partition] * len(stamps), [stamp << 17 for stamp in stamps], stamps]
    for field, column in zip(ORIGINS, columns, strict=True):
        events = events.append_column(field, pa.array(column, field.type))
    return events


def save(folder, *parts):
    writer = Writer(folder, Manifest(prefix="p"))
    writer.flush()
    for name, events in parts:
        writer.add(name, events)
        writer.flush()
    return folder


def played(folder, **span):
    """Each row's stream and the stamp that it was sent with."""
    with closing(Recording(folder, Span(**span))) as recording:
        recording.load(lambda share: None)
        return [
            (name, stamp)
            for batch in recording.batches()
            for name, rows in batch.items()
            for stamp in rows["_sent"].to_pylist()
        ]


def change(meter="M-1"):
    return table([{"meter_id": meter, "nominal_voltage": 230}], MeterChange)


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("AB"), st.integers(-1, 2)), max_size=14))
def test_each_meter_meets_its_changes_and_readings_in_the_order_sent(script):
    """A step of -1 is a change. The meters' clocks are unrelated, and times may tie."""
    parts, clocks = [], {"A": 0, "B": 5}
    for stamp, (meter, step) in enumerate(script, 1):
        clocks[meter] += max(step, 0)
        events = change(meter) if step < 0 else table([reading(clocks[meter], meter)])
        parts.append(
            ("topology" if step < 0 else "readings", sent(events, [stamp], "AB".index(meter)))
        )
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_BULK_ROWS", 3)
        order = [stamp for _, stamp in played(save(Path(folder), *parts[::-1]))]
    assert sorted(order) == list(range(1, len(script) + 1))
    for meter in "AB":
        own = [stamp for stamp in order if script[stamp - 1][0] == meter]
        assert own == sorted(own)


def test_events_come_by_their_own_times_and_within_the_span(tmp_path):
    late_first = [sent(table([reading(9 - n), reading(4 - n)]), [n, 10 + n]) for n in range(5)]
    save(tmp_path, *(("readings", part) for part in late_first))
    found = played(tmp_path, since=START + 3 * STEP, until=START + 7 * STEP)
    assert [stamp for _, stamp in found] == [11, 10, 4, 3]


def test_records_stamped_with_their_event_times_do_not_precede_the_registry(tmp_path):
    then = to_microseconds(START) // 1000
    parts = [
        ("topology", sent(change(), [then + 10**9])),
        ("readings", sent(table([reading(0)]), [then])),
    ]
    assert [name for name, _ in played(save(tmp_path, *parts))] == ["topology", "readings"]


def test_a_part_that_was_being_written_is_passed_over(tmp_path):
    save(tmp_path, ("readings", sent(table([reading(0)]), [1])))
    (tmp_path / "readings" / ".00000002.parquet").write_bytes(b"PAR1 and no more")
    assert played(tmp_path) == [("readings", 1)]
    assert pq.read_table(tmp_path / "readings")["meter_id"].to_pylist() == ["M-1"]


def test_a_field_newer_than_the_recording_is_unknown(tmp_path):
    save(tmp_path, ("readings", sent(table([reading(0)]).drop_columns("i_neutral"), [1])))
    assert played(tmp_path) == [("readings", 1)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("recording.json", json.dumps({"format_version": 2}), "format 2.*Upgrade Gridwarden"),
        ("recording.json", "{", "not JSON"),
        ("recording.json", "[]", "recording.json"),
        ("readings/00000001.parquet", "PAR1", "00000001.parquet is damaged"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    save(tmp_path, ("readings", sent(table([reading(0)]), [1])))
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        played(tmp_path)


def test_a_recording_is_never_written_over(tmp_path):
    save(tmp_path)
    with pytest.raises(InputError, match="not empty"):
        save(tmp_path)
