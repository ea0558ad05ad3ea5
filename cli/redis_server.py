"""Find a Redis server for the demo and the tests, or install one."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from gridwarden.events.errors import GridwardenError

_PRIVATE = Path(sys.prefix) / "redis"
_FROM_CONDA_FORGE = [
    "create",
    "-qy",
    "-p",
    str(_PRIVATE),
    "--override-channels",
    "-c",
    "conda-forge",
]


def _found() -> str | None:
    path = os.pathsep.join([os.environ.get("PATH", ""), str(_PRIVATE / "bin")])
    return shutil.which("redis-server", path=path) or shutil.which("valkey-server", path=path)


def _installers() -> list[list[list[str]]]:
    """The commands of each package manager that is here and may be used without sudo."""
    ways = [[[tool, *_FROM_CONDA_FORGE, "redis-server"]] for tool in ("micromamba", "conda")]
    ways.append([["brew", "install", "redis"]])
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        ways.append([["apt-get", "update", "-qq"], ["apt-get", "install", "-qy", "redis-server"]])
    return [commands for commands in ways if shutil.which(commands[0][0])]


def redis_server() -> str:
    """The path of `redis-server` or `valkey-server`."""
    for commands in _installers():
        if _found():
            break
        for command in commands:
            print(f"Installing Redis: {shlex.join(command)}", file=sys.stderr, flush=True)
            subprocess.run(command, stdout=sys.stderr, stdin=subprocess.DEVNULL, check=False)
    if server := _found():
        return server
    advice = "sudo apt-get install redis-server"
    if sys.platform == "darwin":
        advice = "brew install redis"
    elif shutil.which("dnf"):
        advice = "sudo dnf install valkey"
    raise GridwardenError(f"there is no redis-server or valkey-server on PATH. Run: {advice}")


if __name__ == "__main__":
    try:
        redis_server()
    except GridwardenError as error:
        sys.exit(f"gridwarden: {error}")
