"""Dispatch verdicts' CPU time beside pandapower and power-grid-model, and the forest's figures."""

import argparse
import statistics
import time
import warnings
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import product
from typing import Any
from unittest import mock

import numpy as np
import pandapower as pp
import pandapower.networks
import simbench
from power_grid_model import PowerGridModel, initialize_array
from sklearn.metrics import f1_score

from gridwarden.agents.dispatch.assessor import Assessor
from gridwarden.events.dispatch import RISKS, Command, Limits, Step
from gridwarden.grid import sweep as sweeping
from gridwarden.grid.findings import worst
from gridwarden.grid.importing.from_pandapower import convert
from gridwarden.grid.interlocks import Move
from gridwarden.grid.network import Network
from gridwarden.grid.portrait import FEATURES, PAPER_FEATURES
from gridwarden.grid.sheets import check, check_in_order, sweep_in_order
from gridwarden.grid.simulation import Labelled, any_step, operable, simulate
from gridwarden.grid.state import State
from gridwarden.models import CostSensitiveForest, CostSensitiveTree
from gridwarden.models.bundle import load_pretrained
from gridwarden.models.trees.caution import DANGEROUS
from gridwarden.training.dispatch import fitting
from gridwarden.training.tables.metrics import proportion_interval

LIMITS = Limits()
NOW = datetime(2027, 1, 1, tzinfo=UTC)


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def state_of(net: Any) -> State:
    net.pop("profiles", None)
    return State.as_imported(Network(convert(net).checked()[0]))


def sampled_steps(state: State, devices: list, count: int) -> list[Step]:
    """Steps that pass the interlocks, since only those cost a portrait and a sweep."""
    rng = np.random.default_rng(0)
    steps = (any_step(state, devices[index], rng) for index in rng.permutation(len(devices)))
    passing = (step for step in steps if check(state, step, LIMITS).open_question)
    return [step for step, _ in zip(passing, range(count), strict=False)]


def our_seconds(state: State, steps: list[Step]) -> tuple[float, float]:
    """The medians from a command to its pending answer, and to its final one."""
    assessor, times = Assessor(load_pretrained("dispatch"), LIMITS), []
    for step in [steps[0], *steps]:
        command = Command(command_id="C", grid_id="G", time=NOW, **step.model_dump())
        start = time.process_time()
        checked = check_in_order(state, [step], LIMITS)
        draft = assessor.draft(command, checked, NOW, 1)
        draft.assessment()
        pending = time.process_time()
        draft.assessment(sweep_in_order(checked, LIMITS))
        times.append((pending - start, time.process_time() - start))
    provisional, final = np.median(times[1:], axis=0)
    return provisional, final


def beside_pandapower() -> None:
    net = pandapower.networks.mv_oberrhein()
    state = state_of(net)

    def outage(table: str, index: int) -> tuple:
        net[table].at[index, "in_service"] = False
        pp.runpp(net)
        net[table].at[index, "in_service"] = True
        return net.res_line.loading_percent.max(), net.res_bus.vm_pu.min(), net.res_load.p_mw.sum()

    outage("line", net.line.index[0])
    theirs = [timed(outage, table, i)[0] for table in ("line", "trafo") for i in net[table].index]
    ours = our_seconds(state, sampled_steps(state, operable(state), 200))
    print("mv_oberrhein      Gridwarden   pandapower")
    peers = statistics.median(theirs), sum(theirs)
    for name, mine, peer in zip(("provisional", "final"), ours, peers, strict=True):
        print(f"  {name:12} {mine * 1e3:10.2f} ms {peer * 1e3:9.0f} ms {peer / mine:6.0f} times")


