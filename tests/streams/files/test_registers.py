"""The long form, labels and meter events."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gridwarden.events.columns import to_dicts, to_events
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Label
from gridwarden.events.meter_events import MeterEvent

TIME = datetime(2024, 1, 31, tzinfo=UTC)
READING = {"meter_id": "m1", "time": TIME}


def long(header, *rows):
    return f"time,{header}\n" + "".join(f"2024-01-31,{row}\n" for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        long("register,value", "Ua,230", "Current B,5", "PF,0.9"),
        long("数据项,数值", "A相电压,230", "B相电流,5", "功率因数,0.9"),
        long("name,reading", "1.0.32.7.0.255,230 V", "51.7.0,5000 mA", "13.7.0,90%"),
        long("channel,value,uom", "L1,0.23,kV", "Ib,5,A", "cos φ,0.9,-"),
        long("quantity,phase,value", "Voltage,L1,230", "Current,B,5", "Power factor,,0.9"),
    ],
)
def test_registers_make_one_reading(read, content):
    file = read(content)
    assert list(to_dicts(file.table)) == [READING | {"ua": 230, "ib": 5, "pf": 0.9}]
    assert (file.lines.tolist(), file.rejections) == ([2], [])


def test_registers_that_cannot_be_used_are_rejected_by_line(read, any_pieces):
    rows = "Ua,,V", "Ua,230,V", "1.8.0,12,kWh", "Ua,230,V", "Ua,10,V", "Ub,3,A", "Uc,n/a,V"
    file = read(long("register,value,unit", *rows))
    assert list(to_dicts(file.table)) == [READING | {"ua": 230}]
    assert [bad[:2] for bad in file.rejections] == [
        (4, "ignored"),
        (6, "conflict"),
        (7, "malformed"),
    ]


def test_unknown_registers_and_columns_can_be_mapped(read):
    with pytest.raises(InputError, match="REGISTER=ua"):
        read(long("register,value", "R17,230"))
    mapping = {"what": "register", "much": "value", "R17": "ub"}
    content = long("what,much", "R17,230")
    assert list(to_dicts(read(content, columns=mapping).table)) == [READING | {"ub": 230}]
    with pytest.raises(InputError, match="R18"):
        read(content, columns=mapping | {"R18": "uc"})


@pytest.mark.parametrize(
    "content", [long("obis,value", "2.7.0,3", "1.7.0,0.5"), long("1.7.0,2.7.0", "0.5,3")]
)
def test_power_is_import_less_export(read, content):
    assert list(to_dicts(read(content).table)) == [READING | {"p_kw": -2.5}]


def test_register_after_register_through_the_repeated_hour(read, any_pieces):
    instants = [
        datetime(2024, 10, 26, 23, tzinfo=UTC) + timedelta(minutes=30 * n) for n in range(8)
    ]
    content = "time,register,value\n" + "".join(
        f"{instant.astimezone(ZoneInfo('Europe/Berlin')):%F %R},{register},{n}\n"
        for register in ("Ua", "Ia")
        for n, instant in enumerate(instants)
    )
    assert list(to_dicts(read(content, timezone="Europe/Berlin").table)) == [
        READING | {"time": instant, "ua": n, "ia": n} for n, instant in enumerate(instants)
    ]


def test_labels_of_a_meter_over_a_range(read):
    content = "Meter;Start time;End time;Finding\n007;31.01.2024 01:00;31.01.2024 03:00;leakage\n"
    (label,) = to_events(Label, read(content, Label, timezone="Europe/Berlin").table)
    end = TIME + timedelta(hours=2)
    assert label == Label(
        task="meter", meter_id="007", start=TIME, end=end, time=end, label="leakage"
    )


def test_labels_of_events_need_their_task(read):
    content = "event_id,label,time\nE-1,arcing,2024-01-31\n"
    with pytest.raises(InputError, match="--label-task"):
        read(content, Label)
    expected = {"task": "equipment", "event_id": "E-1", "label": "arcing", "time": TIME}
    assert list(to_dicts(read(content, Label, label_task="equipment").table)) == [expected]
    faults = read(content.replace("event_id", "Fault ID"), Label)
    assert list(to_dicts(faults.table)) == [expected | {"task": "cause"}]


@pytest.mark.parametrize(
    "header",
    ["meter_id,time,code", "Meter No,createdDateTime,EndDeviceEventType", "表号,时间,事件代码"],
)
def test_meter_events(read, header):
    file = read(f"{header}\n007,2024-01-31,3.26.0.85\n007,2024-01-31,\n", MeterEvent)
    assert list(to_dicts(file.table)) == [{"meter_id": "007", "time": TIME, "code": "3.26.0.85"}]
    assert [bad.position for bad in file.rejections] == [3]


def test_a_long_file_without_a_usable_row_is_empty(read):
    file = read("time,register,value\n,Ua,230\n")
    assert (len(file.table), [bad.position for bad in file.rejections]) == (0, [2])
