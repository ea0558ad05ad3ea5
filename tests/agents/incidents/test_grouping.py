import random
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.agents.incidents import census, ledger, processor
from gridwarden.agents.incidents.processor import IncidentProcessor
from gridwarden.agents.processor import Tick
from gridwarden.events.columns import to_table
from gridwarden.events.incidents import Incidents
from gridwarden.events.outputs import Alert
from gridwarden.events.topology import MeterChange
from tests.agents.incidents.room import START, Room, alert, cleared, meters, out

FEEDERS = {name: meters(name) for name in ("F1", "F2", "F3", "F4")}
F1, F2 = FEEDERS["F1"], FEEDERS["F2"]
ALL = [meter for own in FEEDERS.values() for meter in own]


@pytest.fixture
def room():
    return Room(ALL)


def shuffled(items, seed=0):
    return random.Random(seed).sample(items, len(items))


def test_a_trip_is_one_incident_that_restoration_clears(room):
    (trip,) = room.hear(out(F1), then=0.3)
    assert trip.title == "Supply loss on feeder F1: 200 meters"
    assert (trip.priority, trip.state, trip.still_affected) == ("critical", "unacknowledged", 200)
    assert (trip.location.region, trip.location.meters, len(trip.subjects)) == ("North", 200, 100)
    (over,) = room.hear(cleared(out(F1)), then=5000)
    assert (over.id, over.state, over.active, over.affected) == (trip.id, "returned", False, 200)
    assert len(room.published) == 2
    assert room.processor.due() is None


@settings(max_examples=25)
@given(st.randoms(use_true_random=True), st.booleans(), st.booleans())
def test_two_trips_in_any_pieces_and_with_repeats_are_two(rng, by_transformer, restored):
    room, alerts = Room(ALL), out(F1) + out(F2)
    alerts += cleared(alerts) if restored else []
    alerts = alerts if by_transformer else rng.sample(alerts, len(alerts))
    start = 0
    while start < len(alerts):
        end = start + rng.choice([1, 2, 20, 150])
        room.hear(alerts[max(start - rng.choice([0, 30]), 0) : end], then=rng.choice([0, 0.4, 3]))
        start = end
    room.wait(3000)
    assert room.places() == [("feeder", "F1", 200), ("feeder", "F2", 200)]
    assert {incident.active for incident in room.incidents} == {not restored}


@pytest.mark.parametrize("transformers", [1, 3, 10])
def test_meters_that_report_over_a_quarter_of_an_hour_are_one_incident(transformers):
    feeder = meters("F1", range(transformers))
    room = Room(feeder + F2)
    for n, meter in enumerate(shuffled(feeder)):
        room.hear([alert(meter, minute=15 * n / len(feeder))], then=900 / len(feeder))
    assert [incident.affected for incident in room.wait(2000)] == [len(feeder)]


@pytest.mark.parametrize(
    ("alerts", "places"),
    [
        (out(F1[:1]), [("meter", "F1-0-0", 1)]),
        (out(F1[:20]), [("transformer", "F1-0", 20)]),
        (out(F1[:40]), [("transformer", "F1-0", 20), ("transformer", "F1-1", 20)]),
        (out(F1[:21]), [("meter", "F1-1-0", 1), ("transformer", "F1-0", 20)]),
        (out(F1[:60]), [("feeder", "F1", 60)]),
        (out(F1[::7]), [("feeder", "F1", 29)]),
        (out(F1[::100]), [("meter", "F1-0-0", 1), ("meter", "F1-5-0", 1)]),
        (out(F1[:20] + F2), [("feeder", "F2", 200), ("transformer", "F1-0", 20)]),
        (out(ALL[:600]), [("feeder", name, 200) for name in ("F1", "F2", "F3")]),
        (out(ALL), [("region", "North", 800)]),
        (out(F1[::2], kind="phase_loss") + out(F1[1::2]), [("feeder", "F1", 200)]),
        (out(F1[:2], kind="leakage"), [("meter", "F1-0-0", 1), ("meter", "F1-0-1", 1)]),
        (out(ALL[::9], kind="bad_data"), [("many", "North", 89)]),
        (out(["U-1", "U-2"]), [("meter", "U-1", 1), ("meter", "U-2", 1)]),
        (out(f"U-{n}" for n in range(500)), [("many", None, 500)]),
    ],
)
def test_the_location_is_the_lowest_element_that_explains_the_alerts(room, alerts, places):
    room.hear(shuffled(alerts), then=6)
    assert room.places() == places
    told = len(room.published)
    room.wipe()
    assert len(room.published) == told
    room.hear(cleared(alerts), then=2000)
    assert room.places() == places
    assert {incident.state for incident in room.incidents} == {"returned"}


