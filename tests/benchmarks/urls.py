"""From nginx over loopback, against curl."""

import os
import time
from pathlib import Path
from statistics import median

from harness import MIB
from services import nginx
from workload import GIB, alternating, cpu_seconds, random_file, seconds_of, tmpfs_directory


def url(machine, server, report):
    size = (8 if machine.has_gpu else 2) * GIB
    cores = len(os.sched_getaffinity(0))

    def curl(count, target):
        """Each process takes one range."""
        step = size // count
        command = ["curl", "--silent", "--fail", "--noproxy", "*", address]
        processes = [
            machine.start([*command, "-r", f"{at}-{at + step - 1}", "-o", target(at // MIB)])
            for at in range(0, size, step)
        ]
        assert not any(process.wait() for process in processes)

    def discard(count):
        return lambda: seconds_of(curl, count, lambda _: os.devnull)

    def keep():
        with tmpfs_directory() as parts:
            return seconds_of(curl, 16, lambda at: Path(parts, str(at)))

    def register():
        server.register("data", random_file(machine.directory, MIB))  # The context has timed out.
        before = cpu_seconds(server.process)
        seconds = seconds_of(lambda: server.call("Register", name="data", source={"url": address}))
        cpu.append((cpu_seconds(server.process) - before) * GIB / size)
        server.call("Unregister", name="data")
        return seconds

    cpu = []
    steps = {f"curl to /dev/null, {count} at once": discard(count) for count in (1, 4, 16, 32)}
    steps |= {"curl to tmpfs, 16 at once": keep, "Register": register}
    with tmpfs_directory() as root, nginx(machine, root, workers=cores) as port:
        path = random_file(root, size)
        os.utime(path, (time.time() - 60,) * 2)
        address = f"http://127.0.0.1:{port}/{path.name}"
        found = {way: median(times) for way, times in alternating(5, **steps).items()}
    best = min(seconds for way, seconds in found.items() if way != "Register")
    rows = [
        {"way": way, "GB/s": size / seconds / 1e9, "ratio": best / seconds}
        for way, seconds in found.items()
    ]
    report.table(
        f"{size // GIB} GiB from nginx, at {median(cpu):.2f} CPU s/GiB in the server", rows
    )
    report.target("From a URL, of curl's best rate", best / found["Register"], at_least=0.8)
