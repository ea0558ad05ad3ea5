import os
import random
import resource

import psutil
import pyarrow as pa
import pytest

from gridwarden.cli.stack import local_redis

SPARE_BYTES = 512 * 2**20


@pytest.fixture(autouse=True)
def memory_cap():
    """Each test here may take `SPARE_BYTES` more than the process has; then allocations fail."""
    if not hasattr(held := psutil.Process().memory_info(), "data"):
        pytest.skip("only Linux caps a process's data")
    limits, pool = resource.getrlimit(resource.RLIMIT_DATA), pa.default_memory_pool()
    # Arrow's own allocator reserves a gigabyte ahead, which the cap would not see being used.
    pa.set_memory_pool(pa.system_memory_pool())
    resource.setrlimit(resource.RLIMIT_DATA, (held.data + SPARE_BYTES, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, limits)
    pa.set_memory_pool(pool)


@pytest.fixture
def rng():
    return random.Random(int(os.environ.get("GRIDWARDEN_TEST_SEED", "0")))


@pytest.fixture(scope="module")
def redis_url():
    with local_redis() as url:
        yield url
