import json


def test_a_gale_alerts_and_a_big_towns_ordinary_day_does_not(feed):
    for day in range(60):
        city = feed.forecast("City", 24 * day)
        feed.fault("City", 24 * day + 12)
    assert city.probabilities["outage"] > 0.6
    assert feed.steps("outage") == []
    feed.forecast("Yale", 24 * 60, gale=True)
    feed.forecast("Yale", 24 * 61, gale=True)
    feed.forecast("Yale", 24 * 62)
    assert feed.steps("outage") == [("Yale", "raised"), ("Yale", "cleared")]
    raised = next(alert for alert in feed.alerts if alert.source == "outage")
    assert "starter model" in raised.evidence["summary"]
    assert raised.evidence["usual"] < 0.3 < raised.confidence


def test_a_calm_later_day_does_not_clear_tomorrows_risk_but_time_does(feed):
    feed.forecast("Yale", 0, gale=True, lead_hours=24)
    feed.forecast("Yale", 1, lead_hours=48)
    assert feed.steps("outage") == [("Yale", "raised")]
    feed.forecast("Hope", 60)
    feed.forecast("City", 60)
    assert feed.steps("outage") == [("Yale", "raised"), ("Yale", "cleared")]


def test_forecasts_label_themselves_from_the_faults_that_follow(feed):
    first = feed.forecast("Hope", 0)
    feed.fault("Hope", 23.9)
    second, third, fourth = (feed.forecast("Hope", 24 * day) for day in (1, 2, 3))
    assert third.evidence["labels"] == {first.event_id: True}
    assert fourth.evidence["labels"] == {second.event_id: False}
    quality = json.loads(feed.views["risk:Hope"])["quality"]
    assert (quality["labelled"], quality["outage_share"]) == (2, 0.5)


def test_a_jump_labels_nothing(feed):
    feed.forecast("Hope", 0)
    assert feed.forecast("Hope", 24 * 400).evidence["labels"] == {}


def test_a_count_of_outages_is_known_only_after_its_day(new_feed):
    told, untold = new_feed(), new_feed()
    for feed in (told, untold):
        feed.change("Hope", "Yale", edges=[("Hope", "Yale")])
    assert told.forecast("Hope", 0, n_outages=7) == untold.forecast("Hope", 0)
    assert told.forecast("Yale", 23) == untold.forecast("Yale", 23)
    for hours in range(7):
        untold.fault("Hope", hours)
    tomorrow = told.forecast("Yale", 24)
    assert tomorrow == untold.forecast("Yale", 24)
    assert tomorrow.evidence["features"]["neighbour_outages_1d"] == 7


def test_a_forecast_without_weather_is_uncertain(feed):
    verdict = feed.forecast("Hope", 0, attributes={"sky": "grey"})
    assert verdict.evidence["uncertain"]
    assert "wind_max_kmh" in verdict.evidence["missing"]
