"""Grids for the tests, and short ways to judge steps on them."""

from functools import cache

import pytest

from gridwarden.events.dispatch import GridChange, Limits, Step
from gridwarden.grid.findings import worst
from gridwarden.grid.importing import read_state
from gridwarden.grid.network import Network
from gridwarden.grid.operations import confirm
from gridwarden.grid.sheets import check_in_order, sweep_in_order
from gridwarden.grid.state import State
from gridwarden.training.dispatch.demo import GRID_FILE

LIMITS = Limits()
SIMBENCH = {"simbench_mv": "1-MV-urban--0-sw", "simbench_hv": "1-HV-mixed--0-sw"}


@cache
def riverside():
    return read_state(GRID_FILE)[0]


def state_of(net):
    from gridwarden.grid.importing.from_pandapower import convert

    description, _ = convert(net).checked()
    assert description.gaps == []
    return State.as_imported(Network(description))


@cache
def public(name):
    """A pandapower network, which callers leave as they found it, and its state."""
    if name in SIMBENCH:
        net = pytest.importorskip("simbench").get_simbench_net(SIMBENCH[name])
        del net["profiles"]
    else:
        net = getattr(pytest.importorskip("pandapower.networks"), name)()
    return net, state_of(net)


def changed(state, device, /, **fields):
    return confirm(state, GridChange(type="device", grid_id="g", device=device, **fields))


def step(operation, device, **fields):
    return Step(device=device, operation=operation, **fields)


def judge(state, *steps, limits=LIMITS):
    """Each step's final verdict and the checks that set it, and the better order."""
    checked = check_in_order(state, steps, limits)
    swept = sweep_in_order(checked, limits)
    findings = [each.findings + more for each, more in zip(checked, swept.findings, strict=True)]
    results = [
        (worst(f.level for f in found), {f.check for f in found if f.level != "safe"})
        for found in findings
    ]
    return results, swept.order


def last(state, *steps, limits=LIMITS):
    return judge(state, *steps, limits=limits)[0][-1]
