"""Ctrl-C ends a command quietly, whichever library it lands in."""

import subprocess
import sys

import pytest

COMMAND = """
import ctypes, signal, time
from gridwarden.cli.app import app, main

def press():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.raise_signal(signal.SIGINT)

def in_a_callback():
    ctypes.CFUNCTYPE(None)(press)()
    time.sleep(30)

def in_compiled_code():
    # As CPython does for a function that returns a result with an exception set.
    try:
        press()
    except KeyboardInterrupt as interrupt:
        raise SystemError from interrupt

def never():
    raise SystemError

for command in press, in_a_callback, in_compiled_code, never:
    app.command()(command)
main()
"""


def run(where):
    return subprocess.run([sys.executable, "-c", COMMAND, where], capture_output=True, text=True)


@pytest.mark.parametrize("where", ["press", "in-a-callback", "in-compiled-code"])
def test_an_interrupt_ends_the_command_without_a_traceback(where):
    result = run(where)
    assert (result.returncode, result.stderr) == (130, "")


def test_another_failure_keeps_its_traceback():
    result = run("never")
    assert result.returncode == 1
    assert "SystemError" in result.stderr
