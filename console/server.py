"""Listening: on loopback, or elsewhere only with users."""

import gc
import socket
import ssl
from ipaddress import ip_address

import uvicorn

from gridwarden.console.app import create_app
from gridwarden.console.backend import Backend
from gridwarden.console.guard import log
from gridwarden.events.console import Console
from gridwarden.events.errors import InputError
from gridwarden.streams.settings import Settings

MOST_CONNECTIONS = 1000
_DRAIN_SECONDS = 10


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, backend: Backend) -> None:
        super().__init__(config)
        self._backend = backend

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn waits for every answer to end, and a stream of events never would."""
        self._backend.stopping = True
        await super().shutdown(sockets)


def _listen(console: Console) -> socket.socket:
    """The address that is judged is the one that is bound, whatever the name."""
    try:
        found = socket.getaddrinfo(console.host, console.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0])
        if not ip_address(address[0]).is_loopback:
            if not console.users:
                raise InputError(
                    f"{console.host} can be reached from other machines, and the console has no "
                    "users. Add one, as with GRIDWARDEN_CONSOLE__USERS__ANA__ROLE=operator and "
                    "GRIDWARDEN_CONSOLE__USERS__ANA__TOKEN=<20 or more random characters>."
                )
            if not console.certificate:
                log.warning("Tokens travel unencrypted unless a proxy adds TLS; see --certificate.")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot listen on {console.host}, port {console.port}: {error}. "
            "Choose another with --host or --port."
        ) from None
    # asyncio sets it only on sockets that name their protocol; without it, answers wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(settings: Settings) -> None:
    console, app = settings.console, create_app(settings)
    # It runs for months, so its cycles are collected sooner than a command's.
    gc.set_threshold(50_000)
    config = uvicorn.Config(
        app,
        http="h11",  # httptools, which uvicorn would prefer, takes headers of any size
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=MOST_CONNECTIONS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        ssl_certfile=console.certificate,
        ssl_keyfile=console.key,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise InputError(
            f"cannot use the certificate {console.certificate} and its key, as PEM: {error}"
        ) from None
    with _listen(console) as listener:
        host, port = listener.getsockname()[:2]
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        log.info("The console is at %s://%s/", "https" if config.ssl else "http", place)
        _Server(config, app.state.backend).run([listener])
