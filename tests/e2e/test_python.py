"""`import resident`."""

import os
import pty

import numpy
import pytest

from harness import Reader, RemoteError

ARRAY = numpy.arange(6, dtype="f4").reshape(2, 3).T


@pytest.fixture
def table(machine, server, reader):
    numpy.save(machine.directory / "table.npy", ARRAY)
    reader("import numpy, pathlib; data = resident.open('table.npy', device='cpu')")


def test_importing_loads_no_driver_framework_or_thread(machine):
    code = """
import os, sys, resident
assert "libcuda" not in open("/proc/self/maps").read()
assert not {"numpy", "torch", "grpc", "google"} & set(sys.modules)
assert len(os.listdir("/proc/self/task")) == 1
print(resident.__version__)"""
    assert machine.run("python3", "-c", code).stdout == machine.run("resident", "--version").stdout


def test_a_dataset_is_a_mapping_of_tensors(table, reader):
    assert reader("list(data), len(data), 'data' in data, 'x' in data") == [
        ["data"],
        1,
        True,
        False,
    ]
    assert reader("t = data['data']; t.dtype, t.shape, t.strides, t.nbytes") == [
        "F32",
        [3, 2],
        [1, 3],
        24,
    ]
    assert reader("repr(t)") == "<resident.Tensor 'data': F32[3, 2] on cpu>"
    assert reader("repr(data)").endswith("version 1: 1 tensor, 24 bytes on cpu>")


@pytest.mark.parametrize(
    "view",
    ["data.numpy()['data']", "numpy.asarray(data['data'])", "numpy.from_dlpack(data['data'])"],
)
def test_a_view_is_read_only_shares_memory_and_keeps_the_lease(server, table, reader, view):
    reader(f"with data: address, view = data['data'].address, {view}")
    assert reader("view.ctypes.data == address, view.flags.writeable") == [True, False]
    with pytest.raises(RemoteError, match=r"ValueError.*is closed"):
        reader("data['data']")
    assert server.status().lease_count == 1
    assert reader("view.tolist()") == ARRAY.tolist()
    reader("del view")
    assert server.status().lease_count == 0


def test_a_capsule_that_nobody_takes_lets_go(server, table, reader):
    reader(
        "capsules = [data['data'].__dlpack__(max_version=v) for v in (None, (1, 0))]; data.close()"
    )
    assert server.status().lease_count == 1
    reader("del capsules")
    assert server.status().lease_count == 0


def test_dtypes_of_less_than_a_byte_come_packed(machine, table, reader):
    header = b'{"w":{"dtype":"F4","shape":[2,3],"data_offsets":[0,3]}}'
    machine.write("f4.safetensors", len(header).to_bytes(8, "little") + header + b"\1\2\3")
    reader("w = resident.open('f4.safetensors', device='cpu')['w']")
    assert reader("w.shape, w.numpy().tolist(), numpy.from_dlpack(w).tolist()") == [
        [2, 3],
        [1, 2, 3],
        [1, 2, 3],
    ]


def test_names_and_files(machine, server, reader):
    server.register("a", machine.write("elsewhere/a", b"named"))
    assert reader("resident.open('a').nbytes") == 5
    machine.write("a", b"local file")
    with pytest.raises(RemoteError, match=r'ValueError NAME_AMBIGUOUS.*elsewhere/a.*"\./a"'):
        reader("resident.open('a')")
    assert reader("resident.open('./a').nbytes") == 10
    assert reader("import pathlib; resident.open(pathlib.Path('a')).nbytes") == 10
    assert reader("os.environ['HOME'] = os.getcwd(); resident.open('~/a').nbytes") == 10
    assert reader("os.chdir('elsewhere'); resident.open('a').name") == "a"


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("resident.open('nope')", "FileNotFoundError DATASET_NOT_FOUND.*no such file"),
        ("resident.open(data.name, format='raw')", "ValueError.*is for a file"),
        ("resident.prefetch('./nope')", "FileNotFoundError SOURCE_NOT_FOUND"),
        ("resident.prefetch('./a\\0b')", "ValueError INVALID_ARGUMENT"),
        ("resident.prefetch('--help')", "FileNotFoundError DATASET_NOT_FOUND"),
        ("resident.remove('nope')", "FileNotFoundError"),
        ("resident.open('./nope')", "FileNotFoundError SOURCE_NOT_FOUND"),
        ("resident.open('')", "ValueError"),
        ("resident.open('table.npy', format='safetensors')", "ValueError SOURCE_MALFORMED"),
        ("resident.open('table.npy', format='csv')", "ValueError.*one of"),
        ("resident.open('table.npy', version=9)", "LookupError VERSION_NOT_FOUND"),
        ("resident.open('table.npy', timeout=-1)", "ValueError"),
        ("resident.open('table.npy', version=2**64 + 1)", "OverflowError.*version is out of range"),
        ("resident.open('table.npy', version=1.5)", "TypeError.*version must be an integer"),
        ("resident.open('table.npy\\0')", "ValueError.*source has an embedded null"),
        ("resident.remove('table\\0')", "ValueError.*name has an embedded null"),
        ("resident.remove(b'table')", "TypeError.*name must be a str"),
        ("data['nope']", "KeyError"),
        ("data.cupy()", "TypeError.*host memory"),
        ("data['data'].__dlpack__(copy=True)", "BufferError"),
    ],
)
@pytest.mark.nosan
def test_errors_are_built_in_exceptions(table, reader, code, error):
    with pytest.raises(RemoteError, match=error):
        reader(code)


def test_numpy_integers_and_huge_timeouts_are_accepted(table, reader):
    options = "device='cpu', version=numpy.int64(1), timeout=1e30"
    assert reader(f"resident.open(data.name, {options}).nbytes") == ARRAY.nbytes


def test_printed_lines_escape_invisible_characters_and_keep_joiners(reader):
    reader("from resident._text import printable_line")
    emoji = "\U0001f469\u200d\U0001f4bb"
    text = f"a\n\u202e\u3164\udcff{emoji}"
    assert reader(f"printable_line({text!a})") == rf"a \xe2\x80\xae\xe3\x85\xa4\udcff{emoji}"


@pytest.mark.backends("stand-in", "gpu")
def test_numpy_is_told_to_ask_for_the_cpu(table, reader):
    with pytest.raises(RemoteError, match=r'TypeError.*device="cpu"'):
        reader("numpy.asarray(resident.open('table.npy')['data'])")


def test_after_a_prefetch_forked_workers_can_use_the_gpu(machine, server, make_blob, reader):
    blob = make_blob("blob.bin")
    assert not reader("resident.prefetch('blob.bin'); 'libcuda' in open('/proc/self/maps').read()")
    assert (server.status().load_count, server.status().lease_count) == (1, 0)
    child = """
        if os.fork() == 0:
            os._exit(digests(resident.open("blob.bin")) != expected)
        os.wait()[1]"""
    assert reader(child, expected=blob.digests) == 0
    assert server.status().load_count == 1


@pytest.mark.backends("stand-in")
def test_a_long_load_shows_a_bar_on_a_terminal(machine, server, make_blob):
    make_blob("blob.bin")
    terminal, theirs = pty.openpty()
    reader = Reader(machine, stderr=theirs)
    with machine.fault(server.process, "cuMemcpyHtoDAsync", "hang"):
        reader.send("resident.open('blob.bin').version")
        assert b"Loading 'blob.bin' [" in os.read(terminal, 1000)
    assert reader.receive() == 1
    for descriptor in (terminal, theirs):
        os.close(descriptor)
