"""The cases, and which of them an alert belongs to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

from gridwarden.agents.incidents.cases import (
    AT_ONCE,
    LEAST_SCATTERED,
    STANDING,
    UPSTREAM,
    Case,
    Family,
    Member,
    family_of,
    key_of,
    overflow_key,
    region_key,
)
from gridwarden.events.incidents import Incident

FLOOD = 10
"""Small incidents of one family and region within a window. ISA-18.2 calls more a flood."""
SILENCE_WINDOWS = 4
"""A meter that dies without a last word is found silent this much later."""


@dataclass
class Filed:
    """What a snapshot holds of a docket."""

    cases: dict[int, Case] = field(default_factory=dict)
    next_number: int = 1
    small_onsets: dict[str, list[int]] = field(default_factory=dict)
    recalled_to: int = 0
    """When the latest incident was sent that this memory had lacked. Older alerts are history."""


class Docket:
    def __init__(self, filed: Filed, window: int, kept: int) -> None:
        self.filed, self.window, self._kept = filed, window, kept
        self.by_number: dict[int, Case] = {}
        self.by_id: dict[str, Case] = {}
        self.pending: dict[int, Case] = {}
        """Those that the next review must look at."""
        self.asleep: dict[int, int] = {}
        """By number, until when a case needs no look, unless it or the census changes."""
        self._by_key: dict[str, dict[int, Case]] = {}
        for case in list(filed.cases.values()):
            self.file(case)

    def __iter__(self) -> Iterator[Case]:
        return iter(list(self.filed.cases.values()))

    def __contains__(self, case: Case) -> bool:
        return case.number in self.filed.cases

    def under(self, key: str) -> list[Case]:
        """In order of number, which a snapshot keeps."""
        return [case for _, case in sorted(self._by_key.get(key, {}).items())]

    def next_number(self) -> int:
        self.filed.next_number += 1
        return self.filed.next_number - 1

    def file(self, case: Case) -> Case:
        self.filed.cases[case.number] = self.pending[case.number] = case
        self.by_number |= dict.fromkeys(case.numbers, case)
        if case.incident:
            self.by_id[case.incident.id] = case
        for key in case.keys:
            self._by_key.setdefault(key, {})[case.number] = case
        return case

    def drop(self, case: Case) -> None:
        del self.filed.cases[case.number]
        self.pending.pop(case.number, None)
        self.asleep.pop(case.number, None)
        for number in case.numbers:
            del self.by_number[number]
        if case.incident:
            del self.by_id[case.incident.id]
        for key in case.keys:
            del self._by_key[key][case.number]
            if not self._by_key[key]:
                del self._by_key[key]

    def retire(self, case: Case) -> None:
        """Keep only its incident. Under a new number, no episode or meter refers to it."""
        self.drop(case)
        case.numbers, case.kinds, case.parts = [self.next_number()], {}, {}
        case.subjects, case.examples, case.severity, case.affected = [], [], 0, 0
        self.file(case)

    def touch(self, case: Case, now: int) -> None:
        self.pending[case.number] = case
        if case.changed is None:
            case.changed = now

    def open(self, member: Member, family: Family, key: str) -> Case:
        span = member.onset, member.onset
        return self.file(
            Case([self.next_number()], family, member.source, member.place, [key], *span)
        )

    def wake(self, until: float = inf) -> None:
        for number in [number for number, time in self.asleep.items() if time <= until]:
            self.pending[number] = self.filed.cases[number]
            del self.asleep[number]

    def case_for(self, member: Member, sent: int) -> Case:
        family, place = family_of(member.source, member.kind), member.place
        key = key_of(family, member.kind, member.subject, place)
        keys = [key, region_key(family, place.region)] if family in UPSTREAM else [key]
        history = sent <= self.filed.recalled_to
        # Most of a feeder's cases are long over, and only a standing trouble reaches that far.
        earliest = -inf if family in STANDING else member.onset - self.window
        fitting = [
            (case.distance(member.onset, member.onset), case.only is None, case.number)
            for each in keys
            for case in self._by_key.get(each, {}).values()
            if case.last >= earliest and self._takes(case, member, history)
        ]
        has_own = fitting and not min(fitting)[0]
        if family == "silent" and not has_own and (outage := self._outage_around(member)):
            return outage
        if fitting:
            return self.by_number[min(fitting)[-1]]
        overflow = None if family in UPSTREAM else self.overflow_for(member, family)
        return overflow or self.open(member, family, key)

    def overflow_for(self, member: Member, family: Family) -> Case | None:
        """Where a small new trouble goes during a flood. Otherwise it is counted towards one."""
        key = overflow_key(family, member.place.region)
        onsets = self.filed.small_onsets.setdefault(key, [])
        near = [c for c in self.under(key) if c.distance(member.onset, member.onset) <= self.window]
        if not (
            self.is_full
            or any(case.first <= member.onset <= case.last for case in near)
            or sum(abs(member.onset - onset) <= self.window for onset in onsets) >= FLOOD
        ):
            onsets[:] = [*onsets, member.onset][-FLOOD:]
            return None
        if self.is_full:
            near = near or [case for case in self.under(key) if case.active]
        case = near[-1] if near else self.open(member, family, key)
        case.overflow = True
        return case

    @property
    def is_full(self) -> bool:
        return len(self.by_id) >= 2 * self._kept

    def recall(self, incident: Incident, sent: int) -> None:
        """Take up an incident that was published before this memory was lost or set back."""
        self.filed.recalled_to = max(self.filed.recalled_to, sent)
        case, known = Case.recalled(self.next_number(), incident), self.by_id.get(incident.id)
        if known:
            self.drop(known)
            known.incident = None
        if known and known.kinds:
            known.grew = known.grew or bool(incident.merged_into)
            self.touch(self.file(known), sent)
        unpublished = [
            other
            for key in case.keys
            for other in self.under(key)
            if not (other.incident or other.distance(case.first, case.last))
        ]
        if unpublished:
            case = next((other for other in unpublished if other is known), unpublished[0])
            case.incident = incident
        self.file(case)
        if not known and not len(self.by_id) % (self._kept // 10 + 1):
            self.evict()

    def merge(self, cases: Sequence[Case]) -> tuple[Case, list[Incident]]:
        """The first to have been published goes on. Also gives the incidents that end in it."""
        survivor, *others = sorted(cases, key=lambda case: (not case.incident, case.number))
        for case in cases:
            self.drop(case)
        for case in others:
            survivor.take_in(case)
        survivor.keys = list(dict.fromkeys(key for case in cases for key in case.keys))
        survivor.regional = any(case.regional for case in cases)
        survivor.only = survivor.only if len({case.only for case in cases}) == 1 else None
        survivor.settled = False
        return self.file(survivor), [case.incident for case in others if case.incident]

    def evict(self) -> None:
        """Forget the incidents that have been over for longest, a tenth at a time."""
        if 10 * len(self.by_id) <= 11 * self._kept:
            return
        over = [
            (incident.time, case.number)
            for case in self.by_id.values()
            if (incident := case.incident)
            and not (incident.active or incident.shelved_until or case.raised or case.changed)
        ]
        for _, number in sorted(over)[: len(self.by_id) - self._kept]:
            self.drop(self.by_number[number])

    def drop_history(self) -> None:
        """Alerts that are read again, of incidents that were evicted, are no news."""
        waiting = self.pending.keys() | self.asleep.keys() if self.filed.recalled_to else ()
        for case in [self.filed.cases[number] for number in waiting]:
            if not (case.incident or case.raised) and case.heard < self.filed.recalled_to:
                self.drop(case)

    def _takes(self, case: Case, member: Member, history: bool) -> bool:
        if case.only not in (None, member.place.transformer or member.subject):
            return False
        distance, told = case.distance(member.onset, member.onset), case.incident
        if history and told and case.family in UPSTREAM:
            alone = told.location.level == "meter" and told.location.name != member.subject
            if alone or (distance and not told.active) or member.kind not in told.kinds:
                return False
        if not distance:
            return True
        if member.onset < case.first - self.window:
            return False
        if case.family in UPSTREAM:
            # A feeder may run through two regions, or two regions may each have one of its name.
            apart = member.place.region != case.place.region and case.affected > LEAST_SCATTERED
            alike = case.has_kind(member.kind) and not apart
            reach = self.window if alike else min(self.window, AT_ONCE)
            return distance <= reach and (case.active or member.onset <= case.ended)
        if case.family in STANDING:
            shelved = bool(told and told.shelved_until)
            return case.active or shelved or member.onset <= case.ended + self.window
        return distance <= self.window

    def _outage_around(self, member: Member) -> Case | None:
        place = member.place
        for key in f"supply/{place.circuit}", region_key("supply", place.region):
            for case in sorted(self.under(key), key=lambda case: case.only is None):
                if (
                    place.circuit
                    and case.has_kind("supply_loss")
                    and case.only in (None, place.transformer)
                    and max(case.affected, case.incident.affected if case.incident else 0) > 1
                    and 0 <= member.onset - case.first <= SILENCE_WINDOWS * self.window
                    and (case.active or member.onset < case.ended)
                ):
                    return case
        return None
