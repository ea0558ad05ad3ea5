"""One model's versions and candidates, their bundles, and the log of which one served."""

import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from pydantic import BaseModel

from gridwarden.agents.learning.catalog import Candidate, Change, Version
from gridwarden.events.errors import InputError
from gridwarden.models.bundle import Bundle, unpack_bundle

SETTINGS = "settings"
_MOST_CHANGES = 50
# Large bundles are kept in smaller numbers, since every snapshot holds them.
_MOST_BYTES, _FEWEST = 16 * 2**20, 3


class Kept(Version):
    root: str
    """The digest of the configured or pushed bundle that it descends from."""
    learned_to: int = 0
    """The position in the ledger up to which it has learned."""
    chosen_at: int = 0
    """The course's count of labels when it was promoted."""
    parent: str | None = None
    """The version that it replaced."""


class Entrant(Candidate):
    seen: int
    rivals: int
    """How many were proposed with it, itself included. They share one significance."""
    class_weights: list[float]
    contradicts: bool | None = None
    """Whether it is worse than the serving version on earlier labels; None until that matters."""


class Record(BaseModel):
    configured: str | None = None
    """The digest of the bundle that the settings name."""
    serving: str = ""
    base: str = ""
    """The digest of the bundle that candidates are made from: a root, and what it absorbed."""
    root: str = ""
    versions: list[Kept] = []
    candidates: list[Entrant] = []
    log: list[Change] = []
    held: bool = False
    """After a rollback, the labels that made the bad version would only make it again."""


class Versions:
    """`views` collects what workers must be told, until the learner takes it."""

    def __init__(self, model: str, most: int) -> None:
        self._model, self._most = model, most
        self.record = Record()
        self.views: dict[str, str | None] = {}
        self._texts: dict[str, str] = {}
        self._bundles: dict[str, Bundle] = {}

    @property
    def serving(self) -> Kept:
        return self.named(self.record.serving)

    def named(self, version: str) -> Kept:
        for each in self.record.versions:
            if each.version == version:
                return each
        listed = ", ".join(each.version for each in self.record.versions)
        raise InputError(f"{self._model} has no version {version!r}; it has {listed}")

    def bundle(self, digest: str) -> Bundle:
        if digest not in self._bundles:
            self._bundles[digest] = unpack_bundle(self._texts[digest])
        return self._bundles[digest]

    def text(self, digest: str) -> str:
        if digest not in self._texts:
            self._texts[digest] = self._bundles[digest].packed()
        return self._texts[digest]

    def hold(self, digest: str, text: str) -> None:
        self._texts.setdefault(digest, text)

    def configure(self, bundle: Bundle) -> None:
        self.record.configured = bundle.digest
        self.begin_from(bundle, "configure", None, SETTINGS, None)

    def view_names(self) -> list[str]:
        return [f"serving:{self._model}", *(f"bundle:{v.digest}" for v in self.record.versions)]

    def begin_from(
        self, bundle: Bundle, action: Any, time: datetime | None, by: str, reason: str | None
    ) -> None:
        """Serve a configured or pushed bundle, and learn on from it."""
        record = self.record
        taken = {each.version: each.digest for each in record.versions}
        if taken.get(bundle.version, bundle.digest) != bundle.digest:
            if action == "configure":
                self._drop(self.named(bundle.version))
            else:
                bundle = replace(bundle, version=f"{bundle.version[:100]}-{bundle.digest[:6]}")
        self._bundles[bundle.digest] = bundle
        version = Kept(
            version=bundle.version,
            digest=bundle.digest,
            origin="configured" if action == "configure" else "pushed",
            method=bundle.scorer.kind.replace("-", " "),
            created=time,
            by=by,
            root=bundle.digest,
        )
        record.base = record.root = bundle.digest
        record.candidates = []
        self.serve(version, action, time, by, reason)

    def serve(
        self, version: Kept, action: Any, time: datetime | None, by: str, reason: str | None
    ) -> None:
        record, previous = self.record, self.record.serving or None
        if listed := [each for each in record.versions if each.digest == version.digest]:
            version = listed[0]
        else:
            record.versions.append(version)
            self.views[f"bundle:{version.digest}"] = self.text(version.digest)
        if action not in ("rollback", "undo") and previous != version.version:
            version.parent = previous
        if version.root != record.root:
            record.root, record.candidates = version.root, []
            record.base = version.root if version.root in self._digests() else version.digest
        record.serving, record.held = version.version, action == "rollback"
        for candidate in record.candidates:
            candidate.evidence, candidate.ready, candidate.contradicts = None, False, None
        self.note(action, previous, time, by, reason)
        self.announce()
        self.tidy()

    def note(
        self, action: Any, previous: str | None, time: datetime | None, by: str, reason: str | None
    ) -> None:
        version, log = self.record.serving, self.record.log
        change = Change(
            action=action, version=version, previous=previous, time=time, by=by, reason=reason
        )
        self.record.log = [*log, change][-_MOST_CHANGES:]

    def announce(self) -> None:
        serving = self.serving
        self.views[f"serving:{self._model}"] = json.dumps(
            {"version": serving.version, "digest": serving.digest, "base": self.record.configured}
        )

    def tidy(self) -> None:
        """Drop the oldest versions, but never the serving one, the one before, or their root."""
        record, serving = self.record, self.serving
        for version in list(record.versions):
            size = sum(len(self.text(each.digest)) for each in record.versions)
            if len(record.versions) <= (_FEWEST if size > _MOST_BYTES else self._most):
                break
            if version.version not in (serving.version, serving.parent) and (
                version.digest != record.root
            ):
                self._drop(version)
        held = self._digests()
        self._texts = {digest: text for digest, text in self._texts.items() if digest in held}
        scoring = {serving.digest, record.base, *(each.digest for each in record.candidates)}
        self._bundles = {
            digest: bundle for digest, bundle in self._bundles.items() if digest in scoring
        }

    def state(self) -> dict[str, np.ndarray]:
        texts = {f"bundle:{digest}": self.text(digest) for digest in sorted(self._digests())}
        texts["versions"] = self.record.model_dump_json()
        return {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.record = Record.model_validate_json(state["versions"].tobytes())
        self._texts = {d: state[f"bundle:{d}"].tobytes().decode() for d in self._digests()}
        self.views = {}

    def _drop(self, version: Kept) -> None:
        self.record.versions.remove(version)
        self.views[f"bundle:{version.digest}"] = None
        for child in self.record.versions:
            if child.parent == version.version:
                child.parent = None if version.parent == child.version else version.parent

    def _digests(self) -> set[str]:
        record = self.record
        return {record.base, *(each.digest for each in (*record.versions, *record.candidates))}
