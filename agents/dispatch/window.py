"""The recent commands on a grid, which a new one may repeat, reverse or conflict with."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from gridwarden.agents.dispatch.assessor import steps_of
from gridwarden.events.dispatch import Command, Limits, Step
from gridwarden.events.errors import InputError
from gridwarden.grid.findings import Finding
from gridwarden.grid.operations import operate, word
from gridwarden.grid.sheets import Checked, check_in_order
from gridwarden.grid.state import State

MOST_RECENT = 16
_OPPOSITES = [{"open", "close"}, {"earth", "unearth"}]


def with_recent(
    state: State,
    checked: Sequence[Checked],
    recent: Sequence[tuple[Command, bool]],
    limits: Limits,
) -> list[Checked]:
    """Add what the window has to say. Each recent command comes with whether it passed its checks.

    A command never changes the state, so several that are each harmless may together not be.
    """
    steps = [each.move.step for each in checked if each.move]
    remarks: list[list[Finding]] = [[] for _ in checked]
    unconfirmed, after_all = [], state

    def add_conflicts(together: State, cause: str) -> None:
        joint = check_in_order(together, steps, limits)
        for alone, both, said in zip(checked, joint, remarks, strict=False):
            if alone.open_question and _is_worse(alone, both):
                text = f"It conflicts with {cause}: {both.findings[0].text}"
                said.append(Finding("risky", "conflict", text))

    for earlier, passed in recent:
        together, devices = _carried_out(state, earlier)
        for each, said in zip(checked, remarks, strict=True):
            if each.move and (other := devices.get(each.move.device.index)):
                said += _same_device(each.move.step, other, earlier.command_id)
        if not passed or not any(each.open_question for each in checked):
            continue
        after_all, _ = _carried_out(after_all, earlier)
        if not together.same_as(state):
            unconfirmed.append(name := earlier.command_id)
            add_conflicts(together, f"{name}, which is not yet confirmed. After that one")
    if len(unconfirmed) > 1 and all(
        found.check != "conflict" for said in remarks for found in said
    ):
        names = ", ".join(unconfirmed)
        add_conflicts(after_all, f"{names}, which are not yet confirmed. After all of them")
    return [
        each._replace(findings=each.findings + said)
        for each, said in zip(checked, remarks, strict=True)
    ]


def _carried_out(state: State, command: Command) -> tuple[State, dict[int, Step]]:
    """The state that it would leave, and its last step on each device."""
    devices = {}
    with suppress(InputError):
        for step in steps_of(command):
            device, state = operate(state, step)
            devices[device.index] = step
    return state, devices


def _is_worse(alone: Checked, both: Checked) -> bool:
    checks = {found.check for found in both.findings}
    return both.verdict not in ("safe", alone.verdict) and "already_so" not in checks


def _same_device(step: Step, other: Step, other_id: str) -> Iterator[Finding]:
    operations = {word(step.operation), word(other.operation)}
    aims = [(word(s.state), s.tap, s.p_mw, s.q_mvar, s.voltage_pu) for s in (step, other)]
    if operations in _OPPOSITES:
        yield Finding("safe", "reversed", f"It reverses the recent command {other_id}.")
    elif len(operations) == 1 and aims[0] == aims[1]:
        yield Finding("safe", "repeated", f"It repeats the recent command {other_id}.")
    elif len(operations) == 1:
        yield Finding("safe", "overrides", f"It overrides the recent command {other_id}.")
