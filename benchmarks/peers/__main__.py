"""A worker's CPU, memory and latency beside the same job's on Bytewax, Quix Streams and Faust."""

import argparse
import secrets
import signal
import sys
from collections import Counter
from contextlib import ExitStack
from math import ceil
from operator import itemgetter, ne
from typing import Any

import numpy as np

from benchmarks.meters import REAL_KAFKA
from benchmarks.peers.rig import PEERS_PYTHON, Ours, Peer, Run, Script
from gridwarden.training.meters.traffic import HEALTHY_STEPS

PARTS = "cpu", "latency", "snapshots"
OURS, OUR_JOB = "gridwarden", "gridwarden_meters"
# For each, its title and how many readings take it through a few of its snapshots.
PROCESSORS = {
    OURS: ("Gridwarden, every job", 2_000_000),
    OUR_JOB: ("Gridwarden, the meter job", 2_000_000),
    "bytewax_columns": ("Bytewax, our processor for each partition", 2_000_000),
    "bytewax": ("Bytewax, state for each meter", 1_000_000),
    "quix": ("Quix Streams", 600_000),
    "faust": ("Faust", 100_000),
}
FAULT_SHARE = 0.01
WARM_READINGS = 24_000
LEAST_STEPS = 4
SETTLING_SECONDS, LATENCY_SECONDS, LATENCY_ALERTS = 3, 10, 1500
# A fault lasts eight readings, most are raised and cleared, and a meter rests between them.
READINGS_PER_ALERT, MOST_FAULT_SHARE = 5, 0.5
SNAPSHOT_SECONDS, SNAPSHOT_FAULT_SHARE = 45, 0.005

Alerts = list[dict[str, Any]]


def warm_steps(meters: int) -> int:
    return max(ceil(WARM_READINGS / meters), HEALTHY_STEPS)


def start(stack: ExitStack, script: Script, name: str) -> Run:
    streams = {OURS: "", OUR_JOB: "readings"}
    run = Ours(stack, script, streams[name]) if name in streams else Peer(stack, script, name)
    run.cost(warm_steps(script.meters))
    return run


def check(name: str, theirs: Alerts, ours: Alerts) -> None:
    if not ours:
        sys.exit("There were no alerts to compare.")
    identity = itemgetter("id", "kind", "state", "subject", "time")
    found, wanted = Counter(map(identity, theirs)), Counter(map(identity, ours))
    if found != wanted:
        lacking, extra = list(wanted - found), list(found - wanted)
        sys.exit(
            f"The alerts of {name} are not Gridwarden's. Of {len(ours):,} it lacks "
            f"{len(lacking):,}, such as {lacking[:3]}, "
            f"and adds {len(extra):,}, such as {extra[:3]}."
        )


def percentiles(latencies: np.ndarray) -> str:
    return "{:,} | {:.1f} | {:.1f}".format(len(latencies), *np.percentile(latencies, [50, 99]))


def cpu(names: list[str], meters: int, scale: float, seed: int) -> None:
    print(f"\n{meters:,} meters. CPU in microseconds for each reading.\n")
    print("| Processor | Readings | Alerts, all as ours | CPU | Ratio to ours | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|")
    steps = {name: max(ceil(scale * PROCESSORS[name][1] / meters), LEAST_STEPS) for name in names}
    script, costs = Script(meters, warm_steps(meters) + steps[OURS], seed, FAULT_SHARE), {}
    for name in names:
        with ExitStack() as stack:
            run = start(stack, script, name)
            costs[name], alerts = run.cost(steps[name]), run.alerts()
            if name == OURS:
                ours, behind = alerts, script.positions(alerts)
            check(name, alerts, [ours[at] for at in np.flatnonzero(behind < run.sent)])
            print(
                f"| {PROCESSORS[name][0]} | {steps[name] * meters:,} | {len(alerts):,} "
                f"| {costs[name]:.2f} | {costs[name] / costs[OURS]:.2f} "
                f"| {run.peak_megabytes():.0f} |",
                flush=True,
            )


