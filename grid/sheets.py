"""Steps judged on the state that the earlier ones leave, and the search for a better order."""

from collections.abc import Sequence
from typing import NamedTuple

from gridwarden.events.dispatch import JUDGEMENTS, Judgement, Limits, Risk, Step
from gridwarden.events.errors import InputError
from gridwarden.grid.findings import Finding, worst
from gridwarden.grid.interlocks import Move, immediate_findings
from gridwarden.grid.state import State
from gridwarden.grid.sweep import sweep


class Checked(NamedTuple):
    """A step after its immediate checks. One that cannot be carried out has no move."""

    move: Move | None
    findings: list[Finding]

    @property
    def verdict(self) -> Judgement:
        return worst(finding.level for finding in self.findings)

    @property
    def open_question(self) -> Move | None:
        """The move, if its verdict hangs on the sweep."""
        return self.move if self.verdict in ("safe", "risky") else None


def unanswerable(check: str, text: str) -> Checked:
    return Checked(None, [Finding("cannot_assess", check, f"{text[0].upper()}{text[1:]}.")])


UNKNOWN_STATE = unanswerable("earlier_step", "an earlier step leaves the grid in an unknown state")


def check(state: State, step: Step, limits: Limits) -> Checked:
    try:
        move = Move.of(state, step)
    except InputError as error:
        return Checked(None, [Finding("cannot_assess", "impossible", f"Not possible: {error}.")])
    if move.after.same_as(state):
        text = f"On record, {move.device} is like that already. Check the device and the record."
        return Checked(move, [Finding("cannot_assess", "already_so", text)])
    gaps = [
        Finding("cannot_assess", "incomplete_grid", f"The grid's import is incomplete: {gap}.")
        for gap in state.network.description.gaps
    ]
    findings = immediate_findings(move, limits) + gaps
    return Checked(move, sorted(findings, key=lambda found: -JUDGEMENTS.index(found.level)))


def check_in_order(state: State, steps: Sequence[Step], limits: Limits) -> list[Checked]:
    checked: list[Checked] = []
    for step in steps:
        checked.append(check(state, step, limits))
        if (move := checked[-1].move) is None:
            break
        state = move.after
    return checked + [UNKNOWN_STATE] * (len(steps) - len(checked))


def is_done(state: State, step: Step) -> bool:
    try:
        return Move.of(state, step).after.same_as(state)
    except InputError:
        return False


class Swept(NamedTuple):
    findings: list[list[Finding]]
    """By step."""
    order: list[int] | None = None
    """A better one, as positions among the steps."""
    order_verdict: Risk | None = None


def sweep_in_order(checked: Sequence[Checked], limits: Limits) -> Swept:
    findings = [sweep(move, limits) if (move := step.open_question) else [] for step in checked]
    verdict = worst(
        [step.verdict for step in checked] + [found.level for each in findings for found in each]
    )
    moves = [step.move for step in checked if step.move]
    if verdict in ("risky", "dangerous") and len(moves) == len(checked) > 1:
        search = _Search(moves, limits)
        goals: list[Risk] = ["safe"] if verdict == "risky" else ["safe", "risky"]
        for goal in goals:
            if order := search.order_within(goal):
                return Swept(findings, order, goal)
    return Swept(findings)


class _Search:
    """Depth first, nearest to the given order first. The end state must stay the same."""

    def __init__(self, moves: Sequence[Move], limits: Limits) -> None:
        self._moves, self._limits = moves, limits
        self._judged: dict[tuple[str, int], tuple[Judgement, Move | None]] = {}

    def order_within(self, goal: Risk) -> list[int] | None:
        moves, dead_ends = self._moves, set[tuple[str, frozenset[int]]]()
        # Each goal has its own budget, so that the first cannot starve the second.
        budget = len(self._judged) + self._limits.search_steps

        def extend(state: State, order: list[int]) -> list[int] | None:
            if len(order) == len(moves):
                return order if state.same_as(moves[-1].after) else None
            if (place := (state.packed, frozenset(order))) in dead_ends:
                return None
            for index in (index for index in range(len(moves)) if index not in order):
                if (key := (state.packed, index)) not in self._judged:
                    if len(self._judged) >= budget:
                        break
                    self._judged[key] = self._judge(state, moves[index].step)
                verdict, move = self._judged[key]
                within = JUDGEMENTS.index(verdict) <= JUDGEMENTS.index(goal)
                if move and within and (found := extend(move.after, [*order, index])):
                    return found
            dead_ends.add(place)
            return None

        return extend(moves[0].before, [])

    def _judge(self, state: State, step: Step) -> tuple[Judgement, Move | None]:
        checked = check(state, step, self._limits)
        if not (move := checked.open_question):
            return checked.verdict, None
        return worst([checked.verdict, *(found.level for found in sweep(move, self._limits))]), move
