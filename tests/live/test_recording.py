import json
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta

import pyarrow.parquet as pq
import pytest
from confluent_kafka import OFFSET_INVALID, Producer, TopicPartition

from gridwarden.agents.learning import catalog
from gridwarden.cli.stack import running
from gridwarden.events.outputs import Alert
from gridwarden.training.story import Story
from tests.builders import PHASE_LOST, START, STEP, as_json, healthy, reading, series, volts
from tests.bundles import bent_meter_bundle
from tests.cli.test_replay import run
from tests.live.service import PATIENCE, by_id, eventually


def alerts_of(result):
    return [Alert.model_validate_json(line) for line in result.stdout.splitlines()]


def variables(service):
    return {f"GRIDWARDEN_{k.upper()}": str(v) for k, v in service.settings.items()}


def replay(service, *options):
    result = run("replay", *options, env=variables(service))
    assert result.returncode == 0, result.stderr
    return result


def following(service, folder):
    command = [sys.executable, "-m", "gridwarden.cli", "record", folder, "--follow"]
    return running(command, env=os.environ | variables(service))


def test_the_demo_recorded_and_replayed_gives_its_live_alerts_across_a_new_model(service, tmp_path):
    service.start_worker()
    story, folder = Story(), tmp_path / "recording"

    def play(seconds):
        for second in seconds:
            for stream, events in story.second(second, START + timedelta(seconds=second)):
                service.client.publish(stream, events)
            time.sleep(0.05)

    def live():
        found = service.client.subscribe(from_start=True, timeout=3)
        return [alert for alert in found if alert.source != "system"]

    with following(service, folder) as recorder:
        play(range(5))
        eventually(lambda: service.unread() == 0 and service.unread("commands", "dispatch") == 0)
        play(range(5, 60))
        # The shards take it up one by one, each at a moment of its own, while readings come.
        service.client.publish("decisions", catalog.push("meter", "ana", bent_meter_bundle()))
        play(range(60, 150))
        eventually(lambda: service.unread() == 0)
        expected = live()
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait(PATIENCE) == 0

    assert {alert.source for alert in expected} >= {"meter", "fault", "dispatch"}
    assert len({alert.model.version for alert in expected if alert.source == "meter"}) > 1
    replayed = replay(service, "--recording", folder)
    assert by_id(alerts_of(replayed)) == by_id(expected)
    assert b"conflict" in replayed.stderr


def test_a_range_is_by_event_time_with_the_topology_of_then_and_touches_nothing(service):
    low = series(*[volts(120)] * 12)
    service.client.publish("topology", {"meter_id": "M-1", "nominal_voltage": 120})
    service.client.publish("readings", low[:6])
    time.sleep(0.01)  # Kafka's timestamps are in milliseconds
    service.client.publish("topology", {"meter_id": "M-1", "nominal_voltage": 230})
    service.client.publish("readings", low[6:][::-1])
    topics = service.cluster.metadata(PATIENCE).topics
    topics = {name: len(each.partitions) for name, each in topics.items() if service.prefix in name}

    def ends():
        return [(end.topic, end.offset) for end in service.cluster.ends(topics, PATIENCE)]

    before, since, until = ends(), START + 2 * STEP, START + 9 * STEP
    result = replay(service, "--since", since.isoformat(), "--until", until.isoformat())
    assert [(a.kind, a.onset) for a in alerts_of(result)] == [("undervoltage", START + 6 * STEP)]
    assert b"readings: 7 read, 7 used" in result.stderr
    assert ends() == before
    assert {t for t in service.cluster.metadata(PATIENCE).topics if service.prefix in t} == {
        *topics
    }
    assert not service.redis.keys(f"*{service.prefix}*")
    logs = [TopicPartition(f"{service.prefix}.readings", n) for n in range(4)]
    assert {log.offset for log in service.offsets.committed(logs, PATIENCE)} == {OFFSET_INVALID}


def test_unusable_records_are_kept_and_counted(service, tmp_path):
    rows = [*series({}, PHASE_LOST), reading(0), reading(0, ua=1)]
    service.produce([("M-1", value) for value in (*map(as_json, rows), b"\xff{")])
    with pytest.raises(subprocess.CalledProcessError) as refused:
        service.command("record", tmp_path / "r", "--prefix", "misspelt")
    assert b"is --prefix right?" in refused.value.stderr
    service.command("record", tmp_path / "r")
    (letter,) = pq.read_table(tmp_path / "r" / "unusable").to_pylist()
    assert (letter["offset"], letter["payload"]) == (4, "/3s=")
    told = replay(service, "--recording", tmp_path / "r").stderr.decode()
    assert "offset 3: conflict" in told
    assert "offset 4: malformed" in told
    assert "readings: 5 read, 2 used, 1 repeated, 2 rejected" in told


def test_a_recorder_that_is_killed_leaves_a_recording(service, tmp_path):
    service.client.publish("readings", series(*healthy(2), PHASE_LOST))
    with following(service, tmp_path / "r") as recorder:
        eventually(lambda: list((tmp_path / "r" / "readings").glob("0*.parquet")))
        recorder.kill()
    result = replay(service, "--recording", tmp_path / "r")
    assert [alert.kind for alert in alerts_of(result)] == ["phase_loss"]
    assert b"unfinished" in result.stderr


def test_aborted_transactions_are_left_out_and_their_markers_are_not_waited_for(service, tmp_path):
    if service.cluster.is_mock:
        pytest.skip("needs a real broker")
    options = {"bootstrap.servers": service.settings["kafka"], "transactional.id": service.prefix}
    producer = Producer(options)
    producer.init_transactions(PATIENCE)
    for step, end in enumerate((producer.commit_transaction, producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(f"{service.prefix}.readings", as_json(reading(step)), "M-1")
        producer.flush(PATIENCE)
        end(PATIENCE)
    service.command("record", tmp_path / "r")
    assert pq.read_table(tmp_path / "r" / "readings")["time"].to_pylist() == [START]
    assert json.loads((tmp_path / "r" / "recording.json").read_text())["complete"]
