"""A failure names its cause and remedy, leaves nothing behind and disturbs no reader."""

import io
import os
import resource
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import handles_pb2
import numpy
import pytest
import residency_pb2 as pb

from harness import MIB, PATIENCE, RemoteError, wait_until

stand_in = pytest.mark.backends("stand-in")


def test_bad_sources_change_nothing(machine, server, blob, reader):
    reader("data = resident.open('blob')")
    array = io.BytesIO()
    numpy.save(array, numpy.arange(100))
    os.mkfifo(machine.directory / "fifo")
    os.symlink("nowhere", machine.directory / "dangling")
    cases = {
        "/no/such/file": "NOT_FOUND SOURCE_NOT_FOUND.*/no/such/file.*Check the path",
        machine.directory / "dangling": "SOURCE_NOT_FOUND",
        os.path.dirname(
            machine.write("folder/a.txt", b"")
        ): "SOURCE_NOT_FOUND.*no model.safetensors",
        machine.directory / "fifo": "SOURCE_UNSUPPORTED.*not a regular file",
        "ftp://localhost/m.npy": "SOURCE_UNSUPPORTED.*ftp",
        "/dev//fd/3": "SOURCE_UNSUPPORTED.*server's own",
        "relative.npy": "INVALID_ARGUMENT.*absolute",
        machine.write("empty", b""): "SOURCE_MALFORMED.*empty",
        machine.write("cut.npy", array.getvalue()[:-1]): "SOURCE_MALFORMED.*truncated.*927.*928",
        machine.write("wrong.safetensors", b"other data" * 9): "SOURCE_MALFORMED.*not in the safe",
        "/" + "é\n" * 3000: r"SOURCE_UNREADABLE.*é\\x0a",
    }
    for path, expected in cases.items():
        for name in ("blob", "new"):
            with pytest.raises(RemoteError, match=expected):
                server.register(name, path)
    assert server.names() == ["blob"]
    assert server.call("GetDataset", name="blob").dataset.version == 1
    assert reader("digests(data)") == blob.digests


@pytest.mark.parametrize("method", ["Acquire", "GetDataset", "ListTensors", "Evict", "Unregister"])
def test_an_unknown_name(server, method):
    with pytest.raises(RemoteError, match=r'NOT_FOUND DATASET_NOT_FOUND.*"nope".*resident ls'):
        server.call(method, name="nope")


def test_malformed_requests(server, blob):
    for fields in (
        {},
        {"name": "blob", "source": {"path": blob.path}},
        {"name": "blob", "handle_kind": 99},
        {"name": "blob", "request_id": "x" * 129},
        {"source": {"path": blob.path, "format": 99}},
    ):
        with pytest.raises(RemoteError, match="INVALID_ARGUMENT INVALID_ARGUMENT"):
            server.call("Acquire", **fields)


@pytest.mark.whole_gpu
def test_a_dataset_larger_than_the_device(machine, server, blob, reader):
    reader("data = resident.open('blob')")
    memory = server.used_memory()
    huge = machine.write("huge", b"")
    os.truncate(huge, server.status().devices[0].total_bytes + 1024 * MIB)
    # As cuda-ipc it is one allocation, which a GPU refuses without first being filled.
    held = r'Held: "blob" \(9.0 MiB, 1 reader: "python.*", pid \d+\)'
    with pytest.raises(RemoteError, match=f"RESOURCE_EXHAUSTED OUT_OF_MEMORY.*are free.*{held}"):
        server.register("huge", huge, handle_kind=pb.HANDLE_KIND_CUDA_IPC if machine.has_gpu else 0)
    assert server.names() == ["blob"]
    assert server.used_memory() <= memory
    assert reader("digests(data)") == blob.digests


@pytest.mark.backends("stand-in", "gpu")
@pytest.mark.parametrize("size", [100 * MIB, 400 * MIB], ids=["no context", "no data"])
@pytest.mark.whole_gpu
def test_a_gpu_that_another_process_has_filled(machine, server, reader, size):
    reader("cuda_driver.use_device(0)")
    reader("cuda_driver.allocate(size)", size=server.status().devices[0].free_bytes - 200 * MIB)
    memory = server.used_memory()
    path = machine.write("file", b"")
    os.truncate(path, size)
    with pytest.raises(RemoteError, match=r"OUT_OF_MEMORY.*CUDA context.*are free.*Free some"):
        server.register("file", path)
    assert server.names() == []
    assert server.used_memory() <= memory + 16 * MIB


