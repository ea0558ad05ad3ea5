"""The slow part of learning, which runs in another process."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from gridwarden.events.errors import InputError
from gridwarden.models.bundle import Bundle, unpack_bundle
from gridwarden.models.features import Feature
from gridwarden.models.online.student import Examples, Student
from gridwarden.models.online.trial import class_weights

# These describe the model that learning began from.
_STALE_FACTS = ("test", "test_with_regions_unseen", "tested_on", "validation_by_balance")


class Packed(BaseModel):
    version: str
    digest: str
    text: str

    @classmethod
    def of(cls, bundle: Bundle) -> "Packed":
        return cls(version=bundle.version, digest=bundle.digest, text=bundle.packed())


class Findings(BaseModel):
    seen: int
    """The position in the ledger up to which the candidates have learned."""
    candidates: dict[str, Packed] = {}
    class_weights: list[float] = []
    problem: str | None = None
    base: Packed | None = None
    absorbed: int
    """How many of the ledger's oldest cases `base` has taken in."""


@dataclass(frozen=True)
class Study:
    """Bundles travel packed, as a scorer's compiled parts do not cross between processes."""

    student: Student
    base: str
    serving: str
    examples: Examples
    places: np.ndarray
    """Each example's place in the ledger."""
    excess: int
    seen: int
    balance: float

    def __call__(self) -> str:
        try:
            findings = self._findings()
        except InputError as error:
            # The ledger must keep to its bound, and later labels may do better.
            findings = Findings(seen=self.seen, absorbed=self.excess, problem=str(error))
        return findings.model_dump_json()

    def _findings(self) -> Findings:
        base, absorbed = unpack_bundle(self.base), None
        examples = replace(self.examples, serving=unpack_bundle(self.serving))
        if leaving := int(np.searchsorted(self.places, self.excess)):
            fuller = self.student.absorb(base, examples.take(slice(leaving)))
            examples = examples.take(slice(leaving, None))
            if fuller is not base:
                base, absorbed = fuller, Packed.of(_versioned(fuller))
                features = (*base.features, *examples.features[len(base.features) :])
                examples = _under(examples, features)
        proposals = self.student.propose(base, examples) if len(examples) else {}
        y = examples.y[examples.fresh]
        return Findings(
            seen=self.seen,
            candidates={name: Packed.of(_versioned(each)) for name, each in proposals.items()},
            class_weights=class_weights(y, len(examples.classes), self.balance).tolist(),
            base=absorbed,
            absorbed=self.excess,
        )


def _under(examples: Examples, features: tuple[Feature, ...]) -> Examples:
    """With the new base's categories first, as `Examples` promises."""
    joined = tuple(
        new
        if new.categories is None
        else replace(new, categories=tuple(dict.fromkeys(new.categories + (old.categories or ()))))
        for new, old in zip(features, examples.features, strict=True)
    )
    return replace(examples, features=joined, X=examples.matrix(joined))


def _versioned(bundle: Bundle) -> Bundle:
    """Named by its content, so that the same model is the same version wherever it is made."""
    card = {name: fact for name, fact in bundle.card.items() if name not in _STALE_FACTS}
    version = replace(bundle, version="").digest[:8]
    return replace(bundle, version=version, card=card | {"learned_online": True})
