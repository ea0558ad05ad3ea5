"""Exports as each country's spreadsheets and historians write them."""

from datetime import UTC, datetime, timedelta

import pytest

from gridwarden.events.columns import to_dicts
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Label
from gridwarden.events.topology import MeterChange
from gridwarden.streams.files import read_table
from gridwarden.streams.topics import FAULTS
from tests.streams.files.test_forms import workbook

pytestmark = pytest.mark.usefixtures("any_pieces")
TIME = datetime(2024, 8, 13, 13, 15, tzinfo=UTC)
READING = {"meter_id": "007", "time": TIME, "ua": 231.5, "ia": 5}


def rows_of(file):
    return list(to_dicts(file.table))


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("Zähler-Nr.;Datum/Uhrzeit;U L1;Strom L1", "007;13.08.2024 15:15 MESZ;231,5;5", "cp1252"),
        ("Zaehlernummer;Datum;Von;Bis;U1;I1", "007;13.08.2024;13:15;13:30;231,5;5", "ascii"),
        ("Zählpunkt;Zeit;U1;I1;Ort", "007;Di, 13.08.2024 13:15 Uhr;231,5;5;Köln", "cp1252"),
        ("Meter;Zeitpunkt;Ua;Ia;T [°C]", "007;13.08.2024 13:15;231,5;5;20 °C", "cp1252"),
        ("N° compteur;Date;Heure;Tension;Intensité", "007;13 août 2024;13h15;231,5;5", "cp1252"),
        ("PRM;Horodatage;Tension L1;Courant L1", "007;13/08/2024 13:15;231,5;5", "utf-8"),
        ("电能表资产号,数据时间,A相电压,A相电流", "007,2024/8/13 下午 1:15:00,231.5,5", "gbk"),
        ("Service Point ID,Interval End,Vln a,I a", '="007",8/13/2024 1:15 PM,231.5,5', "ascii"),
        ("Meter,Time,Time Zone,Ua,Ia", "007,2024-08-13 13:15,UTC,231.5,5", "ascii"),
    ],
)
def test_each_gives_the_same_reading(read, header, row, encoding):
    file = read(f"{header}\r\n{row}\r\n".encode(encoding))
    assert (rows_of(file), file.rejections) == ([READING], [])


def test_a_few_western_words_among_many_figures_are_not_chinese(read, monkeypatch):
    monkeypatch.undo()
    file = read(("Zähler;Zeit;Ua;Größe\n" + "7;01.03.2024 08:00;230,5;3\n" * 3000).encode("cp1252"))
    assert set(file.table["meter_id"].to_pylist()) == {"7"}
    assert "Columns ignored: Größe." in file.notes


def test_text_that_is_kept_needs_its_code_page_named(read, write):
    content = "time;region;place\n2024-08-13;R;Plzeň\n".encode("cp1250")
    with pytest.raises(InputError, match=r"line 2 .*--encoding"):
        read(content, FAULTS.model)
    with pytest.raises(InputError, match=r"line 2 .*--encoding"):
        read_table(write(content))
    (fault,) = rows_of(read(content, FAULTS.model, encoding="windows-1250"))
    assert fault["attributes"] == {"place": "Plzeň"}


@pytest.mark.parametrize(
    "content",
    [
        "Time (CST),Ua\n2024-08-13 08:15,230\n",
        "Time,Time Zone,Ua\n2024-08-13 08:15,-05:00,230\n",
        "Date,Time,Ua\n8/13/2024,8:15 AM CDT,230\n",
    ],
)
def test_a_zone_that_the_file_hints_at_is_not_taken_for_utc(read, content):
    with pytest.raises(InputError, match="--timezone"):
        read(content)
    assert read(content, timezone="America/Chicago").table["time"].to_pylist() == [TIME]


def test_a_worksheets_day_may_end_at_24_00(read):
    rows = [["Date", "Time", "Ua"], [TIME.date(), timedelta(hours=24), 230]]
    times = read(workbook(day=rows)).table["time"]
    assert times.to_pylist() == [datetime(2024, 8, 14, tzinfo=UTC)]


def test_blue_is_the_third_phase_beside_yellow(read):
    (row,) = rows_of(read("Time,VR,VY,VB,IB\n2024-08-13,1,2,3,4\n"))
    assert [row[field] for field in ("ua", "ub", "uc", "ic")] == [1, 2, 3, 4]


def test_an_id_that_a_spreadsheet_rounded_is_no_meter(read):
    file = read("Meter,Time,Ua\n1.23457E+12,2024-08-13,230\n12E+3,2024-08-13,230\n")
    assert file.table["meter_id"].to_pylist() == ["12E+3"]
    assert [(bad.position, "rounded" in bad.detail) for bad in file.rejections] == [(2, True)]


