"""What `gridwarden models` does. It prints JSON Lines or, on a terminal, tables."""

import asyncio
import getpass
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from redis import RedisError

from gridwarden.agents.learning import catalog
from gridwarden.agents.learning.catalog import Candidate, Evidence, ModelCard
from gridwarden.events.base import Time
from gridwarden.events.errors import GridwardenError, InputError
from gridwarden.events.learning import Decision
from gridwarden.streams.logs import inert
from gridwarden.streams.settings import Settings, name_and_path
from gridwarden.streams.store.connection import address, connect

Read = TypeVar("Read")


class Steering:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def overview(self) -> None:
        cards = self._cards()
        if not sys.stdout.isatty():
            print(*(card.model_dump_json() for card in cards), sep="\n")
            return
        _table(
            "",
            ("Model", "Serving", "Since (UTC)", "By", "Labels", "Macro-F1", "Leading candidate"),
            (
                (
                    card.name,
                    card.serving,
                    _when(card.log[-1].time),
                    card.log[-1].by,
                    f"{card.labels.learned:,}",
                    f"{card.quality.macro_f1:.3f}" if card.quality else "",
                    "".join(f"{each.version}: {_standing(each)}" for each in card.candidates[:1]),
                )
                for card in cards
            ),
        )

    def show(self, model: str) -> None:
        card = self._card(model)
        if not sys.stdout.isatty():
            print(card.model_dump_json())
            return
        print(*map(inert, _summary(card)), sep="\n")
        _table(
            "Versions",
            ("Version", "Made (UTC)", "By", "How", "Evidence"),
            (
                (
                    each.version + " *" * (each.version == card.serving),
                    _when(each.created),
                    each.by,
                    f"{each.origin}: {each.method}",
                    _evidence(each.evidence),
                )
                for each in card.versions
            ),
        )
        _table(
            "Candidates",
            ("Version", "How", "Evidence", "Standing"),
            ((c.version, c.method, _evidence(c.evidence), _standing(c)) for c in card.candidates),
        )
        _table(
            "Log",
            ("Time (UTC)", "Action", "Serving", "By", "Reason"),
            ((_when(c.time), c.action, c.version, c.by, c.reason or "") for c in card.log),
        )

    def push(self, named: str, by: str | None, reason: str | None) -> None:
        from gridwarden.models.bundle import load_bundle

        kind, folder = name_and_path(named)
        bundle = load_bundle(folder)
        if kind and bundle.task != "equipment":
            raise InputError(f"only equipment models take a type, not a {bundle.task} one")
        model = f"equipment/{kind or 'transformer'}" if bundle.task == "equipment" else bundle.task
        over = next((c.configured for c in self._cards() if c.name == model.lower()), None)
        self._decide(catalog.push(model, _who(by), bundle, reason, over))

    def promote(self, model: str, version: str | None, by: str | None, reason: str | None) -> None:
        self._decide([catalog.promote(self._card(model).name, _who(by), version, reason)])

    def rollback(self, model: str, version: str | None, by: str | None, reason: str | None) -> None:
        self._decide([catalog.rollback(self._card(model).name, _who(by), version, reason)])

    def undo(
        self,
        model: str,
        labels_by: str | None,
        since: str | None,
        until: str | None,
        by: str | None,
        reason: str | None,
    ) -> None:
        start, end = _time(since), _time(until)
        self._decide(
            [catalog.undo(self._card(model).name, _who(by), labels_by, start, end, reason)]
        )

    def _cards(self) -> list[ModelCard]:
        if cards := self._read(catalog.read_models):
            return cards
        raise GridwardenError(
            f"no models are listed under the prefix {self._settings.prefix!r}; "
            "start a worker with learning enabled"
        )

    def _card(self, model: str) -> ModelCard:
        cards = self._cards()
        named = [card for card in cards if model.lower() in (card.name, card.task)]
        if len(named) != 1:
            raise InputError(f"{model!r} is not one of {', '.join(card.name for card in cards)}")
        return named[0]

    def _decide(self, parts: Sequence[Decision]) -> None:
        from gridwarden.streams import Client

        settings = self._settings
        with Client(**dict(settings)) as client:
            client.publish("decisions", parts)
        ruling = self._read(catalog.read_ruling, parts[0], settings.timeout)
        if ruling is None:
            raise GridwardenError(
                f"no learner answered within {settings.timeout:g} s. The decision is in Kafka, "
                "and takes effect when a worker reads it, so do not give it again."
            )
        if not ruling.accepted:
            raise InputError(inert(ruling.message))
        print(inert(ruling.message))

    def _read(self, read: Callable[..., Awaitable[Read]], *arguments: Any) -> Read:
        async def connected() -> Read:
            async with connect(self._settings) as redis:
                try:
                    return await read(redis, self._settings.prefix, *arguments)
                except RedisError as error:
                    raise GridwardenError(f"Redis at {address(redis)}: {error}") from None

        return asyncio.run(connected())


def _who(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):
        raise InputError("this account has no name; give yours with --by") from None


def _time(text: str | None) -> datetime | None:
    try:
        return None if text is None else TypeAdapter(Time).validate_python(text)
    except ValidationError:
        raise InputError(f"{text!r} is not a time with a zone, like 2027-01-02T08:00Z") from None


def _when(time: datetime | None) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M}" if time else ""


def _summary(card: ModelCard) -> Iterable[str]:
    counts, quality = card.labels, card.quality
    yield f"{card.name} serves {card.serving}. Promotion: {card.promotion}."
    yield f"Classes: {', '.join(card.classes)}."
    yield (
        f"Labelled events: {counts.learned:,}. Repeated {counts.repeated:,}, corrected "
        f"{counts.corrected:,}, withdrawn {counts.withdrawn:,}, undone {counts.undone:,}."
    )
    yield (
        f"Waiting for labels: {card.waiting_samples:,}. "
        f"Dropped early for lack of memory: {card.evicted_samples:,}."
    )
    if card.problem:
        yield f"The latest study failed: {card.problem}"
    if quality:
        yield (
            f"On the latest {quality.labels:,}: accuracy {quality.accuracy:.3f}, "
            f"macro-F1 {quality.macro_f1:.3f}."
        )
    for drift in card.drifts[-1:]:
        yield (
            f"Drift at {_when(drift.time)} UTC: errors went from {drift.error_before:.0%} "
            f"to {drift.error_after:.0%}."
        )


def _evidence(evidence: Evidence | None) -> str:
    if evidence is None:
        return ""
    new, old = evidence.candidate, evidence.serving
    return (
        f"{evidence.labels:,} labels against {evidence.against}: macro-F1 {new.macro_f1:.3f} vs "
        f"{old.macro_f1:.3f}, accuracy {new.accuracy:.3f} vs {old.accuracy:.3f}; "
        f"e-value {evidence.e_value:g} of {evidence.needed:g}"
    )


def _standing(candidate: Candidate) -> str:
    objection = candidate.evidence and candidate.evidence.objection
    return "waits for approval" if candidate.ready else objection or "on trial"


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headings, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(inert(cell)) for cell in row))
    if table.row_count:
        Console().print(table)
