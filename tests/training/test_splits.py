import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from gridwarden.training.tables.examples import Examples
from gridwarden.training.tables.fitting import train
from gridwarden.training.tables.splits import hold_out, validation_folds

DAYS = np.datetime64("2026-01-01") + np.arange(100)


def examples(labels, values=None, **split_by):
    return Examples(
        pa.table({"x": np.arange(len(labels)) / 7 if values is None else values}),
        labels,
        **split_by,
    )


@given(st.integers(0, 2**32 - 1), st.sampled_from(["times", "groups", None]))
def test_every_class_is_trained_on_and_no_group_is_on_both_sides(seed, kind):
    rng = np.random.default_rng(seed)
    labels = np.r_[rng.choice(list("abc"), 99, p=[0.8, 0.17, 0.03]), ["single"]]
    keys = rng.integers(0, 30, 100)
    rows = examples(
        labels, **{"times": {"times": DAYS[keys]}, "groups": {"groups": keys}, None: {}}[kind]
    )
    for held in [hold_out(rows, 0.2).held, *validation_folds(rows)]:
        assert held.any()
        assert set(labels[~held]) == set(labels)
        if kind == "groups":
            assert not set(keys[held]) & set(keys[~held])
        if kind == "times":
            common = labels == "a"
            assert keys[common & held].min() > keys[common & ~held].max()


def test_a_random_split_keeps_the_classes_shares():
    labels = np.repeat(["a", "b"], [90, 10])
    assert sorted(labels[hold_out(examples(labels), 0.2).held]) == ["a"] * 18 + ["b"] * 2


def test_copies_of_a_row_stay_on_one_side():
    values = np.tile(np.arange(50) / 7, 2)
    held = hold_out(examples(["a", "b"] * 50, values), 0.2).held
    assert not set(values[held]) & set(values[~held])


def test_classes_recorded_one_after_another_are_each_split_by_time():
    held = hold_out(examples(np.repeat(["a", "b"], 50), times=DAYS), 0.2).held
    assert np.flatnonzero(held).tolist() == [*range(40, 50), *range(90, 100)]


def test_the_test_rows_have_no_say_in_the_model():
    rng = np.random.default_rng(0)
    labels, times = rng.choice(["a", "b"], 600), np.repeat(DAYS, 6)
    values = rng.normal(labels == "a")
    first = train("meter", examples(labels, values, times=times), name="m")
    labels[480:], values[480:] = rng.permutation(labels[480:]), values[480:] * 100
    second = train("meter", examples(labels, values, times=times), name="m")
    assert first.bundle.version == second.bundle.version
    assert first.metrics.accuracy > second.metrics.accuracy
