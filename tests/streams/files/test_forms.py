"""A file as people save it gives the same readings as a clean one."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime, time

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridwarden.events.columns import arrow_schema, to_dicts
from gridwarden.events.errors import InputError
from gridwarden.events.readings import Reading
from gridwarden.streams.files import read_events

FIRST, SECOND = datetime(2024, 3, 1, 8, tzinfo=UTC), datetime(2024, 3, 14, 23, 30, tzinfo=UTC)
EXPECTED = [
    {"meter_id": "007", "time": FIRST, "ua": 231.4, "p_kw": 1.234},
    {"meter_id": "012", "time": SECOND, "ua": 11000.5, "p_kw": -2.8},
]
HEAD = "meter_id,time,ua,p_kw\n"
ONE, TWO = "007,2024-03-01T08:00:00,231.4,1.234\n", "012,2024-03-14T23:30:00,11000.5,-2.8\n"
CLEAN = HEAD + ONE + TWO
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
CHINESE = "表号,时间,A相电压,有功功率\n" + ONE + TWO
LONG = """Meter;Time;OBIS;Value;Unit
007;01.03.2024 08:00;1-0:32.7.0;231,4;V
012;14.03.2024 23:30;1-0:32.7.0;11,0005;kV
012;14.03.2024 23:30;1-0:16.7.0;-2.800;W
007;01.03.2024 08:00;1-0:16.7.0;1,234;kW
"""
JSON_ONE, JSON_TWO = (json.dumps(row, default=str) + "\n" for row in EXPECTED)


def zipped(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return data.getvalue()


def workbook(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


def parquet(table):
    data = io.BytesIO()
    pq.write_table(table, data)
    return data.getvalue()


WORKSHEET = [
    ["Export"],
    [],
    ["Meter", "Date", "Time", "Ua", "P"],
    ["007", date(2024, 3, 1), time(8), "231,4 V", 1.234],
    ["012", date(2024, 3, 14), time(23, 30), 11000.5, -2.8],
]
FORMS = {
    "clean": (CLEAN, [2, 3]),
    "windows line ends": (CLEAN.replace("\n", "\r\n"), [2, 3]),
    "mac line ends": (CLEAN.replace("\n", "\r"), [2, 3]),
    "tabs": (CLEAN.replace(",", "\t"), [2, 3]),
    "decimal commas": (GERMAN, [2, 3]),
    "thousands points": (GERMAN.replace("11000", "11.000"), [2, 3]),
    "thousands spaces": (GERMAN.replace("11000", "11\xa0000"), [2, 3]),
    "thousands commas": (CLEAN.replace("11000.5", '"11,000.5"'), [2, 3]),
    "spaces and quotes": (CLEAN.replace(",", ", ").replace("231.4", '"231.4"'), [2, 3]),
    "accountant's minus": (CLEAN.replace("-2.8", "(2.8)"), [2, 3]),
    "padded id": (CLEAN.replace("007", " 007\0"), [2, 3]),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), [2, 3]),
    "utf-16": (CHINESE.encode("utf-16"), [2, 3]),
    "utf-16 without a mark": (CHINESE.encode("utf-16-le"), [2, 3]),
    "gbk": (CHINESE.encode("gbk"), [2, 3]),
    "gbk in gzip": (gzip.compress(CHINESE.encode("gbk")), [2, 3]),
    "obis codes": ("meter,time,1-0:32.7.0*255,0100100700FF\n" + ONE + TWO, [2, 3]),
    "date and time apart": (CLEAN.replace("time", "date,time").replace("T", ","), [2, 3]),
    "one register on each row": (LONG, [2, 3]),
    "titles": ("sep=;\nExport, March\nMeter;all\n\n" + GERMAN, [6, 7]),
    "blank rows": (HEAD + "\n" + ONE + " \n,,,\n" + TWO + "\n", [3, 6]),
    "joined files": (HEAD + ONE + "\ufeff" + HEAD + TWO, [2, 4]),
    "separator after rows": (HEAD + (ONE + TWO).replace("\n", ",\n"), [2, 3]),
    "separator after header": (HEAD.replace("\n", ",\n") + ONE + TWO, [2, 3]),
    "row of dashes": (HEAD + ",,-,-\n" + ONE + TWO, [3, 4]),
    "units in cells": (GERMAN.replace("231,4", "231,4 V").replace("11000,5", "11,0005kV"), [2, 3]),
    "units in the header": (
        "Meter,Time,Ua [kV],Power (W)\n007,1709280000,0.2314,1234\n012,1710459000,11.0005,-2800",
        [2, 3],
    ),
    "row of units": (
        "Meter,Time,Ua,P (W)\n,s,kV,W\n007,1709280000,0.2314,1234\n012,1710459000,11.0005,-2800",
        [3, 4],
    ),
    "merged header": (",,Voltage,Power\nMeter,Time,A,Total\n" + ONE + TWO, [3, 4]),
    "line break in a cell": (
        f'{HEAD.strip()},note\n{ONE.strip()},"a\nb"\n{TWO.strip()},c\n',
        [2, 4],
    ),
    "gzip": (gzip.compress(CLEAN.encode()), [2, 3]),
    "bzip2": (bz2.compress(CLEAN.encode()), [2, 3]),
    "xz": (lzma.compress(CLEAN.encode()), [2, 3]),
    "zstd": (pa.compress(CLEAN.encode(), "zstd", asbytes=True), [2, 3]),
    "lz4": (pa.compress(CLEAN.encode(), "lz4", asbytes=True), [2, 3]),
    "zip": (zipped("a.csv", "__MACOSX/a.csv"), [2, 3]),
    "json lines": ("\n" + JSON_ONE + JSON_TWO, [2, 3]),
    "json lines with a gap": (JSON_ONE + "\n" + JSON_TWO, [1, 3]),
    "parquet": (parquet(pa.Table.from_pylist(EXPECTED)), [1, 2]),
    "parquet in gzip": (gzip.compress(parquet(pa.Table.from_pylist(EXPECTED))), [1, 2]),
    "xlsx": (workbook(notes=[["Made by the billing team"]], data=WORKSHEET), [4, 5]),
}


@pytest.mark.parametrize(("content", "lines"), FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_readings(read, any_pieces, content, lines):
    file = read(content)
    assert list(to_dicts(file.table)) == EXPECTED
    assert file.table.schema == arrow_schema(Reading)
    assert (file.lines.tolist(), file.rejections) == (lines, [])


@pytest.mark.parametrize(
    ("name", "encoding"), [("Zähler", "cp1252"), ("Müller-Straße", "cp1252"), ("Счетчик", "cp1251")]
)
@pytest.mark.parametrize("rows", [1, 3000])
def test_a_single_byte_code_page_is_asked_for_and_then_read(read, name, encoding, rows):
    content = (HEAD + ONE * rows + TWO.replace("012", name)).encode(encoding)
    with pytest.raises(InputError, match=rf"line {rows + 2} .*--encoding"):
        read(content)
    assert read(content, encoding=encoding).table["meter_id"][-1].as_py() == name


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("meter", ["城南变电站一号表", "东区配电变压器低压侧12"])
@pytest.mark.parametrize("rows", [1, 3000])
def test_chinese_ids_need_no_option(read, encoding, meter, rows):
    file = read((HEAD + ONE.replace("007", meter) * rows).encode(encoding))
    assert file.table["meter_id"].to_pylist() == [meter] * rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        (b"PAR1 cut short", "cannot be read"),
        (zipped("a.csv", "b.csv"), "archive of 2 files"),
        (workbook(march=WORKSHEET, april=WORKSHEET), "march, april. Choose one with --sheet-name"),
        (json.dumps(EXPECTED, default=str), "JSON Lines"),
        (CLEAN + "meter_id,time,p_kw,ua\n" + TWO, "line 4 names the columns again"),
        (HEAD + '"' + ONE + TWO, "line 2 opens a quotation mark"),
        (HEAD + ONE.replace("1.234", '"1.234') + TWO, "line 2 opens a quotation mark"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_an_unusable_file_is_named_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"m1.csv: .*{message}"):
        read(content)


def test_a_worksheet_can_be_chosen(read):
    assert read(workbook(a=WORKSHEET, b=WORKSHEET[:-1]), sheet="b").lines.tolist() == [4]


def test_a_header_alone_gives_no_rows(read):
    assert read(HEAD).table == arrow_schema(Reading).empty_table()


def test_a_totals_row_is_rejected(read):
    file = read(CLEAN + "Total,,11231.9,-1.566\n")
    assert file.rejections == [(4, "malformed", "a totals row, which is not data")]


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert list(to_dicts(read_events("-", Reading).table)) == EXPECTED


def test_options_import_without_pyarrow():
    code = "import sys; from gridwarden.streams.files import FileOptions; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pyarrow", "numpy", "pydantic"} & set(modules)


BAD_CSV = [
    "007,1\n",
    ONE.strip() + ",1,2\n",
    "007,soon,1,2\n",
    ONE[3:],
    ",,n/a,\n",
    "7,1970-01-01,1,2\n",
]
BAD_JSON = ["{\n", "[1]\n", "{}\n", JSON_ONE.strip() + JSON_TWO, JSON_ONE.replace("007", r"\ud800")]


@pytest.mark.parametrize(
    ("head", "good", "bad"), [([HEAD], ONE, BAD_CSV), ([], JSON_ONE, BAD_JSON)], ids=["csv", "json"]
)
@given(data=st.data())
def test_each_row_is_used_or_rejected_by_its_line(tmp_path_factory, head, good, bad, data):
    rows = [good, *data.draw(st.lists(st.sampled_from([good, "\n", *bad]), max_size=8))]
    path = tmp_path_factory.getbasetemp() / "rows"
    path.write_text("".join(head + rows))
    file = read_events(path, Reading)
    numbered = list(enumerate(rows, len(head) + 1))
    assert file.lines.tolist() == [line for line, row in numbered if row == good]
    assert [r.position for r in file.rejections] == [line for line, row in numbered if row in bad]
    assert list(to_dicts(file.table)) == EXPECTED[:1] * len(file.lines)


@pytest.mark.parametrize("name", ["readings", "CurrentVoltage"])
def test_public_telemetry_needs_no_options(public_data, name):
    path = public_data / "transformer-telemetry" / f"{name}.csv"
    file = read_events(path, Reading)
    assert file.table.num_rows == len(path.read_text().splitlines()) - 1
    for field in ("ua", "ub", "uc", "ia", "ib", "ic", "i_neutral"):
        assert file.table[field].null_count == 0
    assert file.table["ua"].to_numpy().max() < 264
