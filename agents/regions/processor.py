"""The one owner of all regions: faults, forecasts and map changes in, verdicts and alerts out."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gridwarden.agents.attributes import Model
from gridwarden.agents.episodes import Codec, Episodes
from gridwarden.agents.learning.sampling import Sampler
from gridwarden.agents.processor import Batch, Outcome, Processor
from gridwarden.agents.regions import causes, outages
from gridwarden.agents.regions.features import Described
from gridwarden.agents.regions.history import RegionHistory, Step
from gridwarden.agents.regions.windows import PERIOD
from gridwarden.agents.timeline import LATENESS
from gridwarden.events.base import Event
from gridwarden.events.learning import Declared
from gridwarden.events.outputs import Alert, Verdict
from gridwarden.events.regions import MOST_REGIONS
from gridwarden.models.bundle import Bundle

_RECORDS = Codec(dict[str, outages.Record])


class RegionProcessor(Processor):
    """Reads the streams `regions` (of `RegionChange`), `faults` and `weather`.

    Its views are `version`, `region:NAME` and `risk:NAME`.

    Parameters
    ----------
    cause, outage
        Models whose features are attributes, or names in `features`.
    lateness
        Seconds by which an event may trail the newest of its stream in its region.
    timezone
        For regions without their own. It defaults to the one that a model was trained in.
    learning
        Whether to send samples, and labels on the outages that did or did not come.
    declared
        By model, further attributes to sample.
    """

    def __init__(
        self,
        cause: Bundle,
        outage: Bundle,
        *,
        lateness: float = LATENESS,
        timezone: str | None = None,
        learning: bool = False,
        declared: Mapping[str, Declared] | None = None,
    ) -> None:
        self.adopt("cause", cause)
        self.adopt("outage", outage)
        self._samplers = {
            task: Sampler(task, model, (declared or {}).get(task))
            for task, model in (("cause", self._cause), ("outage", self._outage))
            if learning
        }
        self._timezone, self._history = timezone, RegionHistory(lateness)
        self._records: dict[str, outages.Record] = {}
        self._faults = Episodes("fault", causes.QUIET, causes.LAPSE)
        self._risks = Episodes("outage", PERIOD + outages.GRACE, outages.LAPSE)

    def adopt(self, model: str, bundle: Bundle) -> None:
        if model == "cause":
            self._cause = Model(bundle, "cause")
        else:
            outages.served_class(bundle)
            self._outage = Model(bundle, "outage")

    def process(self, batch: Batch) -> Outcome:
        seen = self._history.describe(batch)
        outcome = Outcome(rejections=seen.gate.rejections, repeats=+seen.gate.repeats)
        seen.faults.timezone = self._zone(self._cause)
        seen.weather.timezone = self._zone(self._outage)
        faults = causes.Causes(self._cause, seen.faults) if seen.faults.rows else None
        risks = (
            outages.Risks(self._outage, seen.weather, self._records) if seen.weather.rows else None
        )

        self._faults.alerts = self._risks.alerts = outcome.alerts
        of_faults: list[str | None] = []
        of_risks: list[str | None] = []
        for is_fault, row, now, clock_returned in seen.steps:
            for episodes in (self._faults, self._risks):
                if clock_returned:
                    episodes.withdraw(now + PERIOD + self._history.allowance)
                episodes.expire(now)
            if is_fault and faults:
                of_faults.append(faults.follow(row, self._faults))
            elif risks:
                of_risks.append(risks.follow(row, self._risks))

        if self._samplers and faults:
            outcome.sent["samples.cause"] = self._samples(self._cause, seen.faults, of_faults)
        if self._samplers and risks:
            outcome.sent["samples.outage"] = self._samples(self._outage, seen.weather, of_risks)
            outcome.sent["labels"] = risks.labels()

        outcome.verdicts = _in_order(seen.steps, faults, risks)
        if seen.changed:
            outcome.views = self._history.atlas.views(seen.changed)
            gone = [name for name in seen.changed if outcome.views[f"region:{name}"] is None]
            outcome.views |= {f"risk:{name}": None for name in gone}
        if risks:
            outcome.views |= risks.views()
        if len(self._records) > 2 * MOST_REGIONS:
            for name in [name for name in self._records if name not in self._history]:
                del self._records[name]
                outcome.views[f"risk:{name}"] = None
        return outcome

    def state(self) -> dict[str, np.ndarray]:
        return self._history.state() | {
            "records": _RECORDS.dump(self._records),
            "fault_episodes": self._faults.state(),
            "outage_episodes": self._risks.state(),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._history.restore(state["memory"], state["atlas"])
        self._records = _RECORDS.load(state["records"])
        self._faults.restore(state["fault_episodes"])
        self._risks.restore(state["outage_episodes"])

    def reopen(self, alerts: Sequence[Alert]) -> None:
        self._faults.reopen(alerts)
        self._risks.reopen(alerts)

    def _samples(self, model: Model, seen: Described, episodes: list[str | None]) -> list[Event]:
        events = [
            (row.event_id, row.region, row.time, episode)
            for row, episode in zip(seen.rows, episodes, strict=True)
        ]
        return self._samplers[model.bundle.task].samples(model, seen.column, events)

    def _zone(self, model: Model) -> str | None:
        # A starter model's zone is its publisher's, and says nothing of this utility's.
        return self._timezone or (
            None if model.starter else model.bundle.card.get("timezone") or "UTC"
        )


def _in_order(
    steps: list[Step], faults: causes.Causes | None, risks: outages.Risks | None
) -> Iterator[Verdict]:
    of_faults, of_risks = (each.verdicts() if each else iter(()) for each in (faults, risks))
    for step in steps:
        yield next(of_faults if step.is_fault else of_risks)
