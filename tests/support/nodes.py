"""Several servers on one machine, as a cluster."""

import contextlib
import copy
import http.client
import json
import os
import random
import socket
import threading

from certificates import Authority
from harness import Caller, Reader, Server, channel_to

PORT = 19746


class Node(Server):
    """A server with its own socket, state and log."""

    def __init__(self, machine, name, config, *flags, host_only=False, **options):
        self.name, self.directory = name, machine.directory / name
        view = copy.copy(machine)
        view.socket = self.directory / "socket"
        view.has_gpu &= not host_only
        view.environment = machine.environment | {"RESIDENT_SOCKET": str(view.socket)}
        if host_only:
            view.environment["CUDA_VISIBLE_DEVICES"] = ""
        path = machine.write(f"{name}/config.yaml", json.dumps(config).encode())
        flags = (f"--config={path}", f"--node-name={name}", "--log-format=json", *flags)
        with (self.directory / "log").open("a") as log:
            super().__init__(view, *flags, stderr=log, **options)

    def stop(self):
        try:
            super().stop()
        finally:
            if "PYTEST_CURRENT_TEST" in os.environ:  # pytest shows it after a failure.
                print((self.directory / "log").read_text())

    def reader(self):
        return Reader(self.machine)

    def tenant(self, name):
        return Caller(channel_to(self.directory / name))

    def events(self, *names):
        lines = (self.directory / "log").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] in names]

    def metrics_page(self):
        """The node must have been started with --metrics-address."""
        port = self.events("started")[-1]["metrics_port"]
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def fetched(self):
        """The bytes that it has from each node."""
        found = {}
        for event in self.events("fetched", "fetch_failed"):
            found[event["node"]] = found.get(event["node"], 0) + event["bytes"]
        return {node: size for node, size in found.items() if size}


class Nodes:
    """Each has a loopback address of its own, and lists those of the `names`."""

    def __init__(self, machine, names, *flags):
        self.machine, self.flags, self.all = machine, flags, []
        self.authority = Authority(machine, "cluster")
        self.identity = self.authority.issue("resident-peer")
        network = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
        self.addresses = {name: f"{network}.{n + 1}:{PORT}" for n, name in enumerate(names)}

    def start(self, name, *flags, cluster=(), config=(), identity=None, **options):
        certificate, key = identity or self.identity
        declared = {
            "address": self.addresses[name],
            "peers": [*self.addresses.values()],
            "certificate": str(certificate),
            "key": str(key),
            "ca": str(self.authority.path),
        }
        config = {"cluster": declared | dict(cluster)} | dict(config)
        self.all.append(Node(self.machine, name, config, *self.flags, *flags, **options))
        return self.all[-1]

    def close(self):
        for node in self.all:
            if node.process.returncode is None:
                node.stop()


class Relay(contextlib.closing):
    """A way to a node that passes only so many of its bytes, and then falls silent."""

    def __init__(self, target, limit):
        host, port = target.split(":")
        self.target, self.left, self.stalled = (host, int(port)), limit, threading.Event()
        self.sockets = [socket.create_server((host, 0))]
        self.address = f"{host}:{self.sockets[0].getsockname()[1]}"
        super().__init__(self)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for each in self.sockets:
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.sockets[0].accept()[0]
                far = socket.create_connection(self.target)
                self.sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink):
        with contextlib.suppress(OSError):
            while self.left > 0 and (data := source.recv(1 << 16)):
                self.left -= len(data)
                sink.sendall(data)
        if self.left <= 0:
            self.stalled.set()
