"""Run history through the live processors, with no Kafka or Redis."""

from gridwarden.agents.replay.engine import Replay, Results, replay

__all__ = ["Replay", "Results", "replay"]
