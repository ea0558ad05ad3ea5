import pyarrow as pa

from gridwarden.agents.live.holding import EVERYTHING
from gridwarden.streams.codecs import Record
from gridwarden.streams.partitioning import partitions_of
from tests.builders import PHASE_LOST, START, STEP, as_json, reading
from tests.fuzz.parts import READINGS_LOG, meter_layout, meter_shard


def test_the_end_of_a_regrouping_releases_only_keyed_events():
    """An unkeyed reading's forerunner may still be on its way from another shard."""
    names = pa.array(f"M-{number}" for number in range(20))
    keyed, unkeyed, *_ = names.filter(partitions_of(names, meter_layout().shards) == 0).to_pylist()
    shard = meter_shard(0)

    def send(offset, meter, step):
        value = as_json(reading(step, meter, **PHASE_LOST if step == 3 else {}))
        shard.read(READINGS_LOG, [Record(offset, 1, meter.encode() * (meter == keyed), value)])

    shard.regroup(True)
    for offset, step in enumerate([0, 1, 3]):
        send(2 * offset, keyed, step)
        send(2 * offset + 1, unkeyed, step)
    shard.regroup(False)
    assert [alert.subject for alert in shard.take_effects().outputs] == [keyed]
    send(6, unkeyed, 2)
    shard.release(EVERYTHING, EVERYTHING)
    (alert,) = shard.take_effects().outputs
    assert (alert.subject, alert.time) == (unkeyed, START + 3 * STEP)
    assert len(alert.evidence["window"]["time"]) == 4