def test_a_blackout_that_arrives_partition_by_partition_is_one(room):
    alerts = shuffled(out(ALL))
    for partition in range(8):
        room.hear(alerts[partition::8], then=1)
    assert room.places() == [("region", "North", 800)]


def test_feeders_that_fail_in_turn_end_in_their_regions_incident(room):
    for feeder in FEEDERS.values():
        room.hear(out(feeder))
    first, *others = room.incidents
    assert (first.location.level, first.affected) == ("region", 800)
    assert {(each.state, each.merged_into) for each in others} == {("merged", first.id)}
    room.act(others[0], "acknowledge")
    assert room.latest(first).state == "acknowledged"


def test_a_feeder_through_two_regions_is_one():
    feeder = meters("F1", range(5)) + meters("F1", range(5, 10), region="South")
    room = Room(feeder)
    room.hear(out(feeder), then=60)
    assert room.places() == [("feeder", "F1", 200)]


@pytest.mark.parametrize("restored", [False, True])
def test_feeders_of_one_name_in_two_regions_that_trip_in_turn_are_two(restored):
    namesake = [m.model_copy(update={"meter_id": f"S{m.meter_id}", "region": "South"}) for m in F1]
    room = Room(F1 + namesake)
    room.hear(out(F1) + (cleared(out(F1), 5) if restored else []), then=600)
    incidents = room.hear(out(namesake, minute=10), then=60)
    assert [(i.location.region, i.affected) for i in incidents] == [("North", 200), ("South", 200)]


def test_stray_meters_on_the_other_feeders_do_not_make_a_trip_the_regions():
    room = Room(ALL[:600])
    room.hear(out(F1 + ALL[200:600:100]), then=60)
    assert [level for level, *_ in room.places()] == ["feeder"] + ["meter"] * 4


def test_transformers_that_fail_minutes_apart_stay_apart(room):
    for number in range(3):
        room.hear(out(F1[20 * number :][:20], minute=5 * number), then=300)
    assert room.places() == [("transformer", f"F1-{number}", 20) for number in range(3)]


def test_a_branchs_incident_calls_again_when_the_whole_feeder_follows(room):
    room.act(room.hear(out(F1[:80:4]))[0], "acknowledge")
    assert room.hear(out(F1[:80]))[0].state == "acknowledged"
    (trip,) = room.hear(out(F1[80:], minute=10))
    assert (trip.state, trip.affected) == ("unacknowledged", 200)


def test_a_meter_that_stays_out_after_restoration_becomes_its_own_incident(room):
    room.hear(out(F1))
    trip, nested = room.hear(cleared(out(F1[:150] + F1[151:])), then=6)
    assert (trip.active, trip.affected) == (False, 200)
    assert (nested.title, nested.active) == ("Supply loss at meter F1-7-10", True)
    assert room.wipe() == [trip, nested]
    assert not any(each.active for each in room.hear(cleared(out(F1[150:151]), 90)))


def test_counts_follow_meters_that_move_or_are_removed(room):
    moved, removed = {"meter_id": "F1-0-0", "feeder": "F2"}, {"meter_id": "F1-0-1", "removed": True}
    room.send("topology", [MeterChange(**moved), MeterChange(**removed)])
    assert room.hear(out(F1[2:]))[0].location.meters == 198


def test_a_change_counts_from_its_time_in_whatever_order_it_comes(room):
    def moves(subjects, hours, **change):
        time = START + timedelta(hours=hours)
        room.send(
            "topology", [MeterChange(meter_id=m.meter_id, time=time, **change) for m in subjects]
        )

    moves(F1[:10], 3, feeder="F1")
    moves(F1[:20], 1, feeder="F2")
    moves(F1[20:21], 1, removed=True)
    moves(meters("new")[:5], 3, feeder="F1")
    for minute in 0, 120, 240:
        room.restore(room.snapshot())
        room.hear(out(F1[40:], minute=minute))
        room.hear(cleared(out(F1[40:], minute=minute), minute + 5))
    assert [each.location.meters for each in room.incidents] == [200, 179, 194]


