from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from gridwarden.models import AdasynDHSD, CostSensitiveTree
from gridwarden.models.trees import distance
from gridwarden.models.trees.distance import Distance, class_shares

EXAMPLE = pd.DataFrame({"x": [0, 1, 5, 3, 6, 7, 8, 9, 10, 12, 14], "kind": list("aababbbbbbb")})
LABELS = np.array([1] * 3 + [0] * 8)


def test_distances_of_the_worked_example():
    X = np.column_stack([EXAMPLE["x"], EXAMPLE["kind"] == "b"]).astype(np.float32)
    shares, _ = class_shares(X[:, 1], LABELS)
    assert np.abs(shares[0] - shares[1]).sum() == pytest.approx(1.083333, abs=1e-6)
    (anyone, kin), (_, gaps) = Distance(X, LABELS, np.array([False, True])).nearest(np.arange(3), 2)
    assert (LABELS[anyone] == 0).mean(axis=1).tolist() == [0.5, 0.5, 1]
    assert kin[2].tolist() == [1, 0]
    assert gaps[2] == pytest.approx([1.040016, 1.061862], abs=1e-6)


def test_allocation_of_the_worked_example():
    sampler = AdasynDHSD(n_neighbors=2).fit(EXAMPLE, LABELS)
    assert sampler.n_synthetic_ == {0: 0, 1: 5}
    assert sampler.plan_.origin[11:].tolist() == [0, 1, 2, 2, 2]
    assert sampler.plan_.neighbour[13:].tolist() == [1, 1, 0]


@settings(max_examples=30)
@given(seed=st.integers(0, 10**6), k=st.integers(1, 6), queries=st.sampled_from([3, 8, 64]))
def test_neighbours_are_those_of_a_plain_scan(seed, k, queries):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=(40, 2)) * [1, 50], random.integers(0, 4, 40)])
    X[random.random(X.shape) < 0.1] = np.nan
    X, y = X.astype(np.float32).astype(float), random.permutation(np.arange(40) % 3)
    gaps = (X[:, None, :2] - X[:, :2]) / (np.nanmax(X[:, :2], 0) - np.nanmin(X[:, :2], 0))
    kinds = np.nan_to_num(X[:, 2], nan=-1)
    shares = np.array([np.bincount(y[kinds == v], minlength=3) / sum(kinds == v) for v in kinds])
    delta = np.abs(shares[:, None] - shares).sum(axis=2)
    expected = np.sqrt(np.nan_to_num(gaps**2, nan=1).sum(axis=2) + (delta / delta.max()) ** 2)
    np.fill_diagonal(expected, np.inf)

    with patch.object(distance, "_QUERIES_A_LEAF", queries):
        found, far = Distance(X, y, np.array([False, False, True])).nearest(np.arange(40), k)
    for among, allowed in enumerate([expected, np.where(y[:, None] == y, expected, np.inf)]):
        np.testing.assert_allclose(far[among], np.sort(allowed)[:, :k])
        np.testing.assert_allclose(np.take_along_axis(allowed, found[among], 1), far[among])


def test_of_equally_near_rows_the_earlier_ones_are_taken():
    X, y = np.arange(2000.0)[:, None] % 2, np.arange(2000) // 1000
    (anyone, _), _ = Distance(X, y, np.array([False])).nearest(np.array([1999, 2]), 3)
    assert anyone.tolist() == [[1, 3, 5], [0, 4, 6]]


@settings(max_examples=40)
@given(sizes=st.lists(st.integers(1, 30), min_size=2, max_size=4), beta=st.floats(0.01, 1))
def test_new_rows_fill_the_gap_and_stay_within_their_class(sizes, beta):
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(0).normal(size=(len(y), 2)) + y[:, None]
    new_X, new_y = AdasynDHSD(beta=beta).fit_resample(X, y)
    assert (new_X[: len(y)] == X).all()
    for label, size in enumerate(sizes):
        real, rows = X[y == label], new_X[new_y == label]
        assert len(rows) == size + round((max(sizes) - size) * beta)
        assert ((rows >= real.min(axis=0)) & (rows <= real.max(axis=0))).all()


def test_classes_at_the_threshold_are_left_alone():
    y = np.repeat(["a", "b", "c"], [10, 5, 2])
    sampler = AdasynDHSD(threshold=0.5).fit(np.arange(17.0)[:, None], y)
    assert sampler.n_synthetic_ == {"a": 0, "b": 0, "c": 8}


def test_a_frame_keeps_its_columns_categories_flags_and_gaps():
    frame = EXAMPLE.assign(
        kind=EXAMPLE["kind"].astype("category"),
        closed=[True, False] * 5 + [True],
        oil=pd.array([None, 2, *range(9)], dtype="Int64"),
    ).set_axis(range(50, 61))
    rows, labels = AdasynDHSD().fit_resample(frame, pd.Series(LABELS, name="fault"))
    assert rows.dtypes[["kind", "closed"]].equals(frame.dtypes[["kind", "closed"]])
    assert labels.name == "fault"
    assert rows.index.equals(labels.index)
    assert rows["oil"][:11].isna().tolist() == [True] + [False] * 10
    assert (rows["x"][11:] % 1 != 0).all()


@pytest.mark.parametrize(
    "convert",
    [pa.table, lambda f: f.to_dict("list"), pd.DataFrame.to_numpy, lambda f: f.values.tolist()],
)
def test_every_kind_of_table_gives_the_same_rows(convert):
    expected, _ = AdasynDHSD().fit_resample(EXAMPLE, LABELS)
    rows, _ = AdasynDHSD().fit_resample(convert(EXAMPLE), LABELS.tolist())
    rows = rows.to_pandas().to_numpy() if isinstance(rows, pa.Table) else rows
    assert rows.tolist() == expected.to_numpy().tolist()


def test_it_is_a_step_of_an_imbalanced_learn_pipeline():
    pipeline = pytest.importorskip("imblearn.pipeline")
    frame = pd.DataFrame({"x": [*range(40), *range(60, 66)], "kind": ["a", "b"] * 23})
    model = pipeline.make_pipeline(AdasynDHSD(), CostSensitiveTree(class_weight=None))
    labels = [0] * 40 + [1] * 6
    assert cross_val_score(model, frame, labels, cv=3).tolist() == [1, 1, 1]
    assert model.fit(frame, labels)[-1].scorer_.shares[0].tolist() == [0.5, 0.5]


def test_it_follows_scikit_learns_conventions():
    results = check_estimator(AdasynDHSD(), on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
