"""Plant that Riverside lacks, on a small feeder made with pandapower."""

import pytest

from gridwarden.events.dispatch import GridChange
from gridwarden.grid.interlocks import Move
from gridwarden.grid.operations import confirm
from tests.grid.grids import changed, last, state_of, step

pp = pytest.importorskip("pandapower")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SAFE = ("safe", set())


@pytest.fixture
def net():
    net = pp.create_empty_network()
    pp.create_buses(net, 4, 20.0)
    pp.create_ext_grid(net, 0)
    for bus in range(3):
        pp.create_line(net, bus, bus + 1, 2, "NA2XS2Y 1x240 RM/25 12/20 kV")
    pp.create_load(net, 1, 1)
    return net


def test_a_battery_keeps_the_sign_and_the_range_of_its_file(net):
    pp.create_storage(net, 3, 0, 10, min_p_mw=-20, max_p_mw=14)
    net.load.p_mw = 8.0
    state = state_of(net)
    assert last(state, step("set_point", "storage/0", p_mw=12)) == ("dangerous", {"overload"})
    assert last(state, step("set_point", "storage/0", p_mw=-10)) == SAFE
    assert last(state, step("set_point", "storage/0", p_mw=15)) == ("cannot_assess", {"impossible"})
    net.storage[["p_mw", "q_mvar"]] = 2.0, 1.0
    powers = GridChange(type="power", grid_id="g", powers={"storage/0": (2, 1)})
    assert confirm(state, powers).bus_voltage == pytest.approx(state_of(net).bus_voltage)


def test_a_charging_battery_is_load_to_all_but_its_own_breaker(net):
    pp.create_storage(net, 3, 2, 10)
    state, cut = state_of(net), step("open", "line/2")
    assert last(state, cut) == ("dangerous", {"undeclared_load"})
    assert Move.of(state, cut).lost_load_mw == 2
    assert last(state, step("open", "storage/0")) == SAFE


def test_a_load_that_exports_is_generation(net):
    pp.create_load(net, 3, -2)
    state, cut = state_of(net), step("open", "line/2", cuts_load_mw=0)
    assert last(state, cut) == ("dangerous", {"undeclared_generation"})
    assert last(state, step("open", "line/2", cuts_load_mw=0, cuts_generation_mw=2)) == SAFE


def test_a_switch_is_live_from_either_side(net):
    pp.create_switch(net, 3, 2, "l", closed=False)
    state, earth = state_of(net), step("earth", "switch/0")
    assert last(state, earth) == ("dangerous", {"earths_live"})
    dead = changed(state, "line/1", closed=False)
    assert last(dead, earth) == SAFE
    assert last(dead, earth, step("close", "line/1")) == ("dangerous", {"energises_earthed"})


def test_a_low_voltage_excuses_no_high_one(net):
    net.ext_grid.vm_pu = 0.88
    state = state_of(net)
    assert "voltage" in last(state, step("set_point", "ext_grid/0", voltage_pu=1.115))[1]
    assert last(state, step("set_point", "ext_grid/0", voltage_pu=0.89)) == SAFE


def test_a_set_point_that_another_unit_overrules_is_not_assessed(net):
    pp.create_gen(net, 0, 1)
    raised = step("set_point", "gen/0", voltage_pu=1.4)
    assert last(state_of(net), raised) == ("cannot_assess", {"rival_set_points"})
    assert last(state_of(net), step("set_point", "gen/0", p_mw=2)) == SAFE


@pytest.mark.parametrize(
    ("voltage", "expected"), [(1, SAFE), (1.08, ("cannot_assess", {"rival_set_points"}))]
)
def test_coupled_sources_must_agree(net, voltage, expected):
    pp.create_ext_grid(net, pp.create_bus(net, 20.0), voltage)
    pp.create_switch(net, 0, 4, "b", closed=False)
    assert last(state_of(net), step("close", "switch/0", parallel_approved=True)) == expected


@pytest.mark.parametrize("degrees", [0, 150])
def test_a_source_is_closed_only_in_phase(net, degrees):
    pp.create_ext_grid(net, 3, va_degree=degrees, in_service=False)
    _, checks = last(state_of(net), step("close", "ext_grid/1", parallel_approved=True))
    assert ("out_of_phase" in checks) == bool(degrees)


@pytest.mark.parametrize("degrees", [0, 35])
def test_three_windings_are_closed_only_in_phase(net, degrees):
    high, low = pp.create_bus(net, 110.0), pp.create_bus(net, 10.0)
    pp.create_ext_grid(net, high, va_degree=degrees)
    nameplate = 110, 20, 10, 6, 6, 6, 60, 60, 60, 0.3, 0.3, 0.3, 1, 0.1
    pp.create_transformer3w_from_parameters(net, high, 0, low, *nameplate, in_service=False)
    _, checks = last(state_of(net), step("close", "trafo3w/0", parallel_approved=True))
    assert ("out_of_phase" in checks) == bool(degrees)


@pytest.mark.parametrize(("most", "expected"), [(0.5, ("risky", {"source_limit"})), (2, SAFE)])
def test_a_source_delivers_only_so_much(net, most, expected):
    pp.create_sgen(net, 2, 1)
    net.ext_grid["max_p_mw"] = most
    assert last(state_of(net), step("open", "sgen/0")) == expected


def test_a_setting_on_a_closing_step_is_not_ignored(net):
    pp.create_sgen(net, 3, 1, in_service=False)
    pp.create_transformer(net, 3, pp.create_bus(net, 0.4), "0.4 MVA 20/0.4 kV", in_service=False)
    state, refused = state_of(net), ("cannot_assess", {"impossible"})
    assert last(state, step("close", "sgen/0")) == last(state, step("close", "trafo/0")) == SAFE
    assert last(state, step("close", "sgen/0", p_mw=50)) == refused
    assert last(state, step("set_state", "trafo/0", state="running", tap=2)) == refused
