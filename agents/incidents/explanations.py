"""What may explain an outage: a fault reported in its region, or a confirmed switching step."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gridwarden.agents.episodes import Codec
from gridwarden.agents.incidents.cases import AT_ONCE, EVER, SECOND, Case
from gridwarden.agents.incidents.docket import SILENCE_WINDOWS
from gridwarden.events.base import from_microseconds, to_microseconds
from gridwarden.events.dispatch import GridChange
from gridwarden.events.errors import InputError
from gridwarden.events.findings import Finding, JudgedStep
from gridwarden.events.incidents import Cause, Switching
from gridwarden.events.regions import MOST_REGIONS
from gridwarden.grid.network import folded
from gridwarden.grid.operations import confirm, word
from gridwarden.grid.state import State

_FAULTS_PER_REGION, _MOST_CAUSES, _MOST_OPENINGS, _MOST_ORDERS = 20, 5, 200, 4096
_ORDER_STANDS = 8 * 3600 * SECOND


@dataclass(slots=True)
class Opening:
    grid_id: str
    device: str
    time: int | None
    cut_off: list[str]
    """The ids and names of the device, and of all that lost its supply."""
    closed: int | None = None


class Order(NamedTuple):
    command_id: str
    step: int | None
    time: int
    approved: bool


@dataclass
class Known:
    faults: dict[str, list[Cause]] = field(default_factory=dict)
    openings: list[Opening] = field(default_factory=list)
    orders: dict[str, Order] = field(default_factory=dict)
    """The latest command to open each device."""
    grids: dict[str, tuple[str, str]] = field(default_factory=dict)


_KNOWN = Codec(Known)


def _put_last(kept: dict[str, Any], key: str, value: object, most: int) -> None:
    kept.pop(key, None)
    kept[key] = value
    if len(kept) > most:
        del kept[next(iter(kept))]


class Explanations:
    """With the `whole_feed`, grid changes all come first, so none is forgotten."""

    def __init__(self, window: int, whole_feed: bool) -> None:
        self._window, self._whole_feed = window, whole_feed
        self._known = Known()
        self._grids: dict[str, State] = {}

    def note_fault(self, fault: Finding) -> None:
        if not (fault.subject and fault.event_id and fault.probabilities and fault.model):
            return
        ranked = sorted(fault.probabilities.items(), key=lambda pair: -pair[1])[:_MOST_CAUSES]
        cause = Cause(
            label=ranked[0][0],
            probabilities=dict(ranked),
            uncertain=bool(fault.evidence and fault.evidence.uncertain),
            fault_id=fault.event_id,
            time=fault.time,
            model=fault.model,
        )
        own = self._known.faults.get(fault.subject, [])
        if all((each.fault_id, each.time) != (cause.fault_id, cause.time) for each in own):
            latest = [*own, cause][-_FAULTS_PER_REGION:]
            _put_last(self._known.faults, fault.subject, latest, MOST_REGIONS)

    def note_command(self, answer: Finding) -> None:
        steps: list[JudgedStep] = answer.steps or [answer]
        for number, step in enumerate(steps, 1 + (answer.steps_done or 0)):
            if step.device and word(step.operation) in ("open", "set_state"):
                order = Order(
                    answer.command_id or "",
                    number if answer.steps else None,
                    to_microseconds(answer.time),
                    step.verdict in ("safe", "risky"),
                )
                key = self._key(answer.grid_id or "", step.device)
                _put_last(self._known.orders, key, order, _MOST_ORDERS)

    def note_change(self, change: GridChange) -> None:
        """The dispatch job reports a change that does not fit its grid."""
        if change.type == "power":
            return
        before = after = self._grids.get(change.grid_id)
        with suppress(InputError):
            after = self._grids[change.grid_id] = confirm(before, change)
        closed = change.state == "running" if change.state else change.closed
        if change.device is None or closed is None:
            return
        time = to_microseconds(change.time) if change.time else None
        key, openings = self._key(change.grid_id, change.device), self._known.openings
        standing = [
            each
            for each in openings[-_MOST_OPENINGS:]
            if each.closed is None and self._key(each.grid_id, each.device) == key
        ]
        if closed:
            for opening in standing:
                opening.closed = time or 0
        elif not standing and not change.faulted:
            cut_off = sorted(map(folded, {change.device, *_cut_off(change.device, before, after)}))
            openings.append(Opening(change.grid_id, change.device, time, cut_off))
            if not self._whole_feed:
                del openings[:-_MOST_OPENINGS]

    def faults_in(self, region: str) -> list[Cause]:
        return self._known.faults.get(region, [])

    def cause_of(self, case: Case, rivals: list[Case]) -> Cause | None:
        """The nearest fault in time, unless it fits another outage better."""

        def apart(cause: Cause, outage: Case) -> int:
            return abs(to_microseconds(cause.time) - outage.first)

        ranked = []
        for number, cause in enumerate(self.faults_in(case.place.region)):
            others = [apart(cause, rival) for rival in rivals if rival.cause == cause]
            reach = self._window * (SILENCE_WINDOWS if case.family == "silent" else 1)
            if apart(cause, case) <= min([reach, *(other + AT_ONCE for other in others)]):
                ranked.append((bool(others), apart(cause, case), number))
        return self.faults_in(case.place.region)[min(ranked)[-1]] if ranked else None

    def switching_of(self, case: Case) -> Switching | None:
        """The latest opening that was in force at the onset and cut off most of the meters."""
        for opening in reversed(self._known.openings):
            time = opening.time or case.first
            if (
                -AT_ONCE <= case.first - time <= SILENCE_WINDOWS * self._window
                and (opening.closed is None or opening.closed > case.first)
                and _covers(set(opening.cut_off), case)
            ):
                order = self._known.orders.get(self._key(opening.grid_id, opening.device))
                if order and not -AT_ONCE <= time - order.time <= _ORDER_STANDS:
                    order = None
                return Switching(
                    grid_id=opening.grid_id,
                    device=opening.device,
                    time=from_microseconds(time),
                    command_id=order.command_id if order else None,
                    step=order.step if order else None,
                    planned=bool(order and order.approved),
                )
        return None

    def state(self) -> np.ndarray:
        self._known.grids = {name: (s.network.packed, s.packed) for name, s in self._grids.items()}
        return _KNOWN.dump(self._known)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._known = _KNOWN.load(state["explanations"])
        self._grids = {name: State.unpack(*packed) for name, packed in self._known.grids.items()}

    def _key(self, grid_id: str, device: str) -> str:
        """The same whether a device is named by its id or by its name."""
        with suppress(KeyError, InputError):
            device = self._grids[grid_id].network.device(device).id
        return f"{grid_id}/{folded(device)}"


def _cut_off(device: str, before: State | None, after: State | None) -> list[str]:
    if before is None or after is None or before is after:
        return []
    dead = before.touching(before.supplied) & ~after.touching(after.supplied)
    network = after.network
    dead[network.device(device).index] = True
    devices = [network.devices[index] for index in np.flatnonzero(dead)]
    return [name for each in devices for name in (each.id, each.name) if name]


def _covers(names: set[str], case: Case) -> bool:
    covered = sum(
        counts[EVER]
        for circuit, transformers in case.parts.items()
        for transformer, counts in transformers.items()
        if folded(circuit) in names or folded(transformer) in names
    )
    return 2 * covered > case.affected
