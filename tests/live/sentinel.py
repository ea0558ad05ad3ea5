"""A Redis primary with an append-only file, its replica, and a Sentinel that watches them."""

import subprocess
from contextlib import suppress

from redis import Redis, RedisError

from gridwarden.cli.redis_server import redis_server
from gridwarden.cli.stack import free_port, running
from tests.live.service import eventually

NAME = "Grid"


class Watched:
    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self._ports, self._servers = [free_port(), free_port()], {}
        self.start(self._ports[0])
        self.start(self._ports[1], replica_of=self._ports[0])
        port, config = free_port(), folder / "sentinel.conf"
        config.write_text(
            f"bind 127.0.0.1\nport {port}\nsentinel monitor {NAME} 127.0.0.1 {self._ports[0]} 1\n"
            f"sentinel down-after-milliseconds {NAME} 1500\nsentinel failover-timeout {NAME} 2000\n"
        )
        self._wait_for_replica(self._ports[0])
        self._run([config, "--sentinel"])
        self._sentinel = Redis("127.0.0.1", port, retry=None)
        self.settings = {"redis": f"redis://{NAME}", "redis_sentinels": f"127.0.0.1:{port}"}
        self.settle()

    def start(self, port, replica_of=None):
        (self._folder / str(port)).mkdir(exist_ok=True)
        options = {"bind": "127.0.0.1", "port": port, "dir": self._folder / str(port), "save": ""}
        options |= {"appendonly": "yes", "repl-diskless-sync-delay": 0}
        words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        follow = ["--replicaof", "127.0.0.1", str(replica_of)] if replica_of else []
        self._servers[port] = self._run(words + follow)

    def kill(self, port):
        self._servers[port].kill()
        self._servers[port].wait()

    def ports(self):
        """The primary's, and then the replica's."""
        primary = self._sentinel.sentinel_master(NAME)["port"]
        return primary, next(port for port in self._ports if port != primary)

    def primary(self):
        return Redis("127.0.0.1", self.ports()[0], retry=None)

    def append_only_file(self, port):
        return max((self._folder / str(port)).rglob("*.incr.aof"), key=lambda f: f.stat().st_mtime)

    def settle(self):
        """Wait until another failover is possible."""

        def replica_is_known():
            with suppress(RedisError):
                replicas = self._sentinel.sentinel_slaves(NAME)
                return any(each["flags"] == "slave" for each in replicas)

        eventually(replica_is_known)
        self._wait_for_replica()

    def _wait_for_replica(self, port=None):
        def online():
            with suppress(RedisError):
                primary = Redis("127.0.0.1", port, retry=None) if port else self.primary()
                return primary.info("replication").get("slave0", {}).get("state") == "online"

        eventually(online)

    def _run(self, arguments):
        command = [redis_server(), *arguments]
        return self._stack.enter_context(running(command, stdout=subprocess.DEVNULL))
