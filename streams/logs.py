"""Logs of the long-running processes: sentences on a terminal, and JSON Lines anywhere else."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

from gridwarden.streams.settings import Settings

_OF_EVERY_RECORD = {*vars(logging.makeLogRecord({})), "message", "color_message"}
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s]*(?=@)")


def inert(text: str) -> str:
    """Text from events must not move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class Formatter(logging.Formatter):
    """A record's `extra` become fields."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = _PASSWORD_IN_URL.sub("***", record.getMessage())
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        trace = _PASSWORD_IN_URL.sub("***", trace)
        extra = {k: v for k, v in vars(record).items() if k not in _OF_EVERY_RECORD}
        if sys.stderr.isatty():
            words = [time, record.levelname, message, *(f"{k}={v}" for k, v in extra.items())]
            return "\n".join(map(inert, [" ".join(words), *trace.splitlines()]))
        fields = {"time": time, "level": record.levelname.lower(), "message": message} | extra
        return json.dumps(fields | ({"traceback": trace} if trace else {}), default=str)


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("gridwarden").setLevel(settings.log_level.upper())
