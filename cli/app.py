"""The `gridwarden` command."""

import atexit
import gc
import importlib
import pkgutil
import sys

import typer

from gridwarden.cli import commands
from gridwarden.events.errors import GridwardenError, InputError

app = typer.Typer(
    help="Watch a utility's telemetry and say what is wrong, and why.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with local variables could show the Redis password.
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    app.add_typer(importlib.import_module(module.name).commands)


def main() -> None:
    # Searching the libraries' objects for cycles, on import and at exit, costs half a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app()
    except GridwardenError as error:
        print(f"gridwarden: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
