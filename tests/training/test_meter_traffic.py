import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from gridwarden.events.columns import arrow_schema, check_rows
from gridwarden.events.errors import InputError
from gridwarden.events.readings import Reading
from gridwarden.events.topology import WIRINGS, MeterChange
from gridwarden.training.meters.traffic import Utility

TIMES = [datetime(2027, 1, 2, tzinfo=UTC) + timedelta(minutes=step) for step in range(30)]


def test_traffic_is_valid_and_registered():
    utility = Utility(meters=500, seed=1)
    registry, readings = utility.registry(), utility.readings(TIMES[0])
    assert (registry.schema, readings.schema) == (arrow_schema(MeterChange), arrow_schema(Reading))
    assert check_rows(MeterChange, registry) == check_rows(Reading, readings) == []
    assert readings["meter_id"].equals(registry["meter_id"])
    assert len(set(registry["meter_id"].to_pylist())) == 500
    assert set(registry["wiring"].to_pylist()) == set(WIRINGS)
    per_unit = readings["ua"].to_numpy() / registry["nominal_voltage"].to_numpy()
    assert np.all(abs(per_unit - 1) < 0.08)


def test_the_seed_alone_decides_the_traffic():
    def run(seed):
        utility = Utility(meters=50, seed=seed, fault_share=0.2)
        return [utility.readings(time) for time in TIMES]

    assert run(1) == run(1) != run(2)


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_the_asked_share_of_meters_is_in_faults_of_every_kind(share):
    utility = Utility(meters=20_000, seed=0, fault_share=share)
    for time in TIMES:
        utility.readings(time)
    counts = Counter(utility.labels().to_pylist())
    assert 1 - counts["normal"] / 20_000 == pytest.approx(share, rel=0.15)
    assert len(counts) == 8


@pytest.mark.parametrize(("share", "faults"), [(0.01, [0, 0, 0, 1, 1]), (0, [0] * 5)])
def test_even_a_small_utility_has_its_first_fault_at_the_fourth_step(share, faults):
    utility, seen = Utility(meters=20, seed=0, fault_share=share), []
    for time in TIMES[:5]:
        utility.readings(time)
        seen.append(20 - utility.labels().to_pylist().count("normal"))
    assert seen == faults


@pytest.mark.parametrize(("meters", "share"), [(0, 0.01), (10, -0.1), (10, 0.9)])
def test_impossible_utilities_are_refused(meters, share):
    with pytest.raises(InputError):
        Utility(meters, seed=0, fault_share=share)


def test_traffic_needs_no_power_flow_engine():
    program = (
        "import sys, datetime; sys.modules['opendssdirect'] = None\n"
        "from gridwarden.training.meters.traffic import Utility\n"
        "print(Utility(7, 0).readings(datetime.datetime.now(datetime.UTC)).num_rows)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "7\n"
