"""Find the separator and the column names among a file's first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, zip_longest
from typing import NamedTuple

from gridwarden.events.errors import InputError
from gridwarden.streams.files.names import Vocabulary
from gridwarden.streams.files.spellings import DATE
from gridwarden.streams.files.units import UNITS

_VALUE = re.compile(r"[-+]?\d[\d\s.,:/TZ+-]*")
_UNIT = re.compile(
    rf"[(\[].*[)\]]|[-%]|°.?|{'|'.join(UNITS)}|k?(wh|va|var|varh|hz|g|m|pa)|ppm|rpm|utc"
    r"|units?|s|[ymdh]{2,4}[-/.:].*",
    re.IGNORECASE,
)


class Header(NamedTuple):
    separator: str
    names: list[str]
    first_line: int
    last_line: int
    width: int
    """How many cells the rows below have."""


def find_header(lines: list[str], separators: str, vocabulary: Vocabulary | None) -> Header:
    try:
        found = [_header_with(separator, lines, vocabulary) for separator in separators]
    except csv.Error as error:
        raise InputError(f"is not a table: {error}") from error
    return max(found, key=lambda candidate: candidate[0])[1]


def _header_with(
    separator: str, lines: list[str], vocabulary: Vocabulary | None
) -> tuple[tuple[int, ...], Header]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, spans, end = [], [], 0
    for row in reader:
        if any(cell.strip() for cell in row):
            rows.append([" ".join(cell.split()) for cell in row])
            spans.append((end + 1, reader.line_num))
        end = reader.line_num
    if not rows:
        raise InputError("is empty.")
    # Rows that differ only in their numbers are alike, and need only one look.
    shapes = [re.sub(r"\d[-+\d.,;\n]*", "0", "\n".join(row)) for row in rows]
    firsts = dict(zip(reversed(shapes), reversed(rows), strict=True))
    scores = {shape: _known(row, vocabulary) for shape, row in firsts.items()}
    known = [scores[shape] for shape in shapes]
    index = known.index(max(known)) if any(known) else _fullest_above_data(rows)
    names, (first, last), below = rows[index], spans[index], index + 1
    # Merged cells: "Voltage" above "A", "B" and "C".
    for top in range(max(index - 1, 0), min(index + 1, len(rows) - 1)):
        merged = _merge(rows[top], rows[top + 1])
        if not _has_values(rows[top + 1]) and _known(merged, vocabulary) > _known(
            names, vocabulary
        ):
            names, first, last, below = merged, spans[top][0], spans[top + 1][1], top + 2
    if below < len(rows) and _holds_units(rows[below], rows[below + 1 :]):
        if vocabulary:
            units = zip_longest(names, rows[below][: len(names)], fillvalue="")
            names = [vocabulary.with_unit(name, unit.strip("()[]-")) for name, unit in units]
        last, below = spans[below][1], below + 1
    named = len(_without_blank_end(names))
    # A separator may end the header alone, or the rows alone.
    widths = Counter(
        len(row)
        for row in rows[below:]
        if len(row) >= named and len(_without_blank_end(row)) <= len(names)
    )
    width, fitting = widths.most_common(1)[0] if widths else (len(names), 0)
    score = (known[index], named > 1 and not _has_values(names), named > 1, fitting, named)
    return score, Header(separator, (names + [""] * width)[:width], first, last, width)


def _known(row: list[str], vocabulary: Vocabulary | None) -> int:
    """How much a row looks like a header. Units alone can name fields, but never a time."""
    fields = vocabulary.recognise(row) if vocabulary else set()
    return len(fields) * (3 if fields & {"time", DATE} else 1)


def _without_blank_end(row: list[str]) -> list[str]:
    return row[: max((at + 1 for at, cell in enumerate(row) if cell), default=0)]


def _has_values(row: list[str]) -> bool:
    return any(_VALUE.fullmatch(cell) for cell in row)


def _fullest_above_data(rows: list[list[str]]) -> int:
    filled = [sum(map(bool, row)) for row in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    data = (at for at, row in enumerate(rows) if filled[at] >= usual and _has_values(row))
    start = next(data, len(rows))
    # Names may be numbers themselves, such as years.
    if not start or 2 * max(filled[:start]) < usual:
        return start
    return max(range(start), key=lambda at: len(set(rows[at]) - {""}))


def _merge(groups: list[str], names: list[str]) -> list[str]:
    padded = groups + [""] * (len(names) - len(groups))
    spread: Iterable[str] = accumulate(padded, lambda left, own: own or left)
    return [
        f"{group} {name}".strip() if name else own
        for group, own, name in zip_longest(spread, groups, names, fillvalue="")
    ]


def _holds_units(row: list[str], below: list[list[str]]) -> bool:
    if not "".join(row).strip("-"):
        return True
    units = [at for at, cell in enumerate(row) if _UNIT.fullmatch(cell) and cell != "-"]
    above_numbers = any(_has_values(data[at : at + 1]) for data in below[:5] for at in units)
    dated = any(_has_values([cell]) and len(cell) > 7 for data in below[:1] for cell in data)
    mostly_units = 2 * len(units) > sum(cell not in ("", "-") for cell in row)
    digits = any(re.match(r"[-+]?\d", cell) for cell in row)
    return above_numbers and not digits and (dated or mostly_units)
