"""CPU and memory of `gridwarden replay` on large files, against pyarrow reading the clean CSV."""

import argparse
import gzip
import secrets
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from benchmarks.interfaces.costs import GRIDWARDEN, run
from gridwarden.training.meters.traffic import Utility

MEASURED = ("ua", "ub", "uc", "ia", "ib", "ic", "p_kw", "pf")
FAULT_SHARE = 0.001
CLEAN = "CSV"
ORDERS = ("newest first", "meter after meter", "shuffled")
FORMS = (CLEAN, *ORDERS, "gzip", "zstd", "European", "Parquet", "JSON Lines", "long form")


def simulate(meters: int, readings: int, seed: int) -> pa.Table:
    utility, start = Utility(meters, seed, FAULT_SHARE), datetime(2027, 1, 1, tzinfo=UTC)
    times = (start + timedelta(minutes=15 * step) for step in range(readings // meters))
    return pa.concat_tables(
        utility.readings(each).select(["meter_id", "time", *MEASURED]) for each in times
    )


def in_order(table: pa.Table, form: str) -> pa.Table:
    if form == "meter after meter":
        return table.sort_by("meter_id")
    if form == "shuffled":
        return table.take(np.random.default_rng(0).permutation(len(table)))
    return table.take(np.arange(len(table))[::-1]) if form == "newest first" else table


def as_lines(table: pa.Table, form: str) -> Iterator[bytes]:
    european = form == "European"
    names, separator = table.column_names, ";" if european else ","
    if form != "JSON Lines":
        header = ["meter_id", "time", "register", "value"] if form == "long form" else names
        yield f"{separator.join(header)}\n".encode()
    for start in range(0, len(table), 100_000):
        part = table[start : start + 100_000].combine_chunks()
        times = part["time"].chunk(0).cast(pa.timestamp("s")).dictionary_encode()
        spelt = pc.strftime(times.dictionary, "%d.%m.%Y %H:%M" if european else "%FT%TZ")
        cells = [part["meter_id"].chunk(0), spelt.take(times.indices)]
        cells += [part[name].chunk(0).cast(pa.string()) for name in MEASURED]
        if european:
            cells[2:] = [pc.replace_substring(column, ".", ",") for column in cells[2:]]
        if form == "JSON Lines":
            parts = ['{"meter_id": "', cells[0], '", "time": "', cells[1], '"']
            for name, column in zip(MEASURED, cells[2:], strict=True):
                parts += [f', "{name}": ', column.fill_null("null")]
            parts.append("}\n")
        elif form == "long form":
            parts = []
            for name, column in zip(MEASURED, cells[2:], strict=True):
                parts += [cells[0], ",", cells[1], f",{name},", column, "\n"]
        else:
            parts = [*(each for column in cells for each in (separator, column)), "\n"][1:]
        rows = pc.binary_join_element_wise(*parts, "", null_handling="replace")
        yield "".join(rows.to_pylist()).encode()


def write(path: Path, form: str, meters: int, readings: int, seed: int) -> None:
    table = in_order(simulate(meters, readings, seed), form)
    if form == "Parquet":
        pyarrow.parquet.write_table(table, path)
        return
    codec = "zstd" if form == "zstd" else None
    with gzip.open(path, "wb", 1) if form == "gzip" else pa.output_stream(path, codec) as file:
        file.writelines(as_lines(table, form))


def read_with_pyarrow(path: Path) -> float:
    types = {"meter_id": pa.string(), "time": pa.timestamp("us", "UTC")}
    types |= dict.fromkeys(MEASURED, pa.float32())
    start = time.process_time()
    pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False),
        convert_options=pyarrow.csv.ConvertOptions(column_types=types),
    )
    return time.process_time() - start


def replay(path: Path) -> tuple[float, float, list[bytes]]:
    """CPU seconds, peak megabytes and the alerts."""
    cost, alerts = run([*GRIDWARDEN, "replay", "--readings", str(path)])
    return cost.seconds, cost.megabytes, sorted(alerts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.files", description=__doc__)
    parser.add_argument("--readings", type=int, default=10_000_000)
    parser.add_argument("--meters", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3, help="of the clean CSV; the best counts")
    parser.add_argument("--forms", nargs="*", choices=FORMS[1:], default=FORMS[1:])
    options, seed = parser.parse_args(), secrets.randbits(32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "readings"
        write(path, CLEAN, options.meters, options.readings, seed)
        pairs = [(read_with_pyarrow(path), replay(path)) for _ in range(options.repeats)]
        floor, clean = map(min, zip(*pairs, strict=True))
        print(f"Seed {seed}. {options.readings:,} readings of {options.meters:,} meters")
        print(f"pyarrow reads the CSV of {path.stat().st_size / 1e6:.0f} MB in {floor:.2f} s\n")
        print("| Form | CPU, s | To pyarrow | Peak MB | Alerts | As the CSV's |")
        print("|---" * 6 + "|")
        for form in (CLEAN, *options.forms):
            if form != CLEAN:
                write(path, form, options.meters, options.readings, seed)
            seconds, megabytes, alerts = clean if form == CLEAN else replay(path)
            print(
                f"| {form} | {seconds:.1f} | {seconds / floor:.2f} | {megabytes:.0f} | "
                f"{len(alerts):,} | {'yes' if alerts == clean[-1] else 'NO'} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
