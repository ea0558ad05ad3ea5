from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.events.dispatch import Limits
from gridwarden.grid.feeding import Feeding
from gridwarden.grid.findings import deviation
from gridwarden.grid.network import Network
from gridwarden.grid.portrait import estimate_outages
from gridwarden.grid.sheets import check
from gridwarden.grid.simulation import any_step, operable
from gridwarden.grid.state import State
from gridwarden.grid.sweep import Stressed, sweep
from gridwarden.training.dispatch.starter import random_grid
from tests.grid.grids import LIMITS, changed, judge, last, riverside, step

CLOSE = step("close", "Dairy-Heath", parallel_approved=True)
OPEN = step("open", "Glebe-Heath")


@pytest.mark.parametrize(("mill", "verdict"), [(5, "safe"), (20, "risky"), (34, "dangerous")])
def test_load_left_on_one_line_counts_by_its_size(mill, verdict):
    state = changed(riverside(), "Mill load", p_mw=mill)
    assert last(state, step("open", "South-Mill"))[0] == verdict


def test_an_overload_after_the_next_outage_is_found():
    light = replace(riverside(), p_mw=riverside().p_mw / 2, q_mvar=riverside().q_mvar / 2)
    assert last(light, step("open", "North-East")) == ("safe", set())
    assert last(riverside(), step("open", "North-East")) == ("dangerous", {"n1_overload"})


def test_a_tie_restores_load_unless_it_is_out_of_reach():
    limits = Limits(risky_lost_mw=1)
    cold = step("set_state", "Dairy-Heath", state="cold_standby")
    assert last(riverside(), step("open", "Dairy-Heath"), limits=limits) == ("safe", set())
    assert last(riverside(), cold, limits=limits) == ("risky", {"n1_lost_load"})


def test_a_routine_transfer_is_safe_and_its_reverse_is_reordered():
    assert judge(riverside(), CLOSE, OPEN) == ([("safe", set())] * 2, None)
    results, order = judge(riverside(), OPEN, CLOSE)
    assert (results[0], order) == (("dangerous", {"undeclared_load"}), [1, 0])


def test_a_longer_sheet_is_reordered_to_the_same_end():
    steps = [step("earth", "Glebe-Heath"), OPEN, step("tap", "East transformer", tap=-2), CLOSE]
    _, order = judge(riverside(), *steps)
    assert {verdict for verdict, _ in judge(riverside(), *(steps[i] for i in order))[0]} == {"safe"}
    assert judge(riverside(), *steps, limits=Limits(search_steps=2))[1] is None


def test_no_order_is_proposed_where_none_helps():
    assert judge(riverside(), OPEN, step("close", "Kiln-Brook"))[1] is None


def test_steps_after_an_impossible_one_are_not_assessed():
    results, _ = judge(riverside(), step("close", "line/99"), CLOSE)
    assert results[1] == ("cannot_assess", {"earlier_step"})


def random_state(seed, kv, load):
    state = State.as_imported(Network(random_grid(np.random.default_rng(seed), kv)))
    return replace(state, p_mw=state.p_mw * load, q_mvar=state.q_mvar * load)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.sampled_from([20, 110]), st.floats(0.3, 4))
def test_screening_changes_no_finding(seed, kv, load):
    state, rng = random_state(seed, kv, load), np.random.default_rng(seed)
    stressed = Stressed(state, LIMITS)
    skipped = state.network.branch_device[stressed.harmless()]
    if stressed.state.flow.converged and len(skipped):
        converged, _, _, loading, voltage = stressed.solve(skipped)
        assert converged.all()
        assert loading.max() <= LIMITS.loading
        assert deviation(voltage).max() <= LIMITS.voltage_deviation
    for device in rng.choice(operable(state), 3):
        if move := check(state, any_step(state, device, rng), LIMITS).open_question:
            assert sweep(move, LIMITS) == sweep(move, LIMITS, screen=False)


def test_the_portraits_linear_estimate_is_near_the_ac_flow():
    limits = Limits(stress=1)
    feeding = Feeding(riverside(), limits)
    meshed, outages = np.flatnonzero(feeding.meshed), np.flatnonzero(riverside().conducting)[:-1]
    *_, loading, voltage = Stressed(riverside(), limits).solve(
        riverside().network.branch_device[outages]
    )
    loadings, voltages, _ = estimate_outages(feeding, meshed)
    assert loadings[outages] == pytest.approx(loading[:, meshed], abs=3)
    assert voltages[meshed] == pytest.approx(voltage[meshed], abs=0.006)
