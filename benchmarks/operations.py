"""Taking over from a killed worker, overload, and a long run. Needs Linux and a real Kafka."""

import argparse
import json
import operator
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime

import numpy as np

from benchmarks.operations_rig import (
    ARROW,
    FORMS,
    JSON,
    PARTITIONS,
    Rig,
    Worker,
    cpu_seconds,
    megabytes,
    until,
)
from gridwarden.streams.store.leases import workers_key
from gridwarden.training.dispatch import demo

PARTS = "takeover", "overload", "soak"
READING_INTERVAL = 900
FLAT_OUT = 10**9
OVERLOAD_SECONDS, HEAD_START_SECONDS = 20, 4
SOAK_WINDOWS, USUAL_SECONDS = 6, 20
FILLING_RATE = 60_000


def unsaved_records(rig: Rig) -> int:
    """What a successor would have to read again."""
    total = 0
    for number, snapshot in enumerate(rig.heads("snapshot")):
        first = json.loads(snapshot)["next_step"] if snapshot else 0
        entries = rig.redis.zrangebyscore(f"{{{rig.prefix}:meters:{number}}}:journal", first, "inf")
        steps = [json.loads(entry.split(b" ", 1)[1]) for entry in entries]
        total += sum(step[4] - step[3] for step in steps if step[0] == "read")
    return total


def waiting_worker(rig: Rig) -> Worker:
    """One that has started, but is stopped as it first asks for leases, before it has a share."""
    workers = workers_key(rig.prefix)
    known, worker = set(rig.redis.zrange(workers, 0, -1)), rig.start_worker()
    while not (new := set(rig.redis.zrange(workers, 0, -1)) - known):
        time.sleep(0.001)
    worker.send_signal(signal.SIGSTOP)
    rig.redis.zrem(workers, *new)
    rig.redis.hdel(f"{{{rig.prefix}}}:offers", *new)
    return worker


def fill_a_cycle(rig: Rig, rate: int) -> None:
    """Under way, watch one whole cycle of snapshots and wait until nine tenths into the next."""
    most = 0
    for whole in False, True:
        before, most = rig.heads("snapshot"), 0
        while any(map(operator.eq, before, rig.heads("snapshot"))):
            most = max(most, unsaved_records(rig)) if whole else 0
            time.sleep(0.1)
    deadline = time.monotonic() + 2 * most / rate
    until(lambda: unsaved_records(rig) > 0.9 * most or time.monotonic() > deadline)


def kill(rig: Rig, worker: Worker, successor: Worker, title: str) -> None:
    jobs, unsaved = ("meters", "incidents"), unsaved_records(rig)
    worker.kill()
    worker.wait()
    killed, served = time.monotonic(), dict[str, float]()
    cpu = cpu_seconds(successor.pid)
    successor.send_signal(signal.SIGCONT)
    time.sleep(0.1)
    commits = {job: rig.heads("commits", job) for job in jobs}
    progress = rig.heads("progress")
    while len(served) < len(jobs):
        # Taking over is one commit, which moves no offset.
        moved = map(operator.ne, map(_offsets, progress), map(_offsets, rig.heads("progress")))
        if all(moved):
            served.setdefault("meters", time.monotonic() - killed)
        if rig.heads("commits", "incidents") != commits["incidents"]:
            served.setdefault("incidents", time.monotonic() - killed)
        time.sleep(0.02)
    figures = *(served[job] for job in jobs), cpu_seconds(successor.pid) - cpu
    print(f"| {title} | {unsaved:,} | " + " | ".join(f"{each:.1f}" for each in figures) + " |")


def _offsets(progress: bytes) -> dict[str, int]:
    return dict(json.loads(progress)["offsets"])


