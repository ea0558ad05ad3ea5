"""Read "Bird", "bird" and "bird." as one value, since people typed them."""

import unicodedata
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc


def unify_spellings(
    table: pa.Table, columns: Mapping[str, Iterable[str]]
) -> tuple[pa.Table, list[str]]:
    """Respell these text columns as in their known values, or else in the commonest way."""
    notes = []
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if name not in columns or column.type != pa.string():
            continue
        counted = pc.value_counts(column.drop_null())
        values = counted.field("values").take(
            pc.array_sort_indices(counted.field("counts"), "descending")
        )
        written, known = values.to_pylist(), set(columns[name])
        usual = {_key(value): unicodedata.normalize("NFC", value) for value in reversed(written)}
        usual |= {_key(value): value for value in sorted(known)}
        respelt = [value if value in known else usual[_key(value)] for value in written]
        if respelt == written:
            continue
        table = table.set_column(index, name, pa.array(respelt).take(pc.index_in(column, values)))
        visible = [
            f"{old!r} as {new!r}"
            for old, new in zip(written, respelt, strict=True)
            if unicodedata.normalize("NFC", old) != new
        ]
        if visible:
            more = f", and {len(visible) - 3} more" if len(visible) > 3 else ""
            notes.append(f"In column {name!r}, read {', '.join(visible[:3])}{more}.")
    return table, notes


def _key(value: str) -> str:
    # In a code of one or two letters, case may be all that there is to tell by.
    plain = unicodedata.normalize("NFKC", value).removesuffix(".")
    return plain.casefold() if len(plain) > 2 else plain
