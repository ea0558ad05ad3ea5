import io
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridwarden.events.base import Event, Identifier, Time
from gridwarden.events.columns import to_dicts
from gridwarden.events.errors import InputError
from gridwarden.events.topology import MeterChange
from gridwarden.streams.files import FileOptions, read_table

DAY = "2024-01-31"


def measured(file):
    return [
        {name: value for name, value in row.items() if name not in ("meter_id", "time")}
        for row in to_dicts(file.table)
    ]


NAMES = {
    "ua": ["Ua", "VL1", "Voltage A", "A相电压", "1-0:32.7.0*255", "L1", "V_AN", "Voltage", "Va"],
    "ub": ["Phase B Voltage (V)", "U L2-N [V]", "voltagePhaseB", "52.7.0", "V2"],
    "ia": ["IL1", "Current A", "Current (A)", "Ia (A)", "L1 (A)", "1.0.31.7.0.255"],
    "ic": ["C相电流(A)", "I3", "Strom L3"],
    "i_neutral": ["INUT", "I_neutral", "Neutral current"],
    "i_residual": ["Leakage current", "剩余电流"],
    "p_kw": ["P_kw_derived", "Active Power", "kW", "总有功功率"],
    "pf": ["PF", "Power Factor", "cos φ"],
}


@pytest.mark.parametrize(
    ("field", "name"), [(field, name) for field, names in NAMES.items() for name in names]
)
def test_usual_names(read, field, name):
    assert measured(read(f"DeviceTimeStamp,{name}\n{DAY},1\n")) == [{field: 1}]


@pytest.mark.parametrize(
    "name", ["VL12", "Uab", "U L1-L2", "Power (kVA)", "kWh", "Reactive power", "1.8.0", "THD Ua"]
)
def test_other_quantities_are_not_taken_for_measurements(read, name):
    with pytest.raises(InputError, match=r"columns are: 'time', .*--map"):
        read(f"time,{name}\n{DAY},1\n")


def test_a_missing_time_column_lists_the_others(read):
    with pytest.raises(InputError, match=r"'when', 'ua'.*--map COLUMN=time"):
        read(f"when,ua\n{DAY},1\n")
    assert measured(read(f"when,ua\n{DAY},1\n", columns={"When": "time"})) == [{"ua": 1}]


def test_two_columns_for_one_field_need_a_choice(read):
    content = f"time,Ua,VL1,Voltage\n{DAY},1,2,3\n"
    with pytest.raises(InputError, match=r"'Ua' and 'VL1'.*--map"):
        read(content)
    assert measured(read(content, columns={"VL1": "ua"})) == [{"ua": 2}]
    file = read(content, columns={"VL1": "ignore"})
    assert measured(file) == [{"ua": 1}]
    assert "Columns ignored: Voltage." in file.notes


@pytest.mark.parametrize("mapping", [{"Uz": "ua"}, {"Ua": "volts"}])
def test_a_misspelt_map_is_refused(read, mapping):
    with pytest.raises(InputError, match="--map"):
        read(f"time,Ua\n{DAY},1\n", columns=mapping)


def test_units_are_converted_and_noted(read):
    file = read(f"time,Leak (mA),PF (%),P\n{DAY},30,95,2 MW\n", columns={"Leak": "i_residual"})
    assert measured(file) == [{"i_residual": 0.03, "pf": 0.95, "p_kw": 2000}]
    assert sum("converted" in note for note in file.notes) == 3
    with pytest.raises(InputError, match="wrong unit"):
        read(f"time,L1\n{DAY},9.9 A\n")


def test_a_bad_measurement_is_unknown_and_an_extreme_one_passes(read):
    cells = ["", "n/a", "about 5", "NaN", "1.2.3", "65535"]
    file = read("time,ua,ub\n" + "".join(f"{DAY},{cell},230\n" for cell in cells))
    assert measured(file) == [{"ub": 230}] * 5 + [{"ua": 65535, "ub": 230}]
    assert any("in 5 rows, first on line 2" in note for note in file.notes)