def test_a_load_during_a_save_is_refused(machine, server, reader):
    path = machine.write("saving", bytes(32 * MIB))
    reader.send(
        """
        with open(path, 'r+b', 0) as file:
            while True:
                file.seek(0)
                file.write(os.urandom(8))""",
        path=path,
    )

    def is_refused():
        try:
            server.register("saving", path)
        except RemoteError as error:
            return "SOURCE_CHANGED" in str(error) and "completely written" in str(error)
        server.call("Unregister", name="saving")  # It was still for as long as the load took.
        return False

    wait_until(is_refused)
    assert server.names() == []
    assert server.status().devices[0].resident_bytes == 0


@stand_in
@pytest.mark.parametrize(
    "function",
    [
        "cuMemCreate",
        "cuMemExportToShareableHandle",
        "cuDevicePrimaryCtxRetain",
        "cuMemMap",
        "cuMemSetAccess",
        "cuMemHostAlloc",
        "cuStreamCreate",
        "cuMemcpyHtoDAsync",
        "cuEventCreate",
        "cuEventRecord",
        "cuEventQuery",
        "cuStreamSynchronize",
        "cuMemAlloc",
        "cuIpcGetMemHandle",
    ],
)
def test_a_driver_failure_during_a_load_leaves_nothing(machine, server, make_blob, function):
    blob = make_blob("blob.bin")
    kind = pb.HANDLE_KIND_CUDA_IPC if function in ("cuMemAlloc", "cuIpcGetMemHandle") else 0
    with (
        machine.fault(server.process, function, "fail"),
        pytest.raises(RemoteError, match=f"INTERNAL DRIVER_FAILED.*{function}"),
    ):
        server.register("blob", blob.path, handle_kind=kind)
    assert (server.names(), server.used_memory()) == ([], 0)
    assert server.register("blob", blob.path, handle_kind=kind).version == 1


@stand_in
def test_a_driver_call_that_hangs_freezes_nothing_else(machine, server, blob, make_blob, reader):
    slow = make_blob("slow.bin", seed=1)
    with ThreadPoolExecutor() as pool:
        with machine.fault(server.process, "cuMemcpyHtoDAsync", "hang") as hanging:
            registering = pool.submit(server.register, "slow", slow.path)
            wait_until(hanging)
            assert server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
            assert reader("digests(resident.open('blob'))") == blob.digests
            assert [load.name for load in server.status().loads] == ["slow"]
            assert server.names() == ["blob"]
        assert registering.result().version == 1


@stand_in
def test_a_load_outlives_a_caller_that_timed_out(machine, server, blob, make_blob, reader):
    slow = make_blob("slow.bin", seed=1)
    server.register("slow", slow.path, lazy=True)
    reader("kept = resident.open('blob')")
    with machine.fault(server.process, "cuMemCreate", "hang") as hanging:
        with pytest.raises(RemoteError, match="TimeoutError DEADLINE_EXCEEDED"):
            reader("resident.open('slow', timeout=1)")
        wait_until(hanging)
    wait_until(lambda: not server.status().loads)
    assert server.status().lease_count == 1
    assert reader("digests(resident.open('slow'))") == slow.digests
    assert server.status().load_count == 2


@pytest.mark.backends("host")
@pytest.mark.nosan  # ASan needs descriptors of its own.
def test_a_connection_that_cannot_even_be_refused_waits_quietly(machine, start_server):
    log = machine.directory / "log"
    with log.open("w") as file:
        server = start_server(stderr=file)
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(f"{machine.socket}.handles")
        assert not select.select([connection], [], [], 0.2)[0]
        assert "Connect failed" not in log.read_text()
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, usual)
        connection.settimeout(PATIENCE)
        greeting = handles_pb2.Greeting.FromString(connection.recv(1 << 16))
    assert greeting.lifeline or greeting.error.reason == "TOO_MANY_REQUESTS"
