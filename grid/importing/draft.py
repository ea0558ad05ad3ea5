"""A converted grid, checked against the program that its file was written for."""

from dataclasses import dataclass

import numpy as np

from gridwarden.grid.description import Description
from gridwarden.grid.network import Network
from gridwarden.grid.state import State

_MOST_DIFFERENCE_PU = 1e-4


@dataclass
class Draft:
    description: Description
    notes: list[str]
    engine: str
    voltages: np.ndarray | None
    """The engine's own, for the buses of the file; None if it found none."""

    def checked(self) -> tuple[Description, list[str]]:
        """The grid and its report. Whatever a converter overlooked shows in the voltages."""
        grid = self.description
        report = [
            f"{sum(not bus.internal for bus in grid.buses):,} buses, "
            f"{len({branch.id for branch in grid.branches}):,} branches, "
            f"{len(grid.switches):,} switches and {len(grid.units):,} loads, generators, shunts "
            "and sources."
        ]
        if self.voltages is None:
            grid.gaps.append(f"{self.engine} cannot solve the grid, so the import is unchecked")
        else:
            for bus, voltage in zip(grid.buses, self.voltages.tolist(), strict=False):
                bus.start = round(abs(voltage), 3), round(float(np.angle(voltage, deg=True)), 2)
            state = State.as_imported(Network(grid))
            ours = state.flow.voltage[state.layout.node][: len(self.voltages)]
            difference = np.abs(ours - self.voltages).max() if state.flow.converged else np.inf
            if difference <= _MOST_DIFFERENCE_PU:
                report.append(f"Voltages agree with {self.engine}'s within {difference:.0e} pu.")
            else:
                grid.gaps.append(f"voltages differ from {self.engine}'s by {difference:.2g} pu")
        return grid, report + self.notes + self._unchecked() + [
            f"Not understood, so no command will be called safe: {gap}." for gap in grid.gaps
        ]

    def _unchecked(self) -> list[str]:
        grid, lines = self.description, []
        inner = {index for index, bus in enumerate(grid.buses) if bus.internal}
        unrated = [b.id for b in grid.branches if not any(b.ratings) and not inner & set(b.buses)]
        if unrated:
            lines.append(
                f"{len(unrated):,} branches, such as {unrated[0]}, have no rating and so are "
                "never overloaded."
            )
        if not any(bus.fault_rating_ka for bus in grid.buses):
            lines.append("No bus has a fault_rating_ka, so fault duty is not checked.")
        if any(unit.role == "generator" and unit.voltage_pu for unit in grid.units):
            lines.append("Generators hold their voltage whatever reactive power that takes.")
        return lines
