"""Dates and times in their usual spellings."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import TIMESTAMP
from gridwarden.events.errors import InputError
from gridwarden.streams.files.sheet import as_text, distinct, is_dated, is_text, matches

DATE_ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = "jan feb mar|mär|mrz apr may|mai jun jul aug sep oct|okt nov dec|dez"
# CST, IST and BST each name several zones, so they are absent.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2}
_ZONE_HOURS |= {"eest": 3, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_CLOCK = (
    r"(?P<hour>\d\d?)[:.时h](?P<minute>\d\d?)分?(?:[:.]?(?P<second>\d\d(?:[.,]\d+)?)秒?)?"
    rf" ?(?P<half>[ap]?)(?:\.?m\.?)? ?(?P<zone>{'|'.join(_ZONE_HOURS)}|)"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
)
_STAMP = (
    r"^(?P<a>\d{4}|\d\d?)(?P<mark>[-/. 年]) ?(?P<b>\d\d?)[-/. 月] ?(?P<c>\d{4}|\d\d?)[日.]?"
    rf"(?:(?:t|,? +|_|){_CLOCK})?$"
)
_SECOND = 1_000_000
DAY = 86_400 * _SECOND
_SPREADSHEET_DAYS_TO_1970 = 25_569


class Times(NamedTuple):
    values: pa.ChunkedArray
    """Null where unreadable. A time without a zone stands as if it were UTC."""
    zoneless: np.ndarray


def with_date(date: pa.ChunkedArray, time: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Join a date to a time of day; None if `time` has dates of its own."""
    clock = as_text(time)
    if not pc.any(pc.match_substring_regex(clock, rf"(?i)^{_CLOCK}$")).as_py():
        return None
    day = as_text(date)
    if pc.all(pc.match_substring_regex(day, r"^\d{5}$")).as_py():
        days = pc.subtract(day.cast(pa.int64()), _SPREADSHEET_DAYS_TO_1970)
        day = days.cast(pa.int32()).cast(pa.date32()).cast(pa.string())
    day = pc.replace_substring_regex(day, r"[T ]0?0:00(:00(\.0+)?)?$", "")
    return pc.binary_join_element_wise(day, clock, " ")


def looks_like_times(column: pa.ChunkedArray) -> bool:
    """Whether a column starts with dates, rather than numbers or labels such as 1.2.3."""
    text = _in_digits(distinct(column.drop_null().slice(0, 100))[0])[0]
    dated = matches(text, _STAMP) & matches(text, r"\d{4}|:|^\d\d?/\d\d?/\d\d$")
    return bool(2 * dated.sum() > len(text))


def read_times(column: pa.ChunkedArray, lines: np.ndarray, date_order: str | None) -> Times:
    if is_dated(column):
        naive = getattr(column.type, "tz", None) is None
        return Times(column.cast(TIMESTAMP, safe=False), np.full(len(column), naive))
    if is_text(column):
        for kind in (TIMESTAMP, pa.timestamp("us")):
            try:
                column.slice(0, 1).cast(kind)  # A cast that fails still tries every row.
                return read_times(column.cast(kind), lines, date_order)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                continue
    text, indices = distinct(as_text(column))
    rows = np.asarray(indices)
    microseconds, valid, zoneless = _from_text(text, rows, lines, date_order)
    values = pa.array(microseconds, TIMESTAMP, mask=~valid).take(indices)
    return Times(pa.chunked_array([values]), zoneless[rows])


def _in_digits(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Respell 20240131 and 31 Jan 2024, and mark those that named their month."""
    text = pc.utf8_lower(text)
    for pattern, replacement in (
        (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
        (r"^((?:19|20)\d\d)([01]\d)([0-3]\d)[t _]?(\d\d)(\d\d)(\d\d)?(z?)$", r"\1-\2-\3 \4:\5\6\7"),
        (r"^((?:19|20)\d\d)([01]\d)([0-3]\d)($|[t ])", r"\1-\2-\3\4"),
        (r"^([a-zä]{3,})\.? (\d\d?)(?:st|nd|rd|th)?,? ", r"\2 \1 "),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    named = matches(text, r"^\d+\.?[-/ ]?[a-zä]{3}")
    if named.any():
        for number, month in enumerate(_MONTHS.split(), 1):
            pattern = rf"^(\d+)\.?[-/ ]?(?:{month})[a-z]*[.,]?[-/ ]?"
            text = pc.replace_substring_regex(text, pattern, rf"\1-{number}-")
    return text, named


def _numbers(text: pa.Array) -> np.ndarray:
    text = pc.replace_substring(text, ",", ".")
    return np.asarray(pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()))


def _days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Days since 1970, or NaN for a date that does not exist."""
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1).astype(np.int64)
    exists = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    return np.where(exists, dates.astype(np.int64), np.nan)


