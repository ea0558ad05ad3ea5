"""From a state and some steps to an answer: at once, and again when the sweep is done."""

import math
from collections.abc import Sequence
from datetime import datetime

import numpy as np
from pydantic import BaseModel, TypeAdapter

from gridwarden.events.dispatch import (
    GRID,
    JUDGEMENTS,
    MOST_STEPS,
    RISKS,
    Assessment,
    Command,
    Judgement,
    Limits,
    Risk,
    Step,
    StepAssessment,
)
from gridwarden.events.errors import InputError
from gridwarden.events.outputs import ModelVersion, stable_id
from gridwarden.grid.description import Branch, Bus, Description, Pi, Unit
from gridwarden.grid.findings import Finding, worst
from gridwarden.grid.interlocks import Move
from gridwarden.grid.network import Network
from gridwarden.grid.portrait import FEATURES, portrait
from gridwarden.grid.sheets import Checked, Swept, check_in_order, sweep_in_order
from gridwarden.grid.state import State
from gridwarden.models.bundle import Bundle

SWEPT = TypeAdapter(Swept)
_MOST_QUOTED = 200


class Opinion(BaseModel):
    """What is known of a step before its sweep."""

    device: str | None
    operation: str | None
    findings: list[Finding]
    provisional: Risk | None = None
    lost_load_mw: float | None = None
    portrait: dict[str, float | None] = {}

    def assessment(self, swept: list[Finding] | None) -> StepAssessment:
        findings = self.findings + (swept or [])
        findings.sort(key=lambda found: -JUDGEMENTS.index(found.level))
        verdict = worst(found.level for found in findings)
        return StepAssessment(
            device=self.device,
            operation=self.operation,
            verdict="pending" if swept is None and self.provisional else verdict,
            provisional=self.provisional,
            reasons=[found.text for found in findings],
            checks=list(dict.fromkeys(found.check for found in findings)),
            lost_load_mw=self.lost_load_mw,
            portrait=self.portrait,
        )


class Draft(BaseModel):
    """An answer that may still wait for its sweep."""

    key: str
    command_id: str
    grid_id: str
    time: datetime
    expires: datetime
    topology_version: int
    revision: int
    steps_done: int
    model: ModelVersion
    is_sheet: bool
    opinions: list[Opinion]

    @property
    def needs_sweep(self) -> bool:
        """A sheet that the interlocks stop may still have a better order."""
        possible = all(opinion.lost_load_mw is not None for opinion in self.opinions)
        searched = len(self.opinions) > 1 and possible
        return searched or any(opinion.provisional for opinion in self.opinions)

    def assessment(self, swept: Swept | None = None) -> Assessment:
        final = swept is not None or not self.needs_sweep
        steps = [
            opinion.assessment(swept.findings[index] if swept else None)
            for index, opinion in enumerate(self.opinions)
        ]
        fields = vars(self._of_sheet(steps) if self.is_sheet else steps[0])
        first = self.steps_done + 1
        return Assessment(
            **fields,
            **{name: value for name, value in self if name in Assessment.model_fields},
            id=stable_id(self.key, self.revision, self.topology_version, final, fields["verdict"]),
            final=final,
            steps=steps if self.is_sheet else [],
            proposed_order=[first + at for at in swept.order] if swept and swept.order else None,
            proposed_verdict=swept.order_verdict if swept else None,
        )

    def _of_sheet(self, steps: list[StepAssessment]) -> StepAssessment:
        verdict: Judgement = worst(step.verdict for step in steps)
        opinions = [step.provisional for step in steps if step.provisional]
        lost = [step.lost_load_mw for step in steps if step.lost_load_mw is not None]
        return StepAssessment(
            device=None,
            operation="sheet",
            verdict=verdict,
            provisional=max(opinions, key=RISKS.index) if len(opinions) == len(steps) else None,
            reasons=[
                f"Step {number}: {reason}"
                for number, step in enumerate(steps, self.steps_done + 1)
                if step.verdict == verdict
                for reason in step.reasons
            ],
            checks=list(dict.fromkeys(check for step in steps for check in step.checks)),
            lost_load_mw=round(sum(lost), 6) if lost else None,
        )


def steps_of(command: Command) -> list[Step]:
    return command.steps or [Step(**{name: getattr(command, name) for name in Step.model_fields})]


def flaw_of(command: Command) -> str | None:
    if command.steps and (command.device or command.operation):
        return "a command has either steps, or a device and an operation"
    if any(step.steps for step in command.steps or ()):
        return "a sheet's steps cannot have steps of their own"
    if len(command.steps or ()) > MOST_STEPS:
        return f"a sheet may have {MOST_STEPS} steps"
    return None