def test_keywords_may_be_written_as_words(read):
    (label,) = rows_of(read("Task,Event ID,Label\nCause,F-1,Storm\n", Label))
    (meter,) = rows_of(read("Meter,Wiring\n7,Single phase\n", MeterChange))
    assert (label["task"], meter["wiring"]) == ("cause", "single_phase")


@pytest.mark.parametrize("by_meter", [False, True])
def test_meters_under_an_unknown_name_are_not_taken_for_one(read, by_meter):
    rows = [(site, TIME + timedelta(hours=hour)) for hour in range(4) for site in "XYZ"]
    rows = enumerate(sorted(rows) if by_meter else rows)
    content = "Nr,Anlage,Time,Ua\n" + "".join(f"{n},{s},{t},{220 + n}\n" for n, (s, t) in rows)
    with pytest.raises(InputError, match='--map "Anlage=meter_id"'):
        read(content)
    assert set(read(content, columns={"Anlage": "meter_id"}).table["meter_id"].to_pylist()) == {
        *"XYZ"
    }


def test_hours_under_an_unknown_name_do_not_all_become_midnight(read):
    rows = "".join(f"7,2024-08-13,{hour}:00,{220 + hour}\n" for hour in range(6))
    with pytest.raises(InputError, match="Stunde=time"):
        read("Meter,Date,Stunde,Ua\n" + rows)
    times = read("Meter,Date,Stunde,Ua\n" + rows, columns={"Stunde": "time"}).table["time"]
    assert [time.hour for time in times.to_pylist()] == list(range(6))


def test_rows_that_were_only_sent_again_are_no_cause_for_doubt(read):
    rows = "".join(f"{n},{TIME},230\n" for n in range(9))
    assert len(read("Nr,Time,Ua\n" + rows).table) == 9


def test_a_historians_tags_name_the_meters_and_bad_points_are_left_out(read):
    tags = "Mill.T1.VA,231,Good", "Mill.T1.VB,0,Bad", "Mill.T1.THD.VA,2,Good", "Mill.T1.kW,4,Good"
    tags += "Mill.T2.L2.Voltage,229,Good", "Mill.T2.X9,5,Good"
    content = "DateTime,TagName,Value,Quality\n" + "".join(f"{TIME},{tag}\n" for tag in tags)
    file = read(content, columns={"Mill.T2.X9": "ia"})
    assert rows_of(file) == [
        {"meter_id": "Mill.T1", "time": TIME, "ua": 231, "p_kw": 4},
        {"meter_id": "Mill.T2", "time": TIME, "ub": 229, "ia": 5},
    ]
    assert [bad[:2] for bad in file.rejections] == [(3, "ignored"), (4, "ignored")]


def by_phase(*rows):
    return "time,meter,phase,voltage,current,power,pf\n" + "".join(f"{TIME},{r}\n" for r in rows)


@pytest.mark.parametrize("names", [("L1", "L2", "L3"), ("A相", "B相", "C相"), ("1", "2", "3")])
def test_a_row_for_each_phase_makes_one_reading(read, names):
    a, b, c = names
    rows = f"7,{b},200,3,0.5,0.5", f"8,{b},230,,,", f"7,{a},200,1,0.25,1", f"7,{c},0,0,0,"
    file = read(by_phase(*rows, "7,N,,2,,", rows[0], f"7,{a},9,1,0.25,1", "7,L1-L2,400,,,"))
    assert rows_of(file) == [
        {"meter_id": "7", "time": TIME, "ua": 200, "ub": 200, "uc": 0, "ia": 1, "ib": 3, "ic": 0}
        | {"i_neutral": 2, "p_kw": 0.75, "pf": 0.625},
        {"meter_id": "8", "time": TIME, "ub": 230},
    ]
    assert [bad[:2] for bad in file.rejections] == [(8, "conflict"), (9, "ignored")]


def test_a_row_of_totals_outranks_the_phases_sum(read):
    (row,) = rows_of(read(by_phase("7,A,230,1,1,1", "7,B,230,1,1,1", "7,Total,,,3,0.5")))
    assert (row["p_kw"], row["pf"]) == (3, 0.5)


def test_the_phase_that_a_meter_is_connected_to_moves_nothing(read):
    file = read(by_phase("7,B,230,,,", "8,C,231,,,", "9,ABC,232,,,"))
    assert (file.table["ua"].to_pylist(), file.rejections) == ([230, 231, 232], [])
