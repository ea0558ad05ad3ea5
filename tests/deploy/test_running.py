"""The Compose file's own commands and settings, as plain processes.

Only addresses and paths are changed, and Prometheus's pace. Kafka is the mock, or the cluster in
GRIDWARDEN_TEST_KAFKA. Grafana does not run, but its queries do.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml
from redis import AuthenticationError, Redis

from gridwarden.cli.redis_server import redis_server
from gridwarden.cli.stack import free_port, mock_kafka, running

# The first start compiles the kernels.
PATIENCE = 240
AFTER_A_DRIFT_ONLY = "gridwarden_model_drift_timestamp_seconds"


class Machine:
    def __init__(self, stack, project, prometheus):
        self._stack, self.folder, self.processes = stack, project.folder, {}
        self.passwords, self.services = project.make_passwords(), project.services()
        self.ports = {port: str(free_port()) for port in ("6379", "8080", "8081", "9090")}
        kafka = os.environ.get("GRIDWARDEN_TEST_KAFKA") or stack.enter_context(mock_kafka())
        self._places = self.ports | {
            "kafka:19092": kafka,
            **dict.fromkeys(["0.0.0.0", "redis(?=:6)", "console(?=:8)"], "127.0.0.1"),
            "/etc/prometheus": str(self.folder / "deploy/prometheus"),
            "(?<==)/prometheus": str(self.folder / "data"),
            "/run/secrets": str(self.folder),
        }
        self._entrypoints = {"redis": [], "prometheus": [prometheus]}
        folders = Path(sys.executable).parent, Path(redis_server()).parent, os.environ["PATH"]
        self._variables = {
            "PATH": os.pathsep.join(map(str, folders)),
            "GRIDWARDEN_PREFIX": f"test-{secrets.token_hex(4)}",
        }

    def local(self, text):
        places = list(self._places.items())
        pattern = "|".join(rf"(?<!\w)({old})\b" for old, _ in places)
        return re.sub(pattern, lambda found: places[found.lastindex - 1][1], text)

    def environment(self, name):
        own = self.services[name].get("environment", {})
        return self._variables | {key: self.local(value) for key, value in own.items()}

    def start(self, name, *extra):
        command = [*self._entrypoints.get(name, ["gridwarden"])]
        command += map(self.local, self.services[name]["command"])
        process = running([*command, *extra], cwd=self.folder, env=self.environment(name))
        self.processes[name] = self._stack.enter_context(process)

    def is_healthy(self, name):
        _, *check = map(self.local, self.services[name]["healthcheck"]["test"])
        return not subprocess.run(check, env=self.environment(name), capture_output=True).returncode

    def until_none(self, missing):
        deadline = time.monotonic() + PATIENCE
        while left := missing():
            assert not [name for name, each in self.processes.items() if each.poll() is not None]
            assert time.monotonic() < deadline, left
            time.sleep(1)

    def wait_for(self, *names):
        self.until_none(lambda: [name for name in names if not self.is_healthy(name)])

    def get(self, port, path, **options):
        return httpx.get(f"http://127.0.0.1:{self.ports[port]}{path}", timeout=30, **options)

    def query(self, expression):
        answer = self.get("9090", "/api/v1/query", params={"query": expression}).json()
        assert answer["status"] == "success", (expression, answer)
        return answer["data"]["result"]


@pytest.fixture
def machine(project, prometheus):
    with ExitStack() as stack:
        yield Machine(stack, project, prometheus)


def start_prometheus(machine):
    path = machine.folder / "deploy/prometheus/prometheus.yml"
    settings = yaml.safe_load(machine.local(path.read_text()))
    settings["global"] = dict.fromkeys(settings["global"], "1s")
    workers = settings["scrape_configs"][1]
    (lookup,) = workers.pop("dns_sd_configs")
    assert lookup["names"] == ["worker"]
    workers["static_configs"] = [{"targets": [f"127.0.0.1:{lookup['port']}"]}]
    path.write_text(yaml.safe_dump(settings))
    (machine.folder / "prometheus_token").write_text(machine.passwords["PROMETHEUS_TOKEN"])
    machine.start("prometheus")


def test_the_services_run_and_give_what_the_rules_and_the_dashboard_ask_for(machine):
    machine.start("redis", "--bind", "127.0.0.1", "--port", machine.ports["6379"])
    start_prometheus(machine)
    machine.wait_for("redis")
    machine.start("worker")
    machine.start("console")
    machine.wait_for("worker")
    machine.start("traffic")
    machine.wait_for("console", "prometheus")

    with Redis("127.0.0.1", machine.ports["6379"]) as redis, pytest.raises(AuthenticationError):
        redis.ping()
    with Redis.from_url(machine.environment("worker")["GRIDWARDEN_REDIS"]) as redis:
        info = redis.info()
        assert (info["aof_enabled"], info["maxmemory_policy"]) == (1, "noeviction")
    assert machine.get("8080", "/api/alerts").status_code == 401

    deploy = machine.folder / "deploy"
    panels = json.loads((deploy / "grafana/dashboards/gridwarden.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries = [query.replace("$__rate_interval", "1m") for query in queries]
    rules = (deploy / "prometheus/rules.yml").read_text()
    metrics = set(re.findall(r"\bgridwarden_\w+", rules)) - {AFTER_A_DRIFT_ONLY}
    metrics.add('gridwarden_latency_seconds_bucket{processor="dispatch"}')
    machine.until_none(lambda: [each for each in [*metrics, *queries] if not machine.query(each)])

    operator = {"headers": {"Authorization": f"Bearer {machine.passwords['OPERATOR_TOKEN']}"}}
    assert f"# TYPE {AFTER_A_DRIFT_ONLY} " in machine.get("8080", "/metrics", **operator).text
    assert machine.get("8080", "/api/alerts?source=meter", **operator).json()["items"]
    groups = machine.get("9090", "/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}

    for name in ("traffic", "worker"):
        machine.processes[name].terminate()
        assert machine.processes[name].wait(30) == 0
