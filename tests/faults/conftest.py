from tests.live.conftest import kafka, redis_url, service  # noqa: F401
