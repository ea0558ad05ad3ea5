"""A door in front of one Kafka broker, which can be shut, and can speak TLS."""

import asyncio
import struct
from contextlib import contextmanager, suppress
from threading import Thread


class Proxy:
    """Rewrites the broker's address in its answers, so that clients keep coming through here."""

    def __init__(self, broker):
        self._host, _, port = broker.rpartition(":")
        self._port = int(port)
        self._loop, self._connections = asyncio.new_event_loop(), set()
        self.shut = self.deaf = False
        """Shut, it drops connections. Deaf, it lets requests through and loses the answers."""

    def drop_connections(self):
        for connection in list(self._connections):
            self._loop.call_soon_threadsafe(connection.abort)

    @contextmanager
    def serving(self, tls=None):
        opening = asyncio.start_server(self._serve, self._host, 0, ssl=tls, limit=2**24)
        server = self._loop.run_until_complete(opening)
        self._own_port = server.sockets[0].getsockname()[1]
        self._loop.set_exception_handler(lambda *_: None)
        thread = Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        try:
            yield f"{self._host}:{self._own_port}"
        finally:
            self.shut = True
            self.drop_connections()
            self._loop.call_soon_threadsafe(server.close)
            self._loop.call_soon_threadsafe(self._loop.call_later, 0.1, self._loop.stop)
            thread.join()

    async def _serve(self, requests, client):
        ends = {client.transport}
        with suppress(OSError, EOFError):
            if not self.shut:
                answers, broker = await asyncio.open_connection(self._host, self._port, limit=2**24)
                ends.add(broker.transport)
                self._connections |= ends
                await asyncio.gather(self._ask(requests, broker), self._answer(answers, client))
        self._connections -= ends
        for end in ends:
            end.abort()

    async def _ask(self, requests, broker):
        while piece := await requests.read(2**20):
            broker.write(piece)
        raise EOFError

    async def _answer(self, answers, client):
        theirs, ours = (
            self._host.encode() + struct.pack(">i", port) for port in (self._port, self._own_port)
        )
        while True:
            size = await answers.readexactly(4)
            answer = await answers.readexactly(int.from_bytes(size))
            if not self.deaf:
                client.write(size + answer.replace(theirs, ours))
