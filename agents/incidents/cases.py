"""A case is what is known of one cause; an incident is what has been said of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gridwarden.agents.incidents.census import Census, Place
from gridwarden.events.base import to_microseconds
from gridwarden.events.incidents import (
    MOST_CIRCUITS,
    MOST_EXAMPLES,
    MOST_SUBJECTS,
    Cause,
    Incident,
    Switching,
)
from gridwarden.events.outputs import Source

SECOND = 1_000_000
AT_ONCE = 120 * SECOND
"""Onsets this close may have one cause even if their kinds differ."""
Family = Literal[
    "supply", "silent", "leakage", "bad_data", "fault", "equipment", "dispatch", "outage", "system"
]
UPSTREAM: tuple[Family, ...] = ("supply", "silent")
"""Their alerts may share a cause in the network."""
STANDING: tuple[Family, ...] = ("leakage", "bad_data", "fault", "equipment", "dispatch", "system")
"""An active case of theirs takes further alerts however late they begin."""
# From the least grave. One fault shows as several of them: a lost phase is a lost supply to the
# single-phase meters on it.
SUPPLY_KINDS = (
    "undervoltage",
    "overvoltage",
    "lost_neutral",
    "phase_loss",
    "supply_loss",
    "short_circuit",
)
UPSTREAM_KINDS = ("silent", *SUPPLY_KINDS)
_BY_KIND: dict[str, Family] = {"silent": "silent", "bad_data": "bad_data"}
_BY_KIND |= dict.fromkeys(SUPPLY_KINDS, "supply")
LEAST_TRANSFORMERS, LEAST_SCATTERED = 3, 10

Parts = dict[str, dict[str, list[int]]]
"""By circuit and transformer: how many meters have had an alert, and how many are raised."""
EVER, STILL = 0, 1


def family_of(source: Source, kind: str) -> Family:
    """Any other kind of a meter's alert is, like leakage, that meter's own."""
    return _BY_KIND.get(kind, "leakage") if source == "meter" else source


def key_of(family: Family, kind: str, subject: str, place: Place) -> str:
    """Only alerts with one key can share a case."""
    if family in UPSTREAM:
        return f"{family}/{place.circuit}"
    shared = {"bad_data": place.region, "system": kind, "outage": ""}
    return f"{family}/{shared.get(family, subject)}"


def region_key(family: Family, region: str) -> str:
    return f"{family} in {region}"


def overflow_key(family: Family, region: str) -> str:
    return f"more {family} in {region}"


class Member(NamedTuple):
    """An episode, as its first alert shows it."""

    source: Source
    kind: str
    subject: str
    episode: str
    severity: int
    onset: int
    place: Place
    raised: bool
    alert_id: str | None = None
    summary: str = ""
    event_id: str | None = None


@dataclass(slots=True)
class Case:
    numbers: list[int]
    """Its own first, then those of the cases that it took in. The ledger refers to them."""
    family: Family
    source: Source
    place: Place
    keys: list[str]
    first: int
    last: int
    """The span of its onsets."""
    only: str | None = None
    """The transformer, or the meter without one, to which it has proved to be confined."""
    regional: bool = False
    overflow: bool = False
    ended: int = 0
    severity: int = 0
    affected: int = 0
    raised: int = 0
    kinds: dict[str, int] = field(default_factory=dict)
    parts: Parts = field(default_factory=dict)
    subjects: list[str] = field(default_factory=list)
    examples: list[Member] = field(default_factory=list)
    cause: Cause | None = None
    switching: Switching | None = None
    incident: Incident | None = None
    recounted: bool = False
    """It was split, so its incident's counts and location no longer hold."""
    grew: bool = False
    settled: bool = False
    heard: int = 0
    """By the wall clock, as is `changed`: when its latest alert was sent."""
    changed: int | None = None
    """Since when it has had something to say."""

    @classmethod
    def recalled(cls, number: int, incident: Incident) -> "Case":
        """All that an incident tells. Its members come back as their alerts are read."""
        family, where = family_of(incident.source, incident.kind), incident.location
        place = Place(where.transformer or "", where.feeder or "", where.region or "")
        keys = [key_of(family, incident.kind, where.name or "", place)]
        span = to_microseconds(incident.onset), to_microseconds(incident.last_onset)
        case = cls([number], family, incident.source, place, keys, *span, incident=incident)
        case.cause, case.switching, case.settled = incident.cause, incident.switching, True
        case.ended = to_microseconds(incident.cleared) if incident.cleared else 0
        if incident.merged_into:
            case.keys = []
        elif incident.overflow:
            case.keys, case.overflow = [overflow_key(family, place.region)], True
        elif family in UPSTREAM and where.level in ("meter", "transformer"):
            case.only = place.transformer or where.name
        elif family in UPSTREAM and len(incident.circuits) > 1:
            case.keys = [region_key(family, place.region)]
            case.keys += [f"{family}/{circuit}" for circuit in incident.circuits]
            case.regional = True
        return case

    @property
    def number(self) -> int:
        return self.numbers[0]

    @property
    def active(self) -> bool:
        if self.kinds:
            return self.raised > 0
        return bool(self.incident and self.incident.active)

    def has_kind(self, kind: str) -> bool:
        return kind in self.kinds or bool(self.incident and kind in self.incident.kinds)

    def distance(self, first: int, last: int) -> int:
        """From its onsets to these; zero if they overlap."""
        return max(self.first - last, first - self.last, 0)

    def add(self, member: Member, new_subject: bool) -> None:
        self.first, self.last = min(self.first, member.onset), max(self.last, member.onset)
        self.severity = max(self.severity, member.severity)
        self.kinds[member.kind] = self.kinds.get(member.kind, 0) + 1
        self.affected += new_subject
        self.raised += member.raised
        if new_subject and len(self.subjects) < MOST_SUBJECTS:
            self.subjects.append(member.subject)
        if len(self.examples) < MOST_EXAMPLES:
            self.examples.append(member)
        elif self.kinds[member.kind] == 1:
            self.examples[-min(len(self.kinds), MOST_EXAMPLES)] = member
        if self.family in UPSTREAM:
            part = self._part(member.place)
            part[EVER] += new_subject
            part[STILL] += member.raised
        elif len(self.parts) < MOST_CIRCUITS:
            circuit = member.place.circuit if member.source == "meter" else member.subject
            self.parts.setdefault(circuit, {})

    def lower(self, place: Place) -> None:
        """One of its episodes is no longer raised."""
        self.raised -= 1
        if self.family in UPSTREAM:
            self._part(place)[STILL] -= 1

    def take_in(self, other: "Case") -> None:
        self.numbers += other.numbers
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.ended, self.heard = max(self.ended, other.ended), max(self.heard, other.heard)
        self.severity = max(self.severity, other.severity)
        new = [subject for subject in other.subjects if subject not in self.subjects]
        self.affected += other.affected - (len(other.subjects) - len(new))
        self.raised += other.raised
        self.subjects = (self.subjects + new)[:MOST_SUBJECTS]
        self.examples = (self.examples + other.examples)[:MOST_EXAMPLES]
        self.cause, self.switching = self.cause or other.cause, self.switching or other.switching
        for kind, count in other.kinds.items():
            self.kinds[kind] = self.kinds.get(kind, 0) + count
        self.parts = summed([self.parts, other.parts])

    def _part(self, place: Place) -> list[int]:
        return self.parts.setdefault(place.circuit, {}).setdefault(place.transformer, [0, 0])


