import os
import secrets
from contextlib import ExitStack

import pytest

from gridwarden.cli.stack import local_redis, mock_kafka
from tests.live.service import Service


@pytest.fixture(scope="session")
def kafka():
    """The cluster in GRIDWARDEN_TEST_KAFKA, or else the mock."""
    with ExitStack() as stack:
        yield os.environ.get("GRIDWARDEN_TEST_KAFKA") or stack.enter_context(mock_kafka())


@pytest.fixture(scope="session")
def redis_url():
    with local_redis() as url:
        yield url


@pytest.fixture
def service(kafka, redis_url, tmp_path):
    """Topics and keys of its own, and no worker yet."""
    with ExitStack() as stack:
        yield Service(stack, kafka, redis_url, f"test-{secrets.token_hex(4)}", tmp_path)
