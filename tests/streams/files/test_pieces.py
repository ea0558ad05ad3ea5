"""A file gives the same result wherever it is cut into pieces."""

import json
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.events.columns import to_dicts
from gridwarden.events.errors import InputError
from gridwarden.events.readings import Reading
from gridwarden.events.regions import Weather
from gridwarden.streams.files import FileOptions, delimited, read_events, reader
from gridwarden.streams.files.plain_rows import split_plain

NUMBERS = ["230", "231.4", "231,4", "1.234", "1,234", "1.234,5", "", "n/a", "5 A", "0,2 kV", "007"]
WORDS = ["TRUE", "false", "ok", "3 kg", "2A", "two\nlines", 'a "b"', "1,5"]
TIMES = ["01/02/2024 10:00", "13/02/2024 10:00", "02/13/2024 10:00", "2024-02-01T10:00:00Z"]
TIMES += ["2024-10-27 02:30", "2024-10-27 01:30", "2024-10-27 03:30", "2024-03-31 02:30", "", "x"]


def outcome(path, model, piece_bytes):
    with patch.object(reader, "PIECE_BYTES", piece_bytes):
        try:
            file = read_events(path, model, FileOptions(timezone="Europe/Berlin"))
        except InputError:
            return None
    return list(to_dicts(file.table)), file.lines.tolist(), file.rejections


@st.composite
def files(draw, subject):
    """A few spellings for each column, so that some files settle their conventions."""
    cells = [["A", "B"], TIMES, NUMBERS, NUMBERS, NUMBERS + WORDS]
    few = [
        st.sampled_from(draw(st.lists(st.sampled_from(c), min_size=1, max_size=3))) for c in cells
    ]
    names, rows = (
        [subject, "time", "ua", "p_kw", "note"],
        draw(st.lists(st.tuples(*few), max_size=7)),
    )
    separator = draw(st.sampled_from([",", ";", None]))
    if not separator:
        records = [{k: v for k, v in zip(names, row, strict=True) if v} for row in rows]
        return "".join(json.dumps(record) + "\n" for record in records), len(rows)

    def spelt(cell):
        return '"' + cell.replace('"', '""') + '"' if set(cell) & {separator, "\n", '"'} else cell

    return "".join(separator.join(map(spelt, row)) + "\n" for row in [names, *rows]), len(rows)


@pytest.mark.parametrize(("model", "subject"), [(Reading, "meter_id"), (Weather, "region")])
@settings(max_examples=40)
@given(data=st.data())
def test_pieces_change_nothing_and_every_row_is_accounted_for(
    tmp_path_factory, model, subject, data
):
    content, count = data.draw(files(subject))
    path = tmp_path_factory.getbasetemp() / "pieces"
    path.write_text(content)
    whole = outcome(path, model, 1 << 20)
    assert outcome(path, model, data.draw(st.integers(10, 80))) == whole
    if whole:
        _, used, rejections = whole
        assert len({*used, *(bad.position for bad in rejections)}) == count
        assert len(used) + len(rejections) == count


def test_the_last_row_settles_the_first(read, any_pieces):
    file = read("time,ua,p_kw\n" + "01/02/2024,230,1.234\n" * 5 + '01/13/2024,230,"0,5"\n')
    assert [time.day for time in file.table["time"].to_pylist()] == [2] * 5 + [13]
    assert file.table["p_kw"].to_pylist() == [1234] * 5 + [0.5]


def test_notes_are_of_the_whole_file(read, any_pieces):
    file = read("time,ua,ub\n2024-01-31,1,1\n" + "2024-01-31,,1\n" * 9)
    assert sum("in 9 rows, first on line 3" in note for note in file.notes) == 1
    assert len(set(file.notes)) == len(file.notes) == 3


def test_keys_may_first_appear_on_a_late_line(read, any_pieces):
    file = read('{"time":"2024-01-31"}\n' * 3 + '{"time":"2024-01-31","meter":"M","ub":1}\n')
    assert file.table["ub"].to_pylist() == [1]
    assert [bad.position for bad in file.rejections] == [1, 2, 3]


def test_a_stray_quotation_mark_hides_no_rows(read, any_pieces):
    file = read('time,ua,note\n2024-01-31,1,5" pipe\n' + "2024-01-31,1,\n" * 9)
    assert file.lines.tolist() == list(range(2, 12))


DECIMALS = st.from_regex(r"-?[0-9]{0,9}(\.[0-9]{0,10})?", fullmatch=True)
ROWS = st.tuples(
    st.sampled_from(["A", "A", "B", "电表", ""]),
    st.sampled_from(["2024-01-31T10:00:00Z"] * 6 + ["2024-01-31T10:15:00Z", "31.01.2024", ""]),
    st.one_of(DECIMALS, DECIMALS, st.sampled_from(["230", "1e3", "1.2.3", " 1", "1\t"])),
    st.sampled_from(["0.5"] * 8 + ["", "1,2", "1\r2"]),
)


@given(st.lists(ROWS, min_size=1, max_size=3), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_the_compiled_split_agrees_with_arrow(tmp_path_factory, rows, end, ended):
    path = tmp_path_factory.getbasetemp() / "plain"
    text = end.join(map(",".join, [("meter_id", "time", "ua", "pf"), *rows])) + end * ended
    path.write_bytes(text.encode())
    with patch.object(delimited, "WORTH_COMPILED_CODE", 0):
        compiled = outcome(path, Reading, 1 << 20)
    assert compiled == outcome(path, Reading, 1 << 20)


def test_the_compiled_split_takes_plain_rows_only():
    types = [pa.string(), pa.float32()]
    names, values = split_plain(b"A;-1,5\r\nA;\r\n;2", ";", ",", types)
    assert (names.to_pylist(), values.to_pylist()) == (["A", "A", None], [-1.5, None, 2])
    for row in (b"A;1.5", b"A;-", b"A", b"A;1;2", b"A;1\n\n", b"A;1\rB;2", b"A;" + b"9" * 19):
        assert split_plain(row, ";", ",", types) is None
