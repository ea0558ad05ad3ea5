import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.live.service")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not part of the project."""
    beside_checkout = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("GRIDWARDEN_TEST_DATA", beside_checkout))
    if not folder.is_dir():
        pytest.skip("the public data is absent; name its folder in GRIDWARDEN_TEST_DATA")
    return folder
