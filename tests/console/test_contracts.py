import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs

from gridwarden.console.asyncapi import asyncapi
from gridwarden.console.metrics import Traffic
from gridwarden.console.pipeline_metrics import COUNTERS, GAUGES
from gridwarden.streams.topics import Topics
from tests.console.site import READING, alert, bearer, dead_letter, incident

DOCS = Path(__file__).parents[2] / "docs"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"


def test_schemathesis_finds_no_server_error(guarded, tmp_path):
    claims = [{"task": "cause", "predicted": "wind"}]
    letter = dead_letter("0", f"{guarded.prefix}.readings", json.dumps(READING).encode())
    guarded.store(alert("0"), incident("0", claims=claims), letter)
    options = {
        "header": "Authorization: " + bearer("operator")["Authorization"],
        "checks": f"{CHECKS},response_schema_conformance",
        "phases": "fuzzing",
        "max-examples": 15,
        "seed": 1,
        "request-timeout": 60,
        "suppress-health-check": "all",
        # It never ends.
        "exclude-path": "/api/events",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{guarded.url}/openapi.json"]
    command += [f"--{name}={value}" for name, value in options.items()]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr
    assert int(re.search(r"Tested: (\d+)", run.stdout)[1]) > 35
    assert "traceback" not in guarded.log.read_text()


def test_asyncapi_has_every_public_topic_with_a_schema_that_fits_its_records():
    document = asyncapi("north")
    channels = document["channels"]
    public = {topic for topic in Topics("north").all() if ".internal." not in topic}
    assert {channel["address"] for channel in channels.values()} == public

    def fits(channel, record):
        schemas = [message["payload"] for message in channels[channel]["messages"].values()]
        return jsonschema_rs.is_valid(
            {"anyOf": schemas, "components": document["components"]}, record
        )

    fault = {"fault_id": "F-3", "time": READING["time"], "region": "Hope"}
    assert fits("readings", READING)
    assert not fits("readings", {"ua": 231.0})
    assert fits("faults", fault | {"attributes": {"customers": 120, "storm": True}})
    assert fits("topology", {"type": "regions", "edges": [["Hope", "Kent"]]})
    assert fits("alerts.meter", alert("M-1").model_dump(mode="json"))
    assert fits("incidents", incident("F-1").model_dump(mode="json"))


def test_the_manual_names_every_route_and_metric(site):
    api, monitoring = ((DOCS / f"{name}.md").read_text() for name in ("api", "monitoring"))
    for path, operations in site.http.get("/openapi.json").json()["paths"].items():
        if [*operations] != ["post"] or not operations["post"]["operationId"].startswith("publish"):
            assert re.sub(r"\{.*?\}", "ID", path) in api
    own = [family.name for family in Traffic().registry.collect() if "http" in family.name]
    for name in (*COUNTERS, *GAUGES, *own):
        assert f"`{name.removeprefix('gridwarden_')}" in monitoring
