import random

import pytest

from tests.agents.incidents.room import Room, cleared, meters, out

FLEET = [meter for name in "ABC" for meter in meters(name, range(5), 6, region=f"R{name == 'A'}")]


def published(seed, restoring):
    """A restored processor looks at every case again, so it shows what a sleeping one missed."""
    rng, room, raised = random.Random(seed), Room(FLEET[:70]), []
    for minute in range(40):
        choice = rng.random()
        if choice < 0.5:
            start, kind = (
                rng.randrange(len(FLEET)),
                rng.choice(["supply_loss", "silent", "leakage"]),
            )
            raised.append(out(FLEET[start:][: rng.choice([1, 2, 6, 20])], kind=kind, minute=minute))
            room.hear(raised[-1], then=0)
        elif choice < 0.75 and raised:
            room.hear(cleared(raised.pop(rng.randrange(len(raised))), minute), then=0)
        elif choice < 0.9:
            room.send("topology", rng.sample(FLEET, 5))
        elif room.incidents:
            room.act(rng.choice(room.incidents), "shelve", until=room.in_seconds(200))
        for _ in range(3):
            if restoring:
                room.restore(room.snapshot())
            room.wait(rng.choice([0.1, 1, 20, 300]))
    return room.published


@pytest.mark.parametrize("seed", range(12))
def test_cases_that_sleep_between_reviews_miss_nothing(seed):
    undisturbed = published(seed, restoring=False)
    assert len(undisturbed) > 10
    assert undisturbed == published(seed, restoring=True)
