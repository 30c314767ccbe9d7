"""Acquiring, and what the server costs."""

import os
import time
from collections import defaultdict
from statistics import median

from harness import HOME, MIB, Lifeline, Reader, pb, together, wait_until
from workload import GIB, alternating, checkpoint, cpu_seconds, random_file


def acquire(machine, server, report):
    rows = []
    for size in (256 * MIB, 512 * MIB, GIB):
        path = random_file(machine.directory, size)
        server.register("data", path)
        with Lifeline(machine.socket) as lifeline:
            (segment,) = server.call("Acquire", name="data", lifeline=lifeline.id).segments
            descriptor = lifeline.redeem(segment.handle)
        times = defaultdict(list)
        for trials in (31 if size == GIB else 11, 0, 0, 0, 0):
            command = HOME / "tests/bin/time_acquire", "data", path, trials, descriptor
            output = machine.run(*command, pass_fds=[descriptor]).stdout
            for label, seconds in map(str.split, output.splitlines()):
                times[label].append(float(seconds) * 1000)
        os.close(descriptor)
        labels = "copy", "driver", "exchange", "paired", "repeated", "first"
        rows.append({"MiB": str(size // MIB)} | {label: median(times[label]) for label in labels})
    report.table("Attaching a resident dataset, in ms", rows)
    ratio = rows[-1]["paired"] / rows[-1]["driver"]
    report.target("A GiB after a pause, of the driver's own time", ratio, at_most=1.5)


def views(machine, server, report):
    path = checkpoint(machine.directory, GIB, 256)
    server.register("data", path)
    sender, receiver = Reader(machine), Reader(machine)
    together(
        [sender, receiver],
        """
        import time, torch, torch.multiprocessing, resident.torch
        from multiprocessing.reduction import ForkingPickler
        torch.ones(1, device="cuda")
        def timed(get):
            start = time.perf_counter()
            tensors = get()
            seconds = time.perf_counter() - start
            assert len(tensors) == 256 and all(tensor.is_cuda for tensor in tensors.values())
            return seconds""",
    )
    sender("import safetensors.torch; own = safetensors.torch.load_file(path, 0)", path=str(path))

    def receive():
        exporting, sent = sender(
            """
            start = time.perf_counter()
            message = ForkingPickler.dumps(own)
            time.perf_counter() - start, bytes(message).hex()"""
        )
        code = "message = bytes.fromhex(sent); timed(lambda: ForkingPickler.loads(message))"
        return exporting, receiver(code, sent=sent)

    found = alternating(
        21, theirs=receive, ours=lambda: receiver("timed(lambda: resident.open('data').torch())")
    )
    ours = median(found["ours"])
    times = {
        "Resident, with the server's work": ours,
        "torch.multiprocessing, with the sender's work": median(map(sum, found["theirs"])),
        "torch.multiprocessing, the receiver's alone": median(pair[1] for pair in found["theirs"]),
    }
    rows = [{"way": way, "ms": took * 1000, "ratio": ours / took} for way, took in times.items()]
    report.table("Torch views of 256 tensors", rows)
    for row in rows[1:]:
        report.target(f"The time to 256 views, of {row['way']}", row["ratio"], at_most=0.2)


def idle(machine, server, report):
    server.register("data", random_file(machine.directory, GIB))
    Reader(machine)("data = resident.open('data')")
    watch = server.stub.Watch(pb.WatchRequest(name="data"))
    next(watch)
    server.used_memory()  # Waits until the server is at rest.
    before, seconds = cpu_seconds(server.process), 10
    time.sleep(seconds)
    used = cpu_seconds(server.process) - before
    watch.cancel()
    report.table(
        "An idle server with a reader and a Watch", [{"s": seconds, "CPU ms": used * 1000}]
    )
    report.target("An idle server's share of one core", used / seconds, at_most=0.001)


def footprint(machine, server):
    server.register("data", random_file(machine.directory, GIB))
    at_rest = server.used_memory()

    delays = []
    for _ in range(9):
        reader = Reader(machine)
        reader("view = resident.open('data').torch()['data']; view[:9].sum().item()")
        start = time.perf_counter()
        reader.process.kill()
        wait_until(
            lambda: not server.call("GetDataset", name="data").dataset.replicas[0].lease_count,
            pause=0,
        )
        delays.append((time.perf_counter() - start) * 1000)
        reader.process.wait()
    print(
        f"From a torch reader's SIGKILL to its lease's end: "
        f"median {median(delays):.1f} ms, most {max(delays):.1f} ms"
    )

    server.stop()
    beyond = at_rest - machine.used_memory(server.device) - GIB
    print(f"GPU memory at rest, beyond 1 GiB of data: {beyond / MIB:.1f} MiB")
