"""What a command or a call costs, and whether that grows faster than its job needs."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

GRIDWARDEN = sys.executable, "-P", "-m", "gridwarden.cli"
FLAT, LINEAR = "flat", "linear"
# For noise, sorting and colder caches. The next order of growth would take ten.
_ROOM, _FLAT_ROOM, _NOISE = 2, 1.5, 0.2
_CALLING_SECONDS, _MOST_CALLS = 0.4, 500
# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, use = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", use.ru_utime + use.ru_stime, use.ru_maxrss, time.perf_counter() - began)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    """Of one call."""

    seconds: float
    """Of CPU."""
    megabytes: float
    latencies: Sequence[float]
    redis_seconds: float | None = None
    redis_megabytes: float | None = None


class Case(NamedTuple):
    name: str
    unit: str
    sizes: Sequence[int]
    """Small, usual and ten times that; or one, where size means nothing."""
    measure: Callable[[Any, int], Cost]
    """Takes its group's setting, and a size."""
    time: str = LINEAR
    memory: str = LINEAR


def outgrows(sizes: Sequence[int], costs: Sequence[float], need: str, least: float = 0) -> bool:
    """The small size shows the fixed cost, which would hide the growth of the rest."""
    (few, *_, some, many), (small, *_, usual, large) = sizes, costs
    if need == FLAT:
        return large > _FLAT_ROOM * usual + least
    each = max(usual - small, _NOISE * small, least) / (some - few)
    return large > usual + _ROOM * each * (many - some)


def run(command: Sequence[str], **options: Any) -> tuple[Cost, list[bytes]]:
    """From the interpreter's start to its exit, with its lines. It runs again if it compiled."""
    variables = os.environ | options.pop("env", {}) | {"NUMBA_DEBUG_CACHE": "1"}
    launch = [sys.executable, "-IS", "-c", _LAUNCHER, *command]
    for _ in range(2):
        done = subprocess.run(
            launch, stdin=subprocess.DEVNULL, capture_output=True, env=variables, **options
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)}: {(done.stderr or done.stdout).decode()}")
        if b"[cache] data saved" not in done.stdout:
            break
    *lines, figures = (line for line in done.stdout.splitlines() if line[:7] != b"[cache]")
    seconds, kibibytes, latency = map(float, figures.split())
    return Cost(seconds, kibibytes * 1024 / 1e6, [latency]), list(filter(None, lines))


def cpu_seconds(pid: int) -> float:
    """By the process's CPU clock, since /proc counts only hundredths."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def _peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def repeat(call: Callable[[], Any], server: int | None = None, calls: int = 1) -> Cost:
    """At least `calls` times. The cost is a server's, or else what the call adds to ours."""
    pid, latencies = server or os.getpid(), []
    gc.collect()
    gc.freeze()  # or the call would pay for searching what earlier cases left
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts again
    held, before = 0 if server else _peak_megabytes(pid), cpu_seconds(pid)
    deadline = time.perf_counter() + _CALLING_SECONDS
    while len(latencies) < (_MOST_CALLS if time.perf_counter() < deadline else calls):
        began = time.perf_counter()
        call()
        latencies.append(time.perf_counter() - began)
    seconds = (cpu_seconds(pid) - before) / len(latencies)
    return Cost(seconds, max(_peak_megabytes(pid) - held, 0), np.array(latencies))
