"""Each input past a limit that the operations page states, under the memory cap."""

import asyncio
import json
import struct
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from aiokafka.consumer.fetcher import FetchResult, PartitionRecords
from aiokafka.record._crecords import default_records, legacy_records
from confluent_kafka import Producer

from gridwarden.agents.dispatch import processor as dispatch
from gridwarden.agents.equipment import history as equipment
from gridwarden.agents.regions import history as regions
from gridwarden.agents.regions.processor import RegionProcessor
from gridwarden.cli.stack import mock_kafka
from gridwarden.events.columns import to_table
from gridwarden.events.dispatch import GridChange, Limits
from gridwarden.events.equipment import EquipmentSample
from gridwarden.events.meter_events import Meters
from gridwarden.events.regions import MOST_REGIONS, RegionChange, Weather
from gridwarden.models.bundle import load_pretrained
from gridwarden.streams import fetching
from gridwarden.streams.cluster import Cluster
from gridwarden.streams.codecs.decoding import decode
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import Log, Source
from gridwarden.streams.topics import READINGS, STREAMS
from gridwarden.training.dispatch import demo
from tests.builders import START, as_json, meter_processor, reading, table
from tests.fuzz.parts import READINGS_LOG, meter_layout, meter_shard, records

ONE = table([reading(0)])
GOOD = as_json(reading(0))


def refusal(value, stream=READINGS):
    (letter,) = decode(stream, ("t", 0), records(value)).dead_letters
    return f"{letter.reason}: {letter.detail}"


@pytest.mark.parametrize("stream", STREAMS.values(), ids=STREAMS)
def test_json_that_is_too_long_or_too_deep(stream):
    start = json.dumps({"type": (*stream.change_types, "")[0], "x": 0}).encode()[:-2]
    assert refusal(start + b'"' + b"x" * stream.max_bytes + b'"}', stream).startswith("too_large")
    # No type can be read from it, so in the topology it passes for a meter's change.
    reader = STREAMS["topology"] if stream.change_types else stream
    for depth in 201, 30_000:
        assert "recursion limit" in refusal(start + b"[" * depth + b"]" * depth + b"}", reader)


def packed(rows, opener=pa.ipc.new_stream, compression="zstd"):
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
    with opener(sink, rows.schema, options=options) as writer:
        writer.write_table(rows)
    return sink.getvalue().to_pybytes()


def gigabyte(**options):
    return packed(pa.concat_tables([pa.table({"ua": np.zeros(2**20)})] * 128), **options)


