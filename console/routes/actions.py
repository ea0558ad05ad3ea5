"""What operators do to incidents and dead letters. It goes to Kafka, and workers carry it out."""

from fastapi import HTTPException
from pydantic import ValidationError

from gridwarden.agents.learning.catalog import read_models
from gridwarden.console.backend import Backend
from gridwarden.console.documents import Accepted, Act, now
from gridwarden.console.guard import log
from gridwarden.console.routing import Caller, Services, found, router
from gridwarden.events.base import Identifier, describe
from gridwarden.events.errors import InputError
from gridwarden.events.incidents import Action
from gridwarden.events.learning import Task
from gridwarden.models.labels import class_named
from gridwarden.streams.topics import ACTIONS

operators = router("operator")
ROUTERS = (operators,)


@operators.post("/api/incidents/{incident_id}/actions", status_code=202)
async def act(incident_id: Identifier, given: Act, backend: Services, caller: Caller) -> Action:
    """Acknowledge, shelve, unshelve, comment, confirm or correct. The incident follows shortly."""
    try:
        action = Action(incident_id=incident_id, time=now(), by=caller.name, **dict(given))
    except ValidationError as error:
        raise InputError(describe(error)) from None
    incident = found(await backend.ask(backend.history.incident, incident_id), "incident")
    while incident.merged_into:  # the action reaches the one that goes on
        successor = await backend.ask(backend.history.incident, incident.merged_into)
        incident = found(successor, "incident")
    if refusal := incident.refusal(action):
        raise HTTPException(409, refusal)
    claim = incident.claim(action.task)
    if claim and action.label and action.label != claim.predicted:
        label = await _class_named(backend, claim.task, action.label)
        action = action.model_copy(update={"label": label})
    await backend.lane(ACTIONS.name).send([action])
    facts = {"user": caller.name, "action": action.action, "incident": incident_id}
    log.info("An operator acted on an incident.", extra=facts)
    return action


async def _class_named(backend: Backend, task: Task, label: str) -> str:
    """The learner would dead-letter another, long after the operator has looked away."""
    cards = await backend.read(read_models)
    classes = dict.fromkeys(name for card in cards if card.task == task for name in card.classes)
    if name := class_named(label, classes) if classes else label:
        return name
    raise InputError(f"{label!r} is not a class of {task}; there are {', '.join(classes)}")


@operators.post("/api/dead-letters/{letter_id}/redrive", status_code=202)
async def redrive(letter_id: Identifier, backend: Services, caller: Caller) -> Accepted:
    """Send its record to its topic again. One that still cannot be used gives a new letter."""
    letter = found(await backend.ask(backend.history.dead_letter, letter_id), "dead letter")
    await backend.lane(ACTIONS.name).redrive(letter)
    log.info("An operator sent a dead letter again.", extra={"user": caller.name, "id": letter.id})
    return Accepted(accepted=1)
