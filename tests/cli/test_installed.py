"""What a user gets from a wheel, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def package_files(root):
    files = (path for marker in root.glob("*/py.typed") for path in marker.parent.rglob("*"))
    return {p.relative_to(root) for p in files if p.is_file() and "__pycache__" not in p.parts}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    # From a copy, because setuptools would reuse a stale build folder.
    left_out = shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info")
    source = shutil.copytree(CHECKOUT, folder / "source", ignore=left_out)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder / "site", source], check=True)
    return folder / "site"


def test_the_wheel_holds_every_file_under_one_name(installed):
    assert package_files(installed / "gridwarden") == package_files(CHECKOUT)
    assert {path.name.split("-")[0] for path in installed.iterdir()} == {"gridwarden", "bin"}


def test_the_demo_runs_from_the_wheel_and_leaves_nothing_behind(installed, tmp_path):
    result = subprocess.run(
        [sys.executable, installed / "bin" / "gridwarden", "demo", "--duration", "15"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(installed)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    kafka, redis, *alerts = result.stdout.splitlines()
    assert kafka.startswith("export GRIDWARDEN_KAFKA=127.0.0.1:")
    assert redis.startswith("export GRIDWARDEN_REDIS=redis://127.0.0.1:")
    assert "meter" in {json.loads(alert)["source"] for alert in alerts}
    assert list(installed.rglob("*.nbi")), "the checkout ran instead"
    assert not list(tmp_path.iterdir())