def behind_skippable_frames():
    """Zstandard lets a frame of another kind come first, so no frame is where one would look."""
    return gigabyte().replace(b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")


def with_ids(ids):
    return packed(pa.table({"meter_id": ids, "time": ONE["time"].take(np.zeros(len(ids), int))}))


def views_of_one_text():
    view = struct.pack("<i4sii", 2**20, b"xxxx", 0, 0)
    buffers = None, pa.py_buffer(view * 50_000), pa.py_buffer(b"x" * 2**20)
    return with_ids(pa.Array.from_buffers(pa.string_view(), 50_000, buffers))


def nested(depth):
    kind = pa.int8()
    for _ in range(depth):
        kind = pa.struct({"a": kind, "b": kind})
    return packed(ONE.append_column("more", pa.nulls(1, kind)))


ARROW = {
    "an Arrow record may have 8,388,608": lambda: packed(
        pa.table({"a": np.zeros(2**20)}), compression=None
    ),
    "100,001 rows": lambda: packed(pa.table({"meter_id": pa.nulls(100_001)})),
    "unpacks to 1,073,741,824": gigabyte,
    "it unpacks to 1,073": lambda: gigabyte(opener=pa.ipc.new_file, compression="lz4"),
    "unpacks to 1,073": behind_skippable_frames,
    "unpacks to 52,428,800,000": views_of_one_text,
    "unpacks to 5,000,000,000": lambda: with_ids(
        pa.DictionaryArray.from_arrays(np.zeros(50_000, "i1"), ["x" * 100_000])
    ),
    "1,000 batches": lambda: packed(pa.concat_tables([ONE] * 1001)),
    "1,000 columns": lambda: nested(9),
    "schema may have": lambda: packed(ONE.replace_schema_metadata({"a": "x" * 2**17})),
}


@pytest.mark.parametrize("cause", ARROW)
def test_arrow_that_is_too_large(cause):
    value = ARROW[cause]()
    assert refusal(value).startswith("too_large")
    assert cause in refusal(value)
    shard = meter_shard(0)
    shard.read(meter_layout().inbox(0), records(value))
    assert not shard.effects.forwarded_events


def test_many_small_arrow_records_are_unpacked_a_portion_at_a_time():
    many = packed(ONE.take(np.zeros(100_000, int)))
    given = records(GOOD, many, b"?", GOOD, *[many] * (2**22 // len(many)))
    decoded = decode(READINGS, ("t", 0), given, whole=False)
    assert (decoded.table.num_rows, len(decoded.dead_letters)) == (100_002, 1)
    assert decoded.rest == given[4:]
    sender = next(
        s for s in map(meter_shard, (0, 1)) if s.read(READINGS_LOG, given) and s.effects.forwards
    )
    ((owner, forwards),) = sender.effects.forwards.items()
    receiver = meter_shard(owner)
    assert receiver.read(meter_layout().inbox(owner), records(*forwards * 200))
    assert receiver.effects.forwarded_events < 100_000


def test_invalid_rows_beyond_a_hundred_share_one_letter_and_the_valid_are_kept():
    ids = pa.array([None] * 99_998 + ["é" * 128, "M-1"])
    given = records(with_ids(ids), with_ids(pa.array(["", "x" * 129, "M-2"])))
    whole = decode(READINGS, ("t", 0), given)
    assert whole.table["meter_id"].to_pylist() == ["é" * 128, "M-1", "M-2"]
    (rest,) = [letter for letter in whole.dead_letters if letter.row is None]
    assert (len(whole.dead_letters), rest.offset) == (103, 0)
    assert rest.detail.startswith("99,898 more of its rows")
    apart = [each for one in given for each in decode(READINGS, ("t", 0), [one]).dead_letters]
    assert {each.id: each for each in apart} == {each.id: each for each in whole.dead_letters}


def test_arrow_records_that_are_refused_once_unpacked_fill_a_portion_too():
    given = records(*[ARROW["100,001 rows"]()] * 1000)
    decoded = decode(READINGS, ("t", 0), given, whole=False)
    assert (len(decoded.dead_letters), decoded.rest) == (10, given[10:])


@pytest.fixture
def in_portions(monkeypatch):
    """Only for this test, since it changes aiokafka."""
    patched = [(FetchResult, "getall"), (PartitionRecords, "_consumer_record")] + [
        (module, name)
        for module in (default_records, legacy_records)
        for name in dir(module)
        if name.endswith("_decode")
    ]
    for owner, name in patched:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    fetching.fetch_in_portions()


async def portions(settings, log, end):
    source = Source(settings, [], [log], strict=False, interval=0.015)
    await source.open({})
    try:
        while source.offsets[log] < end:
            for part in await source.fetch():
                yield part.records
    finally:
        await source.close()


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
@pytest.mark.usefixtures("in_portions")
def test_kafkas_compressed_batches(codec, monkeypatch):
    monkeypatch.setattr(fetching, "MOST_BATCH_BYTES", 8 * 2**20)
    padded = GOOD[:-1] + b" " * 60_000 + b"}"
    batches = [[GOOD], [padded] * 150, *[[padded] * 50] * 8, [b"?"] * 25_000, [GOOD]]

    async def read(settings):
        sizes, letters, count = [], [], sum(map(len, batches))
        async for part in portions(settings, Log("t", 0), count):
            sizes.append((len(part), sum(len(record.value) for record in part)))
            readings = [record for record in part if record.value != b"?"]
            letters += decode(READINGS, ("t", 0), readings).dead_letters if readings else []
        counts, lengths = zip(*sizes, strict=True)
        assert sum(counts) == count - 149
        assert max(counts) <= fetching.PORTION_RECORDS
        assert max(lengths) < 2 * fetching.PORTION_BYTES
        return letters

    with mock_kafka() as kafka:
        Cluster(Settings(kafka=kafka)).ensure({"t": 1}, 30)
        large = dict.fromkeys(["batch.size", "message.max.bytes"], 2**26)
        options = {"compression.type": codec, "linger.ms": 30_000, "batch.num.messages": 10**5}
        producer = Producer({"bootstrap.servers": kafka} | large | options)
        for batch in batches:
            for value in batch:
                producer.produce("t", value, partition=0)
            producer.flush()
        (letter,) = asyncio.run(read(Settings(kafka=kafka)))
    assert letter.reason == "too_large"
    assert letter.detail.startswith("offsets 1 to 150 are one compressed batch")


@pytest.mark.usefixtures("in_portions")
def test_a_batch_of_four_gigabytes_is_given_up_at_the_limit():
    with pytest.raises(OverflowError):
        default_records.zstd_decode(pa.compress(bytes(2**24), "zstd", asbytes=True) * 256)


def state_bytes(state):
    return sum(array.nbytes for array in state.values())


def test_meters_beyond_the_limit_are_refused_and_take_no_room():
    processor, sizes = meter_processor(settings=Meters(per_shard=1000)), set()
    many = ONE.take(np.zeros(20_000, int))
    for turn in range(3):
        ids = pa.array(np.arange(20_000) + turn * 20_000).cast(pa.string())
        outcome = processor.process({"readings": many.set_column(0, many.field(0), ids)})
        reasons = [rejection.reason for rejection in outcome.rejections["readings"]]
        assert reasons == ["too_many_meters"] * (20_000 if turn else 19_000)
        sizes.add(state_bytes(processor.state()))
    assert len(sizes) == 1


def test_the_assets_longest_unheard_make_room(monkeypatch):
    monkeypatch.setattr(equipment, "MOST_ASSETS", 100)
    history = equipment.EquipmentHistory()
    samples = [{"event_id": "E", "asset_id": f"T-{n}", "time": START} for n in range(1000)]
    history.admit(table(samples, EquipmentSample))
    kept = list(history._memory.assets)
    assert len(kept) <= 100
    assert kept[-1] == "T-999"


def test_a_map_with_too_many_regions_is_refused():
    names = [{"name": f"R-{number}"} for number in range(MOST_REGIONS + 1)]
    assert "at most" in refusal(as_json({"type": "regions", "regions": names}), STREAMS["regions"])
    changes = table([{"regions": names[1:]}, {"regions": names[:1]}], RegionChange)
    (refused,) = regions.RegionHistory().describe({"regions": changes}).gate.rejections["regions"]
    assert (refused.position, refused.detail) == (1, "the map would have over 10,000 regions")


def test_regions_that_the_map_lacks_are_forgotten_with_their_views(monkeypatch):
    for module in "history", "processor":
        monkeypatch.setattr(f"gridwarden.agents.regions.{module}.MOST_REGIONS", 20)
    processor, views = RegionProcessor(*map(load_pretrained, ["cause", "outage"])), {}
    for turn in range(30):
        time = START + timedelta(hours=turn)
        forecasts = [{"region": f"R-{turn}-{n}", "time": time} for n in range(10)]
        views |= processor.process({"weather": table(forecasts, Weather)}).views
    assert 0 < sum(text is not None for text in views.values()) <= 40


def test_grids_beyond_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_GRIDS", 2)
    grid = demo.grid_change(demo.GRID_FILE, "A")[0]
    changes = [grid.model_copy(update={"grid_id": name}) for name in "ABCA"]
    processor = dispatch.DispatchProcessor(load_pretrained("dispatch"), Limits())
    outcome = processor.process({"grids": to_table(GridChange, changes)})
    assert [(r.position, r.detail) for r in outcome.rejections["grids"]] == [
        (2, "there is room for 2 grids")
    ]
    assert not any(key.endswith(":C") for key in outcome.views)
