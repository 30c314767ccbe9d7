"""Four workers multiply one matrix by their own vectors, first with private copies, then shared."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy

HOME = Path(__file__).absolute().parents[1]
WORKERS = 4
COLUMNS = 4096
MIB = 1 << 20


class Round(NamedTuple):
    seconds: float
    memory: int
    checksums: list[int]


def resident(*arguments: str | Path) -> str:
    result = subprocess.run(
        [HOME / "bin/resident", *arguments], stdout=subprocess.PIPE, check=False
    )
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout.decode()


def first_device() -> dict[str, Any]:
    """The GPU, or else the host, once the server is at rest."""
    while (device := json.loads(resident("ls", "--json"))["devices"][0])["has_context"]:
        time.sleep(0.01)
    return dict(device)


def used_memory(gpu: bool, workers: list[subprocess.Popen[str]]) -> int:
    """As the driver counts it, or on the host as the kernel divides it among the workers."""
    if gpu:
        device = first_device()
        return int(device["total_bytes"] - device["free_bytes"])
    rollups = (Path(f"/proc/{worker.pid}/smaps_rollup").read_text() for worker in workers)
    return sum(int(rollup.split("Pss:")[1].split()[0]) << 10 for rollup in rollups)


def ask(worker: subprocess.Popen[str], line: str = "") -> list[str]:
    assert worker.stdin
    assert worker.stdout
    print(line, end="", file=worker.stdin, flush=True)
    return worker.stdout.readline().split() or sys.exit("A worker has failed.")


def run_workers(path: Path, gpu: bool, shared: bool) -> Round:
    mode = ["shared" if shared else "private", "gpu" if gpu else "host"]
    with ExitStack() as running:
        workers = [
            running.enter_context(
                subprocess.Popen(
                    [HOME / "examples/demo_worker", *mode, path, str(number)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for number in range(WORKERS)
        ]
        for worker in workers:
            ask(worker)
        before = used_memory(gpu, workers)
        if shared:
            start = time.perf_counter()
            resident("register", "demo", path, "--format=raw")
            print(f"The server loaded it once, in {time.perf_counter() - start:.2f} s.")
        answers = [ask(worker, "\n") for worker in workers]
        memory = used_memory(gpu, workers) - before
    seconds = statistics.median(float(answer[0]) for answer in answers)
    return Round(seconds, memory, [int(answer[1]) for answer in answers])


def expected_checksums(path: Path) -> list[int]:
    """What demo_worker.cu computes."""
    vectors = (numpy.arange(COLUMNS)[:, None] + numpy.arange(WORKERS)) % 251.0
    sums = numpy.zeros(WORKERS, numpy.uint64)
    with path.open("rb") as file:
        while block := file.read(1024 * COLUMNS):
            first_row = (file.tell() - len(block)) // COLUMNS
            rows = numpy.frombuffer(block + bytes(-len(block) % COLUMNS), "u1").reshape(-1, COLUMNS)
            numbers = numpy.arange(1, len(rows) + 1, dtype=numpy.uint64) + first_row
            sums += numbers @ (rows @ vectors).astype(numpy.uint64)
    return [int(total) for total in sums]


def compare(path: Path) -> None:
    device = first_device()
    gpu = device["id"] != "host"
    print(f"Using {device['model']}." if gpu else "There is no GPU, so this uses the host backend.")
    print(f"{WORKERS} workers each need {path.name} ({path.stat().st_size / MIB:,.1f} MiB).")
    rounds = {
        "private copies": run_workers(path, gpu, shared=False),
        "with Resident": run_workers(path, gpu, shared=True),
    }

    print(f"\n{'':16}{'memory, in all':>16}{'start-up, each':>18}")
    for name, (seconds, memory, _) in rounds.items():
        print(f"{name:16}{memory / MIB:>12,.0f} MiB{seconds * 1000:>15,.2f} ms")
    expected = expected_checksums(path)
    if any(result.checksums != expected for result in rounds.values()):
        sys.exit(f"Wrong results: expected {expected}, got {rounds}.")
    print(f"\nAll {2 * WORKERS} results are right.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="any file, whose bytes are the matrix")
    parser.add_argument("--mib", type=int, default=256, help="the size of a generated matrix")
    arguments = parser.parse_args()
    if arguments.file and not (arguments.file.is_file() and arguments.file.stat().st_size):
        parser.error(f"{arguments.file} is not a file with something in it")
    if arguments.mib < 1:
        parser.error("--mib must be at least 1")

    with tempfile.TemporaryDirectory(prefix="resident-demo-", dir="/tmp") as directory:
        path = arguments.file or Path(directory, "matrix")
        if not arguments.file:
            path.write_bytes(numpy.random.default_rng(0).bytes(arguments.mib * MIB))
        os.environ["RESIDENT_SOCKET"] = f"{directory}/socket"
        # One GPU, the same for the server and the workers.
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[
            0
        ]
        flags = ["--detach", "--context-timeout=0", "--exit-timeout=10m"]
        subprocess.run([HOME / "bin/residentd", *flags], check=True)
        try:
            compare(path.absolute())
        finally:
            resident("stop")


if __name__ == "__main__":
    main()
