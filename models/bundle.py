"""A fitted model as it is shipped: a folder with `model.json` and `weights.npz`.

Neither file can hold code. Loading checks everything that a compiled kernel relies on.
"""

import base64
import hashlib
import io
import json
import pkgutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import Any, Final, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from gridwarden.events.errors import InputError
from gridwarden.events.learning import Task
from gridwarden.models.calibration import Calibration
from gridwarden.models.features import Feature, encode
from gridwarden.models.scorer import Reason, Scorer, require

FORMAT_VERSION: Final = 1
MANIFEST, WEIGHTS = "model.json", "weights.npz"
MOST_MANIFEST_BYTES = 32 * 2**20
MOST_WEIGHT_BYTES = 2**30
PRETRAINED = Path(__file__).parent / "pretrained"

_SCORERS = {
    "weighted-naive-bayes": "gridwarden.models.bayes.scorers:WeightedBayesScorer",
    "selective-naive-bayes": "gridwarden.models.bayes.scorers:SelectiveBayesScorer",
    "factorization-machine": "gridwarden.models.factorization.scorer:FactorizationScorer",
    "forest": "gridwarden.models.trees.scorer:ForestScorer",
    "routed-forests": "gridwarden.models.trees.routed:RoutedForests",
}


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """A scorer, with what is needed to feed it, read its answers and judge it.

    `card` says what the model was fitted on and how well it did. A `cost_sensitive` model leans
    towards rare classes on purpose. Calibration would undo that, so its verdicts come from the
    scorer, and need not be the most probable class.
    """

    task: Task
    name: str
    version: str
    classes: tuple[str, ...]
    features: tuple[Feature, ...]
    scorer: Scorer
    calibration: Calibration | None = None
    cost_sensitive: bool = False
    card: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = {feature.name for feature in self.features}
        require(
            len(names) == len(self.features) == self.scorer.n_features,
            f"the weights need {self.scorer.n_features} distinct features",
        )
        require(
            len(set(self.classes)) == len(self.classes) == self.scorer.n_classes,
            f"the weights need {self.scorer.n_classes} distinct classes",
        )
        require(
            self.calibration is None or len(self.calibration.bias) == len(self.classes),
            "the calibration needs one bias per class",
        )

    @classmethod
    def from_estimator(cls, estimator: Any, **fields: Any) -> "Bundle":
        """Bundle a fitted estimator. `fields` are the task, name, version and optional ones."""
        return cls(
            classes=tuple(str(label) for label in estimator.classes_),
            features=estimator.features_,
            scorer=estimator.scorer_,
            **fields,
        )

    def encode(self, data: Any) -> np.ndarray:
        """The matrix that the other methods take, from a table with the features' columns."""
        return encode(data, self.features)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        return self._calibrated(self.scorer.probabilities(X))

    def classify(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's verdict as a position in `classes`, and its calibrated probabilities."""
        raw = self.scorer.probabilities(X)
        calibrated = self._calibrated(raw)
        return (raw if self.cost_sensitive else calibrated).argmax(axis=1), calibrated

    def explain(self, row: np.ndarray, target: int) -> list[Reason]:
        return self.scorer.explain(row, target, self.features)

    def _calibrated(self, raw: np.ndarray) -> np.ndarray:
        return raw if self.calibration is None else self.calibration.apply(raw)

    def files(self) -> dict[str, bytes]:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **self.scorer.to_arrays())
        weights = buffer.getvalue()
        manifest = _Manifest(
            format_version=FORMAT_VERSION,
            kind=self.scorer.kind,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            **{name: getattr(self, name) for name in self.__dataclass_fields__ if name != "scorer"},
        )
        return {WEIGHTS: weights, MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n"}

    def packed(self) -> str:
        """Both files as one text, for Kafka and Redis. `unpack_bundle` reads it."""
        files = self.files()
        return base64.b64encode(files[WEIGHTS]).decode() + "\n" + files[MANIFEST].decode()

    @cached_property
    def digest(self) -> str:
        """The same for the same model, whichever zlib packs it."""
        described = self.task, self.name, self.version, self.classes, self.features
        digest = hashlib.sha256(repr((*described, self.calibration, self.cost_sensitive)).encode())
        for name, array in sorted(self.scorer.to_arrays().items()):
            digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()[:32]

    def save(self, path: str | Path) -> None:
        """Write the bundle into the folder `path`, replacing one that is there."""
        folder, contents = Path(path), self.files()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Both are written before either is replaced, so a full disk spares the old bundle.
            for name, content in contents.items():
                (folder / f"{name}.part").write_bytes(content)
            for name in contents:
                (folder / f"{name}.part").replace(folder / name)
        except OSError as error:
            raise InputError(f"cannot write the model to {folder}: {error.strerror}") from error


class _Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format_version: Literal[1]
    task: Task
    name: str
    version: str
    kind: str
    weights_sha256: str
    classes: tuple[str, ...]
    cost_sensitive: bool
    calibration: Calibration | None
    card: dict[str, Any]
    features: tuple[Feature, ...]


def load_bundle(path: str | Path) -> Bundle:
    """Read a bundle's folder. Raises InputError if it is absent, damaged or too new."""
    folder = Path(path)
    try:
        manifest = _read(folder / MANIFEST, MOST_MANIFEST_BYTES)
        return _parse(manifest, lambda: _read(folder / WEIGHTS, MOST_WEIGHT_BYTES))
    except InputError as error:
        raise InputError(f"cannot load the model in {folder}: {error}") from error


def unpack_bundle(packed: str) -> Bundle:
    weights, _, manifest = packed.partition("\n")
    try:
        return _parse(manifest.encode(), lambda: base64.b64decode(weights))
    except ValueError as error:
        raise InputError(f"cannot load the model: {error}") from error


def _parse(manifest: bytes, read_weights: Callable[[], bytes]) -> Bundle:
    fields = dict(_parse_manifest(manifest))
    del fields["format_version"]
    kind = fields.pop("kind")
    require(kind in _SCORERS, f"{kind!r} is not a kind of model that this version knows")
    weights = read_weights()
    require(
        hashlib.sha256(weights).hexdigest() == fields.pop("weights_sha256"),
        f"{WEIGHTS} is damaged, or belongs to another model",
    )
    scorer = pkgutil.resolve_name(_SCORERS[kind]).from_arrays(_parse_weights(weights))
    return Bundle(scorer=scorer, **fields)


def load_pretrained(name: str) -> Bundle:
    """Read one of the bundles that ship with Gridwarden."""
    shipped = sorted(manifest.parent.name for manifest in PRETRAINED.glob(f"*/{MANIFEST}"))
    require(name in shipped, f"no pretrained model is named {name!r}; there are {shipped}")
    return load_bundle(PRETRAINED / name)


def _read(path: Path, most_bytes: int) -> bytes:
    try:
        require(path.is_file(), f"there is no {path.name}")
        require(path.stat().st_size <= most_bytes, f"{path.name} is over {most_bytes >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path.name}: {error.strerror}") from error


def _parse_manifest(text: bytes) -> _Manifest:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{MANIFEST} is not JSON: {error}") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    require(
        not (isinstance(version, int) and version > FORMAT_VERSION),
        f"it has format {version!r}, and this Gridwarden reads up to {FORMAT_VERSION}. "
        "Upgrade Gridwarden.",
    )
    try:
        return _Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{MANIFEST}, at {list(first['loc'])}: {first['msg']}") from error


def _parse_weights(content: bytes) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            # zipfile stops at a member's declared size, but unpacks only deflate step by step.
            require(
                sum(member.file_size for member in members) <= MOST_WEIGHT_BYTES,
                f"it unpacks to over {MOST_WEIGHT_BYTES >> 20} MiB",
            )
            require(
                all(m.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members),
                "it uses a compression that NumPy does not write",
            )
            return {
                member.filename.removesuffix(".npy"): np.lib.format.read_array(
                    archive.open(member), allow_pickle=False
                )
                for member in members
            }
    except _UNREADABLE as error:
        raise InputError(f"{WEIGHTS} cannot be read: {error}") from error


_UNREADABLE = (
    ArithmeticError,
    EOFError,
    MemoryError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)
