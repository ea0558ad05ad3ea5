import re
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridwarden.agents.replay import Replay
from gridwarden.events.learning import Label
from gridwarden.streams.settings import Settings
from gridwarden.training.backtest import run
from gridwarden.training.backtest.differences import paired
from gridwarden.training.backtest.ledger import BASELINE, CANDIDATE, RULE, Episode, Ledger
from gridwarden.training.backtest.report import write_report
from gridwarden.training.dispatch.demo import GRID_FILE
from tests.builders import (
    PHASE_LOST,
    START,
    STEP,
    healthy,
    series,
    simulated,
    table,
    volts,
)
from tests.bundles import bent_meter_bundle
from tests.cli.test_replay import lines, write_csv
from tests.cli.test_replay import run as command


def episode(side, kind, onset, cleared, source="meter"):
    return Episode(side, f"{kind}@{onset}", source, "S", kind, onset, onset, cleared)


def label(step, **fields):
    return {"task": "meter", "time": START + step * STEP} | fields


def span(kind, first, last, meter="M-1", known=50):
    times = {"start": START + first * STEP, "end": START + last * STEP}
    return label(known, label=kind, meter_id=meter, **times)


@pytest.fixture
def concluded():
    with closing(Ledger()) as ledger:

        def conclude(*batches, candidate=()):
            sides = [Replay(["readings"], Settings(models=models)) for models in ((), candidate)]
            backtest = run.Backtest(ledger, *sides, Settings().lateness)
            for batch in batches:
                list(backtest.feed(batch))
            return backtest, backtest.conclude()

        yield conclude


def test_episodes_are_matched_by_kind_before_mere_overlap():
    old = [episode(BASELINE, "leakage", 0, 9), episode(BASELINE, "undervoltage", 1, 5)]
    new = [episode(CANDIDATE, "phase_loss", 2, 5), episode(CANDIDATE, "leakage", 3, 9)]
    after = episode(CANDIDATE, "leakage", 9, 12)
    expected = [(old[0], new[1]), (old[1], new[0]), (None, after)]
    assert paired(old, [*new, after]) == expected


def test_two_causes_in_one_region_are_not_taken_for_each_other():
    old, new = episode(BASELINE, "tree", 0, 9, "fault"), episode(CANDIDATE, "animal", 1, 9, "fault")
    assert paired([old], [new]) == [(old, None), (None, new)]


SPANS = st.dictionaries(st.tuples(st.integers(0, 20), st.sampled_from("xy")), st.integers(0, 5))


@given(SPANS, SPANS)
def test_every_episode_is_in_one_pair_and_pairs_overlap(one, other):
    old, new = (
        [episode(side, kind, at, at + length) for (at, kind), length in sorted(spans.items())]
        for side, spans in ((BASELINE, one), (CANDIDATE, other))
    )
    pairs = paired(old, new)
    assert sorted(each for pair in pairs for each in pair if each) == sorted(old + new)
    for a, b in pairs:
        assert not (a and b) or max(a.onset, b.onset) <= min(a.cleared, b.cleared)
    assert {a.id for a, b in pairs if a and b and a.id == b.id} == {a.id for a in old} & {
        b.id for b in new
    }


@pytest.mark.parametrize("cut", [1, 7, 100])
def test_false_alarms_and_delays_are_those_worked_out_by_hand(concluded, cut):
    """A blip that only the rule takes up, a labelled fault, an unlabelled one and a miss."""
    steps = [*healthy(10), volts(190), *healthy(9), *[PHASE_LOST] * 3, *healthy(7)]
    readings = table(series(*steps, *[PHASE_LOST] * 2, *healthy(17)))
    labels = [span("phase_loss", 19, 22), span("leakage", 40, 42), span("leakage", 0, 1, "M-9")]
    batches = [{"readings": readings[at : at + cut]} for at in range(0, len(readings), cut)]
    backtest, findings = concluded(*batches, {"labels": table(labels, Label)})

    assert backtest.rule.meter_days == 0.5
    assert (findings.labels, findings.other_labels) == (2, 1)
    ours, rule = findings.scores[CANDIDATE], findings.scores[RULE]
    assert (ours.alarms, ours.false, ours.faults, ours.found, ours.named) == (2, 1, 2, 1, 1)
    assert (rule.alarms, rule.false, rule.found) == (3, 2, 1)
    assert ours.delay(50) == rule.delay(50) == STEP.total_seconds()
    assert [case.verdict for case in findings.cases] == ["false alarm", "missed", "same"]
    assert findings.changes == {"same": 4}


