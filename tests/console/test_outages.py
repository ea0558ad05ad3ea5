import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from redis import Redis

from gridwarden.cli.stack import local_redis, running
from tests.console.site import READING, Site, alert, news
from tests.live.service import eventually

BROKER = """
import signal
from gridwarden.cli.stack import mock_kafka
with mock_kafka() as address:
    print(address, flush=True)
    signal.pause()
"""


@contextmanager
def frozen(pid):
    """Worse than a dead server, which at least refuses at once."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    with ExitStack() as stack:
        broker = stack.enter_context(
            running([sys.executable, "-c", BROKER], stdout=subprocess.PIPE)
        )
        kafka, redis = broker.stdout.readline().decode().strip(), stack.enter_context(local_redis())
        site = Site(stack, tmp_path_factory.mktemp("outages"), kafka=kafka, redis=redis)
        yield site, broker.pid, Redis.from_url(redis).info()["process_id"]


def publish(site):
    return site.http.post("/api/readings", json=[READING])


def test_nothing_is_accepted_while_kafka_is_away(parts):
    site, broker, _ = parts
    assert publish(site).status_code == 202
    with frozen(broker):
        answer = publish(site)
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "2")
        eventually(lambda: site.http.get("/readyz").status_code == 503)
        assert site.http.post("/api/assess", json={"grid_id": "g"}).status_code == 503
        assert "gridwarden_kafka_up 0.0" in site.http.get("/metrics").text
        assert site.http.get("/api/alerts").status_code == 200
        assert site.http.get("/healthz").status_code == 200
    eventually(lambda: publish(site).status_code == 202)


def test_subscribers_are_told_while_redis_is_away_and_go_on_afterwards(parts):
    site, _, redis = parts
    with site.events() as events:
        with frozen(redis):
            assert site.http.get("/api/incidents").status_code == 503
            eventually(lambda: "Redis does not answer." in next(events)[2]["problems"])
            assert site.http.get("/readyz").status_code == 503
            assert "gridwarden_workers 0" not in site.http.get("/metrics").text
            assert publish(site).status_code == 202
        site.store(alert("M-1"))
        while (event := news(events, 1)[0])[0] == "reset":
            pass
        assert event[2]["subject"] == "M-1"
    assert "traceback" not in site.log.read_text()
