"""A small model and its fine-tunes, as bytes. A variant of a tensor has other bytes."""

import functools
import hashlib
import random

import numpy
import safetensors.numpy

SIZE = 2 << 20
COUNT = 8
WHOLE = COUNT * SIZE


@functools.cache
def _bytes(number, variant):
    """The variants below zero differ from the base only in one byte, which no sample has."""
    data = bytearray(random.Random(f"{number} {max(variant, 0)}").randbytes(SIZE))
    data[-1] ^= max(-variant, 0)
    return numpy.frombuffer(bytes(data), "u1")


def model(prefix="w", **variants):
    """Such as model(w7=1), which differs from the base in its last tensor."""
    names = (f"{prefix}{number}" for number in range(COUNT))
    return {name: _bytes(number, variants.get(name, 0)) for number, name in enumerate(names)}


def saved(tensors):
    return safetensors.numpy.save(tensors)


def digests_of(tensors):
    return {name: hashlib.sha256(array).hexdigest() for name, array in tensors.items()}


def joined(tensors):
    return b"".join(array.tobytes() for array in tensors.values())
