import json
import sys

import numpy as np
import pytest
from power_grid_model import PowerGridModel
from power_grid_model.utils import json_deserialize

from gridwarden.events.errors import InputError
from gridwarden.grid import importing
from gridwarden.grid.importing import grid_change, read_grid, read_state
from gridwarden.grid.interlocks import Move
from gridwarden.grid.network import unpacked
from gridwarden.training.dispatch.demo import GRID_FILE
from tests.grid.grids import last, public, step

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
CASE = """function mpc = three
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
1 3 0 0 0 0 1 1 0 230 1 1.1 0.9;
2 2 20 5 0 0 1 1 0 230 1 1.1 0.9;
3 1 90 30 0 10 1 1 0 230 1 1.1 0.9;
];
mpc.gen = [
1 0 0 300 -300 1.02 100 1 250 0;
2 40 0 300 -300 1.01 100 1 250 0;
];
mpc.branch = [
1 2 0.01 0.08 0.1 250 250 250 0 0 1 -360 360;
1 3 0.01 0.08 0.1 250 250 250 0 0 1 -360 360;
2 3 0.01 0.08 0.1 250 250 250 0 0 1 -360 360;
];
"""


@pytest.fixture
def pp():
    return pytest.importorskip("pandapower")


def written(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def every_component(tap=3):
    grid = json.loads(GRID_FILE.read_text())
    data, on = grid["data"], {"status": 1}
    data["node"] += [{"id": 200, "u_rated": 20e3}, {"id": 201, "u_rated": 10e3}]
    data["node"] += [{"id": 202, "u_rated": 400}]
    data["transformer"][0] |= {"tap_side": 1, "tap_size": 200, "tap_pos": tap, "uk_max": 0.13}
    data["transformer"][1] |= {"tap_min": 9, "tap_max": -9, "pk_min": 1e5}
    windings = {"node_1": 101, "node_2": 200, "node_3": 201, "u1": 112e3, "u2": 21e3, "u3": 10.5e3}
    windings |= {"sn_1": 60e6, "sn_2": 50e6, "sn_3": 10e6, "i0": 0.001, "p0": 3e4}
    windings |= {"uk_12": 0.09, "uk_13": 0.06, "uk_23": 0.03, "pk_12": 5e4, "pk_13": 1e4}
    windings |= {"pk_23": 1e4, "winding_1": 2, "winding_2": 1, "winding_3": 1, "clock_12": 11}
    windings |= {"clock_13": 5, "tap_side": 0, "tap_pos": tap, "tap_min": -8, "tap_max": 10}
    windings |= {"tap_nom": 0, "tap_size": 1380, "status_1": 1, "status_2": 1, "status_3": 1}
    data["three_winding_transformer"] = [{"id": 210, **windings}]
    ends = {"from_node": 201, "to_node": 202, "from_status": 1, "to_status": 1}
    data["generic_branch"] = [
        {
            "id": 211,
            **ends,
            "r1": 0.002,
            "x1": 0.01,
            "g1": 0.001,
            "b1": -0.01,
            "k": 1.02,
            "theta": 1,
        }
    ]
    data["shunt"] = [{"id": 212, "node": 200, **on, "g1": 1e-4, "b1": 0.005}]
    for index, node in enumerate((202, 201, 200)):
        power = {"p_specified": 3e5 * 5**index, "q_specified": 1e5}
        data["sym_load"].append({"id": 220 + index, "node": node, **on, "type": index, **power})
    phases = {"p_specified": [1e5, 2e5, 3e5], "q_specified": [0, 0, 1e4]}
    data["asym_load"] = [{"id": 230, "node": 200, **on, "type": 0, **phases}]
    return grid


@pytest.mark.parametrize("device", ["transformer/31", "three_winding_transformer/210"])
def test_power_grid_models_components_and_taps(tmp_path, device):
    state, report = read_state(written(tmp_path / "grid.json", every_component()))
    assert state.network.description.gaps == []
    assert any("asym_load" in line for line in report)
    moved, table = every_component(), device.partition("/")[0]
    moved["data"][table][0]["tap_pos"] = -4
    expected = PowerGridModel(json_deserialize(json.dumps(moved))).calculate_power_flow()["node"]
    voltage = Move.of(state, step("tap", device, tap=-4)).after.bus_voltage
    assert voltage[: len(expected)] == pytest.approx(expected["u_pu"], abs=1e-6)


def test_pandapowers_elements(tmp_path, pp):
    net = pytest.importorskip("pandapower.networks").example_multivoltage()
    net.xward.in_service = False
    net.switch.loc[net.switch.index[net.switch.et == "b"][30], "z_ohm"] = 0.5
    pp.create_ward(net, 40, 0.1, 0.05, 0.1, 0.02)
    pp.create_storage(net, 41, 0.2, 1)
    net.bus.loc[net.bus.index[-1], "in_service"] = False
    pp.to_json(net, tmp_path / "grid.json")
    state, _ = read_state(tmp_path / "grid.json")
    assert state.network.description.gaps == []
    net.trafo3w.in_service = False
    pp.runpp(net, numba=False)
    after = Move.of(state, step("open", "trafo3w/0")).after.bus_voltage[: len(net.bus)]
    assert after == pytest.approx(net.res_bus.vm_pu.fillna(0).to_numpy(), abs=1e-6)


def test_what_is_not_modelled_is_reported_and_bars_safe(tmp_path, pp):
    pp.to_json(pytest.importorskip("pandapower.networks").example_multivoltage(), tmp_path / "g")
    state, report = read_state(tmp_path / "g")
    assert any("Not understood" in line and "xward" in line for line in report)
    assert last(state, step("set_point", "sgen/0", p_mw=19))[0] == "cannot_assess"


def test_a_pandapower_file_names_no_module_to_import(tmp_path, pp, monkeypatch):
    written(tmp_path / "planted.py", "raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    document = json.loads(pp.to_json(public("case30")[0]))
    planted = {"_module": "planted", "_class": "Thing", "_object": "{}"}
    document["_object"]["extra"] = planted
    rows = {"columns": ["object", "in_service"], "index": [0], "data": [[planted, True]]}
    document["_object"]["controller"]["_object"] = json.dumps(rows)
    _, report = read_grid(written(tmp_path / "grid.json", document))
    assert "planted" not in sys.modules
    assert any("controllers were not read" in line for line in report)


def test_a_pandapower_file_names_no_other_file_to_read(tmp_path, pp):
    document = json.loads(pp.to_json(public("case30")[0]))
    table = document["_object"]["load"]
    table["_object"] = str(written(tmp_path / "other.json", table["_object"]))
    with pytest.raises(InputError, match="cannot be read as a grid"):
        read_grid(written(tmp_path / "grid.json", document))


def test_matpower(tmp_path, pp):
    pytest.importorskip("matpowercaseframes")
    state, _ = read_state(written(tmp_path / "three.m", CASE))
    assert state.network.description.gaps == []
    assert state.bus_voltage[:2] == pytest.approx([1.02, 1.01])
    assert last(state, step("open", "line/1")) == ("dangerous", {"n1_lost_load"})
    with pytest.raises(InputError, match="line 18 computes"):
        read_grid(written(tmp_path / "kw.m", CASE + "mpc.bus(:, 3) = mpc.bus(:, 3) / 1e3;\n"))


def test_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "find_spec", lambda name: None)
    for name, content in (("a.m", CASE), ("a.json", {"_class": "pandapowerNet"})):
        with pytest.raises(InputError, match=r"\[grids\]"):
            read_grid(written(tmp_path / name, content))


@pytest.mark.parametrize("content", ["", "[1]", "a,b", '{"type": "input"}', "[" * 10**5], ids=len)
def test_what_is_no_grid_is_refused(tmp_path, content):
    with pytest.raises(InputError, match=r"grid\.json"):
        read_grid(written(tmp_path / "grid.json", content))


def test_an_invalid_dataset_names_its_field(tmp_path):
    grid = every_component()
    grid["data"]["line"][0]["to_node"] = 999
    with pytest.raises(InputError, match="to_node"):
        read_grid(written(tmp_path / "grid.json", grid))


def test_a_grid_travels_unchanged():
    packed = grid_change(GRID_FILE, "north")[0].network
    assert np.array_equal(unpacked(packed).sections, read_state(GRID_FILE)[0].network.sections)
    with pytest.raises(InputError, match="cannot be read"):
        unpacked(packed[:-40])