def test_two_transformers_at_once_are_named_until_they_are_split(room):
    (both,) = room.hear(shuffled(out(F1[:40])))
    assert both.title == "Supply loss at transformers F1-0 and F1-1: 40 meters"
    assert sorted(each.location.name for each in room.wait(4)) == ["F1-0", "F1-1"]


def test_a_second_trip_during_a_staged_restoration_calls_again(room):
    room.act(room.hear(out(F1))[0], "acknowledge")
    (trip,) = room.hear(cleared(out(F1[:120]), 5), then=60)
    assert (trip.state, trip.still_affected) == ("acknowledged", 80)
    assert room.hear(out(F1[:1], minute=8))[0].state == "acknowledged"
    (trip,) = room.hear(out(F1[1:120], minute=10))
    assert (trip.state, trip.still_affected) == ("unacknowledged", 200)


def test_an_earlier_fault_on_the_feeder_stays_apart(room):
    room.hear(out(F1[:1], kind="overvoltage"), then=600)
    room.hear(out(F1[1:], minute=10), then=60)
    assert room.places() == [("feeder", "F1", 199), ("meter", "F1-0-0", 1)]


def test_meters_that_die_silently_join_the_trip(room):
    room.hear(out(F1[::3]), then=3000)
    silent = [meter for n, meter in enumerate(F1) if n % 3]
    (trip,) = room.hear(out(silent, kind="silent", severity="low", minute=50), then=60)
    assert (trip.kind, trip.affected) == ("supply_loss", 200)


def test_a_silent_feeder_is_urgent_and_a_silent_meter_is_not(room):
    incidents = room.hear(out(F1 + F2[:1], kind="silent", severity="low"))
    assert [incident.priority for incident in incidents] == ["high", "low"]


def test_a_meter_counts_once_whatever_it_shows(room):
    sags = out(F1, kind="undervoltage")
    (trip,) = room.hear(sags + cleared(sags, 1) + out(F1, minute=1))
    assert (trip.kind, trip.affected, trip.still_affected) == ("supply_loss", 200, 200)


def test_a_quick_return_is_the_same_incident_and_a_late_one_is_new(room):
    for minute in 0, 10:
        room.hear(out(F1[:40], minute=minute))
        room.hear(out(F1[40:], minute=minute), then=60)
        (trip,) = room.hear(cleared(out(F1, minute=minute), minute + 2), then=60)
    assert (trip.occurrences, trip.affected) == (2, 200)
    assert len(room.hear(out(F1, minute=120))) == 2


@pytest.mark.parametrize(
    ("alerts", "title"),
    [
        (out(ALL[:300], kind="leakage"), "Leakage: 290 more meters in North"),
        (out(ALL[::67]), "Supply loss: 2 more meters in North"),
        (out(map(str, range(50)), kind="arcing", source="equipment"), "Arcing: 40 more assets"),
    ],
)
def test_a_flood_of_small_troubles_overflows_into_one_incident(room, alerts, title):
    for one in alerts[:20]:
        room.hear([one], then=40)
    room.hear(alerts[20:], then=600)
    listed = [incident for incident in room.incidents if not incident.overflow]
    assert [incident.title for incident in room.incidents if incident.overflow] == [title]
    assert len(listed) == 10
    assert not any(incident.active for incident in room.hear(cleared(alerts)))


def test_a_flood_hides_no_transformer_that_is_reported_slowly(room):
    for one in out(ALL[200::50]) + [alert(m, minute=n / 2) for n, m in enumerate(F1[:20])]:
        room.hear([one], then=45)
    assert ("transformer", "F1-0", 19) in room.places()


def test_other_sources(room):
    room.hear(
        out(["North", "South"], kind="outage_risk", source="outage")
        + out(["C-7"], kind="dangerous_command", source="dispatch", severity="critical")
        + out(["readings/0", "readings/1"], kind="data_lost", source="system")
        + out(["T-9"], kind="arcing", source="equipment", severity="medium")
    )
    assert [(incident.title, incident.priority) for incident in room.incidents] == [
        ("Outage risk in North and South", "medium"),
        ("Dangerous command: C-7", "critical"),
        ("Data lost: readings/0 and readings/1", "high"),
        ("Arcing in T-9", "medium"),
    ]


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(ledger, "KEPT_OVER", 50)
    monkeypatch.setattr(processor, "_ALERTS_BETWEEN_CLEANINGS", 70)
    room, sizes = Room(ALL, kept_incidents=10), []
    room.hear(out(F2))
    for hour in range(60):
        alerts = out(F1[:20] + [f"passing-{hour}-{n}" for n in range(20)], minute=60 * hour)
        room.hear(alerts + cleared(alerts, 60 * hour + 5), then=3600)
        sizes.append(sum(array.nbytes for array in room.snapshot().values()))
    assert max(sizes[40:]) < 1.05 * max(sizes[20:40])
    told = len(room.published)
    room.wipe()
    assert len(room.published) == told
    assert not any(incident.active for incident in room.hear(cleared(out(F2), 4000)))


