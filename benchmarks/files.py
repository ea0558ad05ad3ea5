"""CPU and memory of `gridwarden replay` on large files, against pyarrow reading the clean CSV."""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

MEASURED = ("ua", "ub", "uc", "ia", "ib", "ic", "p_kw", "pf")
FAULT_SHARE = 0.001
CLEAN = "CSV"
ORDERS = ("newest first", "meter after meter", "shuffled")
FORMS = (CLEAN, *ORDERS, "gzip", "zstd", "European", "Parquet", "JSON Lines", "long form")


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    alerts: list[bytes]


def simulate(meters: int, readings: int) -> pa.Table:
    from gridwarden.training.meters.traffic import Utility

    utility, start = Utility(meters, 0, FAULT_SHARE), datetime(2027, 1, 1, tzinfo=UTC)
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


def write(path: Path, form: str, meters: int, readings: int) -> None:
    table = in_order(simulate(meters, readings), form)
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


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A child's peak memory starts from its parent's, so this process stays small."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def replay(path: Path) -> Cost:
    """The whole command, from the interpreter's start to its exit."""
    command = [sys.executable, "-m", "gridwarden.cli", "replay", "--readings", str(path)]
    with tempfile.TemporaryFile() as alerts:
        process = subprocess.Popen(command, stdout=alerts, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        alerts.seek(0)
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Cost(usage.ru_utime + usage.ru_stime, megabytes, sorted(alerts))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.files", description=__doc__)
    parser.add_argument("--readings", type=int, default=10_000_000)
    parser.add_argument("--meters", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3, help="of the clean CSV; the best counts")
    parser.add_argument("--forms", nargs="*", choices=FORMS[1:], default=FORMS[1:])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "readings"
        apart(write, path, CLEAN, options.meters, options.readings // 10)
        replay(path)  # Fills numba's cache.
        tenth = replay(path)
        apart(write, path, CLEAN, options.meters, options.readings)
        pairs = [(apart(read_with_pyarrow, path), replay(path)) for _ in range(options.repeats)]
        floor, clean = map(min, zip(*pairs, strict=True))
        print(f"{options.readings:,} readings of {options.meters:,} meters")
        print(f"pyarrow reads the CSV of {path.stat().st_size / 1e6:.0f} MB in {floor:.2f} s")
        print(f"a tenth of the readings take {tenth.seconds:.2f} s and {tenth.megabytes:.0f} MB\n")
        print("| Form | CPU, s | To pyarrow | Peak MB | To a tenth | Alerts | As the CSV's |")
        print("|---" * 7 + "|")
        for form in (CLEAN, *options.forms):
            if form != CLEAN:
                apart(write, path, form, options.meters, options.readings)
            seconds, megabytes, alerts = clean if form == CLEAN else replay(path)
            print(
                f"| {form} | {seconds:.1f} | {seconds / floor:.2f} | {megabytes:.0f} | "
                f"{megabytes / tenth.megabytes:.2f} | {len(alerts):,} | "
                f"{'yes' if alerts == clean.alerts else 'NO'} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