class ByPowerGridModel(sweeping.Stressed):
    """The same sweep with power-grid-model's flows, for grids of constant-power loads."""

    seconds = 0.0

    def solve(self, devices: np.ndarray) -> tuple[np.ndarray, ...]:
        # Restoration by ties is not power-grid-model's to do, and is left out of its time.
        converged, interrupted, lost, loading, _ = ours = super().solve(devices)
        if not len(devices):
            return ours
        network = self.state.network
        model, first_branch = self._model()
        update = initialize_array("update", "generic_branch", (len(devices), 1))
        branches = [network.devices[d].branches[0] if d >= 0 else 0 for d in devices]
        update["id"][:, 0] = first_branch + np.array(branches)
        update["from_status"][devices >= 0] = update["to_status"][devices >= 0] = 0
        wanted = {"node": ["u_pu"], "generic_branch": ["i_from", "i_to"]}
        seconds, result = timed(
            lambda: model.calculate_power_flow(
                update_data={"generic_branch": update}, output_component_types=wanted
            )
        )
        ByPowerGridModel.seconds += seconds
        amps = np.stack([result["generic_branch"][end] for end in ("i_from", "i_to")], axis=2)
        real = network.n_real_branches
        loading[:, :real] = (amps * 3**0.5 / 1e3 * network.percent_per_current[:real]).max(axis=2)
        return converged, interrupted, lost, loading, result["node"]["u_pu"]

    def _model(self) -> tuple[PowerGridModel, int]:
        """At 1 kV and 1 MVA, an ohm is one per unit."""
        state, network, count = self.state, self.state.network, 0

        def table(name: str, rows: int, **columns: Any) -> np.ndarray:
            nonlocal count
            array = initialize_array("input", name, rows)
            for column, values in {"id": count + np.arange(rows), **columns}.items():
                array[column] = values
            count += rows
            return array

        ends = state.layout.ends[: network.n_real_branches]
        near, forward, backward, far = state.circuit.admittance[: len(ends)].T
        ratio = np.sqrt(np.abs(far / near)) * np.exp(1j * np.angle(forward / backward) / 2)
        ratio *= np.sign((-backward * ratio / far).real)
        series, nodes, on = -backward * ratio, state.circuit.unit_node, state.on
        power = state.circuit.injection[:, 0] * 1e6
        data = {
            "node": table("node", len(state.flow.voltage), u_rated=1e3),
            "generic_branch": table(
                "generic_branch", len(ends), from_node=ends[:, 0], to_node=ends[:, 1],
                from_status=on[: ends.size : 2], to_status=on[1 : ends.size : 2],
                r1=(1 / series).real, x1=(1 / series).imag, g1=2 * (far - series).real,
                b1=2 * (far - series).imag, k=np.abs(ratio), theta=np.angle(ratio),
            ),
            "source": table(
                "source", network.is_source.sum(), node=nodes[network.is_source], status=1,
                u_ref=state.voltage_pu[network.is_source], sk=1e20,
            ),
            "sym_gen": table(
                "sym_gen", len(nodes), node=nodes, status=state.unit_on, type=0,
                p_specified=power.real, q_specified=power.imag,
            ),
        }  # fmt: skip
        return PowerGridModel(data), len(state.flow.voltage)


def beside_power_grid_model(full_sweeps: int) -> None:
    state = state_of(simbench.get_simbench_net("1-MVLV-rural-all-0-sw"))
    devices = [d for d in operable(state) if len(d.branches) == 1]
    # Nearly all of the grid is low voltage, but the commands that matter are above it.
    medium = [d for d in devices if state.network.kv[state.network.ends[d.branches]].max() > 1]
    steps = sampled_steps(state, medium, 16) + sampled_steps(state, devices, 4)
    _, final = our_seconds(state, steps)
    moves = [Move.of(state, step) for step in steps]
    screened = [sweeping.sweep(move, LIMITS) for move in moves]
    seconds, whole = timed(lambda: [sweeping.sweep(move, LIMITS, screen=False) for move in moves])
    verdicts = [worst(found.level for found in findings) for findings in screened]
    # Those with findings first: they are the harder test of agreement.
    chosen = sorted(range(len(moves)), key=lambda at: verdicts[at] == "safe")[:full_sweeps]
    with mock.patch.object(sweeping, "Stressed", ByPowerGridModel):
        theirs = [sweeping.sweep(moves[at], LIMITS, screen=False) for at in chosen]
    same = sum(found == screened[at] for at, found in zip(chosen, theirs, strict=True))
    peer = ByPowerGridModel.seconds / len(chosen)
    print(f"SimBench rural, {len(state.network.kv):,} buses: {dict(Counter(verdicts))}")
    print(f"  final verdict          {final:6.2f} s")
    print(
        f"  with no screen         {seconds / len(moves):6.2f} s, the same findings for "
        f"{sum(a == b for a, b in zip(screened, whole, strict=True))} of {len(moves)} commands"
    )
    print(
        f"  power-grid-model       {peer:6.2f} s, the same findings for {same} of {len(chosen)}, "
        f"{peer / final:.0f} times"
    )