def latency(names: list[str], meters: int, rates: list[int], seed: int) -> None:
    print(f"\n{meters:,} meters. Milliseconds from sending a reading to receiving its alert.\n")
    print("| Readings a second | Processor | Alerts | p50 | p99 |\n|--:|---|--:|--:|--:|")
    for rate in rates:
        readings = rate * LATENCY_SECONDS
        share = min(READINGS_PER_ALERT * LATENCY_ALERTS / readings, MOST_FAULT_SHARE)
        steps = warm_steps(meters) + ceil((readings + rate * SETTLING_SECONDS) / meters)
        script = Script(meters, steps, seed, share)
        for name in names:
            with ExitStack() as stack:
                run = start(stack, script, name)
                run.offer(rate, SETTLING_SECONDS)
                offered, alerts = run.offer(rate, LATENCY_SECONDS), run.alerts()
                if name == OURS:
                    ours = alerts
                check(name, alerts, ours)
                figures = percentiles(run.latencies(alerts, offered))
                print(f"| {rate:,} | {PROCESSORS[name][0]} | {figures} |", flush=True)


def snapshots(meters: int, rate: int, seed: int) -> None:
    """Two workers in turn, on the same readings."""
    print(f"\n{meters:,} meters, {rate:,} readings a second. Milliseconds from reading to alert.\n")
    print("| Snapshots | Shards that took any | Alerts | p50 | p99 |\n|---|--:|--:|--:|--:|")
    steps = HEALTHY_STEPS + ceil(rate * (SETTLING_SECONDS + SNAPSHOT_SECONDS) / meters)
    script = Script(meters, steps, seed, SNAPSHOT_FAULT_SHARE)
    for title in "With", "Without":
        with ExitStack() as stack:
            run = Ours(stack, script)
            run.cost(HEALTHY_STEPS)
            if title == "Without":
                run.stop_snapshots()
            run.offer(rate, SETTLING_SECONDS)
            before, offered = run.heads("snapshot"), run.offer(rate, SNAPSHOT_SECONDS)
            shards = sum(map(ne, before, run.heads("snapshot")))
            figures = percentiles(run.latencies(run.alerts(), offered))
            print(f"| {title} | {shards} | {figures} |", flush=True)


def main(options: argparse.Namespace) -> None:
    names, parts, seed = [OURS, OUR_JOB, *options.peers], set(options.parts), secrets.randbits(32)
    if options.peers and parts - {"snapshots"} and not PEERS_PYTHON.exists():
        sys.exit(f"{PEERS_PYTHON} is missing; `make bench` installs the peers there.")
    quick = [name for name in names if name != "faust"]  # it would take minutes, or fall behind
    print(f"Seed {seed}.")
    if "cpu" in parts:
        for meters in options.meters:
            cpu(names if meters == options.meters[0] else quick, meters, options.scale, seed)
    if parts - {"cpu"} and not REAL_KAFKA:
        print(
            "\nLatency is measured only on a broker named in GRIDWARDEN_TEST_KAFKA: "
            "the mock does not answer a waiting fetch when a record comes."
        )
        return
    if "latency" in parts:
        for meters in options.meters:
            rates = options.rates if meters == options.meters[0] else options.rates[-1:]
            latency(quick, meters, rates, seed)
    if "snapshots" in parts:
        snapshots(options.fleet, options.rate, seed)


if __name__ == "__main__":
    peers = [name for name in PROCESSORS if name not in (OURS, OUR_JOB)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--meters", type=int, nargs="+", default=[2_000, 100_000])
    parser.add_argument("--scale", type=float, default=1, help="of the number of readings for cpu")
    parser.add_argument("--rates", type=int, nargs="+", default=[1_000, 30_000], help="for latency")
    parser.add_argument("--fleet", type=int, default=1_000_000, help="meters for snapshots")
    parser.add_argument("--rate", type=int, default=210_000, help="readings a second for snapshots")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it clears up
    main(parser.parse_args())
