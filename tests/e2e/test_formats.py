"""Files read as their own libraries read them."""

import json
import os
import zipfile
from pathlib import Path

import gguf
import numpy
import pytest
from safetensors import deserialize
from safetensors.numpy import load_file, save_file

from arrays import DESCRIBE, DTYPES, arrays, described
from harness import MIB, RemoteError

ORDERED = [order + dtype for dtype in [*DTYPES, "c16"] for order in "<>"]
RECORD = numpy.dtype([("id", ">i4"), (("title", "é"), "f4", (2,)), ("inner", [("s", "S3")])])
WITHOUT_TENSOR_FORM = ["<U3", "S5", "M8[ns]", "m8[s]", "g", RECORD]
VECTORS = {"f": "f4", "i": "i4", "u8": "u1", "i8": "i1", "f16": "f2", "b": "u1"}


def read_gguf(path):
    """Each tensor's array, its type and shape, and the metadata."""
    file = gguf.GGUFReader(path)
    found = {
        t.name: t.data.view("V2") if t.tensor_type.name == "BF16" else t.data for t in file.tensors
    }
    kinds = {t.name: [t.tensor_type.name, t.shape.tolist()[::-1]] for t in file.tensors}
    fields = {key: f.contents() for key, f in file.fields.items() if not key.startswith("GGUF.")}
    return found, kinds, fields


def check_gguf(reader, path, parts):
    found, kinds, fields = {}, {}, {}
    for part in map(read_gguf, parts):
        found, kinds, fields = found | part[0], kinds | part[1], part[2] | fields
    expected = described(found)
    for name in (name for name, (dtype, _) in kinds.items() if dtype == "BF16"):
        expected[name][:2] = "|V2", kinds[name][1]
    assert reader(DESCRIBE, path=str(path)) == expected
    assert reader("{n: (t.dtype, t.shape) for n, t in resident.open(path).items()}") == kinds
    metadata = reader("resident.open(path).metadata")
    assert metadata.keys() == fields.keys()
    for key, value in fields.items():
        ours = metadata[key] if isinstance(value, str) else json.loads(metadata[key])
        assert ours == value or numpy.array_equal(numpy.float32(ours), value, equal_nan=True), key


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_vectors(path):
    """As FAISS and big-ann-benchmarks describe these files."""
    dtype = numpy.dtype(VECTORS[path.suffix[1:].removesuffix("bin").removesuffix("vecs")])
    first, second = numpy.fromfile(path, "<u4", 2)
    if path.suffix.endswith("bin"):
        return numpy.fromfile(path, dtype, offset=8).reshape(first, second)
    return numpy.fromfile(path, [("length", "<i4"), ("row", dtype, (first,))])["row"]


def test_safetensors_of_every_dtype_and_shape(machine, server, reader):
    path = str(machine.directory / "m.safetensors")
    save_file(arrays(DTYPES), path)
    assert reader(DESCRIBE, path=path) == described(load_file(path))


