"""Runs a processor's slow jobs in another process, so that they delay no batch."""

import asyncio
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from threading import Thread

from gridwarden.agents.processor import Processor


def _follow_the_worker() -> None:
    """End with the worker, even if that is killed, and leave Ctrl-C to it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if worker := multiprocessing.parent_process():
        Thread(target=lambda: (worker.join(), os._exit(0)), daemon=True).start()  # type: ignore[func-returns-value]


def process_pool() -> ProcessPoolExecutor:
    """Its process starts with the first job."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _follow_the_worker)


class SlowJobs:
    def __init__(self, processor: Processor, pool: ProcessPoolExecutor) -> None:
        self._processor, self._pool = processor, pool
        self._started: dict[str, asyncio.Future[str]] = {}

    def start_outstanding(self) -> None:
        outstanding = self._processor.slow_jobs()
        for job_id in self._started.keys() - outstanding.keys():
            self._started.pop(job_id).cancel()
        for job_id, job in outstanding.items():
            if job_id not in self._started:
                self._started[job_id] = asyncio.wrap_future(self._pool.submit(job))

    def take_results(self) -> list[tuple[str, str]]:
        done = [job_id for job_id, job in self._started.items() if job.done()]
        return [(job_id, self._started.pop(job_id).result()) for job_id in done]

    def cancel(self) -> None:
        for job in self._started.values():
            job.cancel()
