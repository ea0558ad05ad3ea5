"""The console over HTTP: queries by the size of the store, and stalled subscribers."""

import argparse
import asyncio
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

import httpx
import numpy as np
import psutil

from benchmarks.meters import PARTITIONS
from gridwarden.cli.stack import local_console, local_redis, mock_kafka
from gridwarden.events.incidents import Incident
from gridwarden.events.outputs import Alert
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.history import History

FEW, ROUNDS, PAGE_LOADS = 1000, 100, 15
SUBSCRIBERS, BATCHES, BATCH, BATCH_SECONDS = 100, 100, 100, 0.1
PARTS = ("queries", "subscribers")
_NOW = datetime.now(UTC)
_RARE = {"kind": "lost_neutral", "severity": "critical", "subject": "M-rare"}


class Site:
    """A console with a Redis of its own."""

    def __init__(self, stack: ExitStack, kafka: str, prefix: str = "bench") -> None:
        self.settings: dict[str, Any] = {"kafka": kafka, "prefix": prefix}
        self.settings |= {"redis": stack.enter_context(local_redis()), "log_level": "error"}
        self.settings |= {"partitions": PARTITIONS}
        before = set(psutil.Process().children())
        self.url = stack.enter_context(local_console(self.settings))
        (self.process,) = set(psutil.Process().children()) - before
        self.http = stack.enter_context(httpx.Client(base_url=self.url, timeout=120))

    def get(self, path: str, **query: Any) -> httpx.Response:
        return self.http.get(f"/api/{path}", params=query).raise_for_status()

    async def store(self, items: Iterator[Alert | Incident]) -> None:
        settings = Settings(**self.settings)
        async with connect(settings) as redis:
            while some := list(islice(items, 1000)):
                await History(redis, settings).add(some)


def _ago(seconds: float) -> datetime:
    return _NOW - timedelta(seconds=seconds)


def _alert(number: int, **fields: Any) -> Alert:
    usual = {"source": "meter", "kind": "supply_loss", "state": "raised", "severity": "high"}
    return Alert.of(
        time=_ago(number),
        onset=_ago(number),
        confidence=1,
        evidence={"summary": "no supply on any phase", "feeder": f"F-{number // 100 % 400}"},
        model={"name": "meter", "version": "1"},
        topology_version=0,
        **usual | {"subject": f"M-{number}"} | fields,
    )


def _history(count: int) -> Iterator[Alert | Incident]:
    """An alert a second and an incident for each hundred. The rare ones are the oldest of all."""
    for number in reversed(range(count)):
        yield _alert(number, **_RARE if number >= count - 100 else {})
        if number % 100 == 0:
            feeder, recent = f"F-{number // 100 % 400}", number < FEW
            yield Incident(
                id=f"I-{number}",
                revision=1,
                time=_ago(number),
                title=f"Supply lost on {feeder}",
                source="meter",
                kind="supply_loss",
                kinds={"supply_loss": 100},
                priority="high",
                state="unacknowledged" if recent else "closed",
                active=recent,
                onset=_ago(number + 99),
                last_onset=_ago(number),
                location={"level": "feeder", "name": feeder},
                circuits=[feeder],
                affected=100,
                still_affected=100 * recent,
            )


def _queries(site: Site, count: int) -> dict[str, Callable[[], Any]]:
    """Each gives as many items from either store."""
    alerts = partial(site.get, "alerts")
    cursor = alerts(until=_ago(count * 0.7).isoformat()).json()["next"]
    return {
        "Newest 100 alerts": alerts,
        "A rare kind": partial(alerts, kind=_RARE["kind"]),
        "One meter": partial(alerts, subject=_RARE["subject"]),
        "A time range": partial(alerts, until=_ago(count / 2).isoformat(), severity="high"),
        "A page deep in the list": partial(alerts, cursor=cursor),
        "An incident's alerts": partial(site.get, "incidents/I-0/alerts"),
        "Open incidents": partial(site.get, "incidents", state="unacknowledged"),
        "Counts of incidents": partial(site.get, "incident-counts"),
    }