def takeover(rig: Rig, worker: Worker, high_rate: int) -> Worker:
    print(
        "\n| Readings a second | Read again | Meters served, s | Incidents, s | CPU, s |"
        "\n|--:|--:|--:|--:|--:|"
    )
    usual_rate, successor = max(rig.meters // READING_INTERVAL, 50), waiting_worker(rig)
    with rig.feeding(JSON, high_rate):
        fill_a_cycle(rig, high_rate)
        kill(rig, worker, successor, f"{high_rate:,}")
    rig.catch_up()

    # A cycle at the usual rate is up to an hour, so its readings are sent at a rate at which the
    # seconds of rereading, and not the least age of a snapshot, still decide when one is due.
    worker, successor = successor, waiting_worker(rig)
    with rig.feeding(JSON, FILLING_RATE):
        fill_a_cycle(rig, FILLING_RATE)
    with rig.feeding(JSON, usual_rate):
        time.sleep(3)
        kill(rig, worker, successor, f"{usual_rate:,}")
        before = cpu_seconds(successor.pid)
        time.sleep(USUAL_SECONDS)
        share = (cpu_seconds(successor.pid) - before) / USUAL_SECONDS
    print(
        f"\nAt that rate the worker takes {share:.0%} of a core and {megabytes(successor):.0f} MB, "
        f"and Redis {rig.redis_megabytes():.0f} MB."
    )
    return successor


def answer_seconds(rig: Rig, seconds: float, each_time: Callable[[], None]) -> np.ndarray:
    """From sending a dispatch command to its first answer, for one after another."""
    answers, waits, ends = rig.client.verdicts(timeout=120), [], time.monotonic() + seconds
    while (asked := time.monotonic()) < ends:
        name, tap = secrets.token_hex(6), len(waits) % 5 - 2
        command = {"command_id": name, "grid_id": demo.GRID_ID, "time": datetime.now(UTC)}
        step = {"device": "East transformer", "operation": "tap", "tap": tap}
        rig.client.publish("commands", command | step)
        next(answer for answer in answers if getattr(answer, "command_id", None) == name)
        waits.append(time.monotonic() - asked)
        each_time()
        time.sleep(0.25)
    return np.array(waits)


def overload(rig: Rig, worker: Worker, forms: list[str]) -> None:
    rig.client.publish("topology", demo.grid_change(demo.GRID_FILE, demo.GRID_ID)[0])
    answer_seconds(rig, 5, lambda: None)
    idle = answer_seconds(rig, 5, lambda: None)
    print(f"\nIdle: {megabytes(worker):.0f} MB, and answers in {np.median(idle) * 1e3:.0f} ms.\n")
    print(
        "| Form | Offered a second | Served | Lag, first | Last | MB, first half | Second "
        "| Answer in ms, median | Worst | Dead letters |\n|---" + "|--:" * 9 + "|"
    )
    for form in forms:
        overload_with(rig, worker, form)


def overload_with(rig: Rig, worker: Worker, form: str) -> None:
    """The feed gets a head start, so that there is a backlog even where it is the slower."""
    samples, sent, read = [], rig.sent, rig.read()

    def sample() -> None:
        samples.append((time.monotonic(), rig.sent - sent, rig.read() - read, megabytes(worker)))

    with rig.feeding(form, FLAT_OUT):
        worker.send_signal(signal.SIGSTOP)
        time.sleep(HEAD_START_SECONDS)
        worker.send_signal(signal.SIGCONT)
        time.sleep(1)
        waits = answer_seconds(rig, OVERLOAD_SECONDS, sample) * 1e3
    times, offered, served, memory = np.array(samples).T
    rig.catch_up()
    rates = [np.ptp(count) / np.ptp(times) for count in (offered, served)]
    peaks = [half.max() for half in np.array_split(memory, 2)]
    letters = sum(sum(shard.dead_letters.values()) for shard in rig.shards())
    figures = *rates, *(offered - served)[[0, -1]], *peaks, np.median(waits), waits.max(), letters
    print(f"| {form} | " + " | ".join(f"{figure:,.0f}" for figure in figures) + " |")


def soak(rig: Rig, worker: Worker, rate: int, minutes: float) -> None:
    print(
        "\n| Minutes | Readings a second | Worker's CPU | Worker MB, median | Most "
        "| Redis MB, median | Most | Most lag, s | Alerts so far |\n" + "|--:" * 9 + "|"
    )
    seconds = 60 * minutes / SOAK_WINDOWS
    with rig.feeding(JSON, rate):
        for window in range(SOAK_WINDOWS):
            samples, began = [], time.monotonic()
            read, cpu = rig.read(), cpu_seconds(worker.pid)
            while time.monotonic() - began < seconds:
                lag = max(shard.lag_seconds for shard in rig.shards())
                samples.append((megabytes(worker), rig.redis_megabytes(), lag))
                time.sleep(0.5)
            middle, most = np.median(samples, axis=0), np.max(samples, axis=0)
            print(
                f"| {window * seconds / 60:g} to {(window + 1) * seconds / 60:g} "
                f"| {(rig.read() - read) / seconds:,.0f} "
                f"| {(cpu_seconds(worker.pid) - cpu) / seconds:.0%} "
                f"| {middle[0]:.0f} | {most[0]:.0f} | {middle[1]:.0f} | {most[1]:.0f} "
                f"| {most[2]:.1f} | {sum(shard.alerts for shard in rig.shards()):,} |"
            )


def main(kafka: str, options: argparse.Namespace) -> None:
    seed = secrets.randbits(32)
    print(f"Seed {seed}; {options.meters:,} meters in {PARTITIONS} shards.")
    with ExitStack() as stack:
        rig = Rig(stack, kafka, options.meters, seed)
        worker = rig.start_worker()
        rig.catch_up()
        print(f"Starting and registering took the worker {cpu_seconds(worker.pid):.0f} s of CPU.")
        with rig.feeding(ARROW, FLAT_OUT):
            until(lambda: rig.sent > 3 * options.meters)
        rig.catch_up()
        if "takeover" in options.parts:
            worker = takeover(rig, worker, options.rate)
            rig.catch_up()
        if "overload" in options.parts:
            overload(rig, worker, options.forms)
        if "soak" in options.parts:
            soak(rig, worker, options.rate, options.minutes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--meters", type=int, default=1_000_000)
    parser.add_argument("--rate", type=int, default=210_000, help="half of the peak, in JSON")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS, help="of the overload")
    parser.add_argument("--minutes", type=float, default=30, help="of the soak")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    if cluster := os.environ.get("GRIDWARDEN_TEST_KAFKA"):
        main(cluster, arguments)
    else:
        print("Skipped: the mock broker holds no backlog. Name a cluster in GRIDWARDEN_TEST_KAFKA.")
