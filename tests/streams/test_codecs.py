import base64
import json

import numpy as np
import pyarrow as pa
import pytest
from aiokafka.partitioner import murmur2
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.events.columns import to_dicts
from gridwarden.events.readings import Reading
from gridwarden.streams.codecs import Record, arrow_records, json_records
from gridwarden.streams.codecs.decoding import decode
from gridwarden.streams.partitioning import partitions_of
from gridwarden.streams.topics import READINGS
from tests.builders import as_json, healthy, reading, series, table

GOOD = as_json(reading(0))


def records(*values):
    return [Record(100 + 2 * i, 5, None, value) for i, value in enumerate(values)]


ids = st.sampled_from(
    ['"M-1"', '"M-2"', '"电表"', r'"\u7535"', r'"\ud800"', r'"\ud83d\ude00"', '""', "null", "7"]
) | st.sampled_from(
    [json.dumps("x" * 129), json.dumps("é" * 128), r'"a\"}{"', '"a\tb"', r'"\u0000"', '"a: NaN"']
)
times = st.sampled_from(
    [
        f'"{text}"'
        for text in (
            *("2027-01-02T08:00:00Z", "2027-01-02 08:00:00.123456789+05:30", "2027-01-02T08:00Z"),
            *("2027-01-02T08:00:00", "2027-01-02", "2027-01-02T08Z", "2027-01-02T08:00:00+01"),
            *("2027-02-29T08:00:00Z", "2028-02-29T08:00:00Z", "2027-04-31T08:00:00Z"),
            *("1970-01-01T00:00:00Z", "1990-01-01T00:00:00+01:00", "9999-01-01T00:00:00Z"),
            *("2027-01-02T08:00:00Z\\n", "2027-01-02T08:00:0٣Z"),
            *("2027-01-02T24:00:00Z", "2027-01-02T23:59:60Z", "2027-01-02T08:00:00-23:59", "x"),
        )
    ]
    + ["null", "1798876800"]
)
numbers = st.one_of(
    st.floats().map(json.dumps),
    st.integers().map(str),
    st.sampled_from(
        [
            *(
                "null",
                "1e99",
                "1e999",
                "-1e999",
                "1e-999",
                "NaN",
                "Inf",
                "-Inf",
                "-NaN",
                "true",
                '"231"',
            ),
            *("01", "1.", "+1", "[1]", "{}", "9" * 400, "-0", "0e999", "[Inf]", "[1,Inf]"),
        ]
    ),
)
nested = st.integers(100, 300).map(lambda depth: "[" * depth + "]" * depth)
extras = st.one_of(numbers, ids, nested, st.sampled_from(['{"ua": "x"}', "9" * 5000, r'"\NaN"']))
members = st.one_of(
    st.tuples(st.sampled_from(["ua", "pf", r"u\u0062"]), numbers),
    st.tuples(st.just("note"), extras),
)


@st.composite
def objects(draw):
    usual = [("meter_id", '"M-1"'), ("time", '"2027-01-02T08:00:00Z"')]
    chosen = [("meter_id", draw(ids)), ("time", draw(times))]
    pairs = [draw(st.sampled_from(options)) for options in zip(usual, chosen, strict=True)]
    pairs += draw(st.lists(members, max_size=2))
    return ("{" + ", ".join(f'"{name}":{value}' for name, value in pairs) + "}").encode()


misframed = st.sampled_from(
    [
        *(b"", b"{}", b"[]", b"null", b"\n", GOOD + GOOD, GOOD + b"\n" + GOOD, GOOD + b"\n"),
        *(b" " + GOOD, GOOD[:-1], b'{"a":{}', b'{"a":"}', b'{"}', b"{}}", b"\xef\xbb\xbf" + GOOD),
        *(GOOD[:-1] + b',"x":"\xff"}', GOOD + b"\0{}", GOOD[:-1] + b",}", GOOD + b"}"),
    ]
)


@settings(max_examples=1500)
@given(st.lists(st.one_of(st.just(GOOD), objects(), objects(), misframed), min_size=1, max_size=4))
def test_block_and_single_reading_accept_the_same_records_with_the_same_values(values):
    together, positions, rejections = json_records.read(Reading, values, READINGS.max_bytes)
    singly, expected, expected_rejections = json_records.read_singly(
        Reading, values, range(len(values)), READINGS.max_bytes
    )
    assert (positions.tolist(), rejections) == (expected.tolist(), expected_rejections)
    for name in together.column_names:
        np.testing.assert_array_equal(together[name].to_numpy(), singly[name].to_numpy())


def test_one_bad_record_does_not_send_its_neighbours_down_the_slow_path():
    values = [GOOD, b'{"meter_id":"M","ua":"x"}', as_json(reading(0, "电表")), b"{oops}", GOOD]
    values.append(GOOD[:-1] + b', "ub": NaN, "site": {"name": "\xc3\xa9"}}')
    assert json_records._read_together(Reading, values)[1].tolist() == [0, 2, 4, 5]


