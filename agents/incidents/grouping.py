"""Put episodes into cases, and move them as the evidence grows.

An alert first joins whatever began near it on its feeder, since a trip's first alerts look like
any others. Only when no more have come does a case that is too thin for the feeder fall apart.
So a trip is one incident from its first alert, and incidents seldom have to be merged.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from gridwarden.agents.incidents.cases import (
    AT_ONCE,
    EVER,
    LEAST_SCATTERED,
    SECOND,
    STILL,
    UPSTREAM,
    UPSTREAM_KINDS,
    Case,
    Extent,
    Family,
    Member,
    key_of,
    region_key,
    summed,
)
from gridwarden.agents.incidents.census import Census, Place
from gridwarden.agents.incidents.docket import Docket
from gridwarden.agents.incidents.ledger import COLUMNS, OVER, RAISED, UNSEEN, Ledger
from gridwarden.events.incidents import PRIORITIES
from gridwarden.events.outputs import Source

LEAST_PATIENCE = 5 * SECOND
# Had the feeder tripped, so long a pause between its meters' reports would come once in e⁵.
_GAPS_OF_PATIENCE = 5
_LEAST_FEEDERS, _REGION_SHARE, _LEAST_PACE = 3, 0.8, 0.2
_MOST_SUMMARY = 500
_KIND_NUMBERS = {kind: number for number, kind in enumerate(UPSTREAM_KINDS)}


class Rows:
    """A table of alerts as lists, with their episodes' and meters' rows."""

    def __init__(self, alerts: pa.Table, ledger: Ledger, census: Census) -> None:
        self.table, self._evidence = alerts, alerts["evidence"].combine_chunks()
        self.sources: list[Source] = alerts["source"].to_pylist()
        self.ids, self.episodes, self.kinds, self.states, self.subjects, severities = (
            alerts[name].to_pylist()
            for name in ("id", "episode", "kind", "state", "subject", "severity")
        )
        self.severities = list(map(PRIORITIES.index, severities))
        self.times, self.onsets = (
            alerts[n].cast(pa.int64()).to_pylist() for n in ("time", "onset")
        )
        self.entries = ledger.episodes.rows(alerts["episode"]).tolist()
        of_meters = pc.equal(alerts["source"], "meter")
        self.meters = census.meters.rows(pc.if_else(of_meters, alerts["subject"], "")).tolist()
        self.book = {name: ledger.episodes[name] for name in COLUMNS}
        self.counted_in = census.meters["case"]

    def evidence_of(self, i: int) -> dict[str, Any]:
        evidence: dict[str, Any] = from_json(self._evidence[i].as_py())
        return evidence


def _summary(evidence: dict[str, Any]) -> str:
    return str(evidence.get("summary", ""))[:_MOST_SUMMARY]


class Grouping:
    def __init__(self, docket: Docket, census: Census, ledger: Ledger) -> None:
        self._docket, self._census, self._ledger = docket, census, ledger

    def hear(self, rows: Rows, i: int, sent: int) -> None:
        """Take an alert, in whatever order and however often it comes."""
        book, entry, over = rows.book, rows.entries[i], rows.states[i] == "cleared"
        state, severity = book["state"].item(entry), rows.severities[i]
        if state == UNSEEN:
            case: Case | None = self._enter(rows, i, sent)
        elif severity > book["severity"].item(entry) or (over and state == RAISED):
            case = self._docket.by_number.get(book["case"].item(entry))
        else:
            return
        book["state"][entry] = OVER if over or state == OVER else RAISED
        book["severity"][entry] = max(severity, book["severity"].item(entry))
        if case and case.kinds:
            if state != UNSEEN and not over:
                graver: dict[str, Any] = {
                    "severity": severity,
                    "summary": _summary(rows.evidence_of(i)),
                }
                case.examples = [
                    each._replace(**graver) if each.episode == rows.episodes[i] else each
                    for each in case.examples
                ]
            if over and state == RAISED:
                case.lower(self._census.places[book["place"].item(entry)])
            case.ended = max(case.ended, rows.times[i]) if over else case.ended
            case.severity, case.heard = max(case.severity, severity), max(case.heard, sent)
            case.settled = False
            self._docket.touch(case, sent)

    def extent(self, case: Case, column: int = EVER) -> Extent:
        return Extent.of(case.parts, self._census, column)

    def patience(self, case: Case) -> int:
        """How long a case must have been quiet before the rest of its feeder counts as well."""
        extent = self.extent(case)
        one_instant = case.first == case.last and extent.meters > 1
        if one_instant or extent.whole == extent.branches or not case.place.feeder:
            return LEAST_PATIENCE
        expected = extent.meters if extent.is_broad else extent.registered - extent.meters
        gap = self._docket.window // max(expected, _GAPS_OF_PATIENCE)
        return max(_GAPS_OF_PATIENCE * gap, LEAST_PATIENCE)

    def on_its_feeder(self, case: Case) -> list[Case]:
        """The case, and the others that it shows to have had the same cause."""
        docket = self._docket
        others = [c for c in docket.under(case.keys[0]) if c is not case and c.raised]
        if not others or case.regional:
            return [case]
        if self.extent(case).is_broad:
            return [case, *(c for c in others if c.distance(case.first, case.last) <= AT_ONCE)]
        alike = [
            other
            for other in others
            if other.distance(case.first, case.last) <= docket.window
            and not other.kinds.keys().isdisjoint(case.kinds)
            and not self.extent(other).is_broad
        ]
        joint = self._joint_extent(case, alike)
        # A few transformers that each failed whole, at times of their own, are so many faults.
        if joint.whole == joint.branches < LEAST_SCATTERED and 2 * joint.meters <= joint.registered:
            alike = [other for other in alike if other.distance(case.first, case.last) <= AT_ONCE]
            joint = self._joint_extent(case, alike)
        return [case, *alike] if joint.is_broad else [case]

    def in_its_region(self, case: Case) -> list[Case]:
        """The cases of nearly all the region's feeders, or else just this one."""
        feeders = self._census.circuits_in(case.place.region) if case.place.region else {}
        if len(feeders) < _LEAST_FEEDERS or case.regional or not self._is_wide(case):
            return [case]
        by_feeder = [
            [
                other
                for other in self._docket.under(f"{case.family}/{feeder}")
                if other.raised
                and other.distance(case.first, case.last) <= self._docket.window
                and not other.kinds.keys().isdisjoint(case.kinds)
            ]
            for feeder in feeders
        ]
        needed = max(_LEAST_FEEDERS, _REGION_SHARE * len(feeders))
        if sum(map(bool, by_feeder)) < needed:
            return [case]
        furthest = max(self._share(other) for own in by_feeder for other in own)
        wide = [[other for other in own if self._is_wide(other, furthest)] for own in by_feeder]
        if sum(map(bool, wide)) < needed or not self._is_wide(case, furthest):
            return [case]
        found = {other.number: other for own in wide for other in own} | {case.number: case}
        self._docket.drop(case)
        case.regional, case.only = True, None
        case.keys.append(region_key(case.family, case.place.region))
        self._docket.file(case)
        return list(found.values())

    def settle(self, case: Case) -> list[Case]:
        """Once quiet, split what the feeder does not explain. Gives the cases that changed."""
        case.settled = True
        if case.only or not case.kinds:
            return []
        extent, still = self.extent(case), self.extent(case, STILL)
        if not extent.is_broad and case.incident and case.affected < case.incident.affected:
            return []  # it has forgotten some of its meters, and cannot judge
        if not extent.is_broad and extent.branches == 1:
            case.only = case.place.transformer or case.subjects[0]
            return []
        # Meters that stay out after their feeder is back have a fault of their own.
        nested = 0 < 2 * still.meters < extent.meters and not still.is_broad
        if extent.is_broad and not (nested and case.heard > self._docket.filed.recalled_to):
            return []
        book, entries = self._ledger.episodes, self._ledger.rows_of(case.numbers)
        if extent.is_broad:
            entries = entries[book["state"][entries] == RAISED]
        groups: dict[tuple[str, str], list[tuple[int, Member]]] = {}
        for entry, member in self._members(case, entries):
            branch = member.place.circuit, member.place.transformer or member.subject
            groups.setdefault(branch, []).append((entry, member))
            if extent.is_broad:
                case.lower(member.place)
        parts = [self._split_off(case, *group) for group in groups.items()]
        if extent.is_broad or not parts:
            return [case, *parts]
        self._docket.drop(case)
        if case.incident:
            heir = max(parts, key=lambda part: part.affected)
            heir.incident, heir.recounted = case.incident, True
            self._docket.file(heir)
        return parts

    def _joint_extent(self, case: Case, others: list[Case]) -> Extent:
        parts = summed([deepcopy(case.parts), *(other.parts for other in others)])
        return Extent.of(parts, self._census)

    def _share(self, case: Case) -> float:
        extent = self.extent(case)
        return extent.meters / max(extent.registered, extent.meters, 1)

    def _is_wide(self, case: Case, furthest: float = 0) -> bool:
        """Before a case is published its first few alerts must do, unless they fall far short of
        the `furthest` share that another feeder has reported.
        """
        extent = self.extent(case)
        behind = self._share(case) < _LEAST_PACE * furthest
        if case.incident or extent.whole == extent.branches or behind:
            return extent.is_broad or 2 * extent.meters > extent.registered > 1
        return extent.branches > 1

    def _enter(self, rows: Rows, i: int, sent: int) -> Case:
        evidence, book, entry = rows.evidence_of(i), rows.book, rows.entries[i]
        named = [str(evidence.get(name) or "") for name in Place._fields]
        source = rows.sources[i]
        number = self._census.number_of((named[0], named[1], named[2])) if source == "meter" else 0
        raised, event_id = rows.states[i] != "cleared", evidence.get("event_id")
        member = Member(
            source,
            rows.kinds[i],
            rows.subjects[i],
            rows.episodes[i],
            rows.severities[i],
            rows.onsets[i],
            self._census.places[number],
            raised,
            rows.ids[i] if raised else None,
            _summary(evidence),
            str(event_id) if event_id else None,
        )
        case = self._docket.case_for(member, sent)
        book["case"][entry], book["place"][entry] = case.number, number
        if case.family in UPSTREAM:
            meter = book["meter"][entry] = rows.meters[i]
            book["kind"][entry], book["onset"][entry] = _KIND_NUMBERS[member.kind], member.onset
            counted = self._docket.by_number.get(rows.counted_in.item(meter)) is case
            rows.counted_in[meter] = case.number
            case.add(member, not counted)
            case.grew |= sent > self._docket.filed.recalled_to or not case.incident
        else:
            case.add(member, member.subject not in case.subjects)
        return case

    def _members(self, case: Case, entries: np.ndarray) -> Iterable[tuple[int, Member]]:
        book, known = self._ledger.episodes, {each.episode: each for each in case.examples}
        names = book.names(entries), self._census.meters.names(book["meter"][entries])
        for entry, episode, meter in zip(entries.tolist(), *names, strict=True):
            member = known.get(episode) or Member(
                case.source,
                UPSTREAM_KINDS[book["kind"][entry]],
                meter,
                episode,
                0,
                book["onset"].item(entry),
                self._census.places[book["place"][entry]],
                True,
            )
            severity, raised = book["severity"].item(entry), book["state"].item(entry) == RAISED
            yield entry, member._replace(severity=severity, raised=raised)

    def _split_off(
        self, whole: Case, branch: tuple[str, str], members: Sequence[tuple[int, Member]]
    ) -> Case:
        first, book = members[0][1], self._ledger.episodes
        family: Family = "silent" if all(m.kind == "silent" for _, m in members) else "supply"
        case = self._docket.open(first, family, key_of(family, "", "", first.place))
        case.only, case.settled, case.heard, case.ended = branch[1], True, whole.heard, whole.ended
        counted_in = self._census.meters["case"]
        for entry, member in members:
            meter = book["meter"][entry]
            case.add(member, bool(counted_in[meter] != case.number))
            book["case"][entry] = counted_in[meter] = case.number
        return case
