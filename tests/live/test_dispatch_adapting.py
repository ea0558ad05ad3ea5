import numpy as np

from gridwarden.events.dispatch import GridChange
from gridwarden.models.bundle import load_pretrained
from gridwarden.streams.store.connection import views_key
from gridwarden.training.dispatch.starter import random_grid
from tests.builders import START
from tests.live.service import eventually


def test_a_loaded_grid_gets_a_forest_of_its_own_with_no_command_or_restart(service):
    network = random_grid(np.random.default_rng(1000), 110).pack()
    service.start_worker()
    answers = service.client.verdicts(timeout=120)
    service.client.publish("topology", GridChange(type="grid", grid_id="G", network=network))
    shipped, views = load_pretrained("dispatch"), views_key(service.prefix, "learn-dispatch")
    eventually(lambda: b'"promote"' in (service.redis.hget(views, "models") or b""))

    def answered_by_a_learned_version():
        command = {"command_id": f"C-{len(seen)}", "grid_id": "G", "time": START}
        service.client.publish("commands", command | {"device": "line/10", "operation": "open"})
        seen.append(next(answer for answer in answers if answer.final))
        return seen[-1].model.version != shipped.version

    seen = []
    eventually(answered_by_a_learned_version)
    assert len({answer.verdict for answer in seen}) == 1
