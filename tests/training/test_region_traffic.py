from collections import defaultdict

import numpy as np
import pyarrow as pa

from gridwarden.agents.replay import replay
from gridwarden.events.columns import to_table
from gridwarden.events.regions import RegionChange
from gridwarden.models import BICNaiveBayes
from gridwarden.models.bayes.discriminative import refitted
from gridwarden.streams.settings import Settings
from gridwarden.training.regions.traffic import Territory
from tests.builders import START


def test_a_storm_crosses_the_regions_and_one_transformer_fails():
    territory = Territory(regions=6, seed=3)
    steps = [territory.step(START, number) for number in range(22)]
    assert steps[9] == Territory(regions=6, seed=3).step(START, 9)
    streams = {name: pa.concat_tables(step[name] for step in steps) for name in steps[0]}
    onsets = defaultdict(dict)
    for outcome in replay(
        {"regions": to_table(RegionChange, [territory.map()])} | streams, Settings()
    ):
        assert not any(outcome.rejections.values())
        for alert in outcome.alerts:
            onsets[alert.source].setdefault(alert.subject, alert.onset)
    assert onsets["outage"]["R-1"] < onsets["outage"]["R-2"] < onsets["outage"]["R-3"]
    assert set(onsets["fault"]) == set(onsets["outage"]) == set(territory.names)
    assert list(onsets["equipment"]) == ["PT-2"]


def test_refitting_stops_copies_of_a_feature_from_counting_twice():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=4000)
    X = np.repeat((y + rng.normal(0, 1.5, len(y)))[:, None], 4, axis=1).astype(np.float32)
    model = BICNaiveBayes().fit(X, y)
    plain = type(model.scorer_)(model.scorer_.bins, model.scorer_.counts, np.ones(4, bool))
    chances = [each.probabilities(X) for each in (plain, refitted(plain, model.features_, X, y, 0))]
    overconfidence = [
        each.max(axis=1).mean() - (each.argmax(axis=1) == y).mean() for each in chances
    ]
    assert overconfidence[0] > 0.15
    assert abs(overconfidence[1]) < 0.02