def key_of(command: Command) -> str:
    return stable_id(command.model_dump_json())


def run_sweep(network: str, state: str, steps: list[Step], limits: Limits) -> str:
    """The slow job, which needs nothing but its arguments."""
    try:
        swept = sweep_in_order(check_in_order(State.unpack(network, state), steps, limits), limits)
    except Exception as error:  # every command gets an answer
        failed = Finding("cannot_assess", "sweep_failed", f"The sweep failed: {error!r}.")
        swept = Swept([[failed]] * len(steps))
    return SWEPT.dump_json(swept).decode()


class Assessor:
    def __init__(self, bundle: Bundle, limits: Limits) -> None:
        names, grids = [feature.name for feature in bundle.features], None
        if names[-1] == GRID:
            names, grids = names[:-1], bundle.features[-1].categories or ()
        if not (set(names) <= set(FEATURES) and set(bundle.classes) <= set(RISKS)):
            raise InputError(
                f"the model {bundle.name} does not judge command portraits; "
                "make one with `gridwarden train dispatch GRID`"
            )
        self.limits, self._bundle = limits, bundle
        self._columns = [FEATURES.index(name) for name in names]
        self._grids, self._ranks = grids, np.array([RISKS.index(name) for name in bundle.classes])
        self._model = ModelVersion(name=bundle.name, version=bundle.version)

    def draft(
        self,
        command: Command,
        checked: Sequence[Checked],
        time: datetime,
        version: int,
        revision: int = 0,
        steps_done: int = 0,
    ) -> Draft:
        steps = steps_of(command)[steps_done:]
        return Draft(
            key=key_of(command),
            command_id=command.command_id,
            grid_id=command.grid_id,
            time=time,
            expires=time + self.limits.valid_for,
            topology_version=version,
            revision=revision,
            steps_done=steps_done,
            model=self._model,
            is_sheet=bool(command.steps),
            opinions=[
                self._opinion(command.grid_id, *pair) for pair in zip(steps, checked, strict=False)
            ],
        )

    def risks(self, grid_id: str, portraits: np.ndarray) -> np.ndarray:
        """The forest's opinions of commands on one grid, as positions in RISKS."""
        X = portraits[:, self._columns]
        if (grids := self._grids) is not None:
            code = grids.index(grid_id) if grid_id in grids else np.nan
            X = np.insert(X, X.shape[1], code, axis=1)
        return self._ranks[self._bundle.scorer.probabilities(X).argmax(axis=1)]

    def warm_up(self) -> None:
        """Compile or load every kernel now, and not while a first command holds up the meters."""
        ring = Description(
            buses=[Bus(id=f"bus/{at}", kv=20, fault_rating_ka=1) for at in range(2)],
            branches=[
                Branch(
                    id=name, buses=(0, 1), sections=[Pi(0.1, 0.1)], closed=(True, name == "line")
                )
                for name in ("line", "tie")
            ],
            units=[Unit(id="source", role="source", bus=0, voltage_pu=1, fault_mva=1)],
        )
        step = Step(device="tie", operation="close")
        checked = check_in_order(State.as_imported(Network(ring)), [step], self.limits)
        self._opinion("ring", step, checked[0])
        sweep_in_order(checked, self.limits)

    def _opinion(self, grid_id: str, step: Step, checked: Checked) -> Opinion:
        opinion = Opinion(
            device=step.device and step.device[:_MOST_QUOTED],
            operation=step.operation and step.operation[:_MOST_QUOTED],
            findings=checked.findings,
            lost_load_mw=round(checked.move.lost_load_mw, 6) if checked.move else None,
        )
        if move := checked.open_question:
            row = portrait(move, self.limits)
            rank = 0 if _stays_out_of_service(move) else self.risks(grid_id, row[None])[0]
            opinion.provisional = RISKS[max(rank, checked.verdict == "risky")]
            opinion.portrait = named(row)
        return opinion


def named(row: np.ndarray) -> dict[str, float | None]:
    """A portrait as it is published."""
    return {
        name: round(value, 4) if math.isfinite(value) else None
        for name, value in zip(FEATURES, row.tolist(), strict=True)
    }


def _stays_out_of_service(move: Move) -> bool:
    """The paper's rule, which here comes after the interlocks and before the sweep."""
    state = move.before.equipment_state(move.device)
    return state in ("cold_standby", "maintenance") and not (move.closing.size or move.opening.size)
