from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gridwarden.events.errors import InputError

MOMENT = datetime(2024, 1, 31, 13, 30, tzinfo=UTC)


def csv(*times, header="time"):
    return f"{header};ua\n" + "".join(f"{time};230\n" for time in times)


def times(file):
    return file.table["time"].to_pylist()


@pytest.mark.parametrize(
    "written",
    [
        "2024-01-31T13:30",
        "2024-01-31 14:30:00+01:00",
        "2024-01-31T13:30:00.000000000Z",
        "2024-01-31 08:30:00 -0500",
        "2024/1/31 13:30",
        "31/01/2024 13:30",
        "1/31/2024 1:30:00 PM",
        "31.01.2024, 14:30 CET",
        "31-Jan-24 13:30",
        "Wed, 31 Jan 2024 13:30:00 GMT",
        "January 31, 2024 1:30 p.m.",
        "2024年1月31日 13时30分",
        "20240131133000",
        "45322.5625",
        "1706707800",
        "1706707800000",
    ],
)
def test_spellings_of_one_moment(read, written):
    assert times(read(csv(written))) == [MOMENT]


def test_date_and_time_in_two_columns(read):
    file = read(csv("31.01.2024;13:30", "31.01.2024;24:00", header="Datum;Uhrzeit"))
    assert times(file) == [MOMENT, datetime(2024, 2, 1, tzinfo=UTC)]
    assert times(read(csv("45322;13:30", header="Date;Time"))) == [MOMENT]


def test_day_and_month_are_never_guessed(read):
    with pytest.raises(InputError, match=r"line 2 .*01/02/2024.*--date-order"):
        read(csv("01/02/2024"))
    with pytest.raises(InputError, match="--date-order"):
        read(csv("13/02/2024", "02/13/2024"))
    assert times(read(csv("01/02/2024"), date_order="dmy"))[0].month == 2
    assert times(read(csv("01/02/2024"), date_order="mdy"))[0].month == 1
    assert times(read(csv("24/01/02"), date_order="ymd")) == [datetime(2024, 1, 2, tzinfo=UTC)]
    assert times(read(csv("01/02/2024", "13/02/2024")))[0].month == 2


@pytest.mark.parametrize(
    "written", ["2024-02-30 10:00", "2024-01-31 25:00", "0001-01-01 0:00", "0", "", "soon"]
)
def test_an_impossible_time_rejects_its_row(read, written):
    file = read(csv(written, "2024-01-31 13:30"))
    assert (times(file), [bad.position for bad in file.rejections]) == ([MOMENT], [2])


def test_times_of_day_alone_are_refused(read):
    with pytest.raises(InputError, match="--map COLUMN=date"):
        read(csv("13:30", "13:45"))


def test_only_times_without_a_zone_take_the_option(read):
    file = read(csv("2024-01-31 21:30", "2024-01-31T13:30Z", "1706707800"), timezone="+08:00")
    assert times(file) == [MOMENT] * 3
    stated = read(csv("2024-01-31 13:30", header="Time (UTC)"), timezone="Europe/Berlin")
    assert times(stated) == [MOMENT]
    assert any("taken as UTC" in note for note in read(csv("2024-01-31 13:30")).notes)
    with pytest.raises(InputError, match="--timezone Mars"):
        read(csv("2024-01-31 13:30"), timezone="Mars")


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("order", ["time", "newest first", "meter", "local time"])
@pytest.mark.parametrize("day", [(3, 30), (10, 26)])
def test_daylight_saving_keeps_every_instant(read, any_pieces, minutes, order, day):
    start = datetime(2024, *day, 22, tzinfo=UTC)
    instants = [start + timedelta(minutes=offset) for offset in range(0, 360, minutes)]
    rows = [
        (meter, f"{instant.astimezone(ZoneInfo('Europe/Berlin')):%F %R}", instant)
        for instant in instants
        for meter in "ab"
    ]
    if order == "newest first":
        rows.reverse()
    elif order != "time":
        rows.sort(key=lambda row: row[0 if order == "meter" else 1])
    content = csv(*(f"{meter};{local}" for meter, local, _ in rows), header="meter;time")
    assert times(read(content, timezone="Europe/Berlin")) == [row[2] for row in rows]


def test_local_times_that_name_no_one_instant_are_rejected(read):
    content = csv("2024-03-31 02:30", "2024-10-27 02:30")
    skipped, repeated = read(content, timezone="Europe/Berlin").rejections
    assert "does not exist" in skipped.detail
    assert "--repeated-hour" in repeated.detail
    settled = read(content, timezone="Europe/Berlin", repeated_hour="second")
    assert times(settled) == [datetime(2024, 10, 27, 1, 30, tzinfo=UTC)]
