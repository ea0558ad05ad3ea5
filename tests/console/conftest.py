from contextlib import ExitStack

import pytest

from gridwarden.cli.stack import local_redis, mock_kafka

pytest.register_assert_rewrite("tests.console.site")
from tests.console.site import USERS, Site  # noqa: E402


@pytest.fixture(scope="session")
def servers():
    with mock_kafka() as kafka, local_redis() as redis:
        yield {"kafka": kafka, "redis": redis}


@pytest.fixture(scope="session")
def site(servers, tmp_path_factory):
    """A console without users, and with no worker behind it."""
    with ExitStack() as stack:
        yield Site(stack, tmp_path_factory.mktemp("open"), **servers)


@pytest.fixture(scope="session")
def guarded(servers, tmp_path_factory):
    """A console with a user of each role."""
    with ExitStack() as stack:
        yield Site(stack, tmp_path_factory.mktemp("guarded"), **servers, console={"users": USERS})