def test_safetensors_of_the_dtypes_that_numpy_lacks(machine, server, reader):
    bits = {"BF16": 16, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
    bits |= {f"F8_{kind}": 8 for kind in ("E4M3", "E5M2", "E8M0", "E4M3FNUZ", "E5M2FNUZ")}
    header, end = {}, 0
    for dtype, size in bits.items():
        header[dtype] = {"dtype": dtype, "shape": [2, 4], "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    data = len(text).to_bytes(8, "little") + text + bytes(range(end))
    found = reader(
        "{n: (t.dtype, t.shape, bytes_of(t).hex()) for n, t in resident.open(path).items()}",
        path=machine.write("m.safetensors", data),
    )
    expected = dict(deserialize(data))
    assert found == {n: [t["dtype"], t["shape"], t["data"].hex()] for n, t in expected.items()}


def test_npy_of_every_dtype_shape_and_order(machine, start_server, reader):
    start_server("--context-timeout=never")
    for index, array in enumerate(arrays([*DTYPES, ">c16", RECORD]).values()):
        path = str(machine.directory / f"{index}.npy")
        with open(path, "wb") as file:
            version = (index % 3 + 1, 0)
            numpy.lib.format.write_array(file, array.T if index // 6 % 2 else array, version)
        assert reader(DESCRIBE, path=path) == described({"data": numpy.load(path)})


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
def test_npz_of_every_dtype_shape_and_order(machine, server, reader, save):
    path = str(machine.directory / "Größe eins.NPZ")
    members = arrays([*ORDERED, *WITHOUT_TENSOR_FORM]) | arrays([">f8"], [(700, 999)])
    with open(path, "wb") as file:
        save(file, **members, **{f"Fortran/{name}": array.T for name, array in members.items()})
    with numpy.load(path) as loaded:
        assert reader(DESCRIBE, path=path) == described(loaded)
    metadata = reader("resident.open(path).metadata")
    assert metadata["<U3 (1,).dtype"] == "<U3"
    assert metadata[f"{RECORD} (1,).dtype"].startswith("[('id', '>i4'), (('title', ")


def test_npz_with_zip64_and_other_members(machine, server, reader, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
    path, expected = str(machine.directory / "a.npz"), arrays(["f4"])
    numpy.savez(path, **expected)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "abc")
        archive.writestr("__MACOSX/._a.npy", "twin")
        archive.mkdir("directory")
    expected["notes.txt"] = numpy.frombuffer(b"abc", "u1")
    assert reader(DESCRIBE, path=path) == described(expected)

    numpy.savez(path, fine=[1], labels=numpy.array([None]))
    with pytest.raises(RemoteError, match=r"SOURCE_UNSUPPORTED.*labels\.npy.*pickled"):
        reader(DESCRIBE)


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_gguf_of_every_type(machine, server, reader, order):
    path = machine.directory / "m.gguf"
    writer = gguf.GGUFWriter(path, "llama", endianess=order)
    writer.add_custom_alignment(64)
    for bits in (8, 16, 32, 64):
        getattr(writer, f"add_uint{bits}")(f"u{bits}", 2**bits - 1)
        getattr(writer, f"add_int{bits}")(f"i{bits}", -(2 ** (bits - 1)))
    writer.add_float32("f32", 1e-5)
    writer.add_float64("f64", 0.1 + 0.2)
    writer.add_bool("bool", True)
    writer.add_string("text", 'a "line"\n\0ü')
    writer.add_array("words", ['"', "\\", "\n", "▁the"])
    writer.add_array("floats", [1.0, float("-inf"), float("nan")])
    for name, array in arrays(
        ["f2", "f4", "f8", "i1", "i2", "i4", "i8"], [(0,), (1,), (2, 3, 4, 5)]
    ).items():
        writer.add_tensor(name, array)
    random = numpy.random.default_rng(0)
    for kind, (block, size) in gguf.GGML_QUANT_SIZES.items():
        if order.name == "LITTLE" and (block > 1 or kind.name == "BF16") and kind.name != "Q8_1":
            data = random.integers(0, 256, (2, 3, 2 * size), "u1")
            writer.add_tensor(kind.name, data, raw_dtype=kind)
    finish(writer)
    check_gguf(reader, path, [path])


@pytest.mark.nosan
def test_split_gguf_with_a_large_vocabulary(machine, server, reader):
    writer = gguf.GGUFWriter(
        machine.directory / "m.gguf", "llama", split_max_tensors=2, small_first_shard=True
    )
    writer.add_array("tokens", [f"{'▁' * 400}{number}" for number in range(5000)])
    writer.add_string("z", "last")
    for name, array in arrays(["f4"], [(1,), (2,), (3,)]).items():
        writer.add_tensor(name, array)
    finish(writer)
    parts = sorted(machine.directory.glob("*.gguf"))
    assert len(parts) == 3
    for path in (parts[2], machine.directory):
        check_gguf(reader, path, parts)
    assert server.status().load_count == 1

    server.register("m", parts[0])
    shown = json.loads(machine.run("resident", "show", "m", "--json").stdout)["metadata"]
    assert shown == reader("resident.open('m').metadata")
    assert len(shown["tokens"].encode()) > 5 * MIB


@pytest.mark.backends("host")
def test_a_quantised_tensor_is_its_rows_of_bytes_in_dlpack_too(machine, server, reader):
    writer = gguf.GGUFWriter(machine.directory / "m.gguf", "llama")
    blocks = gguf.quantize(
        numpy.arange(192, dtype="f4").reshape(3, 64), gguf.GGMLQuantizationType.Q8_0
    )
    writer.add_tensor("w", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    finish(writer)
    reader("import numpy; w = resident.open('m.gguf')['w']")
    views = "numpy.from_dlpack(w).tolist(), w.numpy().tolist()"
    assert reader(views) == [blocks.tolist()] * 2


def test_vector_files_of_every_type(machine, start_server, reader):
    start_server("--context-timeout=never")
    for prefix, dtype in VECTORS.items():
        for number, rows in enumerate(arrays([dtype], [(1, 1), (7, 3), (3000, 961)]).values()):
            lengths = numpy.full((len(rows), 1), rows.shape[1], "<i4")
            files = {
                "bin": numpy.array(rows.shape, "<u4").tobytes() + rows.tobytes(),
                "vecs": numpy.hstack([lengths.view("u1"), rows.view("u1")]).tobytes(),
            }
            for family in ["bin"] * (prefix != "b") + ["vecs"] * (len(prefix) == 1):
                path = machine.write(f"{number}.{prefix}{family}", files[family])
                assert reader(DESCRIBE, path=path) == described({"data": rows})

    ids, distances = arrays(["i4", "f4"], [(2, 3)]).values()
    truth = numpy.array([2, 3], "<u4").tobytes() + ids.tobytes() + distances.tobytes()
    path = machine.write("truth.ibin", truth)
    assert reader(DESCRIBE, path=path) == described({"data": ids, "distances": distances})


def test_raw_bytes_take_a_dtype_a_shape_and_an_offset(machine, start_server, reader):
    table = numpy.arange(24, dtype="f4")
    machine.write("t.bin", b"header" + table.tobytes())
    config = "datasets: {declared: {source: t.bin, dtype: F32, shape: [-1, 4], offset: 6}}"
    server = start_server(f"--config={machine.write('config.yaml', config.encode())}")
    machine.run(
        "resident", "register", "typed", "t.bin", "--dtype=float32", "--shape", "-1,4", "--offset=6"
    )
    reader("resident.prefetch('t.bin', dtype='float32', shape=(4, 6), offset=6)")
    shapes = reader("""
        import numpy
        given = [(numpy.float32, (4, 6)), (numpy.dtype("i2"), -1), (None, [2, 2])]
        opened = [resident.open("t.bin", dtype=d, shape=s, offset=6) for d, s in given]
        [data["data"].shape for data in [*opened, resident.open("t.bin")]]""")
    assert shapes == [[4, 6], [48], [2, 2], [102]]
    assert reader(DESCRIBE, path="declared") == described({"data": table.reshape(6, 4)})
    with pytest.raises(RemoteError, match=r"ValueError.*is for a file"):
        reader("resident.open('typed', dtype='F16')")

    server.stop()
    server = start_server()
    assert reader(DESCRIBE, path="typed") == described({"data": table.reshape(6, 4)})
    assert server.call("GetDataset", name="typed").dataset.source.raw.shape == [-1, 4]


@pytest.mark.backends("host")
def test_a_file_of_another_library_is_raw_bytes_with_a_warning(machine, server, reader):
    warned = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter('always')
            assert resident.open(source, **options).nbytes == 4
        [f'{each.category.__name__}: {each.message}' for each in caught]"""
    formats = {"a.parquet": "Parquet", "a.ARROW": "Arrow", "a.h5": "HDF5", "a.onnx": "ONNX"}
    for name, recipe in (formats | {"a.faiss": "FAISS"}).items():
        path = machine.write(name, b"data")
        assert f"{recipe} recipe" in machine.run("resident", "register", "x.h5", path).stderr
        (warning,) = reader(warned, source=path, options={})
        assert warning.startswith("RawBytesWarning")
        assert f"{recipe} recipe" in warning
    assert not machine.run("resident", "register", "y", path, "--format=raw").stderr
    for source, options in [(path, {"format": "raw"}), (path, {"dtype": "U8"}), ("x.h5", {})]:
        assert reader(warned, source=source, options=options) == []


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

    machine.write("refs/main", b"main\n")
    for path in ("./", "snapshots/main/", "snapshots/main/model.safetensors.index.json"):
        assert reader(DESCRIBE, path=path) == described(tensors)
    assert server.status().load_count == 1


def test_files_that_other_projects_wrote(start_server, reader):
    samples = Path(os.environ.get("RESIDENT_SAMPLES", "/nonexistent"))
    if not samples.is_dir():
        pytest.skip("RESIDENT_SAMPLES names no directory of sample files")
    start_server("--context-timeout=never")
    paths = [path for path in samples.rglob("*.*") if path.suffix != ".md"]
    assert paths
    libraries = {
        ".npy": lambda path: {"data": numpy.load(path)},
        ".npz": numpy.load,
        ".safetensors": load_file,
    }
    for path in paths:
        if path.suffix == ".gguf":
            stem, split, _ = path.name.partition("-0000")
            with pytest.MonkeyPatch.context() as patch:  # It refuses a key that is only repeated.
                patch.setattr(gguf.GGUFReader, "_push_field", push_field_again)
                check_gguf(
                    reader, path, sorted(path.parent.glob(f"{stem}-0*")) if split else [path]
                )
            continue
        try:
            expected = libraries.get(path.suffix, lambda path: {"data": read_vectors(path)})(path)
        except ValueError:
            with pytest.raises(RemoteError, match=r"SOURCE_UNSUPPORTED.*pickled"):
                reader(DESCRIBE, path=str(path))
        else:
            assert reader(DESCRIBE, path=str(path)) == described(expected), path


def push_field_again(self, field, skip_sum=False):
    self.fields[field.name] = field
    return 0 if skip_sum else sum(int(part.nbytes) for part in field.parts)
