from gridwarden.agents.replay import replay
from gridwarden.events.columns import to_table
from gridwarden.events.dispatch import Command, GridChange
from gridwarden.streams.settings import Settings
from gridwarden.training.dispatch import demo
from tests.builders import START, STEP, as_json

LOADING = demo.grid_change(demo.GRID_FILE, demo.GRID_ID)[0]
CLOSE_TIE = {"device": "Dairy-Heath", "operation": "close", "parallel_approved": True}
OPEN_FEEDER = {"device": "Glebe-Heath", "operation": "open"}
# Each grid that is loaded would be simulated in the background, and might change the forest.
NOT_LEARNING = {"learning__enabled": "false"}


def command(name, **fields):
    return {"command_id": name, "grid_id": demo.GRID_ID, "time": START} | fields


def finals(answers):
    return {answer.id: answer.model_dump_json() for answer in answers if answer.final}


def test_every_command_gets_the_final_answer_of_replay_across_a_kill(service):
    taps = [{"device": "East transformer", "operation": "tap", "tap": tap} for tap in (-2, -1, 1)]
    asked = [*taps, OPEN_FEEDER, {"steps": [CLOSE_TIE, OPEN_FEEDER]}, {"device": "line/999"}]
    commands = [Command(**command(f"C-{n}", **fields)) for n, fields in enumerate(asked)]
    streams = {"grids": to_table(GridChange, [LOADING]), "commands": to_table(Command, commands)}
    expected = [answer for outcome in replay(streams, Settings()) for answer in outcome.verdicts]
    assert {"pending", "safe", "dangerous", "cannot_assess"} <= {a.verdict for a in expected}

    worker = service.start_worker(**NOT_LEARNING)
    answers = service.client.verdicts(timeout=120)
    service.client.publish("topology", LOADING)
    service.client.publish("commands", commands)
    # The process for sweeps has yet to start, so they are still outstanding.
    assert next(answers).verdict == "pending"
    worker.kill()
    service.start_worker(**NOT_LEARNING)
    live = service.gather(service.client.verdicts, len(expected))
    assert finals(live) == finals(expected)
    assert len(finals(live)) == len(commands)


def test_a_tag_sent_just_before_a_command_is_seen_and_worsens_a_pending_sheet(service):
    service.start_worker(**NOT_LEARNING)
    answers = service.client.verdicts(timeout=120)
    service.client.publish("topology", LOADING)
    service.produce([(None, as_json(command("S-1", steps=[CLOSE_TIE, OPEN_FEEDER])))], "commands")
    assert next(answer for answer in answers if answer.final).verdict != "dangerous"

    later = START + STEP / 15
    tag = {"type": "device", "grid_id": demo.GRID_ID, "device": "Dairy-Heath", "tagged": True}
    service.client.publish("topology", tag | {"time": later})
    service.client.publish("commands", command("C-2", **CLOSE_TIE) | {"time": later})
    answer = next(answer for answer in answers if answer.command_id == "C-2")
    assert (answer.verdict, answer.topology_version) == ("dangerous", 2)
    assert "S-1" in " ".join(alert.evidence["summary"] for alert in service.alerts(2))
