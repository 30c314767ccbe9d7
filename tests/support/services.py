"""A real nginx and SeaweedFS on loopback, and a faulty network to put before them."""

import contextlib
import itertools
import json
import os
import socket
import socketserver
import subprocess
import threading
from urllib.parse import quote

from harness import wait_until


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def await_port(process, port):
    def listens():
        assert process.poll() is None, f"{process.args[0]} has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listens, 0.05)


@contextlib.contextmanager
def nginx(machine, root, directives="", tls=False, workers=1):
    """Serves `root`, and yields the port. `directives` may limit connections by the zone "all"."""
    (port,) = free_ports(1)
    home = machine.directory / f"nginx{port}"
    home.mkdir()
    kinds = ("client_body", "fastcgi", "proxy", "scgi", "uwsgi")
    (home / "conf").write_text(f"""
        {"user root;" if os.geteuid() == 0 else ""}
        daemon off; pid {home}/pid; worker_processes {workers};
        events {{}}
        http {{
            {" ".join(f"{kind}_temp_path {home}/{kind};" for kind in kinds)}
            access_log {home}/access.log; sendfile on; limit_conn_zone $server_port zone=all:64k;
            server {{
                listen 127.0.0.1:{port} reuseport {"ssl" if tls else ""};
                root {root}; {directives}
            }}
        }}""")
    process = machine.start(["nginx", "-p", home, "-c", home / "conf", "-e", home / "error.log"])
    try:
        await_port(process, port)
        yield port
    finally:
        process.terminate()  # Its workers would outlive a kill.
        process.wait()


class Seaweed:
    """An S3 store with the bucket "data", which only `key_id` and `secret` open."""

    key_id, secret = "tester", "hush/+secret"

    def __init__(self, machine):
        self.machine = machine
        credentials = [{"accessKey": self.key_id, "secretKey": self.secret}]
        users = [{"name": "tester", "credentials": credentials, "actions": ["Admin"]}]
        config = machine.write("weed/s3.json", json.dumps({"identities": users}).encode())
        flags = [
            f"-{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        ports = free_ports(len(flags))
        self.port = ports[0]
        process = machine.start(
            [
                *("weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=weed"),
                *("-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=100"),
                *("-volume.max=30", "-volume.minFreeSpace=0", "-s3", "-s3.port.iceberg=0"),
                *(
                    f"-s3.config={config}",
                    "-s3.localSocket=s3.sock",
                    "-filer.localSocket=filer.sock",
                ),
                *(f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
            ],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        await_port(process, self.port)
        self._put("", "--request", "PUT")

    def put(self, key, data):
        self._put(f"/{quote(key)}", "--upload-file", self.machine.write("upload", data))

    def _put(self, path, *how):
        self.machine.run(
            *("curl", "--silent", "--fail-with-body", "--noproxy", "*", "--retry", "5", *how),
            *("--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{self.key_id}:{self.secret}"),
            f"http://127.0.0.1:{self.port}/data{path}",
        )


class Relay(socketserver.ThreadingTCPServer):
    """Drops each connection after `budget` bytes. With `busy`, every third gets a 503."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, port, budget, busy=True):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.upstream = self.server_address[1], ("127.0.0.1", port)
        self.budget, self.busy = budget, itertools.cycle([busy, False, False])
        self.dropped = self.refused = 0
        self.on_drop = lambda: None  # No connection is dropped until it has returned.
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, _):
        if next(self.busy):
            self.refused += 1
            request.recv(1 << 16)
            request.sendall(b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\n\r\n")
            return
        with socket.create_connection(self.upstream) as server:
            threading.Thread(target=self._pass, args=[request, server], daemon=True).start()
            if self._pass(server, request):
                with self._lock:
                    self.dropped += 1
                    self.on_drop()

    def _pass(self, source, sink):
        """Returns whether the budget is what ended it."""
        left = self.budget
        with contextlib.suppress(OSError):
            while left and (data := source.recv(min(left, 1 << 16))):
                sink.sendall(data)
                left -= len(data)
            if left:
                sink.shutdown(socket.SHUT_WR)
        return left == 0