def report(name: str, test: Labelled, predicted: np.ndarray) -> None:
    def macro_f1(rows: Any) -> float:
        return f1_score(test.labels[rows], predicted[rows], average="macro")

    rng = np.random.default_rng(0)
    groups = [np.flatnonzero(test.scenarios == each) for each in np.unique(test.scenarios)]
    draws = rng.integers(len(groups), size=(300, len(groups)))
    resampled = [macro_f1(np.concatenate([groups[at] for at in draw])) for draw in draws]
    low, high = np.percentile(resampled, [2.5, 97.5])
    dangerous, wrong = (
        (test.labels == DANGEROUS).sum(),
        fitting.missed(test.labels, predicted),
    )
    least, most = proportion_interval(wrong, dangerous)
    recalls = " ".join(f"{(predicted[test.labels == k] == k).mean():.3f}" for k in range(3))
    print(
        f"  {name:42} macro-F1 {macro_f1(slice(None)):.3f} ({low:.3f}-{high:.3f})  "
        f"recalls {recalls}  called safe {wrong}/{dangerous} ({least:.2%}-{most:.2%})"
    )


def forest_figures(commands: int) -> None:
    """Line openings on SimBench's mixed HV grid, labelled by loading and lost load."""
    state = state_of(simbench.get_simbench_net("1-HV-mixed--0-sw"))
    lines = [device for device in state.network.devices if device.id.startswith("line/")]
    no_voltage = Limits(voltage_deviation=0.5, emergency_voltage_deviation=0.5)

    def openings(limits: Limits) -> tuple[Labelled, Labelled]:
        def opening(_: State, line: Any, __: Any) -> Step:
            return Step(device=line.id, operation="open")

        return fitting.split(simulate(state, limits, commands, 2, lines, opening), 0.3)

    def risks(labels: Any) -> np.ndarray:
        return np.array([RISKS.index(label) for label in labels])

    training, test = openings(no_voltage)
    print(f"SimBench HV: training {np.bincount(training.labels)}, test {np.bincount(test.labels)}")
    report("train dispatch", test, risks(fitting.fit(training).predict(test.columns())))
    starter = load_pretrained("dispatch")
    opinions = np.array(starter.classes)[starter.classify(test.portraits)[0]]
    report("the shipped forest", test, risks(opinions))
    for features, model, criterion, weight in product(
        (FEATURES, PAPER_FEATURES),
        (CostSensitiveTree, CostSensitiveForest),
        ("entropy", "gini"),
        (None, "balanced"),
    ):
        fitted = model(criterion, weight, min_samples_leaf=3)
        fitted.fit(training.columns(features), training.labels)
        kind = model.__name__.removeprefix("CostSensitive").lower()
        name = f"{len(features)} features, {criterion} {kind}{', weighted' * bool(weight)}"
        report(name, test, fitted.predict(test.columns(features)))
    training, test = openings(LIMITS)
    predicted = risks(fitting.fit(training).predict(test.columns()))
    report("train dispatch, with voltage limits", test, predicted)


def main(only: str | None = None) -> None:
    with warnings.catch_warnings(action="ignore"):
        if only in (None, "speed"):
            beside_pandapower()
        if only in (None, "rural"):
            beside_power_grid_model(full_sweeps=3)
        if only in (None, "forest"):
            forest_figures(commands=12_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "rural", "forest"])
    main(parser.parse_args().only)
