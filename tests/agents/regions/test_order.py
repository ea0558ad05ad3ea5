from datetime import timedelta
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.agents.arrivals import DAY, HOUR
from gridwarden.agents.regions.processor import RegionProcessor
from gridwarden.agents.regions.windows import Log, counts
from gridwarden.events.columns import to_table
from gridwarden.events.regions import Fault, RegionChange, Weather
from tests.builders import START

MAP = RegionChange(regions=[{"name": name} for name in "ABC"], edges=[("A", "B"), ("B", "C")])
HOURS = st.sampled_from([0, 0.5, 1, 2, 7, 24, 25, 50, 90, 20_000])
EVENTS = st.lists(st.tuples(HOURS, st.booleans(), st.sampled_from("ABCD")), max_size=25)


def event(number, hours, is_fault, region):
    common = {"time": START + timedelta(hours=hours), "region": region}
    if is_fault:
        return Fault(fault_id=f"F-{number}", attributes={"customers": number}, **common)
    return Weather(
        attributes={"wind_max_kmh": hours % 7 * 20, "precip_mm": hours % 7 * 10}, **common
    )


def run(bundles, events, cuts=()):
    """Verdicts and alerts, with a restart from a snapshot at each cut."""
    processor, verdicts, alerts = RegionProcessor(*bundles, timezone="UTC"), [], []
    processor.process({"regions": to_table(RegionChange, [MAP])})
    for start, end in pairwise([0, *sorted(cuts), 99]):
        batch = {
            name: to_table(model, [each for each in events[start:end] if isinstance(each, model)])
            for name, model in (("faults", Fault), ("weather", Weather))
        }
        outcome = processor.process(batch)
        verdicts += outcome.verdicts
        alerts += outcome.alerts
        state, processor = processor.state(), RegionProcessor(*bundles, timezone="UTC")
        processor.restore(state)
        latest = {alert.episode: alert for alert in alerts}
        processor.reopen([alert for alert in latest.values() if alert.state != "cleared"])
    return verdicts, [alert.model_dump_json() for alert in alerts]


@settings(max_examples=40)
@given(EVENTS, st.lists(st.integers(0, 25), max_size=4), st.booleans())
def test_cuts_and_restarts_change_nothing(bundles, drawn, cuts, in_order):
    drawn = sorted(drawn) if in_order else [(hours, True, region) for hours, _, region in drawn]
    events = [event(number, *each) for number, each in enumerate(drawn)]
    assert run(bundles, events, cuts) == run(bundles, events)


@settings(max_examples=25)
@given(EVENTS)
def test_the_order_of_events_with_one_time_changes_no_verdict(bundles, drawn):
    events = [event(number, *each) for number, each in enumerate(drawn)]
    found = [
        {each.event_id: each for each in run(bundles, sorted(order, key=lambda e: e.time))[0]}
        for order in (events, events[::-1])
    ]
    assert found[0] == found[1]


@given(st.lists(st.integers(0, 100), max_size=30), st.integers(0, 100))
def test_a_log_counts_as_a_scan_does_in_any_order(hours, now):
    log, spans = Log(), (HOUR, 6 * HOUR, DAY)
    for each in hours:
        log.add(each * HOUR, 0)
    scanned = tuple(sum(0 < (now - each) * HOUR <= span for each in hours) for span in spans)
    assert counts([log], now * HOUR, spans) == scanned
    assert log.days_before(now * HOUR) == len({each // 24 for each in hours if each < now})


def test_a_log_forgets():
    log = Log()
    for hour in range(30_000):
        log.add(hour * HOUR, hour * HOUR)
    assert len(log.times) < 1200
    assert len(log.days) < 400
