import random
import signal
import time

import pytest

from gridwarden.cli.stack import free_port, local_redis
from gridwarden.events.errors import UnreachableError
from gridwarden.streams import Client
from tests.builders import PHASE_LOST, json_records, reading, series, simulated, steps_of
from tests.live.service import eventually, replayed

METERS = 300


def parts(readings, count):
    size = readings.num_rows // count
    return [readings[start : start + size] for start in range(0, readings.num_rows, size)]


@pytest.mark.parametrize("keyed", [True, False], ids=["keyed", "unkeyed"])
def test_killing_the_worker_mid_stream_changes_no_alert(service, keyed):
    registry, readings = simulated(METERS, 100, seed=2)
    service.client.publish("topology", registry)
    rng, pieces = random.Random(3), iter(parts(readings, 50))

    def send():
        partition = (lambda: -1) if keyed else (lambda: rng.randrange(4))
        service.produce(json_records(next(pieces), keyed), partition=partition)

    for _ in range(5):
        worker = service.start_worker()
        for _ in range(6):
            send()
        eventually(lambda: not service.unread())
        for _ in range(4):
            time.sleep(rng.uniform(0, 0.6))
            send()
        time.sleep(rng.uniform(0, 0.1))
        worker.kill()
    assert all(service.heads("snapshot"))
    service.start_worker()
    service.assert_alerts(replayed(topology=registry, readings=readings))


def test_a_worker_that_wakes_after_its_lease_is_fenced_out(service):
    _, readings = simulated(METERS, 40, seed=4)
    first, second, third, fourth = parts(readings, 4)
    sleeper = service.start_worker()
    service.produce(json_records(first))
    eventually(lambda: not service.unread())
    service.produce(json_records(second))
    sleeper.send_signal(signal.SIGSTOP)
    try:
        service.start_worker()
        service.produce(json_records(third))
        eventually(lambda: not service.unread())
    finally:
        sleeper.send_signal(signal.SIGCONT)
    service.produce(json_records(fourth))
    service.assert_alerts(replayed(readings=readings))


@pytest.mark.parametrize("loss", ["last commits", "everything"])
def test_redis_losing_state_loses_no_alert(service, loss):
    _, readings = simulated(METERS, 45, seed=5)
    first, second, third = parts(readings, 3)
    service.start_worker()
    service.produce(json_records(first))
    eventually(lambda: not service.unread())
    save = "local all = {} for _, key in ipairs(redis.call('KEYS', ARGV[1])) do "
    save += "table.insert(all, {key, redis.call('DUMP', key)}) end return all"
    pattern = f"{{{service.prefix}*"
    earlier = service.redis.eval(save, 0, pattern) if loss == "last commits" else []
    service.produce(json_records(second))
    eventually(lambda: not service.unread())
    with service.redis.pipeline() as rollback:
        rollback.delete(*service.redis.keys(pattern))
        for key, value in earlier:
            rollback.restore(key, 0, value, replace=True)
        rollback.execute()
    service.produce(json_records(third))
    service.assert_alerts(replayed(readings=readings))


def test_a_damaged_snapshot_is_reported_and_open_episodes_still_clear(service):
    worker = service.start_worker()
    service.client.publish("topology", {"meter_id": "M-1", "nominal_voltage": 230})
    service.client.publish("readings", series(*[{}] * 3000, PHASE_LOST))
    (raised,) = service.alerts(1)
    eventually(lambda: any(service.heads("snapshot")))
    worker.terminate()
    assert worker.wait() == 0
    for key in service.redis.keys(f"{{{service.prefix}:meters:*:snapshot:*"):
        service.redis.lset(key, -1, b"damaged")
    for key in service.redis.keys(f"{{{service.prefix}:meters:*:head"):
        service.redis.hdel(key, "spare")

    service.start_worker()
    service.client.publish("readings", reading(3001))
    alerts = {(alert.kind, alert.state): alert for alert in service.alerts(6)}
    assert alerts.keys() - {("phase_loss", "raised")} == {
        ("state_lost", "raised"),
        ("phase_loss", "cleared"),
    }
    cleared = alerts["phase_loss", "cleared"]
    assert (cleared.episode, cleared.topology_version) == (raised.episode, 1)


def test_records_that_retention_took_are_named_in_an_alert(service):
    if not service.cluster.is_mock:
        pytest.skip("relies on the mock's 5 MiB of retention")
    worker = service.start_worker()
    eventually(lambda: all(service.heads("progress")))
    worker.terminate()
    worker.wait()
    service.produce([(None, bytes(500_000))] * 14, partition=lambda: 0)
    service.start_worker()
    (alert,) = service.alerts(1)
    assert (alert.source, alert.kind) == ("system", "data_lost")
    assert alert.evidence["summary"].startswith("offsets 0 to ")


def test_a_worker_waits_for_redis_with_one_message(service):
    port = free_port()
    worker = service.start_worker(redis=f"redis://127.0.0.1:{port}")
    service.client.publish("readings", series({}, PHASE_LOST))
    eventually(lambda: "Cannot use Redis" in service.log.read_text())
    time.sleep(2)
    assert len(service.log.read_text().splitlines()) == 1
    with local_redis(port):
        assert steps_of(service.alerts(1)) == [("phase_loss", "raised", 1)]
        worker.terminate()
        assert worker.wait() == 0


def test_an_absent_broker_gives_one_message(service, caplog):
    nowhere = f"127.0.0.1:{free_port()}"
    worker = service.start_worker(kafka=nowhere)
    with pytest.raises(UnreachableError, match=nowhere), Client(nowhere, timeout=5) as client:
        client.publish("readings", reading(0))
    assert len(caplog.records) == 1
    eventually(service.log.read_text)
    assert worker.poll() is None
    (line,) = service.log.read_text().splitlines()
    assert f"Cannot use Kafka at {nowhere}" in line
