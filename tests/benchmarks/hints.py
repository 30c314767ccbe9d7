"""What hints are worth."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from harness import Reader, wait_until
from workload import GIB, alternating, random_file, seconds_of, tmpfs_directory


def urgent(machine, server, report):
    def alone(**fields):
        seconds = seconds_of(server.register, "urgent", small, **fields)
        server.call("Unregister", name="urgent")
        return seconds

    def behind(**fields):
        background = pool.submit(server.register, "background", large)
        wait_until(lambda: any(load.loaded_bytes > GIB for load in server.status().loads))
        seconds = alone(**fields)
        assert not background.done(), "the background load ended too soon"
        background.result()
        server.call("Unregister", name="background")
        return seconds

    with tmpfs_directory() as tmpfs, ThreadPoolExecutor(1) as pool:
        small, large = random_file(tmpfs, GIB), random_file(tmpfs, 32 * GIB)
        steps = {
            "Alone": alone,
            "Behind 32 GiB, with priority 1": lambda: behind(hints={"priority": 1}),
            "Behind 32 GiB, without hints": behind,
        }
        behind()
        found = {name: median(times) for name, times in alternating(7, **steps).items()}
    rows = [
        {"case": name, "ms": seconds * 1000, "ratio": seconds / found["Alone"]}
        for name, seconds in found.items()
    ]
    report.table("Registering 1 GiB", rows)
    report.target("An urgent load's time, of its time alone", rows[1]["ratio"], at_most=1.5)


def room(machine, server, report):
    job = Reader(machine)
    job(
        """
        import torch
        torch.ones(1, device="cuda")
        def start(hints):
            with resident.open("model", hints=hints):
                try:
                    return bool(torch.ones(needed, dtype=torch.uint8, device="cuda")[-1])
                except torch.OutOfMemoryError:
                    return False""",
        needed=40 * GIB,
    )
    server.register("model", random_file(machine.directory, GIB))
    with tmpfs_directory() as tmpfs:
        while server.status().devices[0].free_bytes > 3 * GIB:
            path = os.path.join(tmpfs, f"idle{server.status().load_count}")
            with open(path, "wb") as file:
                file.write(path.encode())  # Equal files would share their memory.
                file.truncate(2 * GIB)
            server.register(os.path.basename(path), path)
        rows = []
        for name, hints in [("None", "None"), ("40 GiB", "resident.Hints(private_bytes=needed)")]:
            start = time.perf_counter()
            starts = job(f"start({hints})")
            seconds = time.perf_counter() - start
            left = server.status().devices[0].resident_bytes / GIB
            rows.append({"hint": name, "starts": starts, "ms": seconds * 1000, "GiB left": left})
    report.table("A job that needs 40 GiB, with idle datasets filling the GPU", rows)
    only_then = rows[1]["starts"] and not rows[0]["starts"]
    report.target("It starts with a hint, and only then", int(only_then), at_least=1)
