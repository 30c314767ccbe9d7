"""Servers and readers are killed, and the GPU's memory is counted."""

import subprocess
import time
from statistics import median

from cuda_program import digest
from harness import MIB, Reader, Server, together
from workload import GIB, random_file

SAMPLE = 16 * MIB

# A thread has kernels read the whole dataset, a piece at a time, and checks each piece.
COMPUTE = """
    import threading
    from cuda_program import *
    context = start()
    held = resident.open("data")
    target, rounds, errors = pinned(bytes(SAMPLE)), 0, []

    def compute():
        global rounds
        try:
            call("cuCtxSetCurrent", context)
            while True:
                piece = rounds % len(expected)
                launch(b"copy", target, held["data"].address + piece * SAMPLE, SAMPLE)
                call("cuCtxSynchronize")
                assert digest(ctypes.string_at(target, SAMPLE)) == expected[piece]
                rounds += 1
        except AssertionError as error:
            errors.append(repr(error))

    threading.Thread(target=compute, daemon=True).start()"""


def restart(machine, server, report, kills=100):
    path = random_file(machine.directory, GIB)
    with path.open("rb") as file:
        expected = [digest(piece) for piece in iter(lambda: file.read(SAMPLE), b"")]
    server.register("data", path)
    path.unlink()  # So that no second copy can be loaded.
    readers, late = [Reader(machine) for _ in range(8)], Reader(machine)
    together(readers, COMPUTE, SAMPLE=SAMPLE, expected=expected)
    late("digests(resident.open('data'))")
    before = most = server.used_memory()

    times = {"It answers": [], "A new reader has the data": [], "All eight are back": []}
    for _ in range(kills):
        server.kill()
        start = time.perf_counter()
        server = Server(machine, stderr=subprocess.DEVNULL)
        times["It answers"].append(time.perf_counter() - start)
        late("resident.open('data').close()")
        times["A new reader has the data"].append(time.perf_counter() - start)
        server.await_leases(len(readers))
        times["All eight are back"].append(time.perf_counter() - start)
        status = server.status()
        assert (status.load_count, status.devices[0].resident_bytes) == (0, GIB)
        most = max(most, machine.used_memory(server.device))

    rounds, errors = zip(*together(readers, "rounds, len(errors)"), strict=True)
    server.stop()
    rows = [
        {"from its start": what, "median ms": median(took) * 1000, "most ms": max(took) * 1000}
        for what, took in times.items()
    ]
    report.table(f"{kills} servers killed under readers that ran {sum(rounds)} kernels", rows)
    report.target("Readers that saw an error or a wrong byte", sum(errors), at_most=0)
    report.target("The growth of GPU memory, of one copy", (most - before) / GIB, at_most=0.1)
    report.target("The slowest return of service, in s", max(map(max, times.values())), at_most=1)


def killed_readers(machine, server, report, waves=25):
    path = random_file(machine.directory, GIB)
    server.register("data", path)
    server.call("Evict", name="data")
    before = server.used_memory()
    for _ in range(waves):
        readers = [Reader(machine) for _ in range(8)]
        together(readers, "from cuda_program import *; start(); held = resident.open('data')")
        together(readers, "launch(b'copy', pinned(bytes(n)), held['data'].address, n)", n=SAMPLE)
        for reader in readers:
            reader.process.kill()
        for reader in readers:
            machine.end(reader.process)
        server.await_leases(0)
        server.call("Evict", name="data")
    after = server.used_memory()
    report.table(
        f"GPU memory in use around {8 * waves} killed readers",
        [{"MiB before": before / MIB, "MiB after": after / MIB}],
    )
    report.target("MiB lost to killed readers", (after - before) / MIB, at_most=0)
