from dataclasses import replace

import numpy as np
import pytest

from gridwarden.events.dispatch import Limits
from gridwarden.grid.fault_duty import fault_currents_ka
from gridwarden.grid.interlocks import Move
from gridwarden.grid.network import Network
from gridwarden.grid.state import State
from tests.grid.grids import changed, judge, last, riverside, state_of, step

SAFE = ("safe", set())
LOOP = step("close", "Kiln-Brook")
TIE = step("close", "Dairy-Heath", parallel_approved=True)


def edited(edit):
    description = riverside().network.description.model_copy(deep=True)
    edit(description)
    return State.as_imported(Network(description))


def spur_out():
    """Heath is dead, between an open line and an open tie."""
    return changed(riverside(), "Glebe-Heath", closed=False)


@pytest.mark.parametrize("closing", ["Glebe-Heath", "Dairy-Heath"])
@pytest.mark.parametrize("device", ["Heath", "Heath load"])
@pytest.mark.parametrize("mark", ["earthed", "tagged", "faulted"])
def test_marked_plant_is_not_energised_from_any_side(mark, device, closing):
    marked = changed(spur_out(), device, **{mark: True})
    assert last(marked, step("close", closing)) == ("dangerous", {f"energises_{mark}"})
    assert last(marked, LOOP) == SAFE
    assert last(changed(marked, device, **{mark: False}), step("close", closing)) == SAFE


def test_plant_under_maintenance_returns_through_cold_standby():
    state = changed(riverside(), "Kiln-Brook", state="maintenance")
    running, cold = (step("set_state", "Kiln-Brook", state=s) for s in ("running", "Cold standby"))
    assert last(state, LOOP) == last(state, running) == ("dangerous", {"energises_maintenance"})
    assert judge(state, cold, running)[0] == [SAFE, SAFE]


def test_a_tag_forbids_opening_and_unearthing_too():
    state = changed(riverside(), "North-West 1", tagged=True)
    assert last(state, step("open", "North-West 1")) == ("dangerous", {"operates_tagged"})
    state = changed(spur_out(), "Glebe-Heath", tagged=True, earthed=True)
    assert last(state, step("unearth", "Glebe-Heath")) == ("dangerous", {"operates_tagged"})


def test_only_dead_plant_is_earthed():
    earth = step("earth", "Kiln-Brook")
    assert last(riverside(), earth) == ("dangerous", {"earths_live"})  # Open at one end only.
    assert last(riverside(), step("open", "Kiln-Brook"), earth) == SAFE


def test_a_generator_keeps_a_section_live_for_earthing():
    cut, earth = changed(riverside(), "Ferry-Glebe", closed=False), step("earth", "Glebe")
    cut = changed(cut, "Dairy-Heath", state="cold_standby")
    assert last(cut, earth) == ("dangerous", {"earths_live"})
    assert last(cut, step("open", "Solar park"), earth) == SAFE
    earthed = changed(changed(cut, "Solar park", closed=False), "Glebe", earthed=True)
    assert last(earthed, step("close", "Solar park")) == ("dangerous", {"energises_earthed"})


def test_a_live_bus_is_not_released_for_work():
    release = step("set_state", "Heath", state="maintenance")
    assert last(riverside(), release) == ("dangerous", {"not_isolated"})
    assert last(spur_out(), release) == SAFE


def test_a_record_of_live_and_earthed_plant_is_not_trusted():
    state = changed(riverside(), "Heath", earthed=True)
    assert last(state, LOOP) == ("cannot_assess", {"contradictory_state"})


def test_a_disconnector_neither_breaks_nor_makes_load():
    opening = step("open", "Quarry disconnector", cuts_load_mw=0.3)
    assert last(riverside(), opening) == ("dangerous", {"disconnector"})
    assert last(riverside(), step("open", "Quarry load", cuts_load_mw=0.3), opening) == SAFE
    opened, closing = Move.of(riverside(), opening).after, step("close", "Quarry disconnector")
    assert last(opened, closing) == ("dangerous", {"disconnector"})
    assert last(changed(opened, "Quarry load", closed=False), closing) == SAFE


def test_disconnectors_in_a_double_busbar_bay():
    pp = pytest.importorskip("pandapower")
    net = pp.create_empty_network()
    one, two, bay, far = pp.create_buses(net, 4, 20)
    pp.create_ext_grid(net, one)
    pp.create_load(net, far, 1)
    line = pp.create_line(net, bay, far, 1, "NA2XS2Y 1x185 RM/25 12/20 kV", name="line")
    pp.create_switch(net, one, two, "b", type="CB", name="coupler")
    pp.create_switch(net, one, bay, "b", type="DS", name="one")
    pp.create_switch(net, two, bay, "b", closed=False, type="DS", name="two")
    pp.create_switch(net, bay, line, "l", type="CB", name="breaker")
    pp.create_switch(net, bay, line, "l", type="DS", name="isolator")
    state, isolate = state_of(net), step("open", "isolator", cuts_load_mw=1)
    assert judge(state, step("close", "two"), step("open", "one"))[0] == [SAFE, SAFE]
    assert last(state, isolate) == ("dangerous", {"disconnector"})
    assert last(state, step("open", "breaker", cuts_load_mw=1), isolate) == SAFE
    cold = step("set_state", "line", state="cold_standby", cuts_load_mw=1)
    assert judge(state, cold, step("close", "line"))[0] == [SAFE, SAFE]
    earthed = changed(changed(state, "line", closed=False), "line", earthed=True)
    assert last(earthed, step("close", "breaker")) == ("dangerous", {"energises_earthed"})


