"""A program under `resident run --remote`, beside the same program on a local GPU."""

import os
import re
import subprocess
from statistics import median

from harness import HOME, MIB, wait_until
from remote_node import RemoteNode, bytes_sent

GIB = 1024 * MIB
PROGRAM = HOME / "tests/bin/time_remote"
CALLS = {
    "launch": "a launch",
    "empty": "cudaDeviceSynchronize, idle",
    "both": "a launch and a wait for it",
    "up": "uploading a byte",
    "down": "downloading a byte",
    "logits": "downloading 512 KiB",
}


def without_nvidia(machine):
    """A prefix for a command that has no GPU device, and finds NVIDIA's libraries empty."""
    known = machine.run("/sbin/ldconfig", "-p").stdout
    paths = re.findall(r"=> (\S*/lib(?:cuda|cublas|nvidia)\S*)", known)
    files = {os.path.realpath(path) for path in [*paths, HOME / "lib/private/libcudart.so.13"]}
    masks = [part for file in sorted(files) for part in ("--ro-bind", os.devnull, file)]
    return ["bwrap", "--die-with-parent", "--bind", "/", "/", "--dev", "/dev", *masks]


def delayed_port(machine, port, microseconds):
    proxy = machine.start([HOME / "tests/bin/delay", port, microseconds], stdout=subprocess.PIPE)
    return int(proxy.stdout.readline())


def time_calls(machine, prefix):
    lines = machine.run(*prefix, PROGRAM, "calls").stdout.splitlines()
    return {name: float(seconds) * 1e6 for name, seconds in map(str.split, lines)}


def calls(machine, node, report):
    ports = {"remote": node.port}
    ports |= {f"+{us / 1000:g} ms": delayed_port(machine, node.port, us) for us in (200, 1000)}
    times = {"local": time_calls(machine, [])}
    for way, port in ports.items():
        times[way] = time_calls(machine, [*without_nvidia(machine), *node.prefix(port=port)])
    rows = [{"call": CALLS[call]} | {way: times[way][call] for way in times} for call in CALLS]
    report.table("A call's time in the program, in microseconds", rows)
    report.target("remote launch, microseconds", times["remote"]["launch"], at_most=3)
    report.target(
        "remote empty synchronisation, microseconds", times["remote"]["empty"], at_most=100
    )


class Upload:
    def __init__(self, machine, prefix):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = machine.start([*prefix, PROGRAM, "upload", GIB], **pipes)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.milliseconds = float(line.split()[1]) * 1000

    def finish(self):
        """Returns the row of a table."""
        errors = self.process.communicate()[1]
        sent = bytes_sent(errors) if errors else 0
        return {"ms": self.milliseconds, "% of the bytes sent": 100 * sent / GIB}


def uploads(machine, node, report):
    plain, shared = ([*without_nvidia(machine), *node.prefix(*f)] for f in ([], ["--size=1GiB"]))
    ways = {"local cudaMemcpy": [], "remote, without a flag": plain, "remote, resident": shared}
    found = {"remote, the first to share it": [Upload(machine, shared).finish()]}
    for way, prefix in list(ways.items()) * 5:
        found.setdefault(way, []).append(Upload(machine, prefix).finish())
    medians = {
        way: {column: median(row[column] for row in rows) for column in rows[0]}
        for way, rows in found.items()
    }
    report.table("Uploading 1 GiB", [{"way": way} | row for way, row in medians.items()])
    resident = medians["remote, resident"]
    report.target("resident upload, ms", resident["ms"], at_most=50)
    report.target("resident upload, % sent", resident["% of the bytes sent"], at_most=0.1)
    report.target(
        "resident upload / local cudaMemcpy",
        resident["ms"] / medians["local cudaMemcpy"]["ms"],
        at_most=1,
    )


def four_programs(machine, server, node, report):
    shared = [*without_nvidia(machine), *node.prefix("--size=1GiB")]
    rows = []
    for way, prefix in {"local": [], "remote, resident": shared}.items():
        wait_until(lambda: not node.workers())  # Until it has exited, a worker holds its memory.
        for dataset in server.call("ListDatasets").datasets:
            server.await_leases(0)
            server.call("Evict", name=dataset.name)
        idle = server.used_memory()
        programs = [Upload(machine, prefix) for _ in range(4)]
        status = server.status()
        rows.append({"way": way, "the driver's count, MiB": (server.used_memory() - idle) // MIB})
        for program in programs:
            program.finish()
    report.table("Four programs with 1 GiB each, and their contexts", rows)
    copies = status.devices[0].resident_bytes / GIB + 4 - status.lease_count
    report.target("copies for four remote programs", copies, at_most=1)


def remote(machine, server, report):
    node = RemoteNode(machine, "--single-user")
    calls(machine, node, report)
    uploads(machine, node, report)
    four_programs(machine, server, node, report)
