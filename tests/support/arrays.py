"""Arrays to write to files, and a way to compare what a reader gets with what a library reads."""

import hashlib

import numpy

# For a Reader. It copies each tensor's bytes to the host, and lays them out by the tensor's own
# description.
DESCRIBE = """
import numpy
def describe(tensor):
    interface = tensor._interface()
    strides = interface["strides"] if tensor.nbytes else None
    array = numpy.ndarray(interface["shape"], interface["typestr"], bytes_of(tensor), 0, strides)
    return array.dtype.str, array.shape, digest(array.tobytes())
{name: describe(tensor) for name, tensor in resident.open(path).items()}
"""

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
SHAPES = [(), (0,), (3, 0, 2), (1,), (5, 7), (2, 3, 4)]


def described(arrays):
    """What DESCRIBE should give: numbers are little-endian, and other items are their bytes."""
    found = {}
    for name, given in arrays.items():
        if given.dtype.kind in "biufc" and given.dtype.char not in "gG":
            array = given.astype(given.dtype.newbyteorder("<"))
        else:
            array = numpy.frombuffer(given.tobytes(), "u1").reshape(*given.shape, given.itemsize)
        digest = hashlib.sha256(array.tobytes()).hexdigest()
        found[name] = [array.dtype.str, list(array.shape), digest]
    return found


def arrays(dtypes, shapes=SHAPES):
    random = numpy.random.default_rng(0)
    return {
        f"{dtype} {shape}": random.integers(0, 100, shape).astype(dtype)
        for dtype in dtypes
        for shape in shapes
    }
