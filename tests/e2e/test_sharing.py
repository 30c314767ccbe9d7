"""Right bytes, one copy."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import residency_pb2 as pb

from harness import MIB, Lifeline, Reader, RemoteError, together

cuda = pytest.mark.backends("stand-in", "gpu")


@pytest.mark.whole_gpu
def test_four_processes_share_one_copy(machine, server, make_blob, handle):
    blob = make_blob("blob.bin", 64 * MIB)
    readers = [Reader(machine) for _ in range(4)]
    if machine.has_gpu:
        together(readers, "cuda_driver.use_device(0)")
    # A small dataset first, so that the server's context for cuda-ipc is not counted.
    together(
        readers,
        "small = resident.open(path, handle=handle)",
        path=machine.write("small", b"x"),
        handle=handle,
    )
    before = machine.used_memory(server.device) if handle else server.used_memory()

    together(readers, "data = resident.open(path, handle=handle)", path=blob.path, handle=handle)

    after = machine.used_memory(server.device) if handle else server.used_memory()
    assert 64 * MIB <= after - before <= 80 * MIB
    assert together(readers, "digests(data)") == [blob.digests] * 4
    status = server.status()
    assert (status.load_count, status.lease_count) == (2, 8)
    assert status.devices[0].saved_bytes == 3 * (64 * MIB + 1)


def test_sixty_four_first_acquires_cause_one_load(server, make_blob):
    server.register("blob", make_blob("blob.bin").path, lazy=True)
    assert server.status().load_count == 0
    with ThreadPoolExecutor(64) as pool:
        replies = list(pool.map(lambda _: server.call("Acquire", name="blob"), range(64)))
    assert len({reply.lease.id for reply in replies}) == 64
    assert [segment.size for segment in replies[0].segments][:2] == [4 * MIB] * 2
    assert server.status().load_count == 1


def test_a_misaligned_file_larger_than_the_staging_buffers(
    machine, server, reader, make_blob, handle
):
    floats = make_blob("floats", 70 * MIB + 4)
    header = json.dumps(
        {
            "odd": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
            "floats": {
                "dtype": "F32",
                "shape": [len(floats.data) // 4],
                "data_offsets": [3, 3 + len(floats.data)],
            },
        }
    ).encode()
    header += b" " * (1 - len(header) % 2)
    path = machine.write(
        "m.safetensors", len(header).to_bytes(8, "little") + header + b"abc" + floats.data
    )

    reader("data = resident.open(path, handle=handle)", path=path, handle=handle)

    assert reader("digests(data)['floats']") == floats.digests["data"]
    assert reader("data['floats'].address % 256") == 0
    replica = server.read(reader("data.name"))
    assert replica == b"abc" + bytes(253) + floats.data


def test_padding_to_the_end_of_the_allocation_is_zero(machine, server, reader):
    reader("data = resident.open(path)['data']", path=machine.write("one", b"x"))
    size = 2 * MIB if machine.has_gpu else 4096
    reader("from types import SimpleNamespace")
    whole = "bytes_of(SimpleNamespace(device=data.device, address=data.address, nbytes=size))"
    assert reader(f"{whole} == b'x' + bytes(size - 1)", size=size)


def test_a_file_rewritten_at_once_at_the_same_size_is_a_new_version(server, reader, make_blob):
    for version in range(1, 6):
        blob = make_blob("blob.bin", 1000, seed=version)
        os.utime(blob.path, (0, 0))  # As cp -p does.
        reader(f"v{version} = resident.open(path)", path=blob.path)
        assert reader(f"v{version}.version, digests(v{version})") == [version, blob.digests]
    assert reader("digests(v1)") == make_blob("first.bin", 1000, seed=1).digests


@pytest.mark.whole_gpu
def test_memory_of_a_removed_name_goes_with_its_last_reader(server, blob, reader):
    expected = reader("data = resident.open('blob'); digests(data)")
    held = server.used_memory()
    server.call("Unregister", name="blob")
    assert reader("digests(data)") == expected == blob.digests
    reader("data.close()")
    assert server.status().devices[0].resident_bytes == 0
    assert server.used_memory() <= held - len(blob.data)


@pytest.mark.whole_gpu
def test_an_eviction_has_freed_the_memory_when_it_returns(server, blob, reader):
    held = server.used_memory()
    freed = server.call("Evict", name="blob").freed_bytes
    assert freed >= len(blob.data)
    assert server.machine.used_memory(server.device) <= held - freed
    assert reader("digests(resident.open('blob'))") == blob.digests


@pytest.mark.backends("host")
def test_a_reader_that_writes_host_memory_dies_alone(machine, server, blob, reader):
    writer = Reader(machine, environment={"ASAN_OPTIONS": "handle_segv=0"})
    together([reader, writer], "data = resident.open('blob')")
    writer.send("ctypes.memset(data['data'].address, 0, 1)")
    assert writer.process.wait() == -signal.SIGSEGV
    assert reader("digests(data)") == blob.digests


def test_a_host_descriptor_cannot_be_written(machine, server, blob):
    segment = server.call("Acquire", name="blob", device="host").segments[0]
    with (
        Lifeline(machine.socket) as lifeline,
        open(lifeline.redeem(segment.handle), "r+b", 0) as memory,
    ):
        with pytest.raises(PermissionError):
            memory.write(b"x")
        assert memory.read() == blob.data[: segment.size]


@cuda
def test_the_driver_refuses_to_write_a_mapping(server, blob, reader):
    reader("cuda_driver.use_device(0); data = resident.open('blob')")
    assert reader("cuda_driver.try_to_write(data['data'].address)") == 1  # INVALID_VALUE
    assert reader("digests(data)") == blob.digests


@cuda
def test_each_kind_of_handle_is_a_replica_of_its_own(server, blob, reader):
    for options in ({"handle": "cuda-ipc"}, {"device": "cpu"}):
        assert reader("digests(resident.open('blob', **options))", options=options) == blob.digests
    replicas = server.call("GetDataset", name="blob").dataset.replicas
    assert [replica.handle_kind for replica in replicas] == [
        pb.HANDLE_KIND_CUDA_VMM,
        pb.HANDLE_KIND_CUDA_IPC,
        pb.HANDLE_KIND_HOST,
    ]


@cuda
@pytest.mark.whole_gpu
def test_at_rest_the_server_holds_no_context(server, make_blob):
    empty = server.used_memory()
    server.register("blob", make_blob("blob.bin", 32 * MIB).path)
    assert server.used_memory() - empty <= (32 + 16) * MIB

    server.register("ipc", make_blob("ipc.bin").path, handle_kind=pb.HANDLE_KIND_CUDA_IPC)
    assert server.status().devices[0].has_context
    server.call("Evict", name="ipc")
    assert server.used_memory() - empty <= (32 + 16) * MIB


@pytest.mark.nosan
def test_a_stock_client_can_list_more_than_fits_one_message(machine, server, reader):
    names = [f"{i:04}".ljust(2000, "x") for i in range(2500)]
    entries = {
        n: {"dtype": "U8", "shape": [1], "data_offsets": [i, i + 1]} for i, n in enumerate(names)
    }
    metadata = {key: key * 1_500_000 for key in "abc"}
    header = json.dumps(entries | {"__metadata__": metadata}).encode()
    path = machine.write("m.safetensors", len(header).to_bytes(8, "little") + header + bytes(2500))
    server.register("m", path)

    pages = [server.call("Acquire", name="m")]
    assert reader("data = resident.open('m'); list(data), data.metadata") == [names, metadata]
    server.call("Unregister", name="m")
    while token := pages[-1].next_page_token:
        pages.append(server.call("ListTensors", lease_id=pages[0].lease.id, page_token=token))
    assert [tensor.name for page in pages for tensor in page.tensors] == names
    assert {key: value for page in pages for key, value in page.metadata.items()} == metadata
    with pytest.raises(RemoteError, match="INVALID_ARGUMENT"):
        server.call("ListTensors", lease_id=pages[0].lease.id, page_token="nonsense")


def test_datasets_are_listed_in_pages(machine, server):
    for name in "cab":
        server.register(name, machine.write(name, b"x"), lazy=True)
    first = server.call("ListDatasets", page_size=2)
    last = server.call("ListDatasets", page_size=2, page_token=first.next_page_token)
    assert [[d.name for d in page.datasets] for page in (first, last)] == [["a", "b"], ["c"]]
    assert not last.next_page_token
