"""Whatever a record holds, it becomes rows or dead letters, and its neighbours are unharmed."""

import json

import pyarrow as pa
import pytest
from pydantic import ValidationError

from gridwarden.agents.live.holding import EVERYTHING
from gridwarden.events.columns import check_rows, to_table
from gridwarden.streams.codecs import arrow_records
from gridwarden.streams.codecs.decoding import decode
from gridwarden.streams.codecs.origins import ROW_BITS
from gridwarden.streams.source import Log
from gridwarden.streams.topics import READINGS, STREAMS, stream_of_change
from tests.builders import as_json, reading, table
from tests.fuzz.mutation import damaged_bytes, damaged_document, tries
from tests.fuzz.parts import READINGS_LOG, meter_layout, meter_shard, records

WHEN = {"time": "2027-01-02T08:00:00Z"}
MORE = {"attributes": {"wind": 3.5, "kind": "a"}}
EXAMPLES = {
    "topology": {"meter_id": "M", "nominal_voltage": 230, "wiring": "four_wire", "feeder": "F"},
    "regions": {
        "type": "regions",
        "regions": [{"name": "A"}, {"name": "B"}],
        "edges": [["A", "B"]],
    },
    "grids": {"type": "device", "grid_id": "G", "device": "D", "closed": True},
    "readings": json.loads(as_json(reading(0))),
    "meter_events": {"meter_id": "M", "code": "sag"},
    "weather": {"region": "R", "lead_hours": 3} | MORE,
    "faults": {"fault_id": "F", "region": "R"} | MORE,
    "equipment": {"event_id": "E", "asset_id": "T"} | MORE,
    "commands": {
        "command_id": "C",
        "grid_id": "G",
        "steps": [{"device": "D", "operation": "open"}],
    },
    "labels": {"task": "cause", "label": "storm", "event_id": "F"},
}
READINGS_OF_MANY = table([reading(0, f"M-{number}") for number in range(12)])


@pytest.mark.parametrize("name", STREAMS)
def test_json_is_read_exactly_as_its_model_reads_it(rng, name):
    stream, example = STREAMS[name], EXAMPLES[name] | WHEN
    good = json.dumps(example).encode()
    stream.model.model_validate_json(good, strict=True)
    for _ in tries(60):
        values = [
            good,
            damaged_bytes(rng, good),
            json.dumps(damaged_document(rng, example)).encode(),
        ]
        rng.shuffle(values)
        decoded, events = decode(stream, ("t", 0), records(*values)), []
        own = [v for v in values if not stream.change_types or stream_of_change(v) is stream]
        for value in own:
            try:
                events.append(stream.model.model_validate_json(value, strict=True))
            except ValidationError:
                continue
        assert repr(decoded.table.to_pylist()) == repr(to_table(stream.model, events).to_pylist())
        assert len(decoded.dead_letters) == len(own) - len(events)
        assert all(letter.model_dump_json() for letter in decoded.dead_letters)


def test_each_registration_is_taken_or_refused_by_one_shard(rng):
    shards, log = [meter_shard(0), meter_shard(1)], Log("p.topology", 0)
    changes = [EXAMPLES["topology"] | {"meter_id": f"M-{n}"} for n in tries(300)]
    values = [json.dumps(change).encode() for change in changes]
    values += [damaged_bytes(rng, value) for value in values]
    values += [value[:-1] + b', "meter_id": "X%d"}' % n for n, value in enumerate(values[:9])]
    values += [value[:-1] + b', "meter\\u005fid": "Y%d"}' % n for n, value in enumerate(values[:9])]
    expected = decode(STREAMS["topology"], log, records(*values))
    for shard in shards:
        shard.read(log, records(*values))
    letters = [letter for shard in shards for letter in shard.effects.outputs]
    assert sorted(letters, key=lambda letter: letter.offset) == expected.dead_letters
    assert sum(shard.effects.events["topology"] for shard in shards) == len(values)


def arrow_forms():
    ids = READINGS_OF_MANY["meter_id"]
    tables = [READINGS_OF_MANY.append_column("more", [[[{"a": 1}]] * 12])] + [
        READINGS_OF_MANY.set_column(0, "meter_id", column)
        for column in (ids, ids.dictionary_encode(), pa.array(["M" * 20] * 12, pa.string_view()))
    ]
    for each in tables:
        for compression in None, "lz4", "zstd":
            for opener in pa.ipc.new_stream, pa.ipc.new_file:
                sink, options = (
                    pa.BufferOutputStream(),
                    pa.ipc.IpcWriteOptions(compression=compression),
                )
                with opener(sink, each.schema, options=options) as writer:
                    writer.write_table(each, max_chunksize=8)
                yield sink.getvalue().to_pybytes()


def test_damaged_arrow_gives_valid_rows_or_dead_letters(rng):
    good = arrow_records.write_table(READINGS_OF_MANY)
    for value in arrow_forms():
        assert decode(READINGS, ("t", 0), records(value)).table.num_rows == 12
        for _ in tries(40):
            decoded = decode(READINGS, ("t", 0), records(good, damaged_bytes(rng, value), good))
            decoded.table.validate(full=True)
            assert not check_rows(READINGS.model, decoded.table)
            assert (decoded.places >> ROW_BITS != 1).sum() == 24
            assert all(letter.offset == 1 for letter in decoded.dead_letters)
            assert all(letter.model_dump_json() for letter in decoded.dead_letters)


def test_a_shard_outlives_anything_in_its_inbox(rng):
    sender, inbox = meter_shard(0), meter_layout().inbox(1)
    sender.read(READINGS_LOG, records(arrow_records.write_table(READINGS_OF_MANY)))
    (packed,) = sender.effects.forwards[1]
    plain, shard = arrow_records.write_table(arrow_records.read_table(packed)), meter_shard(1)
    for value in [
        *arrow_forms(),
        *(damaged_bytes(rng, rng.choice([packed, plain])) for _ in tries(500)),
    ]:
        shard.notes.forwarded.clear()
        assert not shard.read(inbox, records(value))
        shard.release(EVERYTHING, EVERYTHING)
        assert all(output.model_dump_json() for output in shard.take_effects().outputs)
    shard.notes.forwarded.clear()
    shard.read(inbox, records(packed))
    assert shard.effects.forwarded_events == arrow_records.read_table(packed).num_rows
