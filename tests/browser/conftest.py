import os
import secrets
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from gridwarden.cli.stack import local_redis, mock_kafka

pytest.register_assert_rewrite("tests.browser.room")
from tests.browser.room import TOKENS, Room  # noqa: E402

_PATIENCE_MS = 60_000
_NAMES = "chromium", "chromium-browser", "google-chrome"
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright's event loop would stop other tests' `asyncio.run`."""
    path = os.environ.get("GRIDWARDEN_TEST_CHROMIUM") or next(
        filter(None, map(shutil.which, _NAMES)), None
    )
    if not path:
        pytest.skip("no Chromium is on the path; install one, or set GRIDWARDEN_TEST_CHROMIUM")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture(scope="module")
def servers(browser):
    with mock_kafka() as kafka, local_redis() as redis:
        yield {"kafka": kafka, "redis": redis, "partitions": 4, "reorder_wait": 0.2}


@pytest.fixture(scope="module")
def room(servers):
    """A worker, and a console that asks for a token."""
    with ExitStack() as stack:
        room = Room(stack, servers | {"prefix": "served"})
        room.start_worker()
        room.start_console(users={role: {"role": role, "token": TOKENS[role]} for role in TOKENS})
        yield room


@pytest.fixture
def bare_room(servers):
    """An open console with a store of its own, and no worker."""
    with ExitStack() as stack:
        room = Room(stack, servers | {"prefix": f"bare-{secrets.token_hex(4)}"})
        room.start_console()
        yield room


@pytest.fixture
def page(browser):
    """It fails a test in which a script throws, breaks the page's policy or leaves the host."""
    faults = []
    with browser.new_context(viewport={"width": 1440, "height": 900}, timezone_id="UTC") as context:
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said))
        page.on(
            "request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent)
        )
        yield page
    assert not faults
