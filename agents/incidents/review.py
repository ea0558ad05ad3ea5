"""Bring the cases whose time has come before the operator."""

from operator import attrgetter

from gridwarden.agents.incidents import lifecycle
from gridwarden.agents.incidents.cases import (
    LEAST_TRANSFORMERS,
    SECOND,
    STILL,
    UPSTREAM,
    Case,
    overflow_key,
)
from gridwarden.agents.incidents.census import Census
from gridwarden.agents.incidents.description import OUTAGE_KINDS, described, location_of
from gridwarden.agents.incidents.docket import Docket
from gridwarden.agents.incidents.explanations import Explanations
from gridwarden.agents.incidents.grouping import LEAST_PATIENCE, Grouping
from gridwarden.events.base import from_microseconds, to_microseconds
from gridwarden.events.incidents import Incident
from gridwarden.events.learning import Label
from gridwarden.events.outputs import stable_id

QUIET = SECOND // 4
_LONGEST_HOLD = SECOND
_LONG_AGO = 1
"""A time of change so long ago that no hold is left."""
NEVER = 2**63 - 1


class Review:
    """What it publishes adds up in `incidents` and `labels` until the caller takes them."""

    def __init__(
        self, docket: Docket, grouping: Grouping, census: Census, explanations: Explanations
    ) -> None:
        self._docket, self._grouping = docket, grouping
        self._census, self._explanations = census, explanations
        self.incidents: list[Incident] = []
        self.labels: list[Label] = []
        self._absorbed: dict[int, list[Incident]] = {}
        self._counted = census.counts

    def run(self, now: int, explain_all: bool) -> int:
        """Returns when it should next be run."""
        docket = self._docket
        docket.drop_history()
        docket.wake(now if self._counted == self._census.counts else NEVER)
        self._counted = self._census.counts
        waiting = [case for _, case in sorted(docket.pending.items())]
        for case in waiting:
            if case in docket and self._speaks_at(case) <= now:
                self._regroup(case)
        for case in waiting:
            if case in docket and self._settles_at(case, now) <= now:
                self._settle(case)
        due = [case for _, case in sorted(docket.pending.items()) if self._speaks_at(case) <= now]
        due = [self._continue_or_gather(case) for case in due if case in docket]
        if explain_all or any(case.family == "fault" or self._is_outage(case) for case in due):
            due += self._explain(due, explain_all)
        for case in {case.number: case for case in due}.values():
            if case in docket:
                docket.pending[case.number] = case
                self._speak(case, now)
        for _, case in sorted(docket.pending.items()):
            wait = self._tend(case, now)
            del docket.pending[case.number]
            docket.asleep.pop(case.number, None)
            if wait < NEVER:
                docket.asleep[case.number] = wait
        soonest = min(docket.asleep.values(), default=NEVER)
        docket.evict()
        return soonest

    def publish(self, case: Case, incident: Incident, now: int) -> None:
        if incident != case.incident:
            stamp = {"revision": incident.revision + 1, "time": from_microseconds(now)}
            case.incident = incident.model_copy(update=stamp)
            self._docket.file(case)
            self.incidents.append(case.incident)

    def _speaks_at(self, case: Case) -> int:
        """When its alerts pause, or have kept coming for a second."""
        if case.changed is None:
            return NEVER
        return min(max(case.heard, case.changed) + QUIET, case.changed + _LONGEST_HOLD)

    def _settles_at(self, case: Case, now: int) -> int:
        if case.settled or case.overflow or case.family not in UPSTREAM:
            return NEVER
        if now < case.heard + LEAST_PATIENCE:
            return case.heard + LEAST_PATIENCE
        return case.heard + self._grouping.patience(case)

    def _regroup(self, case: Case) -> None:
        if not case.grew or case.overflow:
            return
        if case.raised or not case.incident:
            for find in self._grouping.on_its_feeder, self._grouping.in_its_region:
                if len(cases := find(case)) > 1:
                    case = self._merge(cases)
        # Without a feeder, nothing says that more alerts are on their way.
        if not (case.place.feeder or case.incident or self._grouping.extent(case).is_broad):
            self._settle(case)

    def _merge(self, cases: list[Case]) -> Case:
        earlier = [each for case in cases for each in self._absorbed.pop(case.number, [])]
        survivor, ended = self._docket.merge(cases)
        survivor.changed, survivor.grew = _LONG_AGO, True
        self._absorbed[survivor.number] = earlier + ended
        return survivor

    def _settle(self, case: Case) -> None:
        if case.number in self._absorbed:  # it must first say what it took in
            return
        for part in self._grouping.settle(case):
            part.changed = _LONG_AGO
            self._docket.pending[part.number] = part

    def _continue_or_gather(self, case: Case) -> Case:
        """A new case may be an earlier one's return, or one too many in a flood."""
        if case.incident or case.overflow or case.family not in UPSTREAM:
            return case
        docket, location = self._docket, location_of(case, self._census)
        for earlier in reversed(docket.under(case.keys[0])):
            told = earlier.incident
            if (
                told
                and not earlier.raised
                and earlier.place.region == case.place.region
                and (told.location.level, told.location.name) == (location.level, location.name)
                and case.last >= earlier.first
                and (
                    case.first <= max(earlier.ended, earlier.last) + docket.window
                    or told.shelved_until
                )
            ):
                docket.retire(earlier)
                earlier.only = case.only
                return self._merge([earlier, case])
        small = location.level == "meter" or (docket.is_full and location.level == "transformer")
        if (
            small
            and not self._may_be_more(case)
            and (overflow := docket.overflow_for(case.examples[0], case.family))
        ):
            docket.drop(case)
            case.keys, case.only = [], None
            merged = self._merge([overflow, docket.file(case)])
            merged.overflow = True
            return merged
        return case

    def _may_be_more(self, case: Case) -> bool:
        """Whether its neighbours are in an overflow, which must not hide a slowly reported trip."""
        place = case.place
        for overflow in self._docket.under(overflow_key(case.family, place.region)):
            out = {n for n, part in overflow.parts.get(place.circuit, {}).items() if part[STILL]}
            if place.transformer in out - {""} or (
                len(out) >= LEAST_TRANSFORMERS and not case.only
            ):
                return not self._docket.is_full
        return False

    def _is_outage(self, case: Case) -> bool:
        return (
            case.family in UPSTREAM
            and not case.overflow
            and bool(case.keys)
            and any(map(case.has_kind, OUTAGE_KINDS))
        )

    def _explain(self, due: list[Case], everything: bool) -> list[Case]:
        """Find causes and steps, and let outages stand for the faults that caused them."""
        outages: dict[str, list[Case]] = {}
        changed, numbers = [], {case.number for case in due}
        by_number, cases = attrgetter("number"), [case for case in self._docket if case.kinds]
        faults = sorted((c for c in cases if c.family == "fault" and not c.overflow), key=by_number)
        if not everything:
            regions = {case.place.region for case in due} | {each.subjects[0] for each in faults}
            cases = [case for case in cases if case.place.region in regions]
        for case in sorted(filter(self._is_outage, cases), key=by_number):
            outages.setdefault(case.place.region, []).append(case)
        for own in outages.values():
            for case in own:
                before = case.cause, case.switching
                if everything or case.number in numbers:
                    self._find_reasons(case, own)
                if case.incident and before != (case.cause, case.switching):
                    changed.append(case)
        for fault in faults:
            region, ids = fault.subjects[0], [each.event_id for each in fault.examples]
            caused = {case.cause.fault_id: case for case in outages.get(region, []) if case.cause}
            if caused.keys() >= set(ids):
                changed += self._take_over(caused[ids[0] or ""], fault)
            elif not fault.cause:
                known = self._explanations.faults_in(region)
                fault.cause = next((cause for cause in known if cause.fault_id in ids), None)
        return changed

    def _find_reasons(self, case: Case, outages: list[Case]) -> None:
        cut_off = case.has_kind("supply_loss") or case.family == "silent"
        if cut_off and not (case.switching and case.switching.planned):
            case.switching = self._explanations.switching_of(case) or case.switching
        if case.affected < 2 or (case.switching and case.switching.planned):
            return
        rivals = [other for other in outages if other.cause and other is not case]
        claim = case.incident.claim("cause") if case.incident else None
        shared = any(rival.cause == case.cause for rival in rivals)
        if not case.cause or (shared and not (claim and claim.label)):
            case.cause = self._explanations.cause_of(case, rivals) or case.cause

    def _take_over(self, outage: Case, fault: Case) -> list[Case]:
        self._docket.drop(fault)
        if fault.incident and outage.incident:
            self._absorbed.setdefault(outage.number, []).append(fault.incident)
        elif fault.incident:
            outage.incident, outage.recounted = fault.incident, True
            self._docket.file(outage)
        return [outage] if fault.incident else []

    def _speak(self, case: Case, now: int) -> None:
        fields, before = described(case, self._census), case.incident
        if before is None:
            stamp = {"revision": 0, "time": from_microseconds(now), "state": "unacknowledged"}
            incident = lifecycle.changed(Incident(id=self._new_id(case), **stamp, **fields))
        else:
            returned = before.cleared and fields["last_onset"] > before.cleared
            fields["occurrences"] = before.occurrences + bool(returned)
            incident = lifecycle.annunciated(before, before.model_copy(update=fields))
        absorbed = self._absorbed.pop(case.number, [])
        if absorbed:
            incident = lifecycle.with_logs_of(incident, absorbed)
        if before and incident.cause and not before.cause:
            self.labels += lifecycle.labels_of(incident, "cause")
        case.changed, case.grew, case.recounted = None, False, False
        self.publish(case, incident, now)
        for other in absorbed:
            ended = lifecycle.merged(other, incident.id)
            record = Case.recalled(self._docket.next_number(), ended)
            record.incident = other
            self.publish(record, ended, now)

    def _new_id(self, case: Case) -> str:
        """From its place and onset, never from offsets or the clock."""
        location = location_of(case, self._census)
        identity = stable_id(case.family, location.level, location.name, case.first)
        while identity in self._docket.by_id:
            identity = stable_id(identity)
        return identity

    def _tend(self, case: Case, now: int) -> int:
        """End its shelf or let go of its members if it is time, and say when it next needs care."""
        times = [self._speaks_at(case), self._settles_at(case, now)]
        if case.incident and (until := case.incident.shelved_until):
            if to_microseconds(until) <= now:
                self.publish(case, lifecycle.unshelved(case.incident), now)
            else:
                times.append(to_microseconds(until))
        if case.kinds and not case.raised and case.changed is None:
            if case.heard + self._docket.window <= now:
                self._docket.retire(case)
            else:
                times.append(case.heard + self._docket.window)
        return min(times)
