"""The demo and its traffic, on a machine that is set up for production."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from gridwarden.cli.stack import running, wait_until

PRODUCTION = """
kafka = "{address}"
kafka_username = "gridwarden"
kafka_ca = "absent.pem"
redis_sentinels = ["redis://{address}"]
prefix = "production"
streams = ["commands"]
learning.enabled = false
console.certificate = "absent.pem"
console.users.ana.role = "operator"
incidents.webhooks = ["http://{address}/pager"]
incidents.notify_from = "low"
"""


@pytest.fixture
def shell(tmp_path):
    """Options for a process whose settings name production, which must get no call."""
    with socket.create_server(("127.0.0.1", 0)) as production:
        address = f"127.0.0.1:{production.getsockname()[1]}"
        (tmp_path / "gridwarden.toml").write_text(PRODUCTION.format(address=address))
        variables = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "GRIDWARDEN_KAFKA_TLS": "true",
            "GRIDWARDEN_HEALTH": address,
            "GRIDWARDEN_CONSOLE__USERS__BO__ROLE": "viewer",
            "GRIDWARDEN_CONSOLE__USERS__BO__TOKEN": "b" * 20,
            "gridwarden_redis_sentinels": f"redis://{address}",
        }
        yield {"cwd": tmp_path, "env": variables}
        production.setblocking(False)
        with pytest.raises(BlockingIOError):
            production.accept()


def test_the_demo_keeps_only_the_settings_that_judge_events(shell, tmp_path):
    output, notes = tmp_path / "output", tmp_path / "notes"
    with (
        output.open("w") as stdout,
        notes.open("w") as stderr,
        running(
            ["gridwarden", "demo", "--no-traffic"], stdout=stdout, stderr=stderr, **shell
        ) as demo,
    ):
        wait_until(lambda: "control room" in notes.read_text(), demo, "the demo")
        (console,) = re.findall(r"http://127\.0\.0\.1:\d+", notes.read_text())
        pasted = output.read_text() + "gridwarden traffic --kafka $GRIDWARDEN_KAFKA --duration 10"
        subprocess.run(["sh", "-ec", pasted], check=True, timeout=120, **shell)

        def get(path):
            return httpx.get(f"{console}/api/{path}", timeout=30).raise_for_status().json()

        assert get("session")["name"] == "local"
        wait_until(lambda: get("incidents?source=meter")["items"], demo, "the demo")
        jobs = {shard["job"] for shard in get("pipeline")["status"]["shards"]}
        assert "meters" in jobs
        assert not [job for job in jobs if job.startswith("learn")]
    assert demo.returncode == 0, notes.read_text()
    assert json.loads(output.read_text().splitlines()[-1])["source"]


def test_traffic_never_takes_its_brokers_from_the_settings(shell):
    result = subprocess.run(["gridwarden", "traffic"], capture_output=True, text=True, **shell)
    assert result.returncode == 2
    assert "--kafka" in result.stderr
