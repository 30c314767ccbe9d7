"""The log and the metrics of a server."""

import json
import urllib.request

from harness import wait_until


class Watched:
    """A server, as its operator sees it."""

    def __init__(self, machine, start_server, *flags):
        self.log = machine.directory / "log"
        with self.log.open("w") as log:
            flags = ["--log-format=json", "--metrics-address=127.0.0.1:0", *flags]
            self.server = start_server(*flags, stderr=log)
        wait_until(lambda: self.events("started"))
        self.port = self.events("started")[0]["metrics_port"]

    def events(self, kind):
        lines = self.log.read_text().split("\n")[:-1]
        return [record for record in map(json.loads, lines) if record["event"] == kind]

    def page(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}/metrics") as reply:
            return reply.read().decode()

    def metrics(self):
        lines = (line.rsplit(" ", 1) for line in self.page().splitlines() if line[0] != "#")
        return {name: float(value) for name, value in lines}
