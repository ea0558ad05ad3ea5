"""What is remembered of one region: the times of its outages, and its open forecasts."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass, field

from gridwarden.agents.arrivals import DAY, Clock

PERIOD = DAY
"""How long a forecast is for."""
LONGEST_WINDOW = 28 * DAY
YEAR = 365 * DAY
MOST_TIMES = 100_000
MOST_FORECASTS = 2_000
_TRIM_EVERY = 512


@dataclass(slots=True)
class Log:
    """Sorted times of outages. Windows end strictly before their event, so ties do not count."""

    times: list[int] = field(default_factory=list)
    days: list[int] = field(default_factory=list)
    """The first of the times in each UTC day."""
    added: int = 0

    def add(self, time: int, settled: int, count: int = 1) -> None:
        """No event from before `settled` is still to come."""
        times, days = self.times, self.days
        at = bisect_left(times, time + 1)
        times[at:at] = [time] * count
        if not at or times[at - 1] // DAY != time // DAY:
            day = bisect_left(days, time)
            if day < len(days) and days[day] // DAY == time // DAY:
                days[day] = time
            else:
                insort(days, time)
        self.added += count
        if self.added >= _TRIM_EVERY:
            self.added = 0
            del times[: max(bisect_left(times, settled - LONGEST_WINDOW), len(times) - MOST_TIMES)]
            del days[: bisect_left(days, settled - YEAR)]

    def between(self, start: int, end: int) -> int:
        return bisect_left(self.times, end) - bisect_left(self.times, start)

    def days_before(self, time: int) -> int:
        return bisect_left(self.days, time) - bisect_left(self.days, time - YEAR)


def counts(logs: Sequence[Log], time: int, spans: tuple[int, int, int]) -> tuple[int, int, int]:
    """The logs' outages in each of three rising spans before `time`."""
    short, middle, long = spans
    in_short = in_middle = in_long = 0
    for log in logs:
        times = log.times
        if times:
            end = bisect_left(times, time)
            first = bisect_left(times, time - long, 0, end)
            if first < end:
                in_long += end - first
                in_middle += end - bisect_left(times, time - middle, first, end)
                in_short += end - bisect_left(times, time - short, first, end)
    return in_short, in_middle, in_long


@dataclass(slots=True)
class Forecast:
    start: int
    issued: int
    event_id: str
    attributes: str
    reported: bool
    """Whether the event itself counted an outage."""
    probability: float = 0.0


@dataclass(slots=True)
class Region:
    since: int
    fault_clock: Clock = field(default_factory=Clock)
    weather_clock: Clock = field(default_factory=Clock)
    faults: Log = field(default_factory=Log)
    reports: Log = field(default_factory=Log)
    """Outages that weather events counted, each at the last moment of its period."""
    forecasts: list[Forecast] = field(default_factory=list)
    """Those not yet labelled, by start and then by issue."""

    def add_forecast(self, forecast: Forecast) -> None:
        insort(self.forecasts, forecast, key=_order)
        del self.forecasts[:-MOST_FORECASTS]

    def weather_at(self, time: int) -> str:
        """The attributes of the latest forecast whose period holds `time`."""
        begun = bisect_left(self.forecasts, (time + 1, 0), key=_order)
        if begun and time < self.forecasts[begun - 1].start + PERIOD:
            return self.forecasts[begun - 1].attributes
        return ""

    def settle(self, ended_by: int) -> list[tuple[Forecast, bool]]:
        """Take out the forecasts whose periods are over, each with whether an outage came."""
        settled = []
        while self.forecasts and self.forecasts[0].start + PERIOD <= ended_by:
            forecast = self.forecasts.pop(0)
            came = self.faults.between(forecast.start, forecast.start + PERIOD) > 0
            settled.append((forecast, came or forecast.reported))
        return settled


def _order(forecast: Forecast) -> tuple[int, int]:
    return forecast.start, forecast.issued
