"""Commands leave out the libraries that they do not use."""

import subprocess
import sys

import pytest

WATCHED = """
import sys
from gridwarden.cli.app import main

try:
    main()
finally:
    print("loaded:", *sorted(sys.modules.keys() & {"numpy", "pandas", "scipy.linalg", "sklearn"}))
    import pandas, pyarrow
    print(pyarrow.table(pandas.DataFrame({"a": [7]})).to_pandas().a[0])
"""


@pytest.mark.parametrize(
    ("command", "loaded"),
    [("--help", ""), ("replay --readings -", " numpy"), ("backtest --readings -", " numpy")],
)
def test_no_more_is_imported_than_is_needed_and_the_rest_still_works(command, loaded):
    result = subprocess.run(
        [sys.executable, "-c", WATCHED, *command.split()],
        input="time,ua\n2027-01-02 08:00,231\n",
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.splitlines()[-2:] == [f"loaded:{loaded}", "7"]