@given(st.lists(times, min_size=1, max_size=20))
def test_many_distinct_times_are_read_as_few_are(texts):
    odd = [str(json.loads(text)) for text in texts]
    usual = [f"2027-01-02T08:00:00.{fraction:03}Z" for fraction in range(1000)]
    among_many = json_records._times(pa.array(odd + usual))[: len(odd)]
    assert among_many == json_records._times(pa.array(odd))


@pytest.mark.parametrize(
    ("value", "reason", "detail"),
    [
        (b"\xff\x00 junk", "malformed", "Invalid JSON"),
        (None, "malformed", "Invalid JSON"),
        (b"{}", "malformed", "meter_id: Field required; time: Field required"),
        (GOOD.replace(b"+00:00", b""), "malformed", "time: Input should have timezone"),
        (GOOD.replace(b"2026", b"1970"), "malformed", "clock"),
        (GOOD[:-1] + b" " * 70_000 + b"}", "too_large", "65,536"),
        (arrow_records.write_table(table([reading(0)]))[:-40], "malformed", "Arrow"),
        (arrow_records.write_table(table([reading(0)]).drop("time")), "malformed", "no column"),
    ],
    ids=range(8),
)
def test_a_bad_record_is_dead_lettered_with_its_bytes_and_position(value, reason, detail):
    decoded = decode(READINGS, ("t", 2), records(GOOD, value, GOOD))
    (letter,) = decoded.dead_letters
    assert decoded.table.num_rows == 2
    assert (letter.topic, letter.partition, letter.offset, letter.reason) == ("t", 2, 102, reason)
    assert detail in letter.detail
    assert base64.b64decode(letter.payload) == (value or b"")


def test_a_bad_arrow_row_spares_the_others_and_order_is_kept():
    rows = table(series(*healthy(4)))
    broken = rows.set_column(0, "meter_id", pa.array(["M-1", "M-1", None, "M-1"]))[1:]
    values = GOOD, arrow_records.write_table(broken), as_json(reading(4))
    decoded = decode(READINGS, ("t", 2), records(*values))
    assert decoded.table.equals(table(map(reading, [0, 1, 3, 4])))
    assert [(letter.offset, letter.row) for letter in decoded.dead_letters] == [(102, 1)]


def test_arrow_from_other_writers_is_read_like_our_own():
    foreign = pa.table(
        {
            "ua": [231],
            "extra": [[1]],
            "meter_id": pa.array(["M-1"], pa.large_string()).dictionary_encode(),
            "time": pa.array([reading(0)["time"]], pa.timestamp("ns", "Asia/Shanghai")),
        }
    )
    decoded = decode(READINGS, ("t", 2), records(arrow_records.write_table(foreign, "zstd")))
    assert list(to_dicts(decoded.table)) == [
        {"meter_id": "M-1", "time": reading(0)["time"], "ua": 231}
    ]
    zoneless = foreign.set_column(3, "time", foreign["time"].cast(pa.timestamp("ns")))
    (letter,) = decode(
        READINGS, ("t", 2), records(arrow_records.write_table(zoneless))
    ).dead_letters
    assert "time" in letter.detail


@settings(max_examples=400)
@given(st.integers(6, 10_000), st.integers(1, 255))
def test_a_damaged_arrow_record_never_raises(position, flip):
    value = bytearray(arrow_records.write_table(table(series(*healthy(20)))))
    value[position % len(value)] ^= flip
    decoded = decode(READINGS, ("t", 2), records(bytes(value), GOOD))
    assert decoded.table[-1:].equals(table([reading(0)]))


def test_a_small_record_that_unpacks_to_too_much_is_refused_unread():
    many = table([reading(0)]).take(np.zeros(2_000_000, int))
    name = pa.DictionaryArray.from_arrays(np.zeros(9000, "i1"), ["x" * 9000])
    repeated = many[:9000].set_column(0, "meter_id", name)
    values = arrow_records.write_table(many, "zstd"), arrow_records.write_table(repeated)
    letters = decode(READINGS, ("t", 2), records(*values)).dead_letters
    assert [(letter.reason, "unpacks" in letter.detail) for letter in letters] == [
        ("too_large", True)
    ] * 2


def test_large_tables_are_cut_into_records_that_a_broker_takes():
    large = table(series(*healthy(10))).take(np.arange(50_000) % 10)
    values = [value for _, value in arrow_records.write(large)]
    assert max(map(len, values)) < 1_000_000
    assert decode(READINGS, ("t", 2), records(*values)).table.equals(large)


@given(st.lists(st.text(), min_size=1), st.integers(1, 100))
def test_partitions_are_those_of_the_java_client(names, count):
    expected = [(murmur2(name.encode()) & 0x7FFFFFFF) % count for name in names]
    assert partitions_of(pa.array(names), count).tolist() == expected
