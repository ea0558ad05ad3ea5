"""A grid as it is imported and as it travels: plain rows, in per unit of 1 MVA."""

import base64
import lzma
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError, model_validator

from gridwarden.events.base import describe
from gridwarden.events.dispatch import Positive
from gridwarden.events.errors import InputError

MOST_BYTES = 64 * 2**20
Role = Literal["load", "generator", "source", "shunt"]


class Row(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    id: str
    """The device, as table and index. A three-winding transformer's rows share one."""
    name: str | None = None


class Bus(Row):
    kv: Annotated[float, Field(ge=1e-3, le=2000)]
    internal: bool = False
    """Inside a device, such as a transformer's star point."""
    in_service: bool = True
    fault_rating_ka: Positive | None = None
    start: tuple[float, float] = (0, 0)
    """Where the power flow starts from, in per unit and degrees."""
    place: tuple[float, float] | None = None


class Pi(NamedTuple):
    """A pi section behind an ideal transformer at the first bus, as in MATPOWER."""

    r: float
    x: float
    g_from: float = 0
    b_from: float = 0
    g_to: float = 0
    b_to: float = 0
    ratio: float = 1
    shift_degrees: float = 0


class Branch(Row):
    buses: tuple[NonNegativeInt, NonNegativeInt]
    sections: Annotated[list[Pi], Field(min_length=1)]
    """One for each tap position, from `lowest_tap` up."""
    lowest_tap: Annotated[int, Field(ge=-1000, le=1000)] = 0
    tap: int = 0
    ratings: tuple[Positive | None, Positive | None] = (None, None)
    """The rated current at each end."""
    transformer: bool = False
    closed: tuple[bool, bool] = (True, True)

    @model_validator(mode="after")
    def _is_physical(self) -> Self:
        if not 0 <= self.tap - self.lowest_tap < len(self.sections):
            raise ValueError(f"the tap of {self.id} is outside its range")
        for pi in self.sections:
            series, ends = complex(pi.r, pi.x), (complex(*pi[2:4]), complex(*pi[4:6]))
            sound = max(map(abs, pi)) < 1e12 and abs(series) > 1e-15 and pi.ratio > 1e-6
            if not (sound and all(1 / series + shunt for shunt in ends)):
                raise ValueError(f"the impedance or the ratio of {self.id} cannot be right")
        return self


class Switch(Row):
    """Between `bus` and either another bus or the end of a branch."""

    bus: NonNegativeInt
    other_bus: NonNegativeInt | None = None
    branch: NonNegativeInt | None = None
    closed: bool = True
    disconnector: bool = False


class Unit(Row):
    """Loads and shunts draw their power; generators deliver it."""

    role: Role
    bus: NonNegativeInt
    p_mw: float = 0
    q_mvar: float = 0
    voltage_pu: Positive | None = None
    """What a source, or a voltage-controlled generator, holds."""
    angle_degrees: float = 0
    constant_current: float = 0
    constant_impedance: float = 0
    """The shares of the power that follow the voltage, and its square."""
    battery: bool = False
    """Its set-points and ranges count charging as positive, as pandapower's do."""
    p_range: tuple[float | None, float | None] = (None, None)
    q_range: tuple[float | None, float | None] = (None, None)
    fault_mva: Positive | None = None
    closed: bool = True


class Description(BaseModel):
    buses: Annotated[list[Bus], Field(min_length=1)]
    branches: list[Branch] = []
    switches: list[Switch] = []
    units: list[Unit] = []
    gaps: list[str] = []
    """What the import could not represent. While there is any, no command is safe."""

    @model_validator(mode="after")
    def _is_joined_up(self) -> Self:
        used = [bus for branch in self.branches for bus in branch.buses]
        for switch in self.switches:
            used += [switch.bus, switch.other_bus or 0]
            if (switch.branch is None) == (switch.other_bus is None):
                raise ValueError(f"{switch.id} needs either another bus or a branch")
            if switch.branch is not None and not (
                switch.branch < len(self.branches)
                and switch.bus in self.branches[switch.branch].buses
            ):
                raise ValueError(f"{switch.id} is not at an end of its branch")
        if max([0, *used, *(unit.bus for unit in self.units)]) >= len(self.buses):
            raise ValueError("a device is on a bus that does not exist")
        sources = [unit for unit in self.units if unit.role == "source"]
        if not sources or not all(source.voltage_pu for source in sources):
            raise ValueError("a grid needs a source (a slack bus), and each source a voltage")
        return self

    def pack(self) -> str:
        text = self.model_dump_json(exclude_defaults=True)
        return base64.b64encode(lzma.compress(text.encode(), preset=2)).decode()

    @classmethod
    def unpack(cls, packed: str) -> Self:
        try:
            unpacker = lzma.LZMADecompressor(memlimit=2 * MOST_BYTES)
            text = unpacker.decompress(base64.b64decode(packed), MOST_BYTES)
            if not unpacker.eof:
                raise ValueError(f"it is cut short, or unpacks to over {MOST_BYTES >> 20} MiB")
            return cls.model_validate_json(text)
        except (ValueError, lzma.LZMAError) as error:
            cause = describe(error)[:500] if isinstance(error, ValidationError) else error
            raise InputError(f"the network cannot be read: {cause}") from error
