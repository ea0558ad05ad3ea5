"""Stopping, backing up, probing and examining a deployment."""

import json
import os
import subprocess
import zipfile

import httpx
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from gridwarden.cli.stack import free_port, local_redis
from gridwarden.streams.store.status import status_key
from tests.builders import PHASE_LOST, json_records, reading, series, simulated, steps_of
from tests.live.service import PATIENCE, eventually, replayed


def refusal(service, *arguments):
    with pytest.raises(subprocess.CalledProcessError) as failed:
        service.command(*arguments)
    return failed.value.returncode, (failed.value.stdout + failed.value.stderr).decode()


def test_workers_go_on_exactly_from_a_backup_taken_under_way(service, tmp_path):
    registry, readings = simulated(100, 30, seed=6)
    worker, backup = service.start_worker(), tmp_path / "state.zip"
    service.client.publish("topology", registry)
    service.produce(json_records(readings[:2500]))
    eventually(lambda: not service.unread())
    service.command("backup", backup)
    saved = service.heads("progress")
    assert "stop the workers" in refusal(service, "restore", backup, "--replace")[1]
    worker.terminate()
    assert worker.wait() == 0
    assert "--replace" in refusal(service, "restore", backup)[1]

    service.redis.delete(*service.redis.keys(f"{{{service.prefix}*"))
    service.command("restore", backup)
    assert service.heads("progress") == saved
    service.start_worker()
    service.produce(json_records(readings[2500:]))
    service.assert_alerts(replayed(topology=registry, readings=readings))


def test_a_backup_that_is_damaged_foreign_or_newer_changes_nothing(service, tmp_path):
    head = {"format": 1, "shards": 1, "commits": 7}
    service.redis.hset(f"{{{service.prefix}:meters:0}}:head", mapping=head)
    backup, other = tmp_path / "state.zip", tmp_path / "other.zip"
    service.command("backup", backup)
    assert "of the prefix" in refusal(service, "restore", backup, "--prefix", "other")[1]
    other.write_bytes(backup.read_bytes()[:-30])
    assert refusal(service, "restore", other, "--replace")[0] == 2
    with zipfile.ZipFile(backup) as old, zipfile.ZipFile(other, "w") as new:
        new.writestr("backup.json", json.dumps(json.loads(old.read("backup.json")) | {"format": 2}))
    assert "Upgrade Gridwarden" in refusal(service, "restore", other, "--replace")[1]
    assert service.heads("commits")[0] == b"7"


def test_a_backup_goes_only_to_a_file(service, tmp_path):
    head = {"format": 1, "shards": 1, "commits": 7}
    service.redis.hset(f"{{{service.prefix}:meters:0}}:head", mapping=head)
    pipe, link, file = tmp_path / "pipe", tmp_path / "latest.zip", tmp_path / "state.zip"
    os.mkfifo(pipe)
    link.symlink_to(file)
    service.command("backup", link)
    for place in ".", pipe, file / "within.zip":
        status, message = refusal(service, "backup", place)
        assert (status, message.startswith("gridwarden: cannot write")) == (2, True)
    assert (pipe.is_fifo(), link.is_symlink(), zipfile.is_zipfile(file)) == (True, True, True)


def test_restoring_fewer_shards_forgets_the_rest_and_a_failure_is_called_partial(service, tmp_path):
    backup, head = tmp_path / "state.zip", {"format": 1, "shards": 1, "commits": 7}
    with local_redis() as url, service.redis.from_url(url) as redis:
        service.settings["redis"] = url
        redis.hset(f"{{{service.prefix}:meters:0}}:head", mapping=head)
        service.command("backup", backup)
        redis.hset(f"{{{service.prefix}:meters:1}}:head", mapping=head)
        redis.hset(status_key(service.prefix), "meters:1", '{"job": "meters", "shard": 1}')
        service.command("restore", backup, "--replace")
        assert redis.keys() == [f"{{{service.prefix}:meters:0}}:head".encode()]
        redis.config_set("maxmemory", 1)
        assert "before any worker starts" in refusal(service, "restore", backup, "--replace")[1]


