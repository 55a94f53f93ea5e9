"""A Redis primary, its replica and three Sentinels."""

from contextlib import suppress

import redis

from tests.support.processes import Process, RedisServer, free_port, wait_for

SERVICE = "queue"


class SentinelGroup:
    def __init__(self, folder):
        folders = [folder / name for name in ("first", "second", "s1", "s2", "s3")]
        for one in folders:
            one.mkdir()
        options = ["--repl-diskless-sync-delay", 0]
        first = RedisServer(folders[0], *options)
        second = RedisServer(folders[1], *options, "--replicaof", "127.0.0.1", first.port)
        self.servers = [first, second]
        self._ports = [free_port() for _ in range(3)]
        self.sentinels = [
            _start_sentinel(one, port, first.port)
            for one, port in zip(folders[2:], self._ports, strict=True)
        ]
        self.admin = redis.Redis(port=self._ports[-1], retry=None, protocol=2)
        addresses = ",".join(f"127.0.0.1:{port}" for port in self._ports)
        self.url = f"redis+sentinel://{addresses}/{SERVICE}"
        self.wait_until_whole()

    @property
    def primary(self):
        port = self.admin.sentinel_master(SERVICE)["port"]
        return next(server for server in self.servers if server.port == port)

    def wait_until_whole(self):
        wait_for(self._is_whole, 60, "the Sentinels to know each other and the replica")

    def wait_for_failover_from(self, old):
        wait_for(lambda: self.primary is not old, 60, "a failover")

    def close(self):
        for process in (*self.sentinels, *self.servers):
            process.kill()

    def _is_whole(self):
        with suppress(redis.RedisError):
            for port in self._ports:
                with redis.Redis(port=port, retry=None, protocol=2) as sentinel:
                    links = [
                        one.get("master-link-status") for one in sentinel.sentinel_slaves(SERVICE)
                    ]
                    if links != ["ok"] or len(sentinel.sentinel_sentinels(SERVICE)) < 2:
                        return False
            return True
        return False


def _start_sentinel(folder, port, primary_port):
    (folder / "sentinel.conf").write_text(
        f"port {port}\nbind 127.0.0.1\n"
        f"sentinel monitor {SERVICE} 127.0.0.1 {primary_port} 2\n"
        f"sentinel down-after-milliseconds {SERVICE} 2000\n"
        f"sentinel failover-timeout {SERVICE} 5000\n"
    )
    return Process(["redis-server", folder / "sentinel.conf", "--sentinel"], folder)
