"""The `gridwarden` command."""

import atexit
import gc
import importlib
import os
import pkgutil
import signal
import sys
import threading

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


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finalizer or in a callback from C, such as numba's."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


def _interrupted(error: BaseException | None) -> bool:
    """Compiled code that Ctrl-C lands in may raise another error from it, such as SystemError."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _interrupted(error.__context__)
    )


def main() -> None:
    # Searching the libraries' objects for cycles, on import and at exit, costs half a second.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    sys.unraisablehook = _interrupt_again
    try:
        app()
    except GridwardenError as error:
        print(f"gridwarden: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except (Exception, KeyboardInterrupt) as error:
        if not _interrupted(error):
            raise
        sys.exit(128 + signal.SIGINT)
