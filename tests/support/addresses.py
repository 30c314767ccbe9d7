"""Tells shared tensors from private ones without asking Resident."""

import torch


def is_shared(tensor):
    address = tensor.data_ptr()
    if tensor.is_cuda:
        blocks = torch.cuda.memory_snapshot()
        return not any(0 <= address - block["address"] < block["total_size"] for block in blocks)
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "memfd:resident" in line]
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)
