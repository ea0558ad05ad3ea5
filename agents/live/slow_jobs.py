"""Runs a processor's slow jobs in other processes, so that they delay no batch."""

import asyncio
import multiprocessing
import os
import signal
from collections import Counter
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from threading import Thread

from gridwarden.agents.processor import BACKGROUND, Processor
from gridwarden.streams.outages import log

_BACKGROUND_NICENESS = 10
_ATTEMPTS = 3


def _follow_the_worker(background: bool) -> None:
    """End with the worker, even if that is killed, and leave Ctrl-C to it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_BACKGROUND_NICENESS if background else 0)
    if worker := multiprocessing.parent_process():
        Thread(target=lambda: (worker.join(), os._exit(0)), daemon=True).start()  # type: ignore[func-returns-value]


class Pools:
    """One process for jobs that someone waits for, and one for the rest. Each starts on demand."""

    def __init__(self) -> None:
        self._pools: dict[bool, ProcessPoolExecutor] = {}

    def submit(self, job: Callable[[], str], background: bool) -> Future[str]:
        try:
            return self._pools[background].submit(job)
        except (KeyError, BrokenExecutor):
            context = multiprocessing.get_context("spawn")
            pool = ProcessPoolExecutor(1, context, _follow_the_worker, (background,))
            self._pools[background] = pool
            return pool.submit(job)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
        # Or leaving would wait for a running job, whose result nobody will take.
        for process in multiprocessing.active_children():
            process.kill()


class SlowJobs:
    def __init__(self, processor: Processor, pools: Pools, wake: Callable[..., None]) -> None:
        self._processor, self._pools, self._wake = processor, pools, wake
        self._started: dict[str, asyncio.Future[str]] = {}
        self._failures: Counter[str] = Counter()

    def start_outstanding(self) -> None:
        outstanding = self._processor.slow_jobs()
        for job_id in self._started.keys() - outstanding.keys():
            self._started.pop(job_id).cancel()
        for job_id, job in outstanding.items():
            if job_id not in self._started and self._failures[job_id] < _ATTEMPTS:
                started = self._pools.submit(job, job_id.startswith(BACKGROUND))
                self._started[job_id] = asyncio.wrap_future(started)
                self._started[job_id].add_done_callback(self._wake)

    def take_results(self) -> list[tuple[str, str]]:
        done = {job_id: job for job_id, job in self._started.items() if job.done()}
        failed = {job_id: error for job_id, job in done.items() if (error := job.exception())}
        for job_id in done:
            del self._started[job_id]
        for job_id, error in failed.items():
            self._failures[job_id] += 1
            log.error("The slow job %s failed.", job_id, exc_info=error)
        if failed:
            self.start_outstanding()
        return [(job_id, job.result()) for job_id, job in done.items() if job_id not in failed]

    def cancel(self) -> None:
        for job in self._started.values():
            job.cancel()
