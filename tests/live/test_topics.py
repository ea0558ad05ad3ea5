"""Topics that change under the workers. The mock broker can do none of this."""

import pytest
from confluent_kafka.admin import NewPartitions

from gridwarden.streams import Client
from tests.builders import json_records, simulated
from tests.live.service import PATIENCE, by_id, eventually, replayed

METERS = 200


@pytest.fixture
def readings(service):
    if service.cluster.is_mock:
        pytest.skip("needs a real Kafka in GRIDWARDEN_TEST_KAFKA")
    return simulated(METERS, 45, seed=7, fault_share=0.1)[1]


def thirds(readings):
    return [readings[start : start + 15 * METERS] for start in range(0, 45 * METERS, 15 * METERS)]


def publish(service, readings):
    """As a producer that has just learned the topic's partitions."""
    with Client(**service.settings) as client:
        client.publish("readings", readings)


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
def test_more_partitions_change_no_alert(service, readings, stopped):
    first, second, third = thirds(readings)
    worker, topic = service.start_worker(), f"{service.prefix}.readings"
    publish(service, first)
    eventually(lambda: not service.unread())
    if stopped:
        worker.kill()
    publish(service, second)
    service.cluster.admin.create_partitions([NewPartitions(topic, 7)])[topic].result()
    eventually(lambda: service.cluster.describe([topic], PATIENCE)[topic].partitions == 7)
    service.cluster.ends({topic: 7}, PATIENCE)
    if not stopped:
        eventually(lambda: not service.unread())
    publish(service, third)
    if stopped:
        service.start_worker()
    service.assert_alerts(replayed(readings=readings))
    assert not list(service.client.dead_letters(from_start=True, timeout=1))


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
@pytest.mark.parametrize("name", ["readings", "internal.meters", "topology"])
def test_a_topic_made_anew_keeps_windows_and_episodes(service, readings, name, stopped):
    first, second, third = thirds(readings)
    worker, topic = service.start_worker(), f"{service.prefix}.{name}"
    service.produce(json_records(first))
    eventually(lambda: not service.unread())
    service.alerts(len(replayed(readings=first)))
    if stopped:
        worker.terminate()
        worker.wait()
    service.cluster.admin.delete_topics([topic])[topic].result()
    eventually(lambda: not service.cluster.describe([topic], PATIENCE))
    service.cluster.ensure({topic: 4}, PATIENCE)
    if stopped:
        service.start_worker()
    eventually(lambda: "was deleted" in service.log.read_text())
    service.connect_producer()
    service.produce(json_records(second) + json_records(third))

    expected = replayed(readings=readings)
    alerts = service.alerts(len(expected) + 4)
    assert by_id([alert for alert in alerts if alert.source == "meter"]) == by_id(expected)
    notices = [(alert.kind, alert.subject) for alert in alerts if alert.source == "system"]
    assert sorted(notices) == [("data_lost", f"{topic}/{partition}") for partition in range(4)]