def _from_text(
    written: pa.Array, rows: np.ndarray, lines: np.ndarray, date_order: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    text, named_month = _in_digits(written)
    found = pc.extract_regex(text, _STAMP)
    part = {
        field.name: values.fill_null("")
        for field, values in zip(found.type, found.flatten(), strict=True)
    }
    a, b, c = (_numbers(part[name]) for name in "abc")
    year_first, year_last = matches(part["a"], r"\d{4}"), matches(part["c"], r"\d{4}")
    year_a, year_c = (
        np.where(full, year, 1970 + (year - 70) % 100)
        for full, year in ((year_first, a), (year_last, c))
    )
    dmy, mdy, ymd = _days(year_c, b, a), _days(year_c, a, b), _days(year_a, b, c)
    # Nobody writes the month first with points.
    day_first = matches(part["mark"], r"\.") & year_last & (date_order is None)
    orders = {
        "dmy": np.where(year_first, ymd, dmy),
        "mdy": np.select([year_first, named_month | day_first], [ymd, dmy], mdy),
        "ymd": np.where(named_month & ~year_first & (date_order is None), dmy, ymd),
    }
    if year_last.any() and date_order is None:
        del orders["ymd"]
    days = orders[date_order] if date_order else _only_order(orders, written, rows, lines)

    hour, minute, second = (_numbers(part[name]) for name in ("hour", "minute", "second"))
    halved = matches(part["half"], ".")
    sound = (minute < 60) & (second < 61) & ~(halved & (hour > 12))
    hour = np.where(halved, hour % 12 + 12 * matches(part["half"], "p"), hour)
    seconds = hour * 3600 + minute * 60 + second
    valid = sound & (seconds <= 86_400) & ~np.isnan(days)  # 24:00 ends a day's last interval.

    zones = pc.index_in(part["zone"], pa.array(["", *_ZONE_HOURS]))
    offset = _numbers(part["zone_hour"]) * 3600 + _numbers(part["zone_minute"]) * 60
    valid &= offset <= 14 * 3600
    offset *= np.where(matches(part["sign"], "-"), -1, 1)
    offset += 3600 * np.array([0, *_ZONE_HOURS.values()])[np.asarray(zones)]
    microseconds = np.where(valid, days, 0).astype(np.int64) * DAY
    microseconds += np.round((seconds - offset) * _SECOND).astype(np.int64)
    zoneless = ~(matches(part["zone"], ".") | matches(part["sign"], "."))

    counts = _numbers(pc.if_else(matches(text, r"^\d+([.,]\d+)?(e\+?\d+)?$"), text, ""))
    serial = (counts >= 20_000) & (counts < 110_000)
    # A day's fraction seldom lands on the second that was typed.
    serial_seconds = np.round((counts[serial] - _SPREADSHEET_DAYS_TO_1970) * 86_400)
    microseconds[serial] = serial_seconds.astype(np.int64) * _SECOND
    for per_second in (1, 1e3, 1e6, 1e9):
        since_1970 = (counts >= 1e8 * per_second) & (counts < 1e10 * per_second)
        microseconds[since_1970] = np.round(counts[since_1970] * (_SECOND / per_second))
        valid |= since_1970
        zoneless &= ~since_1970
    return microseconds, valid | serial, zoneless


def _only_order(
    orders: dict[str, np.ndarray], text: pa.Array, rows: np.ndarray, lines: np.ndarray
) -> np.ndarray:
    """The days under the one order that reads every date that any order can."""
    days = np.nan_to_num(np.array(list(orders.values())), nan=np.inf)
    complete = days[(np.isfinite(days) == np.isfinite(days).any(axis=0)).all(axis=1)]
    rivals = complete if len(complete) else days
    disputed = (rivals != rivals[0]).any(axis=0)
    if disputed.any():
        row = int(np.argmax(disputed[rows]))
        raise InputError(
            f"line {lines[row]} has the date {text[rows[row]].as_py()!r}, and the file does not "
            f"settle which part is the day. Pass --date-order {' or '.join(orders)}."
        )
    return np.where(np.isfinite(rivals[0]), rivals[0], np.nan)
