"""An incident's states after ISA-18.2, and the labels that operators' findings become."""

from typing import Any

from gridwarden.agents.incidents.cases import AT_ONCE
from gridwarden.events.base import MICROSECOND
from gridwarden.events.incidents import (
    MOST_LOGGED,
    PRIORITIES,
    Action,
    Incident,
    IncidentState,
)
from gridwarden.events.learning import Label, Task

_WIDTHS = {"transformer": 1, "feeder": 2, "region": 3}


def changed(incident: Incident, **changes: Any) -> Incident:
    """With these changes, and the state that follows from them."""
    incident = incident.model_copy(update=changes)
    state: IncidentState
    if incident.merged_into:
        state = "merged"
    elif incident.shelved_until:
        state = "shelved"
    elif incident.acknowledged_by:
        state = "acknowledged" if incident.active else "closed"
    else:
        state = "unacknowledged" if incident.active else "returned"
    return incident.model_copy(update={"state": state})


def annunciated(before: Incident, after: Incident) -> Incident:
    """What an operator has acknowledged or shelved calls again if it is no longer the same."""
    if not after.active:
        return changed(after)
    wider = _WIDTHS.get(after.location.level, 0) > _WIDTHS.get(before.location.level, 0)
    if wider or PRIORITIES.index(after.priority) > PRIORITIES.index(before.priority):
        return changed(after, acknowledged_by=None, shelved_until=None)
    if not before.active or _spread(before, after) or _tripped_again(before, after):
        return changed(after, acknowledged_by=None)
    return changed(after)


def _spread(before: Incident, after: Incident) -> bool:
    """To something new, unlike when the rest of one trip's reports come in."""
    if after.overflow:
        return after.affected > before.affected
    later = after.last_onset - before.last_onset > AT_ONCE * MICROSECOND
    return later and after.affected > 2 * before.affected


def _tripped_again(before: Incident, after: Incident) -> bool:
    """Half the meters that were back are out once more, while others had stayed out."""
    was_back, is_back = (each.affected - each.still_affected for each in (before, after))
    return after.kind == "supply_loss" and was_back > 1 and 2 * is_back <= was_back


def unshelved(incident: Incident) -> Incident:
    """An active incident calls again, and one that cleared on the shelf is closed."""
    shelvers = [action.by for action in incident.log if action.action == "shelve"]
    by = None if incident.active else next(reversed(shelvers), incident.acknowledged_by)
    return changed(incident, shelved_until=None, acknowledged_by=by)


def merged(incident: Incident, into: str) -> Incident:
    return changed(incident, merged_into=into, active=False, still_affected=0, shelved_until=None)


def with_logs_of(incident: Incident, others: list[Incident]) -> Incident:
    actions = [action for each in (incident, *others) for action in each.log]
    return changed(incident, log=sorted(actions, key=lambda action: action.time)[-MOST_LOGGED:])


def has_seen(incident: Incident, action: Action) -> bool:
    log = incident.log
    return any(each.id == action.id for each in log) or (
        len(log) == MOST_LOGGED and action.time <= log[0].time
    )


def after(incident: Incident, action: Action) -> Incident:
    """The action must not be one that the incident refuses."""
    if action.action in ("confirm", "correct") and (claim := incident.claim(action.task)):
        label = action.label or claim.predicted
        action = action.model_copy(update={"task": claim.task, "label": label})
        found = claim.model_copy(update={"label": label})
        incident = changed(incident, claims=[found if c is claim else c for c in incident.claims])
    incident = changed(incident, log=[*incident.log, action][-MOST_LOGGED:])
    if action.action == "acknowledge":
        return changed(incident, acknowledged_by=incident.acknowledged_by or action.by)
    if action.action == "shelve":
        return changed(incident, shelved_until=action.until)
    if action.action == "unshelve" and incident.shelved_until:
        return unshelved(incident)
    return incident


def labels_of(incident: Incident, task: Task) -> list[Label]:
    """For the latest finding on a task. Only examples are labelled, so that one trip with
    thousands of meters does not outweigh all else that a model has learned.
    """
    findings = [a for a in incident.log if a.task == task and a.action in ("confirm", "correct")]
    if not findings:
        return []
    said: dict[str, Any] = findings[-1].model_dump(include={"task", "label", "time", "by"})
    if task == "cause":
        return [Label(event_id=incident.cause.fault_id, **said)] if incident.cause else []
    return [
        Label(event_id=each.event_id, **said)
        if each.event_id
        else Label(alert_id=each.episode, **said)
        for each in incident.examples
        if each.kind == incident.kind
    ]
