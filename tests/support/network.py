"""Network namespaces on a switch, with no way to the machine's own network. It needs root."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

from harness import wait_until

CLONE_NEWNET = 0x40000000


class Namespace:
    def __init__(self, machine):
        self.machine = machine
        self.pid = machine.start(["unshare", "--net", "sleep", "infinity"]).pid
        self.path = f"/proc/{self.pid}/ns/net"
        wait_until(lambda: os.readlink(self.path) != os.readlink("/proc/self/ns/net"))
        self.prefix = ["nsenter", f"--net={self.path}"]
        self.run("ip link set lo up")

    def run(self, *commands):
        for command in commands:
            self.machine.run(*self.prefix, *command.split())

    def sent(self):
        """Bytes, through the cable of one that is plugged in."""
        with open(f"/proc/{self.pid}/net/dev") as table:
            return next(int(row.split()[9]) for row in table if "cable:" in row)

    def call(self, function):
        """The sockets that it makes are in this namespace."""

        def inside():
            with open(self.path) as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()


class Switch(Namespace):
    address = "10.0.0.254"

    def __init__(self, machine):
        super().__init__(machine)
        self.run(
            "ip link add switch type bridge",
            f"ip address add {self.address}/24 dev switch",
            "ip link set switch up",
        )

    def plug(self, number, rate):
        """A namespace with the address 10.0.0.NUMBER, which sends at that rate."""
        host = Namespace(self.machine)
        self.run(
            f"ip link add port{number} type veth peer name cable netns {host.pid}",
            f"ip link set port{number} master switch up",
        )
        host.run(
            f"ip address add 10.0.0.{number}/24 dev cable",
            "ip link set cable up",
            f"tc qdisc add dev cable root tbf rate {rate} burst 256kb latency 20ms",
        )
        return host

    def cut(self, number):
        """Its packets vanish, and neither end is told."""
        self.run(f"ip link set port{number} nomaster")

    def mend(self, number):
        self.run(f"ip link set port{number} master switch")
