"""What Redis held under each released format must go on working. The fixtures are never rewritten.

A new format adds one, with `python -m tests.live.test_released_state`.
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pytest

from gridwarden.cli.stack import local_redis, mock_kafka
from gridwarden.models import CostSensitiveForest, WeightedNaiveBayes
from gridwarden.models.bundle import Bundle, load_pretrained
from gridwarden.streams.store.shards import FORMAT_VERSION
from gridwarden.streams.store.status import status_key
from gridwarden.training.dispatch import demo as riverside
from tests.builders import PHASE_LOST, START, STEP, reading, series
from tests.live.service import Service, eventually

FAULT = {"fault_id": "F-1", "region": "Hope", "time": START}
GASES = {"h2": 20, "ch4": 400, "c2h6": 150, "c2h4": 900, "c2h2": 8}
SAMPLE = {"event_id": "E-1", "asset_id": "T-1", "asset_type": "transformer", "attributes": GASES}
COMMAND = {"grid_id": riverside.GRID_ID, "device": "Glebe-Heath", "operation": "open"}
SHARDS = 4 + 3 + 5 + 1


def fixture_of(version):
    return Path(__file__).with_name(f"state-format-{version}.zip")


def new_service(stack, folder):
    """The fixtures know no topic, so this is also a Kafka that has lost everything."""
    kafka, redis = stack.enter_context(mock_kafka()), stack.enter_context(local_redis())
    return Service(stack, kafka, redis, "released", folder)


def start(service, **settings):
    worker = service.start_worker(**settings)
    eventually(lambda: service.redis.hlen(status_key(service.prefix)) == SHARDS)
    return worker


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_job_goes_on_from_released_state(version, tmp_path):
    with ExitStack() as stack:
        service = new_service(stack, tmp_path)
        service.command("restore", fixture_of(version))
        start(service)
        client, later = service.client, START + 10 * STEP
        client.publish("readings", reading(10))
        client.publish("faults", FAULT | {"fault_id": "F-2", "time": later})
        client.publish("equipment", SAMPLE | {"event_id": "E-2", "time": later})
        client.publish("commands", COMMAND | {"command_id": "C-2", "time": later})

        def find(follow, wanted):
            return next(filter(wanted, follow(from_start=True, timeout=60)))

        cleared = find(client.subscribe, lambda alert: alert.source == "meter")
        assert (cleared.kind, cleared.state) == ("phase_loss", "cleared")
        assert (cleared.onset, cleared.evidence["feeder"]) == (START + 9 * STEP, "North")
        assert len(cleared.evidence["window"]["time"]) == 8
        incident = find(client.incidents, lambda each: each.kind == "phase_loss")
        assert (incident.active, incident.revision > 1) == (False, True)
        fault = find(client.verdicts, lambda each: getattr(each, "event_id", "") == "F-2")
        assert fault.evidence["features"]["faults_24h"] == 1
        find(client.verdicts, lambda each: getattr(each, "event_id", "") == "E-2")
        answer = find(client.verdicts, lambda each: hasattr(each, "command_id"))
        assert answer.verdict == "dangerous"
        sources = [alert.source for alert in client.subscribe(from_start=True, timeout=1)]
        assert "equipment" not in sources, "its episode was open already"
        assert b"vegetation" in service.command("models", "show", "cause").stdout
        assert "Traceback" not in service.log.read_text()


def tiny_bundles(folder):
    """Learners keep a copy of their model, and the shipped ones would make the fixture 5 MB."""
    for name in "meter", "dispatch", "transformer":
        shipped = load_pretrained(name)
        estimator = WeightedNaiveBayes() if name == "meter" else CostSensitiveForest(n_estimators=2)
        rows = pa.table({shipped.features[0].name: [0.0, 1.0] * 5})
        estimator.fit(rows, list(shipped.classes[:2]) * 5)
        Bundle.from_estimator(estimator, task=shipped.task, name=name, version="1").save(
            folder / name
        )
        yield str(folder / name)


if __name__ == "__main__":
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        service = new_service(stack, folder)
        learner = service.start_worker(streams="labels", models=",".join(tiny_bundles(folder)))
        worker = start(service, streams="readings,faults,equipment,commands,alerts")
        client = service.client
        client.publish("topology", {"meter_id": "M-1", "nominal_voltage": 230, "feeder": "North"})
        client.publish("readings", series(*[{}] * 9, PHASE_LOST))
        client.publish("faults", FAULT)
        client.publish("equipment", SAMPLE | {"time": START})
        label = {"task": "cause", "event_id": "F-1", "label": "vegetation", "time": START + STEP}
        client.publish("labels", label)
        service.gather(client.incidents, 3)
        client.publish("topology", riverside.grid_change(riverside.GRID_FILE, riverside.GRID_ID)[0])
        eventually(lambda: not service.unread("topology", "dispatch"))
        for each in learner, worker:
            each.terminate()
            each.wait()
        assert not fixture_of(FORMAT_VERSION).exists(), "this format has been released"
        service.command("backup", fixture_of(FORMAT_VERSION))