def removals(gone):
    return [MeterChange(meter_id=meter.meter_id, removed=True) for meter in gone]


def test_removed_meters_and_their_places_give_their_room_back_with_no_alert(monkeypatch):
    monkeypatch.setattr(processor, "_CHANGES_BETWEEN_CLEANINGS", 300)
    room, sizes = Room(meters("F0") + F1), []
    room.hear(out(F1[:20]))
    room.send("topology", removals(meters("F0")))
    for turn in range(24):
        passing = meters(f"P{turn:02}")
        room.send("topology", passing + removals(passing))
        sizes.append(sum(array.nbytes for array in room.snapshot().values()))
    assert max(sizes[12:]) < 1.01 * max(sizes[:12])
    room.hear(out(F1))
    assert room.places() == [("feeder", "F1", 200)]
    assert not any(incident.active for incident in room.hear(cleared(out(F1))))


@pytest.mark.parametrize("size", [7, 1000])
def test_meters_beyond_the_limit_are_refused_until_others_have_gone(monkeypatch, size):
    monkeypatch.setattr(census, "MOST_METERS", 200)
    monkeypatch.setattr(processor, "_CHANGES_BETWEEN_CLEANINGS", 210)
    changes = F1 + F2[:3] + removals(F2[:2] + F1[:5]) + F2[:6]
    run, refused = IncidentProcessor(Incidents()), []
    for start in range(0, len(changes), size):
        outcome = run.process({"topology": to_table(MeterChange, changes[start : start + size])})
        refused += [start + each.position for each in outcome.rejections.get("topology", [])]
    assert refused == [200, 201, 202, 215]


def stormy(rng):
    alerts = []
    for _ in range(12):
        start, kind = rng.randrange(800), rng.choice(["supply_loss", "leakage", "silent"])
        minute = rng.randrange(90)
        own = out(ALL[start : start + rng.choice([1, 1, 5, 30, 200])], kind=kind, minute=minute)
        alerts += own + cleared(own, minute + rng.randrange(1, 40))
    return sorted(alerts, key=lambda each: each.time)


@settings(max_examples=15)
@given(st.randoms(use_true_random=True))
def test_snapshots_and_cuts_change_nothing_and_all_clears_in_the_end(rng):
    alerts, plain, disturbed = stormy(rng), Room(ALL), Room(ALL)
    for start in range(0, len(alerts), 60):
        piece, pause, cut = alerts[start : start + 60], rng.choice([0.1, 1, 100]), rng.randrange(60)
        plain.hear(piece, then=pause)
        disturbed.send("alerts.meter", piece[:cut])
        disturbed.restore(disturbed.snapshot())
        disturbed.hear(piece[cut:], then=pause)
    assert plain.wait(5000) == disturbed.wait(5000)
    assert not any(incident.active for incident in plain.incidents)


@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_a_wipe_at_any_moment_makes_no_new_incident_and_leaves_none_stuck(rng):
    alerts, room = stormy(rng), Room(ALL)
    cut = rng.randrange(len(alerts))
    for start in range(0, cut, 60):
        room.hear(alerts[start : min(start + 60, cut)], then=rng.choice([1, 300]))
    before = {(each.id, each.state) for each in room.wait(1300)}
    assert {(each.id, each.state) for each in room.wipe()} == before
    assert not any(incident.active for incident in room.hear(alerts, then=5000))


@settings(max_examples=10)
@given(st.randoms(use_true_random=True))
def test_a_history_gives_the_same_incidents_wherever_it_is_cut(rng):
    def replayed(size):
        run = IncidentProcessor(Incidents(), whole_feed=True)
        outcomes = [run.process({"topology": to_table(MeterChange, ALL)})]
        for start in range(0, len(alerts), size):
            table = to_table(Alert, alerts[start : start + size])
            outcomes.append(run.process({"alerts.meter": table}))
        return [each for o in [*outcomes, run.tick(Tick(2**62, 0))] for each in o.verdicts]

    alerts = stormy(rng)
    assert replayed(37) == replayed(10_000) != []
