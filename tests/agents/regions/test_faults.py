import json
from dataclasses import replace

import pytest

from gridwarden.agents.regions.causes import ieee_category
from gridwarden.agents.regions.processor import RegionProcessor
from gridwarden.events.errors import InputError
from gridwarden.models import BICNaiveBayes
from gridwarden.models.bundle import Bundle


def seen(verdict, name):
    return verdict.evidence["features"][name]


def test_windows_hold_the_strict_past_at_home_next_door_and_everywhere(feed):
    for region, hours in [("Hope", 0), ("Yale", 20), ("City", 24.5), ("Hope", 24.6), ("Yale", 25)]:
        feed.fault(region, hours)
    verdict = feed.fault("Hope", 25)
    counts = [
        [seen(verdict, f"{where}faults_{span}") for span in ("1h", "6h", "24h")]
        for where in ("", "neighbour_", "all_")
    ]
    assert counts == [[1, 1, 1], [0, 1, 1], [2, 3, 3]]
    assert seen(verdict, "quiet_hours") == 0.4


def test_a_verdict_ranks_causes_and_a_burst_becomes_a_storm(feed):
    lone = feed.fault("Hope", 0, customers=120)
    assert list(lone.probabilities.values()) == sorted(lone.probabilities.values(), reverse=True)
    assert sum(lone.probabilities.values()) == pytest.approx(1, abs=1e-3)
    assert lone.evidence["uncertain"] == (lone.probabilities[lone.label] < 0.5)
    *_, last = [feed.fault(("Hope", "Yale")[n % 2], n / 100) for n in range(1, 200)]
    assert (last.label, last.evidence["ieee_1782"]["storm"]) == ("storm", "weather")
    assert not last.evidence["uncertain"]
    assert all(
        "starter model" in a.evidence["summary"] for a in feed.alerts if a.state != "cleared"
    )


def test_like_faults_are_one_episode_that_escalates_and_lapses(feed):
    for number in range(200):
        feed.fault("Hope", number / 1000)
    feed.fault("City", 1.3)
    storm = [(a.state, a.severity) for a in feed.alerts if a.kind == "storm"]
    assert storm[:3] == [("raised", "medium"), ("updated", "high"), ("cleared", "high")]
    assert len(feed.alerts) < 15
    assert len({alert.id for alert in feed.alerts}) == len(feed.alerts)


def test_an_unknown_region_is_named_and_never_certain(feed):
    *_, last = [feed.fault("Oz", number / 100, customers=5) for number in range(200)]
    assert last.probabilities[last.label] > 0.5
    assert last.evidence["uncertain"]
    assert last.evidence["missing"] == ["the region's entry in the map"]
    assert {alert.kind for alert in feed.alerts} == {"uncertain"}


def test_hours_are_local_and_unknown_without_a_zone(new_feed):
    feed = new_feed(timezone=None)
    feed.change("Yale", {"name": "Hope", "timezone": "America/Vancouver"})
    local, unplaced = feed.fault("Hope", 0), feed.fault("Yale", 0)
    assert seen(local, "hour") == (local.time.hour - 8) % 24
    assert seen(unplaced, "hour") is None
    assert "hour, which needs a time zone" in unplaced.evidence["missing"]


def test_weather_and_the_label_cannot_leak_into_the_shipped_model(new_feed):
    plain, told = new_feed(), new_feed()
    told.forecast("Hope", 0, gale=True)
    leaks = {"cause_group": "storm", "wind_max_kmh": 90, "faults_1h": 99, "region": "Surrey"}
    assert told.fault("Hope", 1, **leaks) == plain.fault("Hope", 1)