@pytest.mark.parametrize("mark", ".,")
def test_a_lone_mark_before_three_digits_is_never_guessed(read, mark):
    content = f"time;p_kw;pf\n{DAY};1{mark}234;1\n"
    with pytest.raises(InputError, match=r"line 2 .*--decimal"):
        read(content)
    for decimal in ".,":
        expected = 1.234 if decimal == mark else 1234
        assert measured(read(content, decimal=decimal))[0]["p_kw"] == expected
        assert measured(read(content + f"{DAY};1;0{decimal}9\n"))[0]["p_kw"] == expected


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_grouped_numbers_read_back(tmp_path_factory, hundredths, marks):
    values = [number / 100 for number in hundredths]
    cells = (f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values)
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text("name;value\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert read_table(path)["value"].to_pylist() == values


@pytest.mark.parametrize(
    ("name", "option", "meter"),
    [("T.12.csv.gz", None, "T.12"), ("f.a.CSV", None, "f.a"), ("x.csv", "M-1", "M-1")],
)
def test_the_meter_where_no_column_gives_one(read, name, option, meter):
    file = read(f"time,ua\n{DAY},1\n", name=name, meter_id=option)
    assert file.table["meter_id"].to_pylist() == [meter]


def test_meter_changes_follow_their_models_rules(read):
    file = read(
        "Meter,Nominal voltage (kV),wiring,time\n"
        "01,0.23,four_wire,\n02,high,,\n03,0.23,five_wire,\n04,0.001,,\n05,,,soon\n",
        MeterChange,
    )
    assert list(to_dicts(file.table)) == [
        {"type": "meter", "meter_id": "01", "nominal_voltage": 230, "wiring": "four_wire"}
    ]
    assert [bad.position for bad in file.rejections] == [3, 4, 5, 6]
    with pytest.raises(InputError, match="nominl_voltage=ignore"):
        read("meter_id,nominl_voltage\n01,230\n", MeterChange)


class Fault(Event):
    fault_id: Identifier
    time: Time
    attributes: dict[str, str]


@pytest.fixture
def read_faults(read):
    return lambda content: read(content, Fault).table


def attributes_of(table):
    return [dict(row) for row in table["attributes"].to_pylist()]


def test_other_columns_become_attributes(read_faults):
    table = read_faults(
        f"fault_id;time;load;code;h2\n;;kW;;ppm\nF;{DAY};1.234,50;007;<1\n;{DAY};18,0;;2,5\n"
    )
    assert table["fault_id"].to_pylist() == ["F", "m1.csv:4@20240131T000000"]
    assert attributes_of(table) == [
        {"load": "1234.5", "code": "007", "h2": "<1"},
        {"load": "18", "h2": "2.5"},
    ]
    saved = io.BytesIO()
    pq.write_table(table, saved)
    assert read_faults(saved.getvalue()) == table


@pytest.mark.parametrize("gap", ["", "\n"])
def test_nested_attributes_join_the_others(read_faults, gap):
    table = read_faults(
        f'{{"time":"{DAY}","wind":3.0,"attributes":{{"time":1.234,"live":true}}}}\n{gap}'
        f'{{"time":"{DAY}","attributes":{{}}}}\n'
    )
    assert attributes_of(table) == [{"wind": "3", "time": "1.234", "live": "true"}, {}]


def test_a_table_is_typed_by_its_cells(write):
    path = write("Gas report\n\nid;day;h2;kind;bay\n;;ppm;;\n007;31.01.2024;1,5;arc;1A\n8;;n/a;;2B")
    assert read_table(path, FileOptions(columns={"kind": "label"})).to_pydict() == {
        "id": ["007", "8"],
        "day": [datetime(2024, 1, 31, tzinfo=UTC), None],
        "h2": [1.5, None],
        "label": ["arc", None],
        "bay": ["1A", "2B"],
    }


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\nx,y\nA,V\n", {"a": ["x", "A"], "b": ["y", "V"]}),
        ("value\n1,5\n2,5\n", {"value": [1.5, 2.5]}),
        (",2023,2024\nx,1,2\n", {"column_1": ["x"], "2023": [1], "2024": [2]}),
        ("bay,mass\n2,3 kg\n2A,4 kg\n", {"bay": ["2", "2A"], "mass": [3, 4]}),
        ("n,live\n1,TRUE\n2,False\n", {"n": [1, 2], "live": ["true", "false"]}),
        ("a,a\n1,12345678901234567\n", {"a": [1], "a_2": ["12345678901234567"]}),
    ],
)
def test_unusual_tables(write, content, expected):
    assert read_table(write(content)).to_pydict() == expected


@pytest.mark.parametrize("row", ["1", "1,2,3", "x,<1", "x,ca. 5", "Total,"])
def test_a_table_with_a_bad_row_is_refused_by_line(write, row):
    with pytest.raises(InputError, match="line 4"):
        read_table(write(f"a,b\nx,1.5\nx,2\n{row}\n"))
