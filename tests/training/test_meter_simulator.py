import numpy as np
import pyarrow.compute as pc
import pytest

from gridwarden.agents.meters.kinds import CLASSES
from gridwarden.events.columns import arrow_schema, check_rows
from gridwarden.events.readings import Reading
from gridwarden.events.topology import WIRINGS, MeterChange
from gridwarden.training.meters.build import build_bundle
from gridwarden.training.meters.circuit import Circuit, Demand
from gridwarden.training.meters.dataset import SPLITS, describe, split
from gridwarden.training.meters.feeders import POLES, design_feeder
from gridwarden.training.meters.fitting import with_noisy_faults
from gridwarden.training.meters.instruments import POWER, RESIDUAL, VOLTAGES, true_values
from gridwarden.training.meters.labels import label
from gridwarden.training.meters.operating_points import pick_points
from gridwarden.training.meters.scenarios import SCENARIOS, Injection
from gridwarden.training.meters.simulator import Simulation, simulate
from tests.builders import meter_bundle, meter_processor

pytest.importorskip("opendssdirect")


@pytest.fixture(scope="module")
def simulation():
    """On feeders that the shipped model has never seen."""
    return simulate(feeders=20, seed=2024)


def test_readings_are_valid_and_cover_every_class_wiring_and_scenario(simulation):
    readings, registry = simulation
    plain = readings.select(arrow_schema(Reading).names)
    assert plain.schema == arrow_schema(Reading)
    assert check_rows(Reading, plain) == check_rows(MeterChange, registry) == []
    assert set(readings["label"].to_pylist()) == set(CLASSES)
    assert set(readings["scenario"].to_pylist()) == {"healthy", *SCENARIOS}
    assert set(registry["wiring"].to_pylist()) == set(WIRINGS)


def test_a_feeder_depends_only_on_the_seed_and_its_number(simulation):
    first = simulate(feeders=1, seed=2024).readings
    assert first == simulation.readings.slice(0, len(first))
    assert first != simulate(feeders=1, seed=1).readings


@pytest.mark.parametrize("seed", range(12))
def test_a_healthy_feeder_obeys_the_laws_of_circuits(seed):
    feeder = design_feeder("F", np.random.default_rng(seed))
    circuit = Circuit(feeder)
    circuit.restore()
    demand = Demand(np.full((len(feeder.sites), 3), 0.05 + 0j), np.zeros((POLES, 3), complex))
    volts, amperes = circuit.solve(1.0, demand)
    kilowatts = []
    for index, site in enumerate(feeder.sites):
        (values,) = true_values(site, volts[[index]], amperes[[index]])
        assert np.nanmax(abs(values[VOLTAGES] / site.nominal_voltage - 1)) < 0.02
        kilowatts.append(values[POWER] * site.voltage_ratio * site.current_ratio)
        if site.pole:
            leaked = values[RESIDUAL] * site.current_ratio
            assert leaked == pytest.approx(site.standing_leakage, rel=0.03)
    assert kilowatts[0] == pytest.approx(sum(kilowatts[1:]), rel=0.02)


SHORT = Injection(fault="short_circuit", reached=frozenset({1, 2}), carrying=frozenset({2}))


@pytest.mark.parametrize(
    ("injection", "index", "voltages", "expected"),
    [
        (Injection(), 1, [1.0, 0.9, 1.1], ("normal", "healthy")),
        (Injection(), 1, [1.0, 0.89, 1.0], ("undervoltage", "band")),
        (SHORT, 1, [0.95, 1.0, 1.0], ("normal", "fault_within_band")),
        (SHORT, 1, [0.5, 1.1, 1.1], ("short_circuit", "injected")),
        (SHORT, 1, [0.05, 0.05, 0.05], ("supply_loss", "fault_seen_as_band")),
        (SHORT, 2, [0.05, 0.05, 0.05], ("short_circuit", "injected")),
        (SHORT, 3, [1.2, 1.0, 1.0], ("overvoltage", "band")),
    ],
)
def test_the_labelling_rule(injection, index, voltages, expected):
    site = design_feeder("F", np.random.default_rng(0)).sites[0]
    assert (site.wiring, "ia" in site.unreported) == ("four_wire", False)
    assert label(injection, index, site, np.array(voltages)) == expected


def test_the_splits_share_no_feeder_and_lose_no_reading(simulation):
    parts = [split(simulation, name).readings for name in SPLITS]
    assert [len(pc.unique(part["feeder"])) for part in parts] == [12, 4, 4]
    assert len({name for part in parts for name in part["feeder"].to_pylist()}) == 20
    assert sum(map(len, parts)) == len(simulation.readings)


def test_noise_goes_on_copies_of_fault_rows_in_each_features_own_units():
    rng = np.random.default_rng(0)
    features, labels = rng.random((8000, 2)) * [1, 1000], np.arange(8000) % 2
    augmented, more_labels = with_noisy_faults(features, labels, 0.1, rng)
    assert more_labels.tolist() == labels.tolist() + [1] * 4000
    assert augmented[:8000] == pytest.approx(features)
    assert (augmented[8000:] - features[1::2]).std(axis=0) == pytest.approx([0.09, 90], rel=0.05)


def test_the_test_feeders_do_not_shape_the_model(simulation):
    readings = simulation.readings
    held_out = pc.is_in(readings["feeder"], split(simulation, "test").registry["feeder"])
    spoiled = pc.if_else(held_out, pc.multiply(readings["ua"], np.float32(0.8)), readings["ua"])
    changed = readings.set_column(readings.column_names.index("ua"), "ua", spoiled)
    honest = build_bundle(simulation, seed=0)
    other = build_bundle(Simulation(changed, simulation.registry), seed=0)
    assert np.array_equal(honest.scorer.pairs, other.scorer.pairs)
    assert honest.card["test"] != other.card["test"]


def test_the_shipped_model_judges_new_feeders_as_evaluation_says_it_does(simulation):
    processor = meter_processor()
    processor.process({"topology": simulation.registry})
    verdicts = processor.process({"readings": simulation.readings}).verdicts
    said = np.array([CLASSES.index(verdict.label) for verdict in verdicts])
    examples = describe(simulation)
    scores = meter_bundle().scorer.log_scores(examples.seen.features)
    assert said.tolist() == examples.verdicts(scores).tolist()
    assert np.mean((said == examples.labels)[examples.observable]) >= 0.99
    unsensed = pc.is_null(simulation.readings["i_residual"]).to_numpy()
    assert CLASSES.index("leakage") not in said[unsensed]


def test_operating_points_keep_healthy_and_faulty_readings_apart(simulation):
    points = pick_points(simulation)
    nominal = points.nominal_voltage[..., None]
    assert len(nominal) > 5
    assert abs(points.healthy[..., 0] / nominal - 1).max() < 0.07
    dead = points.faulty[:, :, points.kinds.tolist().index("supply_loss"), VOLTAGES]
    assert np.nanmax(dead / nominal) < 0.101
