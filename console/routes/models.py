"""The learners' models, and operators' decisions on them."""

import time
from contextlib import suppress

from fastapi import HTTPException, Response

from gridwarden.agents.learning import catalog
from gridwarden.console.backend import Backend
from gridwarden.console.documents import Choice, Decided
from gridwarden.console.guard import log
from gridwarden.console.routing import Caller, Services, router
from gridwarden.events.errors import UnreachableError
from gridwarden.events.learning import Decision
from gridwarden.streams.topics import DECISIONS

viewers, operators = router("viewer", "operator"), router("operator")
ROUTERS = viewers, operators
_RULING_SECONDS = 5
_WAITING: dict = {202: {"model": Decided, "description": "Kafka has it; no learner has ruled yet."}}


@viewers.get("/api/models")
async def models(backend: Services) -> list[catalog.ModelCard]:
    """Each model's versions, candidates, rolling quality, drift and labels."""
    return await backend.read(catalog.read_models)


@operators.post("/api/models/promote", responses=_WAITING)
async def promote(choice: Choice, backend: Services, caller: Caller, answer: Response) -> Decided:
    """Serve a version, by default the leading candidate. 409 if the learner refuses."""
    return await _decide(catalog.promote(by=caller.name, **dict(choice)), backend, answer)


@operators.post("/api/models/rollback", responses=_WAITING)
async def rollback(choice: Choice, backend: Services, caller: Caller, answer: Response) -> Decided:
    """Serve an earlier version, by default the one before. 409 if the learner refuses."""
    return await _decide(catalog.rollback(by=caller.name, **dict(choice)), backend, answer)


async def _decide(decision: Decision, backend: Backend, answer: Response) -> Decided:
    if decision.model not in [card.name for card in await backend.read(catalog.read_models)]:
        raise HTTPException(404, f"no worker is learning a model {decision.model!r}")
    await backend.lane(DECISIONS.name).send([decision])
    facts = {"user": decision.by, "action": decision.action, "model": decision.model}
    log.info("An operator decided on a model.", extra=facts)
    deadline, ruling = time.monotonic() + _RULING_SECONDS, None
    # Kafka has it, so an error now would invite a second rollback.
    with suppress(UnreachableError):
        while ruling is None and time.monotonic() < deadline:
            ruling = await backend.read(catalog.read_ruling, decision, 1)
    if ruling is None:
        answer.status_code = 202
    elif not ruling.accepted:
        raise HTTPException(409, ruling.message)
    return Decided(decision=decision, ruling=ruling)
