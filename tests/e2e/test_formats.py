"""Files read as their own libraries read them."""

import hashlib
import json
import os
from pathlib import Path

import numpy
import pytest
from safetensors.numpy import load_file, save_file

from harness import RemoteError

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
SHAPES = [(), (0,), (3, 0, 2), (1,), (5, 7), (2, 3, 4)]

# Copies each tensor's bytes to the host, and lays them out by the tensor's own description.
DESCRIBE = """
import numpy
def describe(tensor):
    interface = getattr(tensor, "__cuda_array_interface__", None) or tensor.__array_interface__
    strides = interface["strides"] if tensor.nbytes else None
    array = numpy.ndarray(tensor.shape, interface["typestr"], bytes_of(tensor), strides=strides)
    return array.dtype.str, array.shape, digest(array.tobytes())
{name: describe(tensor) for name, tensor in resident.open(path).items()}
"""


def described(arrays):
    return {
        name: [array.dtype.str, list(array.shape), hashlib.sha256(array.tobytes()).hexdigest()]
        for name, array in arrays.items()
    }


def arrays(dtypes):
    random = numpy.random.default_rng(0)
    return {
        f"{dtype} {shape}": random.integers(0, 100, shape).astype(dtype)
        for dtype in dtypes
        for shape in SHAPES
    }


def test_safetensors_of_every_dtype_and_shape(machine, server, reader):
    path = str(machine.directory / "m.safetensors")
    save_file(arrays(DTYPES), path)
    assert reader(DESCRIBE, path=path) == described(load_file(path))


def test_npy_of_every_dtype_shape_and_order(machine, start_server, reader):
    start_server("--context-timeout=never")
    for index, array in enumerate(arrays([*DTYPES, "c16"]).values()):
        path = str(machine.directory / f"{index}.npy")
        numpy.save(path, array.T if index // len(SHAPES) % 2 else array)
        assert reader(DESCRIBE, path=path) == described({"data": numpy.load(path)})


def test_shards_in_a_hub_cache(machine, server, reader):
    tensors = arrays(["f4", "u1"])
    snapshot = machine.directory / "snapshots/main"
    snapshot.mkdir(parents=True)
    index = {name: f"model-0000{i % 3 + 1}-of-00003.safetensors" for i, name in enumerate(tensors)}
    for number, shard in enumerate(set(index.values())):
        blob = machine.directory / f"blob{number}"
        save_file({name: tensors[name] for name in index if index[name] == shard}, blob)
        (snapshot / shard).symlink_to(blob)
    # As an editor on Windows would save it.
    text = json.dumps({"metadata": {}, "weight_map": index}, indent=2).replace("\n", "\r\n")
    (snapshot / "model.safetensors.index.json").write_text(text, encoding="utf-8-sig")

    for path in ("snapshots/main/", "snapshots/main/model.safetensors.index.json"):
        assert reader(DESCRIBE, path=path) == described(tensors)
    assert server.status().load_count == 1


def test_files_that_other_projects_wrote(start_server, reader):
    samples = Path(os.environ.get("RESIDENT_SAMPLES", "/nonexistent"))
    if not samples.is_dir():
        pytest.skip("RESIDENT_SAMPLES names no directory of npy and safetensors files")
    start_server("--context-timeout=never")
    paths = [*samples.rglob("*.safetensors"), *samples.rglob("*.npy")]
    assert paths
    for path in map(str, paths):
        try:
            expected = {"data": numpy.load(path)} if path.endswith(".npy") else load_file(path)
        except ValueError:  # A pickle.
            expected = {"data": numpy.array([None])}
        if all(array.dtype.kind in "biufc" and array.dtype.isnative for array in expected.values()):
            assert reader(DESCRIBE, path=path) == described(expected)
        else:
            with pytest.raises(RemoteError, match="SOURCE_UNSUPPORTED"):
                reader(DESCRIBE, path=path)