def test_later_labels_correct_and_withdraw_earlier_ones(concluded):
    readings = {"readings": table(series(*(healthy(9) + [PHASE_LOST] * 2) * 3, {}))}
    alerts = [
        alert for each in Replay(readings, Settings()).feed(readings) for alert in each.alerts
    ]
    first, second, _ = (alert for alert in alerts if alert.state == "raised")
    labels = [
        label(40, label="phase_loss", alert_id=first.id),
        label(41, label="normal", alert_id=first.episode),
        label(42, label="Phase Loss", alert_id=second.id),
        label(43, label="leakage", alert_id="unknown"),
        span("OK", 0, 5),
        span("phase_loss", 31, 32),
        span(None, 31, 32, known=51) | {"withdrawn": True},
    ]
    _, findings = concluded(readings, {"labels": table(labels, Label)})
    score = findings.scores[BASELINE]
    assert (score.alarms, score.false, score.refuted, score.found, score.named) == (3, 2, 1, 1, 1)
    assert (score.faults, score.delay(50), findings.other_labels) == (1, None, 1)


def test_the_differences_turn_one_sides_alerts_into_the_others(concluded, tmp_path):
    bent_meter_bundle().save(tmp_path)
    registry, readings = simulated(120, 60, seed=2)
    history = {"topology": registry, "readings": readings}
    backtest, findings = concluded(history, candidate=(str(tmp_path),))

    def gist(alert):
        return alert.id, alert.severity, alert.time

    def alone(models):
        replay = Replay(history, Settings(models=models))
        return {gist(a) for each in (*replay.feed(history), replay.close()) for a in each.alerts}

    old, new, differences = alone(()), alone((str(tmp_path),)), list(backtest.ledger.differences())
    assert old - new == {gist(each.baseline) for each in differences if each.baseline}
    assert new - old == {gist(each.candidate) for each in differences if each.candidate}
    assert findings.changes["moved"] > 0
    assert findings.changes["same"] == len(old & new)
    assert [each.time for each in differences] == sorted(each.time for each in differences)


def test_the_page_is_bounded_self_contained_and_keeps_ids_as_text(concluded, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "MOST_CASES", 3)
    steps = (healthy(9) + [PHASE_LOST] * 2) * 5
    history = {"readings": table(series(*steps, meter="<script>x</script>"))}
    backtest, findings = concluded(history)
    write_report(tmp_path / "r.html", backtest, findings, [history], {"History": "<img src=x>"})
    page = (tmp_path / "r.html").read_text()
    assert (page.count("<figure>"), page.count('<path class="uc"')) == (3, 3)
    assert "3 of 5." in page
    assert "&lt;script&gt;x" in page
    assert not re.search(r"<script|<img|<link|https?:|url\(", page)


def test_a_tighter_limit_makes_a_dispatch_alert_appear(tmp_path):
    step = {"device": "Dairy-Heath", "operation": "close", "parallel_approved": True}
    asked = {"command_id": "C-1", "grid_id": "g", "time": START + timedelta(hours=1)} | step
    files = ["--grid", GRID_FILE, "--commands", write_csv(tmp_path / "c.csv", [asked])]
    result = command(
        "backtest",
        *files,
        "--set",
        "dispatch.loading=10",
        "--set",
        "dispatch.emergency_loading=10",
        "--report",
        tmp_path / "r.html",
    )
    (found,) = lines(result)
    assert (found["change"], found["source"], found["baseline"]) == ("appeared", "dispatch", None)
    assert b"alerts: 1 appeared, 0 vanished, 0 moved, 0 unchanged" in result.stderr
    assert "dispatch.loading=10" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--set", "latenes=1"], "no setting 'latenes'"),
        (["--baseline-set", "dispatch.loadng=1"], "dispatch.loadng"),
        (["--config", "absent.toml"], "cannot read absent.toml"),
    ],
)
def test_a_misspelt_change_is_not_a_back_test_without_differences(tmp_path, option, message):
    result = command("backtest", "--readings", "r.csv", *option, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, b"")
    assert message in result.stderr.decode()