def test_state_of_a_newer_format_is_refused_and_left_alone(service):
    head = {"format": 2, "shards": 4, "commits": 0, "epoch": "theirs"}
    service.redis.hset(f"{{{service.prefix}:meters:0}}:head", mapping=head)
    assert service.start_worker(streams="readings").wait(PATIENCE) == 1
    assert "Upgrade Gridwarden" in service.log.read_text()
    assert service.heads("epoch")[0] == b"theirs"


def test_workers_with_their_own_streams_answer_probes_and_hand_over_on_sigterm(service):
    address = f"127.0.0.1:{free_port()}"
    first = service.start_worker(streams="readings", health=address, lease=600)
    service.client.publish("readings", series({}, PHASE_LOST))
    service.client.publish(
        "equipment", {"event_id": "E", "asset_id": "T", "time": reading(0)["time"]}
    )
    assert steps_of(service.alerts(1)) == [("phase_loss", "raised", 1)]
    assert service.unread("equipment", "equipment") == 1
    eventually(lambda: httpx.get(f"http://{address}/readyz").is_success)
    assert "process_resident_memory_bytes" in httpx.get(f"http://{address}/metrics").text

    service.start_worker(streams="readings,equipment", lease=600)
    assert [verdict.event_id for verdict in service.gather(service.client.verdicts, 1)] == ["E"]
    first.terminate()
    assert first.wait() == 0
    assert any(service.heads("snapshot"))
    # The lease has ten minutes to run, so only a handover gets this read.
    service.client.publish("readings", reading(2))
    assert steps_of(service.alerts(2))[1:] == [("phase_loss", "cleared", 2)]


def test_a_silent_feed_raises_one_system_alert_that_clears(service):
    service.start_worker(streams="readings", feed_silence=3)
    alerts = service.client.subscribe(sources=["system"], timeout=PATIENCE)
    service.client.publish("readings", reading(0))
    raised = next(alerts)
    for step in range(1, 4):
        service.client.publish("readings", reading(step))
    cleared = next(alerts)
    assert (raised.kind, raised.state, cleared.state) == ("feed_silent", "raised", "cleared")
    assert raised.episode == cleared.episode


def test_doctor_says_how_to_mend_redis(service):
    with local_redis() as url:
        service.settings["redis"] = url
        report = service.command("doctor").stdout.decode()
        assert "CONFIG SET appendonly yes" in report
        assert "No worker is running" in report
        service.redis.from_url(url).config_set("maxmemory-policy", "allkeys-lru")
        status, report = refusal(service, "doctor")
        assert (status, "maxmemory-policy noeviction" in report) == (1, True)
        assert service.redis.from_url(url).dbsize() == 0


def test_doctor_says_how_to_mend_topics(service):
    if service.cluster.is_mock:
        pytest.skip("the mock broker has no topic settings")
    assert b"fault" not in service.command("doctor").stdout.split()
    harms = {
        "topology": ("retention.ms", "86400000"),
        "readings": ("retention.ms", "600000"),
        "faults": ("cleanup.policy", "compact"),
        "internal.actions": ("retention.bytes", "1000000"),
    }
    made = {f"{service.prefix}.internal.{name}": 2 for name in ("actions", "meters")}
    service.cluster.ensure(made, PATIENCE)
    for name, harm in harms.items():
        change = ConfigEntry(*harm, incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", f"{service.prefix}.{name}", incremental_configs=[change])
        service.cluster.admin.incremental_alter_configs([topic])[topic].result()
    report = refusal(service, "doctor")[1]
    for mend in (
        "topology --add-config retention.ms=-1",
        "readings --add-config retention.ms=604800000",
        "faults --add-config cleanup.policy=delete",
        "internal.actions --add-config retention.bytes=-1",
        "internal.meters --partitions 4",
    ):
        command = f"--bootstrap-server {service.settings['kafka']} --alter --topic"
        assert f"{command} {service.prefix}.{mend}" in report