def test_a_model_takes_attributes_in_any_case_or_else_from_the_latest_weather(new_feed, bundles):
    rows = {"Wind": [5, 60, 5, 5] * 50, "relay": ["trip", "trip", "reclose", "trip"] * 50}
    fitted = BICNaiveBayes().fit(rows, ["cable", "tree", "bird", "cable"] * 50)
    own = Bundle.from_estimator(fitted, task="cause", name="own", version="1")
    feed = new_feed((own, bundles[1]))
    feed.change("Hope")
    feed.forecast("Hope", 0, attributes={"wind": 60})
    feed.forecast("Hope", 0, attributes={"wind": 5}, lead_hours=24)
    assert feed.fault("Hope", 1, relay="trip").label == "tree"
    assert feed.fault("Hope", 2, RELAY="Trip", WIND=5).label == "cable"
    strange = feed.fault("Hope", 3, relay="fuse")
    assert strange.evidence["missing"] == ["a relay that the model knows"]
    assert strange.evidence["uncertain"]
    assert feed.fault("Hope", 49, relay="trip").evidence["missing"] == ["Wind"]


@pytest.mark.parametrize("value", ["many", "1e999", "nan", "inf", "0x10", "1e39", "\x1e\x1f"])
def test_an_unreadable_number_is_unknown(feed, value):
    assert feed.fault("Hope", 0, customers=value).evidence["missing"] == ["customers"]


def test_repeats_conflicts_and_lateness(feed):
    feed.fault("Hope", 10, "A", customers=1, relay="trip")
    assert feed.fault("Hope", 10, "A", relay="trip", customers=1.0) is None
    assert feed.fault("Hope", 10, "A", customers=2) is None
    assert feed.fault("Hope", 3) is None
    assert feed.fault("Yale", 3)
    assert seen(feed.fault("Hope", 5), "faults_24h") == 0
    assert seen(feed.fault("Hope", 10.5), "faults_6h") == 2
    assert (feed.repeats, [each.reason for each in feed.rejections]) == (
        1,
        ["conflict", "too_late"],
    )


@pytest.mark.parametrize(("jump", "events"), [(48, 1), (24 * 900, 1), (24 * 900, 3)])
def test_a_clock_that_jumps_ahead_locks_nothing_out(feed, jump, events):
    feed.fault("Hope", 0)
    for number in range(events):
        feed.fault("Hope", jump + number)
    assert seen(feed.fault("Hope", 0.5), "faults_1h") == 1
    feed.fault("City", 3)
    states = [state for subject, state in feed.steps("fault") if subject == "Hope"]
    assert states.count("raised") == states.count("cleared")


def test_a_change_applies_as_of_its_time(feed):
    feed.change(edges=[("Hope", "City")], hours=5)
    feed.fault("City", 4)
    before, after, late = (feed.fault("Hope", hours) for hours in (4.5, 5, 4.8))
    assert [each.topology_version for each in (before, after, late)] == [1, 2, 1]
    assert [seen(each, "neighbour_faults_6h") for each in (before, after, late)] == [0, 1, 0]
    feed.change(remove_edges=[("City", "Hope")])
    assert feed.fault("Hope", 5.1).evidence["neighbours"] == ["Yale"]


def test_an_invalid_change_is_refused_whole_and_a_repeat_makes_no_version(feed):
    feed.change("Spuzzum", edges=[("Spuzzum", "Oz")])
    feed.change("Hope", edges=[("Yale", "Hope")])
    assert "'Oz'" in feed.rejections[0].detail
    assert (feed.repeats, feed.views["version"]) == (1, "1")
    assert "the region's entry in the map" in feed.fault("Spuzzum", 0).evidence["missing"]


def test_views_follow_the_map(feed):
    assert json.loads(feed.views["region:Hope"])["neighbours"] == ["Yale"]
    feed.forecast("Yale", 0)
    feed.change(remove_regions=["Yale"])
    assert feed.views["region:Yale"] is feed.views["risk:Yale"] is None
    hope = {"population": 6000, "timezone": None, "neighbours": [], "version": 2}
    assert json.loads(feed.views["region:Hope"]) == hope


def test_a_model_of_another_task_is_refused(bundles):
    with pytest.raises(InputError, match="for the outage task"):
        RegionProcessor(bundles[1], bundles[1])
    with pytest.raises(InputError, match="two classes"):
        RegionProcessor(bundles[0], replace(bundles[0], task="outage"))


def test_a_utilitys_own_causes_get_their_categories():
    causes = ["Tree contact", "animal", "third_party", "company_initiated", "street works"]
    assert list(map(ieee_category, causes)) == [
        "vegetation",
        "wildlife",
        "public",
        "planned",
        "other",
    ]
