"""A grid's stored state as something that a page can draw."""

import json
from functools import lru_cache

import numpy as np

from gridwarden.console.documents import Drawing, GridVersion
from gridwarden.events.base import from_microseconds


def version_of(grid_id: str, view: bytes) -> GridVersion:
    latest = json.loads(view)
    confirmed = from_microseconds(latest["confirmed"]) if latest["confirmed"] else None
    return GridVersion(id=grid_id, version=latest["version"], confirmed=confirmed)


@lru_cache(maxsize=8)
def draw(grid_id: str, network_view: bytes, state_view: bytes) -> Drawing:
    from gridwarden.grid.state import Mark, State

    state = State.unpack(json.loads(network_view), json.loads(state_view)["state"])
    network, description = state.network, state.network.description
    rated = network.percent_per_current.any(axis=1) & state.flow.converged
    loading = np.ma.masked_invalid(np.where(rated, state.flow.loading.round(1), np.nan))

    def rows(parts: list, devices: np.ndarray, **facts: np.ndarray) -> list[dict]:
        listed = {name: values.tolist() for name, values in facts.items()}
        return [
            dict(part)
            | {name: values[at] for name, values in listed.items()}
            | {"marks": [str(mark.name).lower() for mark in Mark(int(state.marks[devices[at]]))]}
            for at, part in enumerate(parts)
        ]

    ends = state.on[: network.first_unit_terminal].reshape(-1, 2)
    return Drawing.model_validate(
        dict(
            version_of(grid_id, state_view),
            buses=rows(description.buses, network.bus_device, supplied=state.supplied),
            branches=rows(
                description.branches, network.branch_device, closed=ends, loading=loading
            ),
            switches=rows(description.switches, network.switch_device, closed=state.closed),
            units=rows(
                description.units, network.unit_device, p_mw=state.p_mw, closed=state.unit_on
            ),
        )
    )
