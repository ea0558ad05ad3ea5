"""Say once that Kafka or Redis is away, and once that it is back."""

import logging
import time

log = logging.getLogger("gridwarden")
# Several tasks meet one outage, and not all of them at once.
_QUIET_SECONDS = 5


class Outage:
    def __init__(self, service: str) -> None:
        self.service = service
        self._last_failure: float | None = None

    def failed(self, cause: object) -> None:
        if self._last_failure is None:
            log.warning("Cannot use %s (%s). Retrying.", self.service, cause)
        self._last_failure = time.monotonic()

    def worked(self) -> None:
        if self._last_failure and time.monotonic() - self._last_failure > _QUIET_SECONDS:
            log.warning("%s is back.", self.service)
            self._last_failure = None
