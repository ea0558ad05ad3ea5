"""Dispatch commands, the changes to a grid that they are judged on, and the answers."""

from datetime import timedelta
from typing import Annotated, Literal, Self, get_args

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from gridwarden.events.base import Event, Identifier, Time
from gridwarden.events.outputs import ModelVersion, Output

EquipmentState = Literal["running", "hot_standby", "cold_standby", "maintenance"]
EQUIPMENT_STATES: tuple[EquipmentState, ...] = get_args(EquipmentState)
Risk = Literal["safe", "risky", "dangerous"]
RISKS: tuple[Risk, ...] = get_args(Risk)
Judgement = Literal["safe", "pending", "risky", "cannot_assess", "dangerous"]
JUDGEMENTS: tuple[Judgement, ...] = get_args(Judgement)
"""From best to worst."""
GRID = "grid"
"""The feature by which a model that has learned several grids tells them apart."""
MOST_STEPS = 100
MOST_NETWORK_LETTERS = 880_000


class Step(Event):
    """One operation on one device. What makes no sense here is answered, not refused."""

    model_config = ConfigDict(coerce_numbers_to_str=True, ser_json_inf_nan="strings")

    device: str | None = None
    """Its table and index in the imported grid, such as `line/12`, or its name."""
    operation: str | None = None
    """`open`, `close`, `set_state`, `earth`, `unearth`, `tap` or `set_point`."""
    state: str | None = None
    tap: float | None = None
    p_mw: float | None = None
    q_mvar: float | None = None
    voltage_pu: float | None = None
    cuts_load_mw: float | None = None
    """The most load that the step is meant to cut off."""
    cuts_generation_mw: float | None = None
    parallel_approved: bool | None = None
    steps: list["Step"] | None = None
    """Only a command may have them."""


class Command(Step):
    """One step, or a switching sheet of `steps`."""

    command_id: Identifier
    grid_id: Identifier
    time: Time


class GridChange(Event):
    """What is confirmed about a grid from `time` on; without a time, at once.

    `grid` loads a `network`. `device` sets the fields given on one device. `power` sets many
    `powers`; with none, it says that the state on record still holds.
    """

    # A misspelt field would leave an earth or a tag off the record.
    model_config = ConfigDict(extra="forbid")

    type: Literal["grid", "device", "power"]
    grid_id: Identifier
    time: Time | None = None
    network: Annotated[str, Field(max_length=MOST_NETWORK_LETTERS)] | None = None
    device: str | None = None
    closed: bool | None = None
    state: EquipmentState | None = None
    earthed: bool | None = None
    tagged: bool | None = None
    faulted: bool | None = None
    tap: Annotated[int, Field(ge=-(10**6), le=10**6)] | None = None
    p_mw: FiniteFloat | None = None
    q_mvar: FiniteFloat | None = None
    voltage_pu: FiniteFloat | None = None
    powers: dict[str, FiniteFloat | tuple[FiniteFloat, FiniteFloat]] | None = None
    """By load or generator: MW, or MW and Mvar."""

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        given = {name for name, value in self if value is not None} - {"type", "grid_id", "time"}
        if self.type == "grid" and given != {"network"}:
            raise ValueError("a change of type grid has a network and nothing else")
        if self.type == "power" and given - {"powers"}:
            raise ValueError("a change of type power has powers and nothing else")
        if self.type == "device" and (not given > {"device"} or given & {"network", "powers"}):
            raise ValueError("a change of type device names a device and what is new about it")
        if self.state and self.closed not in (None, self.state == "running"):
            raise ValueError("closed and state contradict each other")
        return self


class StepAssessment(Output):
    device: str | None
    operation: str | None
    verdict: Judgement
    provisional: Risk | None = None
    """The forest's opinion. None where the immediate checks left it nothing to say."""
    reasons: list[str] = Field(default_factory=list)
    checks: list[str] = Field(default_factory=list)
    """One word for each check that had something to say, such as `undeclared_load`."""
    lost_load_mw: float | None = None
    portrait: dict[str, float | None] = Field(default_factory=dict)
    """The features that the forest saw."""


class Assessment(StepAssessment):
    """The answer to a command. For a sheet, the verdict is that of its worst step."""

    id: str
    key: str = ""
    """Follows from the whole command, and so tells apart those that share a `command_id`."""
    command_id: str
    grid_id: str
    time: AwareDatetime
    """The moment whose state was judged."""
    expires: AwareDatetime
    topology_version: int
    revision: int = 0
    """How often a change to the grid has had the command judged again."""
    final: bool
    """False while a sweep is running, whose answer will follow."""
    model: ModelVersion | None = None
    steps: list[StepAssessment] = Field(default_factory=list)
    """Of a sheet, those not yet carried out."""
    steps_done: int = 0
    proposed_order: list[int] | None = None
    """A better order of those steps, by their numbers in the sheet, from 1."""
    proposed_verdict: Risk | None = None


Positive = Annotated[FiniteFloat, Field(gt=0)]
Period = Annotated[timedelta, Field(gt=timedelta(0), le=timedelta(days=3650))]


class Limits(BaseModel):
    """The thresholds of an assessment. Loadings are in percent of rated current."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    loading: Positive = 100
    emergency_loading: Positive = 130
    voltage_deviation: Positive = 0.10
    """In per unit, either side of nominal."""
    emergency_voltage_deviation: Positive = 0.15
    risky_lost_mw: Positive = 10
    """How much more load a further outage may cut off than it would have before."""
    dangerous_lost_mw: Positive = 30
    stress: Positive = 1.1
    """The sweep multiplies load and generation by this."""
    loading_margin: Positive = 1
    """In the sweep, a breach that grows by less than the margin has not been worsened."""
    voltage_margin: Positive = 0.002
    radial_kv: FiniteFloat = 60
    """Up to this voltage, an open tie may restore the load that an outage cuts off."""
    closing_angle: Positive = 30
    """The most degrees across a device that is closed."""
    disconnector_amps: Positive = 0.5
    stale_after: Period = timedelta(minutes=30)
    valid_for: Period = timedelta(minutes=15)
    sheet_watched_for: Period = timedelta(hours=8)
    window: Period = timedelta(minutes=10)
    """How long a command counts as recent."""
    search_steps: Annotated[int, Field(ge=0)] = 200
    """The most steps judged in search of a better order for a sheet."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        for lower, upper in (
            ("loading", "emergency_loading"),
            ("voltage_deviation", "emergency_voltage_deviation"),
            ("risky_lost_mw", "dangerous_lost_mw"),
        ):
            if getattr(self, lower) > getattr(self, upper):
                raise ValueError(f"{lower} must not exceed {upper}")
        return self
