"""Four torch workers with one copy of a file: python3 workers.py model.safetensors"""

import multiprocessing
import os
import sys

import resident


def work(path: str) -> str:
    with resident.open(path) as data:
        name, tensor = next(iter(data.torch().items()))
        mean = tensor.double().mean().item()
        return f"process {os.getpid()}: {name} on {tensor.device} has mean {mean:.4f}"


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(4, maxtasksperchild=1) as pool:
        print(*pool.map(work, [sys.argv[1]] * 4), sep="\n")
