"""The highest three-phase fault current at each rated bus, by power-grid-model's IEC 60909."""

from typing import Any

import numpy as np

from gridwarden.grid.state import State

_INFINITE_MVA = 1e12
# Every node is given one voltage, since the impedances are in per unit already.
_VOLTS = 1e4
_OHMS = _VOLTS**2 / 1e6


def fault_currents_ka(state: State) -> np.ndarray:
    """By bus; 0 where it has no rating or no supply. A source of unknown strength is infinite.

    So is a current that cannot be worked out.
    """
    from power_grid_model import PowerGridModel, initialize_array
    from power_grid_model.errors import PowerGridError

    network, layout = state.network, state.layout
    ids = iter(range(2**31))

    def table(name: Any, count: int, **columns: Any) -> np.ndarray:
        rows = initialize_array("input", name, count)
        for column, values in {"id": [next(ids) for _ in range(count)], **columns}.items():
            rows[column] = values
        return rows

    rated = np.isfinite(network.fault_rating_ka) & state.supplied
    currents = np.zeros(len(rated))
    if not rated.any():
        return currents
    used = state.conducting & (layout.ends[:, 0] != layout.ends[:, 1])
    ports, ends = state.circuit.admittance[used], layout.ends[used]
    # This leaves out charging and phase shifts, as the standard does.
    series = np.sqrt(ports[:, 1] * ports[:, 2])
    ohms = _OHMS / (series * np.sign((series * ports[:, 3].conj()).real))
    strengths = np.array([unit.fault_mva or 0 for unit in network.description.units])
    strengths = np.where(network.is_source & (strengths == 0), _INFINITE_MVA, strengths)
    feeding = state.served & (strengths > 0)
    data: Any = {
        "node": table("node", len(layout.first_end) - 1, u_rated=_VOLTS),
        "generic_branch": table(
            "generic_branch", len(ends), from_node=ends[:, 0], to_node=ends[:, 1], from_status=1,
            to_status=1, r1=ohms.real, x1=ohms.imag, g1=0, b1=0,
        ),
        "source": table(
            "source", feeding.sum(), node=state.circuit.unit_node[feeding], status=1, u_ref=1,
            sk=strengths[feeding] * 1e6,
        ),
        "fault": table("fault", 1, status=1, fault_type=0, fault_object=0),
    }  # fmt: skip
    nodes, of_bus = np.unique(layout.node[rated], return_inverse=True)
    faults = initialize_array("update", "fault", (len(nodes), 1))
    faults["id"], faults["fault_object"] = data["fault"]["id"], nodes[:, None]
    asked: Any = {"update_data": {"fault": faults}, "output_component_types": ["fault"]}
    try:
        amps = PowerGridModel(data).calculate_short_circuit(**asked)["fault"]["i_f"][:, 0, 0]
    except PowerGridError:
        amps = np.full(len(nodes), np.inf)
    currents[rated] = amps[of_bus] * _VOLTS / network.kv[rated] / 1e6
    return currents
