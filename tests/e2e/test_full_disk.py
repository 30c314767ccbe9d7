"""Names can be removed, and a server starts, when the state directory's disk is really full."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from harness import Reader, RemoteError

pytestmark = [pytest.mark.root, pytest.mark.backends("stand-in")]

MOUNT = """truncate -s 16M image && mkfs.ext4 -q -m0 -b4096 image && mkdir disk &&
    mount -o loop image disk && echo mounted && exec sleep infinity"""
PUBLISH = """
    import numpy
    for number in range(100):
        resident.publish(
            f"kept{number}", numpy.ones(8, "u1"), metadata={"note": "x" * 5000},
            durable=True, device="cpu").close()"""


def test_names_are_removed_from_a_disk_that_stays_full(machine, start_server):
    # The mount lasts only as long as this process's namespace.
    holder = machine.start(["unshare", "--mount", "sh", "-c", MOUNT], stdout=subprocess.PIPE)
    assert holder.stdout.readline() == "mounted\n"
    disk = machine.directory / "disk"

    def start():
        inside = ["nsenter", "--mount", f"--target={holder.pid}"]
        return start_server("--state-dir", disk / "state", prefix=inside)

    def fill():
        filler = Path(f"/proc/{holder.pid}/root{disk}/filler")
        with filler.open("ab", buffering=0) as file, contextlib.suppress(OSError):
            while file.write(bytes(4096)):
                pass

    server = start()
    Reader(machine)(PUBLISH)
    fill()
    with pytest.raises(RemoteError, match="STATE_FAILED"):
        Reader(machine)(PUBLISH)
    names = server.names()
    for end in ("kill", "stop", "stop", "kill"):
        for _ in range(25):
            fill()
            server.call("Unregister", name=names.pop())
        getattr(server, end)()
        fill()
        server = start()
        assert server.names() == names