def summed(all_parts: Iterable[Parts]) -> Parts:
    """Changes and returns the first."""
    total, *others = all_parts
    for parts in others:
        for circuit, transformers in parts.items():
            own = total.setdefault(circuit, {})
            for name, (ever, still) in transformers.items():
                before = own.get(name, (0, 0))
                own[name] = [before[EVER] + ever, before[STILL] + still]
    return total


class Extent(NamedTuple):
    meters: int
    branches: int
    """Transformers, and meters that have none."""
    hit: int
    """Transformers with several of their meters, or their only one."""
    whole: int
    """Transformers with all of several meters."""
    registered: int
    """Meters on its circuits."""

    @classmethod
    def of(cls, parts: Parts, census: Census, column: int = EVER) -> "Extent":
        meters = branches = hit = whole = 0
        for circuit, transformers in parts.items():
            for name, counts in transformers.items():
                count = counts[column]
                meters += count
                branches += min(count, 1) if name else count
                if name and count:
                    size = census.behind_transformer(circuit, name)
                    hit += count > 1 or size == 1
                    whole += count >= size > 1
        return cls(meters, branches, hit, whole, sum(map(census.behind_circuit, parts)))

    @property
    def is_broad(self) -> bool:
        """Whether it takes a cause above the transformers to explain it."""
        return (
            self.hit >= LEAST_TRANSFORMERS
            or self.branches >= LEAST_SCATTERED
            or (self.branches > 1 and 2 * self.meters > self.registered > 0)
        )
