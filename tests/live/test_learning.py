import json
import subprocess
from collections import Counter

import pytest

from gridwarden.agents.learning.catalog import MODELS, Shelf
from gridwarden.events.regions import Fault
from gridwarden.models.bundle import load_pretrained
from gridwarden.streams.store.connection import views_key
from tests.live.service import eventually
from tests.schooling import at, faults, label, starter

COUNT = 240


def card(service):
    shelf = service.redis.hget(views_key(service.prefix, "learn-cause"), MODELS)
    return shelf and Shelf.model_validate_json(shelf).models[0]


def fault_events(first, count, seed):
    columns, causes = faults(count, seed)
    rows = ({name: each[i] for name, each in columns.items()} for i in range(count))
    events = [
        Fault(fault_id=f"F-{n}", time=at(n), region="Hope", attributes=row)
        for n, row in enumerate(rows, first)
    ]
    return events, [label(n, cause, by="crew") for n, cause in enumerate(causes.tolist(), first)]


class Probe:
    """The same twenty faults, under new ids each time."""

    def __init__(self, service):
        self._service, self._next = service, 1_000

    def verdicts(self, version):
        def from_that_version():
            events, _ = fault_events(self._next, 20, seed=5)
            self._next += 20
            self._service.client.publish("faults", events)
            found = {}
            for verdict in self._service.client.verdicts(from_start=True, timeout=120):
                found[verdict.event_id] = verdict
                if events[-1].fault_id in found:
                    break
            own = [found[each.fault_id] for each in events]
            return {each.model.version for each in own} == {version} and own

        return [(each.label, each.probabilities) for each in eventually(from_that_version)]


def test_kills_lose_no_label_and_count_none_twice_and_a_rollback_is_exact(service, tmp_path):
    starter().save(tmp_path / "cause")
    options = {"models": str(tmp_path / "cause"), "streams": "faults,labels"}
    events, labels = fault_events(0, COUNT, seed=0)
    worker = service.start_worker(**options)
    service.client.publish("faults", events)
    probe = Probe(service)
    before = probe.verdicts("first")

    for part in (labels[:80], labels[60:160]):
        service.client.publish("labels", part[:40])
        eventually(lambda part=part: card(service).labels.learned > labels.index(part[30]))
        service.client.publish("labels", part[40:])
        worker.kill()
        worker = service.start_worker(**options)
    strays = [label(9_999, "tree"), label(0, "goblins")]
    service.client.publish("labels", [*strays, *labels[160:]])
    eventually(lambda: card(service).labels.learned == COUNT and card(service).serving != "first")
    counts = card(service).labels
    assert counts.by_class == Counter(each.label for each in labels)
    assert (counts.repeated, counts.corrected) == (20, 0)
    letters = service.gather(service.client.dead_letters, 2)
    assert sorted(each.reason for each in letters) == ["undeclared_class", "unknown_event"]

    learned = json.loads(service.command("models", "show", "cause").stdout)["serving"]
    assert probe.verdicts(learned) != before
    said = service.command("models", "rollback", "cause", "first", "--by", "Ana").stdout
    assert said.startswith(b"cause now serves first")
    worker.kill()
    service.start_worker(**options)
    assert probe.verdicts("first") == before
    assert (card(service).log[-1].action, card(service).log[-1].by) == ("rollback", "Ana")

    with pytest.raises(subprocess.CalledProcessError) as refusal:
        service.command("models", "promote", "cause", "never")
    assert (refusal.value.returncode, b"has no version" in refusal.value.stderr) == (2, True)
    load_pretrained("transformer").save(tmp_path / "large")
    said = service.command("models", "push", f"Reactor={tmp_path / 'large'}").stdout
    assert said.startswith(b"equipment/reactor now serves")
    assert '"level": "error"' not in service.log.read_text()
