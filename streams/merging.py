"""A source for jobs that join several topics, such as labels to their samples."""

from collections.abc import Mapping

from gridwarden.streams.source import Fetched, Log, Source


class MergingSource(Source):
    """Keeps its logs abreast by Kafka's timestamps, so that a backlog reads as it was sent."""

    async def open(self, offsets: Mapping[Log, int]) -> None:
        self._ahead: dict[Log, Fetched] = {}
        await super().open(offsets)

    async def fetch(self) -> list[Fetched]:
        fetched = await super().fetch()
        changes = [part for part in fetched if part.log in self._first]
        for part in fetched:
            if part.log not in self._first:
                self._ahead[part.log], self.offsets[part.log] = part, part.start
        horizon = min(map(self._known_up_to, self._others), default=float("inf"))
        due = [self._take(self._ahead[log], horizon) for log in self._others if log in self._ahead]
        return changes + [part for part in due if part.end > part.start]

    def _wanted(self) -> list[Log]:
        return [log for log in self._logs if log not in self._ahead]

    def _known_up_to(self, log: Log) -> float:
        """The time before which nothing more will come from a log."""
        part = self._ahead.get(log)
        if (part.end if part else self.offsets[log]) >= self.end_of(log):
            return float("inf")
        return max((record.timestamp or 0 for record in part.records), default=0) if part else -1

    def _take(self, part: Fetched, horizon: float) -> Fetched:
        later = (i for i, record in enumerate(part.records) if (record.timestamp or 0) > horizon)
        cut = next(later, None)
        if cut is None:
            del self._ahead[part.log]
        else:
            end = part.records[cut].offset
            self._ahead[part.log] = part._replace(start=end, records=part.records[cut:])
            part = part._replace(end=end, records=part.records[:cut])
        self.offsets[part.log] = part.end
        return part
