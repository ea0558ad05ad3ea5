"""Events in: a route for each stream, and one that waits for a command's assessment."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Timer
from typing import Annotated, Any

from fastapi import Query, Request
from fastapi.responses import JSONResponse

from gridwarden.console.bodies import MOST_BODY_BYTES, events_in, is_quick, most_events
from gridwarden.console.documents import Accepted, Question
from gridwarden.console.lanes import impatient_client, too_busy
from gridwarden.console.routing import Services, body_size, read_body, router
from gridwarden.console.schemas import ARROW, schema_of
from gridwarden.events.dispatch import Assessment, Command
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import COMMANDS, LABELS, STREAMS, Stream

MOST_QUESTIONS = 8
publishers = router("publisher", "operator")
ROUTERS = (publishers,)
_askers, _turns = ThreadPoolExecutor(MOST_QUESTIONS, "assess"), asyncio.Semaphore(MOST_QUESTIONS)


def _add_route(stream: Stream) -> None:
    async def publish(request: Request) -> Accepted:
        # Not as dependencies, which would cost more than a hundred readings do.
        backend, caller = request.app.state.backend, request.state.caller
        lane = backend.lane(stream.name)
        with lane.room(body_size(request, MOST_BODY_BYTES)):
            body = await read_body(request, MOST_BODY_BYTES)
            if is_quick(body):
                events = events_in(stream, body)
            else:
                events = await asyncio.to_thread(events_in, stream, body)
            if stream is LABELS and not caller.open:
                events = [label.model_copy(update={"by": caller.name}) for label in events]
            await lane.send(events)
        backend.traffic.published.labels(stream.name).inc(len(events))
        return Accepted(accepted=len(events))

    events = {"type": "array", "items": schema_of(stream), "maxItems": most_events(stream)}
    forms: dict[str, Any] = {"application/json": {"schema": events}}
    if stream.takes_arrow:
        forms[ARROW] = {"schema": {"type": "string", "format": "binary"}}
    publishers.post(
        f"/api/{stream.name}",
        status_code=202,
        name=f"publish_{stream.name}",
        description="Answers once Kafka has every event. If one is invalid, none is sent.",
        openapi_extra={"requestBody": {"required": True, "content": forms}},
    )(publish)


for _stream in STREAMS.values():
    _add_route(_stream)


def _ask(settings: Settings, command: Command, key: str, wait: float) -> Assessment | None:
    """The command's final assessment, or else its latest within `wait` seconds."""
    latest = None
    with impatient_client(settings) as client:
        answers = client.verdicts(timeout=wait)
        client.publish(COMMANDS.name, command)
        # The subscription's own timeout starts again with every other verdict.
        timer = Timer(wait, client.close)
        timer.start()
        for answer in answers:
            if isinstance(answer, Assessment) and answer.key == key:
                latest = answer
                if answer.final:
                    break
        timer.cancel()
    return latest


@publishers.post(
    "/api/assess",
    response_model=Assessment,
    responses={202: {"model": Accepted, "description": "Kafka has it, but no worker answered."}},
)
async def assess(
    question: Question,
    backend: Services,
    wait: Annotated[float, Query(ge=0, le=30, description="The most seconds to wait.")] = 10,
) -> Assessment | JSONResponse:
    """Publish a command, and wait for its assessment. `final` is false if the sweep runs on."""
    from gridwarden.agents.dispatch.assessor import key_of

    backend.require_kafka()
    command = Command(**dict(question))
    key = key_of(command)

    async def stored() -> Assessment | None:
        """A worker does not answer a repeat again."""
        (view,) = await backend.view("dispatch", f"assessment:{key}")
        return Assessment.model_validate_json(view) if view else None

    answer = await stored()
    if not (answer and answer.final):
        if _turns.locked():
            raise too_busy(f"{MOST_QUESTIONS} commands are being waited for")
        async with _turns:
            await backend.look_at_redis()
            patience = wait if backend.heartbeat().workers else 0
            asked = _askers.submit(_ask, backend.settings, command, key, patience)
            answer = await asyncio.wrap_future(asked) or await stored()
        backend.traffic.published.labels(COMMANDS.name).inc()
    return answer or JSONResponse(Accepted(accepted=1).model_dump(), 202)
