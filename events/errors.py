"""Errors that a user can mend, and that are shown without a traceback."""


class GridwardenError(Exception):
    """A failure whose message says what went wrong and what to do about it."""


class InputError(GridwardenError, ValueError):
    """A file, option or event that cannot be used."""


class UnreachableError(GridwardenError, ConnectionError):
    """Kafka or Redis did not answer in time."""


class BrokerFullError(UnreachableError):
    """The demo's broker can take no more until a worker has read what it holds."""