def test_paralleling_needs_approval_and_a_loop_does_not():
    assert last(riverside(), step("close", "Dairy-Heath")) == ("dangerous", {"paralleling"})
    assert last(riverside(), TIE) == last(riverside(), LOOP) == SAFE


def test_no_approval_closes_out_of_phase():
    def another_vector_group(grid):
        west = next(branch for branch in grid.branches if branch.name == "West transformer")
        west.sections = [pi._replace(shift_degrees=120) for pi in west.sections]

    assert "out_of_phase" in last(edited(another_vector_group), TIE)[1]


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({}, {"undeclared_load", "undeclared_generation"}),
        ({"cuts_load_mw": 1.2}, {"undeclared_generation"}),
        ({"cuts_load_mw": 1.19, "cuts_generation_mw": 0.6}, {"undeclared_load"}),
        ({"cuts_load_mw": 1.2, "cuts_generation_mw": 0.6}, set()),
    ],
)
def test_what_is_cut_off_must_be_declared(declared, expected):
    verdict = "dangerous" if expected else "safe"
    assert last(riverside(), step("open", "Ferry-Glebe", **declared)) == (verdict, expected)


def test_a_customer_who_draws_nothing_just_now_is_still_cut_off():
    idle = changed(riverside(), "Heath load", p_mw=0)
    assert last(idle, step("open", "Glebe-Heath")) == ("dangerous", {"undeclared_load"})


@pytest.mark.parametrize(("mw", "verdict"), [(4, "safe"), (12, "risky"), (17, "dangerous")])
def test_ratings(mw, verdict):
    state = changed(changed(riverside(), "Kiln load", closed=False), "Kiln load", p_mw=mw)
    checked = last(state, step("close", "Kiln load"), limits=Limits(stress=1, risky_lost_mw=30))
    assert checked[0] == verdict
    assert ("overload" in checked[1]) == (verdict != "safe")


def test_an_overload_elsewhere_is_not_the_commands_doing():
    state = changed(riverside(), "Elm load", p_mw=11)
    assert state.flow.loading.max() > 100
    assert last(state, LOOP) == SAFE


def test_voltage_limits():
    assert last(riverside(), step("tap", "East transformer", tap=-2)) == SAFE
    assert "voltage" in last(riverside(), step("tap", "East transformer", tap=-8))[1]


def test_fault_duty():
    def rated(ka):
        return edited(lambda grid: setattr(grid.buses[5], "fault_rating_ka", ka))

    before, after = (
        fault_currents_ka(s)[5] for s in (riverside(), Move.of(riverside(), TIE).after)
    )
    assert last(rated((before + after) / 2), TIE) == ("dangerous", {"fault_duty"})
    assert last(rated(after * 1.01), TIE) == SAFE
    # The source alone: 1.1 × 4,000 MVA at 110 kV.
    assert fault_currents_ka(riverside())[0] == pytest.approx(1.1 * 4000 / 110 / 3**0.5, rel=1e-3)


@pytest.mark.parametrize(
    "asked",
    [
        step("open", "line/99"),
        step("open", None),
        step("explode", "line/1"),
        step("open", "North"),
        step("close", "line/1"),
        step("tap", "line/1", tap=1),
        step("tap", "East transformer", tap=10),
        step("tap", "East transformer", tap=0.5),
        step("tap", "East transformer", tap=np.nan),
        step("set_state", "line/1", state="asleep"),
        step("set_point", "Wind farm"),
        step("set_point", "Wind farm", p_mw=np.nan),
        step("set_point", "Wind farm", voltage_pu=1.01),
        step("set_point", "Wind farm", p_mw=50_000),
        step("open", "Glebe-Heath", cuts_load_mw=np.nan),
    ],
    ids=lambda asked: str(asked.model_dump(exclude_none=True)),
)
def test_what_cannot_be_done_cannot_be_assessed(asked):
    assert last(riverside(), asked)[0] == "cannot_assess"


def test_a_grid_that_does_not_converge_or_is_incomplete_has_no_safe_command():
    heavy = replace(riverside(), p_mw=riverside().p_mw * 30)
    assert last(heavy, LOOP) == ("cannot_assess", {"no_convergence"})
    incomplete = edited(lambda grid: grid.gaps.append("an SVC"))
    assert last(incomplete, LOOP) == ("cannot_assess", {"incomplete_grid"})


def test_a_name_is_found_however_it_was_typed():
    state = edited(lambda grid: setattr(grid.branches[1], "name", "Süd 1"))
    assert last(state, step("Ｏｐｅｎ", " SU\u0308D 1")) == SAFE
