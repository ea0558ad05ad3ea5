import hashlib
import io
import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from gridwarden.events.errors import InputError
from gridwarden.models import WeightedNaiveBayes
from gridwarden.models import bundle as bundles
from gridwarden.models.bundle import Bundle, load_bundle, load_pretrained
from gridwarden.models.calibration import Calibration

X, Y = {"u": [1.0, 1.2, 1.0], "wire": ["a", "b", "a"]}, ["ok", "high", "ok"]


@pytest.fixture
def bundle():
    return Bundle.from_estimator(
        WeightedNaiveBayes().fit(X, Y),
        task="meter",
        name="meter",
        version="3",
        calibration=Calibration(scale=0.5, bias=(9, 0), floor=1e-6),
        card={"data": "三 rows"},
    )


@pytest.fixture
def folder(bundle, tmp_path):
    bundle.save(tmp_path / "meter")
    return tmp_path / "meter"


def edit(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def swap_weights(folder, content):
    (folder / "weights.npz").write_bytes(content)
    edit(folder, weights_sha256=hashlib.sha256(content).hexdigest())


def test_everything_comes_back_and_can_go_on_learning(bundle, folder):
    loaded, matrix = load_bundle(folder), bundle.encode(X)
    assert replace(loaded, scorer=bundle.scorer) == bundle
    twice = WeightedNaiveBayes().fit(X, Y).partial_fit(X, Y)
    learned = loaded.scorer.learned(matrix, np.array([1, 0, 1]))
    np.testing.assert_array_equal(learned.probabilities(matrix), twice.predict_proba(X))


def test_calibration_moves_the_verdict_unless_the_model_is_cost_sensitive(bundle):
    matrix = bundle.encode(X)
    assert bundle.classify(matrix)[0].tolist() == [0, 0, 0]
    assert replace(bundle, cost_sensitive=True).classify(matrix)[0].tolist() == [1, 0, 1]


def test_loading_imports_neither_scikit_learn_nor_pandas(folder):
    program = (
        "import sys, numpy; from gridwarden.models.bundle import load_bundle;"
        "load_bundle(sys.argv[1]).probabilities(numpy.ones((1, 2), 'f4'));"
        "print(sorted({'sklearn', 'pandas', 'river'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, folder], text=True) == "[]\n"


def test_pretrained_bundles_load_by_name_only(folder, monkeypatch):
    monkeypatch.setattr(bundles, "PRETRAINED", folder.parent)
    assert load_pretrained("meter").version == "3"
    with pytest.raises(InputError, match=r"there are \['meter'\]"):
        load_pretrained("meter/../meter")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2, "novel": 1}, "format 2.*Upgrade"),
        ({"kind": "os:system"}, "not a kind of model"),
        ({"classes": ["ok"]}, "2 distinct classes"),
        ({"features": [{"name": "u"}, {"name": "u"}]}, "2 distinct features"),
        ({"features": 5}, "features"),
        ({"calibration": {"scale": 1, "bias": [0], "floor": 0.1}}, "one bias per class"),
        ({"calibration": {"scale": float("nan"), "bias": [0, 0], "floor": 0.1}}, "scale"),
        ({"weights_sha256": "0"}, "damaged, or belongs to another model"),
    ],
)
def test_a_wrong_manifest_is_refused(folder, changes, message):
    edit(folder, **changes)
    with pytest.raises(InputError, match=message):
        load_bundle(folder)


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff\x00", b"[" * 100_000], ids=len)
def test_a_manifest_that_is_no_object_is_refused(folder, content):
    (folder / "model.json").write_bytes(content)
    with pytest.raises(InputError, match=r"model\.json"):
        load_bundle(folder)


def test_pickled_arrays_are_not_loaded(folder):
    buffer = io.BytesIO()
    np.savez(buffer, pairs=np.array([{}], dtype=object))
    swap_weights(folder, buffer.getvalue())
    with pytest.raises(InputError, match="Object arrays cannot be loaded"):
        load_bundle(folder)


def test_sizes_past_the_limit_are_refused(folder, monkeypatch):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, archive.open("pairs.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
        np.lib.format.write_array_header_1_0(member, header)
    swap_weights(folder, buffer.getvalue())
    with pytest.raises(InputError, match="cannot be read"):
        load_bundle(folder)

    monkeypatch.setattr(bundles, "MOST_WEIGHT_BYTES", 2**20)
    np.savez_compressed(buffer := io.BytesIO(), pairs=np.zeros(2**18))
    swap_weights(folder, buffer.getvalue())
    with pytest.raises(InputError, match="unpacks to over 1 MiB"):
        load_bundle(folder)


def test_a_flipped_byte_is_refused_or_changes_nothing(bundle, folder):
    content, matrix = (folder / "weights.npz").read_bytes(), bundle.encode(X)
    for position in range(0, len(content), 3):
        damaged = bytearray(content)
        damaged[position] ^= 0xFF
        swap_weights(folder, bytes(damaged))
        try:
            loaded = load_bundle(folder)
        except InputError:
            continue
        np.testing.assert_array_equal(loaded.probabilities(matrix), bundle.probabilities(matrix))
