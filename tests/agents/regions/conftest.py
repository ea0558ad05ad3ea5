from datetime import timedelta

import pytest

from gridwarden.agents.regions.processor import RegionProcessor
from gridwarden.events.columns import to_table
from gridwarden.events.regions import Fault, RegionChange, Weather
from gridwarden.models.bundle import load_pretrained
from tests.builders import START

CALM = {"tmax_c": 12, "tmin_c": 5, "humidity_pct": 78, "wind_max_kmh": 18, "gust_max_kmh": 32}
CALM |= {"precip_mm": 0, "snow_cm": 0, "pressure_min_kpa": 101.7}
GALE = CALM | {"wind_max_kmh": 62, "gust_max_kmh": 92, "precip_mm": 40, "pressure_min_kpa": 98.6}


class Feed:
    """A processor that takes events one by one, at hours after the start."""

    def __init__(self, bundles, timezone="UTC"):
        self.processor = RegionProcessor(*bundles, timezone=timezone)
        self.alerts, self.views, self.rejections, self.repeats, self._ids = [], {}, [], 0, 0

    def send(self, stream, event):
        outcome = self.processor.process({stream: to_table(type(event), [event])})
        self.alerts += outcome.alerts
        self.views |= outcome.views
        self.rejections += outcome.rejections.get(stream, [])
        self.repeats += outcome.repeats[stream]
        return next(iter(outcome.verdicts), None)

    def change(self, *names, hours=None, **fields):
        time = None if hours is None else START + timedelta(hours=hours)
        regions = [{"name": name} if isinstance(name, str) else name for name in names]
        self.send("regions", RegionChange(time=time, regions=regions, **fields))

    def fault(self, region, hours, fault_id=None, /, **attributes):
        self._ids += 1
        event = Fault(
            fault_id=fault_id or f"F-{self._ids}",
            time=START + timedelta(hours=hours),
            region=region,
            attributes=attributes,
        )
        return self.send("faults", event)

    def forecast(self, region, hours, gale=False, attributes=None, **fields):
        attributes = (GALE if gale else CALM) if attributes is None else attributes
        time = START + timedelta(hours=hours)
        return self.send(
            "weather", Weather(region=region, time=time, attributes=attributes, **fields)
        )

    def steps(self, source):
        return [(alert.subject, alert.state) for alert in self.alerts if alert.source == source]


@pytest.fixture(scope="session")
def bundles():
    return load_pretrained("cause"), load_pretrained("outage")


@pytest.fixture(scope="session")
def new_feed(bundles):
    return lambda bundles=bundles, **options: Feed(bundles, **options)


@pytest.fixture
def feed(new_feed):
    feed = new_feed()
    towns = {"Hope": 6_000, "Yale": 40_000, "City": 600_000}
    regions = [{"name": name, "population": people} for name, people in towns.items()]
    feed.change(*regions, edges=[("Hope", "Yale")])
    return feed
