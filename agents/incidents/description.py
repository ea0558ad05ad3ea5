"""A case as an operator reads it: where, what, how urgent."""

from operator import itemgetter
from typing import Any

from gridwarden.agents.incidents.cases import UPSTREAM, UPSTREAM_KINDS, Case, Extent
from gridwarden.agents.incidents.census import Census
from gridwarden.events.base import from_microseconds
from gridwarden.events.incidents import (
    MOST_CIRCUITS,
    MOST_EXAMPLES,
    MOST_SUBJECTS,
    PRIORITIES,
    Claim,
    Example,
    Incident,
    Level,
    Location,
)
from gridwarden.events.learning import Task
from gridwarden.events.outputs import Severity, Source, stable_id

_LEVELS: dict[Source, Level] = {
    "meter": "meter",
    "fault": "region",
    "outage": "region",
    "equipment": "asset",
    "dispatch": "command",
    "system": "service",
}
_NOUNS = {"meter": "meters", "region": "regions", "asset": "assets", "command": "commands"}
_WHERE = {
    "meter": "at meter",
    "transformer": "at transformer",
    "feeder": "on feeder",
    "region": "in",
    "asset": "in",
}
_KIND_WORDS = {"silent": "No readings", "uncertain": "Fault"}
_LEADING_SHARE = 0.25
OUTAGE_KINDS = ("supply_loss", "phase_loss", "short_circuit", "silent")


def location_of(case: Case, census: Census) -> Location:
    place, told = case.place, None if case.recounted else case.incident
    named: dict[str, Any] = {name: value or None for name, value in place._asdict().items()}
    # After a loss of memory, a case may hold only some of the meters that its incident had.
    if told and case.affected + case.grew <= told.affected:
        return told.location
    if case.affected == 1 and not case.overflow:
        level = _LEVELS[case.source]
        named |= {"region": case.subjects[0]} if level == "region" else {}
        return Location(level=level, name=case.subjects[0], **named)
    region = named["region"]
    if case.family not in UPSTREAM or case.overflow:
        return Location(level="many", name=region, region=region)
    if case.regional or (region and not (place.feeder or place.transformer)):
        meters = sum(census.circuits_in(region).values())
        return Location(level="region", name=region, region=region, meters=meters or None)
    if place.transformer and list(case.parts.get(place.circuit, ())) == [place.transformer]:
        meters = census.behind_transformer(place.circuit, place.transformer)
        return Location(level="transformer", name=place.transformer, meters=meters or None, **named)
    if not place.feeder:
        return Location(level="many")
    named |= {"transformer": None, "meters": census.behind_circuit(place.feeder) or None}
    return Location(level="feeder", name=place.feeder, **named)


def described(case: Case, census: Census) -> dict[str, Any]:
    """The fields of its incident that follow from its alerts."""
    told = None if case.recounted else case.incident
    kinds, affected, circuits = dict(case.kinds), case.affected, list(case.parts)
    subjects, examples = case.subjects, _examples(case)
    if told:
        kinds = {k: max(kinds.get(k, 0), told.kinds.get(k, 0)) for k in told.kinds | kinds}
        affected, circuits = max(affected, told.affected), told.circuits + circuits
        subjects, known = told.subjects + subjects, {each.episode for each in told.examples}
        examples = told.examples + [each for each in examples if each.episode not in known]
    kind, location = _leading_kind(case, kinds), location_of(case, census)
    # So that the examples of its kind are there to be plotted and labelled.
    examples = sorted(examples, key=lambda example: example.kind != kind)[:MOST_EXAMPLES]
    gravest = max(case.examples, key=lambda each: (each.kind == kind, each.severity), default=None)
    priority = _priority(case, told, location, census)
    same = told and (not gravest or (told.kind, told.priority) == (kind, priority))
    fields = {
        "source": case.source,
        "kind": kind,
        "priority": priority,
        "active": case.active,
        "onset": from_microseconds(case.first),
        "last_onset": from_microseconds(case.last),
        "cleared": None if case.active else from_microseconds(max(case.ended, case.last)),
        "location": location,
        "affected": affected,
        "still_affected": min(case.raised, affected),
        "subjects": list(dict.fromkeys(subjects))[:MOST_SUBJECTS],
        "kinds": kinds,
        "circuits": list(dict.fromkeys(circuits))[:MOST_CIRCUITS],
        "examples": examples,
        "summary": told.summary if told and same else gravest.summary if gravest else "",
        "cause": case.cause,
        "switching": case.switching,
        "claims": _claims(case, kind, location),
        "overflow": case.overflow,
    }
    if told and not case.kinds:
        fields["still_affected"] = told.still_affected
    return fields | {"title": _title(case, fields, census)}


