"""The real validators: from the path, or else installed into the virtual environment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
_PRIVATE = Path(sys.prefix) / "validators"
_FROM_CONDA_FORGE = 'micromamba create -qy -p "$PWD/{0}" --override-channels -c conda-forge {0}'
# Unpacked and not installed, which would need root and start a server.
_FROM_DEBIAN = "apt-get download {0} && dpkg -x {0}_*.deb . && rm {0}_*.deb"


def _found(name):
    return shutil.which(name) or next(_PRIVATE.glob(f"*/bin/{name}"), None)


def _program(name, *installers):
    _PRIVATE.mkdir(exist_ok=True)
    for installer in installers:
        if not _found(name):
            subprocess.run(installer, shell=True, cwd=_PRIVATE, check=False)
    return _found(name) or pytest.skip(
        f"{name} is not on the path, and this did not install it: {'; '.join(installers)}"
    )


@pytest.fixture(scope="session")
def prometheus():
    return _program("prometheus", _FROM_DEBIAN.format("prometheus"))


@pytest.fixture(scope="session")
def promtool():
    # Debian 13 gives it a package of its own.
    return _program("promtool", *map(_FROM_DEBIAN.format, ["prometheus", "promtool"]))


@pytest.fixture(scope="session")
def kustomize():
    return _program("kustomize", _FROM_CONDA_FORGE.format("kustomize"))


class Project:
    """A copy of the Compose file and deploy/, with no .env yet."""

    def __init__(self, folder, compose):
        self.folder, self._compose = folder, compose
        shutil.copy(CHECKOUT / "docker-compose.yml", folder)
        shutil.copytree(CHECKOUT / "deploy", folder / "deploy")

    def make_passwords(self):
        subprocess.run([self.folder / "deploy/passwords.sh"], check=True)
        lines = (self.folder / ".env").read_text().splitlines()
        return dict(line.split("=") for line in lines)

    def config(self, *options):
        return subprocess.run(
            [*self._compose, *options, "config", "--format", "json"],
            cwd=self.folder,
            env={name: os.environ.get(name, "") for name in ("PATH", "HOME")},
            capture_output=True,
            text=True,
        )

    def services(self):
        result = self.config("--profile", "simulated")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["services"]


@pytest.fixture
def project(tmp_path):
    if subprocess.run("docker compose version", shell=True, capture_output=True).returncode == 0:
        return Project(tmp_path, ["docker", "compose"])
    return Project(
        tmp_path, [_program("docker-compose", _FROM_CONDA_FORGE.format("docker-compose"))]
    )