def _open_page(page: Any, url: str) -> None:
    page.goto(url)
    page.wait_for_function("() => !!document.querySelector('.headline h2')")


def _compare(name: str, calls: list[Callable[[], Any]], rounds: int) -> None:
    """In turns, so that both meet the same load on the machine."""
    seconds = np.zeros((rounds, len(calls)))
    for at in np.ndindex(seconds.shape):
        began = time.perf_counter()
        calls[at[1]]()
        seconds[at] = time.perf_counter() - began
    few, many = np.median(seconds, axis=0) * 1000
    print(f"| {name} | {few:.1f} | {many:.1f} | {many / few:.2f} |", flush=True)


def queries(stack: ExitStack, kafka: str, many: int) -> None:
    sites = {count: Site(stack, kafka) for count in (FEW, many)}
    for count, site in sites.items():
        asyncio.run(site.store(_history(count)))
    print(f"| Median, ms | {FEW:,} alerts | {many:,} alerts | Ratio |\n|---|--:|--:|--:|")
    small, large = (_queries(site, count) for count, site in sites.items())
    for name in small:
        sizes = {len(each[name]().json().get("items", ())) for each in (small, large)}
        assert len(sizes) == 1, f"{name} gave {sizes} items"
        _compare(name, [small[name], large[name]], ROUNDS)
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        return print("\nThe page was not timed, because no Chromium is on the path.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        loads = [partial(_open_page, browser.new_page(), site.url) for site in sites.values()]
        _compare("The page in Chromium, until it shows an incident", loads, PAGE_LOADS)


async def _delays(site: Site, first: int) -> np.ndarray:
    """Milliseconds from storing each batch of alerts until a subscriber has its last."""
    settings, delays = Settings(**site.settings), []
    async with (
        connect(settings) as redis,
        httpx.AsyncClient(timeout=60) as http,
        http.stream("GET", f"{site.url}/api/events") as answer,
    ):
        lines, rng = answer.aiter_lines(), np.random.default_rng(0)
        for start in range(first, first + BATCHES * BATCH, BATCH):
            batch = [_alert(number) for number in range(start, start + BATCH)]
            await asyncio.sleep(rng.uniform(0, BATCH_SECONDS))
            await History(redis, settings).add(batch)
            began = time.perf_counter()
            while batch[-1].id not in await anext(lines):
                pass
            delays.append(time.perf_counter() - began)
    return np.array(delays) * 1000


def subscribers(stack: ExitStack, kafka: str, _: int) -> None:
    site = Site(stack, kafka)
    start = site.get("alerts").json()["position"]
    # More than the sockets' buffers hold, so that a subscriber from the start stalls at once.
    asyncio.run(site.store(_history(20_000)))
    print("| Stalled subscribers | Delay, median ms | p95 | Query, ms | Console's MB |")
    print("|--:|--:|--:|--:|--:|")
    for turn, stalled in enumerate((0, 1, SUBSCRIBERS), 1):
        with ExitStack() as connections:
            for _ in range(stalled):
                address = "127.0.0.1", site.http.base_url.port
                connections.enter_context(socket.create_connection(address)).sendall(
                    f"GET /api/events?after={start} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
                )
            while site.process.cpu_percent(0.5) > 10:
                pass
            median, high = np.percentile(asyncio.run(_delays(site, turn * 10**6)), [50, 95])
            query = np.median([site.get("alerts").elapsed.total_seconds() for _ in range(ROUNDS)])
            assert f"subscribers {stalled}.0" in site.http.get("/metrics").text
            memory = site.process.memory_info().rss / 1e6
            print(f"| {stalled} | {median:.0f} | {high:.0f} | {query * 1000:.1f} | {memory:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--size", type=int, default=1_000_000, help="alerts")
    arguments = parser.parse_args()
    for part in (queries, subscribers):
        if part.__name__ in arguments.parts:
            with ExitStack() as stack:
                part(stack, stack.enter_context(mock_kafka()), arguments.size)
            print()
