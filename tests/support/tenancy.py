"""A server with tenants, each of which has a directory of its own as its root."""

import json

from harness import Caller, Reader, channel_to


class Tenant(Caller):
    def __init__(self, machine, name):
        self.machine = machine
        self.socket = machine.directory / "sockets" / name
        self.root = machine.directory / name
        self.root.mkdir(exist_ok=True)
        self.environment = {"RESIDENT_SOCKET": self.socket}
        super().__init__(channel_to(self.socket))

    def reader(self):
        return Reader(self.machine, environment=self.environment)

    def put(self, name, data, **fields):
        return self.register(name, self.machine.write(self.root / name, data), **fields)


def configure(machine, datasets=None, **tenants):
    """Returns the server's flag, and then a Tenant for each set of keys."""
    declared = {
        name: {"socket": f"sockets/{name}", "roots": [name]} | keys
        for name, keys in tenants.items()
    }
    text = json.dumps({"tenants": declared} | ({"datasets": datasets} if datasets else {}))
    flag = "--config=" + machine.write("config.yaml", text.encode())
    return flag, *(Tenant(machine, name) for name in tenants)
