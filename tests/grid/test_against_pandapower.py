"""Every device is operated here and in pandapower. GRIDWARDEN_TEST_EVERY_DEVICE=1 samples none."""

import copy
import os
from dataclasses import replace

import numpy as np
import pytest

from gridwarden.grid.interlocks import Move
from gridwarden.grid.sheets import check
from gridwarden.grid.sweep import Stressed
from tests.grid.grids import LIMITS, judge, last, public, state_of, step

pp = pytest.importorskip("pandapower")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SAMPLE = None if os.environ.get("GRIDWARDEN_TEST_EVERY_DEVICE") else 14


def solved(net):
    pp.runpp(net, numba=False)
    loadings = [net[f"res_{table}"].loading_percent.fillna(0) for table in ("line", "trafo")]
    return net.res_bus.vm_pu.fillna(0).to_numpy(), np.concatenate(loadings), net.res_load.p_mw.sum()


def toggles(net):
    """A sample of each table, and of the open switches."""
    tables = [("line", net.line), ("trafo", net.trafo), ("switch", net.switch[net.switch.closed])]
    for table, rows in [*tables, ("switch", net.switch[~net.switch.closed])]:
        for index in np.random.default_rng(0).permutation(rows.index)[:SAMPLE]:
            yield table, index, "closed" if table == "switch" else "in_service"


@pytest.mark.parametrize("name", ["mv_oberrhein", "case118", "simbench_mv", "simbench_hv"])
def test_lost_load_voltages_and_loadings_are_pandapowers(name):
    net, state = public(name)
    net = copy.deepcopy(net)
    _, loading_before, load_before = solved(net)
    for table, index, column in toggles(net):
        was = net[table].at[index, column]
        net[table].at[index, column] = not was
        voltage, loading, load = solved(net)
        net[table].at[index, column] = was
        asked = step("open" if was else "close", f"{table}/{index}")
        move = Move.of(state, asked)
        assert move.lost_load_mw == pytest.approx(load_before - load, abs=1e-9), asked
        assert move.after.bus_voltage == pytest.approx(voltage, abs=1e-6), asked
        assert move.after.flow.loading[: len(loading)] == pytest.approx(loading, abs=1e-3), asked
        if load_before - load > 1e-9 or ((loading > 100) & (loading_before <= 100)).any():
            assert check(state, asked, LIMITS).verdict in ("risky", "dangerous"), asked


def test_no_overload_that_pandapower_finds_is_called_safe():
    net = copy.deepcopy(public("case30")[0])
    net.line.max_i_ka *= 1.13
    state, (_, before, _), overloading = state_of(net), solved(net), 0
    assert before.max() < 100
    for index in net.line.index:
        net.line.loc[index, "in_service"] = False
        if solved(net)[1].max() > 100:
            overloading += 1
            assert "overload" in last(state, step("open", f"line/{index}", cuts_load_mw=99))[1]
        net.line.loc[index, "in_service"] = True
    assert overloading >= 3


def test_the_sweeps_outages_are_pandapowers():
    net, state = public("case118")
    net = copy.deepcopy(net)
    net.load.scaling = net.gen.scaling = LIMITS.stress
    outages = [("line", 7), ("line", 100), ("trafo", 3), ("gen", 20)]
    devices = [state.network.device(f"{table}/{index}").index for table, index in outages]
    _, _, _, loadings, voltages = Stressed(state, LIMITS).solve(np.array(devices))
    for (table, index), loading, voltage in zip(outages, loadings, voltages, strict=True):
        net[table].loc[index, "in_service"] = False
        expected = solved(net)
        net[table].loc[index, "in_service"] = True
        assert voltage[state.layout.node] == pytest.approx(expected[0], abs=1e-6)
        assert loading == pytest.approx(expected[1], abs=1e-3)


def test_taps_and_set_points_are_pandapowers():
    for name, asked, (table, index, column, value) in [
        ("mv_oberrhein", step("tap", "trafo/114", tap=4), ("trafo", 114, "tap_pos", 4)),
        ("case118", step("set_point", "gen/4", p_mw=300), ("gen", 4, "p_mw", 300)),
        ("case118", step("set_point", "gen/4", voltage_pu=1), ("gen", 4, "vm_pu", 1)),
    ]:
        net, state = public(name)
        net = copy.deepcopy(net)
        net[table].loc[index, column] = value
        assert Move.of(state, asked).after.bus_voltage == pytest.approx(solved(net)[0], abs=1e-6)


def test_oberrheins_ties_parallel_its_substations_or_close_a_loop():
    net, state = public("mv_oberrhein")
    ties = [step("close", f"switch/{index}") for index in net.switch.index[~net.switch.closed]]
    assert sum("paralleling" in last(state, tie)[1] for tie in ties) == 3


@pytest.mark.parametrize("name", ["mv_oberrhein", "simbench_mv"])
def test_no_routine_transfer_is_dangerous_and_each_reverse_is_reordered(name):
    net, state = public(name)
    state = replace(state, p_mw=state.p_mw * 0.8, q_mvar=state.q_mvar * 0.8)
    transfers = 0
    for index, tie in net.switch[~net.switch.closed & (net.switch.et == "l")].iterrows():
        close = step("close", f"switch/{index}", parallel_approved=True)
        beside = net.line.index[(net.line.from_bus == tie.bus) | (net.line.to_bus == tie.bus)]
        for line in beside.drop(tie.element):
            opening = step("open", f"line/{line}")
            if Move.of(Move.of(state, close).after, opening).cut_off.any():
                continue
            if Move.of(state, opening).lost_load_mw:
                transfers += 1
                assert {v for v, _ in judge(state, close, opening)[0]} <= {"safe", "risky"}
                results, order = judge(state, opening, close)
                assert (results[0][0], order) == ("dangerous", [1, 0])
    assert transfers >= 4


def test_a_generator_beyond_its_reactive_range_is_risky():
    net, state = public("case118")
    net, raised = copy.deepcopy(net), step("set_point", "gen/1", voltage_pu=1.02)
    net.gen.loc[1, "vm_pu"] = 1.02
    solved(net)
    q = net.res_gen.q_mvar
    excess = np.maximum(net.gen.min_q_mvar - q, q - net.gen.max_q_mvar).clip(lower=0)
    assert Move.of(state, raised).after.excess_mvar[1:54] == pytest.approx(excess.values, abs=1e-3)
    assert last(state, raised) == ("risky", {"reactive_limit"})
    assert last(state, step("set_point", "gen/1", voltage_pu=0.999)) == ("safe", set())
