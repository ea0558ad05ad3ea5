"""Dates and times in their usual spellings."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import TIMESTAMP
from gridwarden.events.errors import InputError
from gridwarden.streams.files.sheet import Sheet, as_text, distinct, is_dated, is_text, matches

DATE_ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = "jan f[eé][bv] mar|mär|mrz a[pv]r ma[yi] jui?n jui?l aug|ao[uû] sep o[ck]t nov d[eé][cz]"
# Each of these names several zones, or has a winter time that does.
_UNCLEAR_ZONES = r"(?i) (C[SD]T|IST|BST|A[SD]T)$"
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2}
_ZONE_HOURS |= {"eest": 3, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONE_HOURS |= {"mez": 1, "mesz": 2}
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


def has_clocks(time: pa.ChunkedArray) -> bool:
    """Whether a column has times of day without dates."""
    if is_dated(time):
        return False
    return bool(
        matches(
            distinct(as_text(time))[0], rf"(?i)^([上下]午 ?)?{_CLOCK}( uhr| [a-z]{{2}}t)?$"
        ).any()
    )


def with_date(date: pa.ChunkedArray, clock: pa.ChunkedArray) -> pa.ChunkedArray:
    days, rows = distinct(as_text(date))
    serial = matches(days, r"^\d{5}$")
    if serial.any():
        counts = pc.if_else(serial, days, None).cast(pa.int64())
        since_1970 = pc.subtract(counts, _SPREADSHEET_DAYS_TO_1970).cast(pa.int32())
        days = pc.coalesce(since_1970.cast(pa.date32()).cast(pa.string()), days)
    days = pc.replace_substring_regex(days, r"[T ]0?0:00(:00(\.0+)?)?$", "")
    days = pc.if_else(pc.equal(days, ""), None, days)
    return pc.binary_join_element_wise(days.take(rows), as_text(clock), " ")


def looks_like_times(column: pa.ChunkedArray) -> bool:
    """Whether a column starts with dates, rather than numbers or labels such as 1.2.3."""
    text = _in_digits(distinct(column.drop_null().slice(0, 100))[0])[0]
    dated = matches(text, _STAMP) & matches(text, r"\d{4}|:|^\d\d?/\d\d?/\d\d$")
    return bool(2 * dated.sum() > len(text))


def read_times(
    column: pa.ChunkedArray, sheet: Sheet, date_order: str | None, name: str, zoned: bool = False
) -> Times:
    """`zoned` says that the zone is known, so that an unclear name of it can be dropped."""
    if is_dated(column):
        naive = getattr(column.type, "tz", None) is None
        return Times(column.cast(TIMESTAMP, safe=False), np.full(len(column), naive))
    if is_text(column):
        for kind in (TIMESTAMP, pa.timestamp("us")):
            try:
                column.slice(0, 1).cast(kind)  # A cast that fails still tries every row.
                return read_times(column.cast(kind), sheet, date_order, name)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                continue
    text, indices = distinct(as_text(column))
    rows = np.asarray(indices)
    for row in [] if zoned else np.flatnonzero(matches(text, _UNCLEAR_ZONES)[rows])[:1]:
        raise InputError(
            f"line {sheet.lines[row]} has the time {text[rows[row]].as_py()!r}, whose zone could "
            "be one of several. Name it as in --timezone America/Chicago."
        )
    text = pc.replace_substring_regex(text, _UNCLEAR_ZONES, "")
    microseconds, valid, zoneless = _from_text(
        text, date_order, partial(_only_order, sheet, name, text, rows)
    )
    values = pa.array(microseconds, TIMESTAMP, mask=~valid).take(indices)
    return Times(pa.chunked_array([values]), zoneless[rows])


def _in_digits(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Respell 20240131 and 31 Jan 2024, and mark those that named their month."""
    text = pc.utf8_lower(text)
    for pattern, replacement in (
        (r"^((mon|tue|wed|thu|fri|sat|sun)[a-z]*|mo|di|mi|do|fr|sa|so)\.?,? | uhr$", ""),
        (r" ?上午 ?([\d:]+)$", r" \1 am"),
        (r" ?下午 ?([\d:]+)$", r" \1 pm"),
        (r"^((?:19|20)\d\d)([01]\d)([0-3]\d)[t _]?(\d\d)(\d\d)(\d\d)?(z?)$", r"\1-\2-\3 \4:\5\6\7"),
        (r"^((?:19|20)\d\d)([01]\d)([0-3]\d)($|[t ])", r"\1-\2-\3\4"),
        (r"^([a-zä]{3,})\.? (\d\d?)(?:st|nd|rd|th)?,? ", r"\2 \1 "),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    named = matches(text, r"^\d+\.?[-/ ]?[a-zäéû]{3}")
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
    written: pa.Array,
    date_order: str | None,
    only_order: Callable[[dict[str, np.ndarray]], np.ndarray],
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
    days = orders[date_order] if date_order else only_order(orders)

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
    sheet: Sheet, name: str, text: pa.Array, rows: np.ndarray, orders: dict[str, np.ndarray]
) -> np.ndarray:
    """The days under the one order that reads every date that any order can."""
    conventions, topic = sheet.conventions, ("dates", name)
    days = {order: np.nan_to_num(each, nan=np.inf) for order, each in orders.items()}
    readable = np.isfinite(list(days.values())).any(axis=0)
    absent = conventions.seen((topic, "absent"), set(DATE_ORDERS) - orders.keys())
    failed = conventions.seen(topic, [o for o in days if np.isinf(days[o][readable]).any()])
    matters = False
    for pair in combinations(days, 2):
        if (disputed := days[pair[0]] != days[pair[1]]).any():
            matters, row = True, int(np.argmax(disputed[rows]))
            conventions.example((topic, pair), (sheet.lines[row], text[rows[row]].as_py()))
    possible = [order for order in DATE_ORDERS if order not in absent]
    rivals = [order for order in possible if order not in failed] or possible
    disputes = [conventions.example((topic, pair)) for pair in combinations(rivals, 2)]
    line, date = min(filter(None, disputes), default=(0, ""))
    doubt = (
        f"line {line} has the date {date!r}, and the file does not settle which part is the day. "
        f"Pass --date-order {' or '.join(possible)}."
    )
    conventions.doubt(topic, doubt if date else None)
    return orders[conventions.choose(topic, rivals[0], matters)]