def _examples(case: Case) -> list[Example]:
    return [
        Example(
            id=each.alert_id or stable_id(each.episode, "raised"),
            episode=each.episode,
            subject=each.subject,
            kind=each.kind,
            event_id=each.event_id,
        )
        for each in case.examples
    ]


def _leading_kind(case: Case, kinds: dict[str, int]) -> str:
    if case.family != "supply":
        return max(kinds, key=lambda kind: kinds[kind])
    heard = {kind: count for kind, count in kinds.items() if kind != "silent"} or kinds
    common = [kind for kind, n in heard.items() if n >= _LEADING_SHARE * max(heard.values())]
    return max(common, key=UPSTREAM_KINDS.index)


def _priority(case: Case, told: Incident | None, location: Location, census: Census) -> Severity:
    """Its gravest alert's severity, a step up for a whole feeder and down for one customer."""
    if case.switching and case.switching.planned:
        return "low"
    step = -1 if case.family == "outage" else 0
    if case.family in UPSTREAM:
        extent = Extent.of(case.parts, census)
        if extent.is_broad and not case.overflow:
            step = 1
        elif location.level == "meter" or not (extent.hit or case.overflow):
            step = 0 if case.severity == len(PRIORITIES) - 1 else -1
        # Many silent meters are what an outage looks like where none sends a last gasp.
        if case.family == "silent" and not case.overflow and (extent.is_broad or extent.whole):
            step += 1
    floor = PRIORITIES.index(told.priority) if told else 0
    return PRIORITIES[min(max(case.severity + step, floor), len(PRIORITIES) - 1)]


def _claims(case: Case, kind: str, location: Location) -> list[Claim]:
    predicted: dict[Task, str | None] = {}
    if case.cause:
        predicted["cause"] = case.cause.label
    if case.source == "meter" and kind not in ("silent", "bad_data"):
        predicted["meter"] = kind
    elif case.source == "equipment":
        predicted["equipment"] = kind
    elif case.source == "outage" and location.level == "region":
        predicted["outage"] = "outage"
    if case.family in UPSTREAM and kind in OUTAGE_KINDS and location.level != "meter":
        predicted.setdefault("cause", None)
    said = {claim.task: claim.label for claim in case.incident.claims} if case.incident else {}
    return [
        Claim(task=task, predicted=label, label=said.get(task))
        for task, label in ({} if case.overflow else predicted).items()
    ]


def _title(case: Case, fields: dict[str, Any], census: Census) -> str:
    kind, location, affected, subjects = itemgetter("kind", "location", "affected", "subjects")(
        fields
    )
    what = _KIND_WORDS.get(kind) or kind[:1].upper() + kind[1:].replace("_", " ")
    if case.source == "fault" and (len(fields["kinds"]) > 1 or case.overflow):
        what = "Faults"
    elif case.source == "fault" and kind != "uncertain":
        what = f"Fault ({kind})"
    count = f"{affected:,} {_NOUNS.get(_LEVELS[case.source], 'subjects')}"
    if case.overflow:
        count = count.replace(" ", " more ", 1).removesuffix("s" * (affected == 1))
    if location.level == "many":
        if case.source == "meter" and not location.name:
            count += " with no registered " + ("region" if case.place.circuit else "place")
        elif case.source != "meter" and not case.overflow:
            others = f"{affected - 1:,} more" if affected > 2 else subjects[-1]
            where = " in" if _LEVELS[case.source] == "region" else ":"
            return f"{what}{where} {subjects[0]} and {others}"
        return f"{what}: {count}" + (f" in {location.name}" if location.name else "")
    where = f" {_WHERE[location.level]}" if location.level in _WHERE else ":"
    if case.source != "meter" or location.level == "meter":
        return f"{what}{where} {location.name}"
    hit = sorted(case.parts.get(case.place.circuit, ()))
    if location.level == "feeder" and len(hit) == 2 and affected == case.affected:
        extent = Extent.of(case.parts, census)
        if extent.hit == extent.branches and not extent.is_broad:
            return f"{what} at transformers {' and '.join(hit)}: {count}"
    if location.meters and affected < location.meters:
        count = f"{affected:,} of {location.meters:,} meters"
    return f"{what}{where} {location.name}: {count}"
