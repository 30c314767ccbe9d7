"""A dataset whose first bytes are on the GPU, and whose others are in the host cache."""

import hashlib
import random

import numpy
import pytest

from harness import MIB, Reader, RemoteError, together, wait_until
from tenancy import configure

pytestmark = pytest.mark.backends("stand-in", "gpu")

OPEN = "data = resident.open(source, gpu_bytes=size); digests(data)"
ROW = 1000
TABLE = numpy.frombuffer(random.Random(0).randbytes(16_000 * ROW), "u1").reshape(-1, ROW)
IDS = [0, len(TABLE) - 1, 4 * MIB // ROW, *random.Random(0).choices(range(len(TABLE)), k=200)]
GATHER = f"""
    from streaming import *
    table = resident.open_table(source, cache_bytes=4 << 20)
    checked_digest(table, {IDS}, {ROW})"""
GATHERED = hashlib.sha256(TABLE[IDS]).hexdigest()


def held(server):
    """MiB on the GPU, and in the host cache."""
    status = server.status()
    return status.devices[0].resident_bytes / MIB, status.host_cache.resident_bytes / MIB


def save_table(machine):
    numpy.save(path := machine.directory / "table.npy", TABLE)
    return str(path)


@pytest.mark.parametrize(("size", "parts"), [(0, (2, 8)), (7 * MIB, (6, 4)), (10 * MIB, (10, 0))])
def test_readers_share_one_array_in_two_places(machine, server, make_blob, size, parts):
    blob = make_blob("blob.bin")
    readers = [Reader(machine), Reader(machine)]
    assert together(readers, OPEN, source=blob.path, size=size) == [blob.digests] * 2
    assert readers[0]("import pickle; digests(pickle.loads(pickle.dumps(data)))") == blob.digests
    name = readers[0]("data.name")
    assert server.read(name) == blob.data
    assert [each.damaged_bytes for each in server.call("Verify", name=name).verdicts] == [0]
    assert (held(server), server.status().load_count) == (parts, 1)
    assert (" spilled " in machine.run("resident", "ls").stdout) == (parts[1] > 0)

    together(readers, "import gc; del data; gc.collect()")
    server.await_leases(0)
    assert server.call("Evict", name=name).freed_bytes == 10 * MIB
    assert held(server) == (0, 0)


@pytest.mark.parametrize("segments", ["4MiB", "1GiB"])
def test_a_reader_hands_both_parts_back(machine, start_server, make_blob, reader, segments):
    flags = f"--max-segment-size={segments}", "--host-cache=10MiB"
    server, blob = start_server(*flags), make_blob("blob.bin", 15 * MIB)
    reader(OPEN, source=blob.path, size=6 * MIB)
    server.kill()
    server = start_server(*flags)
    server.await_leases(1)
    assert Reader(machine)(OPEN, source=blob.path, size=6 * MIB) == blob.digests
    assert (held(server), server.status().load_count) == ((6, 10), 0)
    with pytest.raises(RemoteError, match="OUT_OF_MEMORY"):
        reader(OPEN, source=make_blob("other.bin", seed=1).path, size=8 * MIB)


def test_either_budget_evicts_it_and_says_which_is_full(start_server, make_blob, reader):
    server = start_server("--budget=6MiB", "--host-cache=8MiB")
    first, second = make_blob("first.bin"), make_blob("second.bin", seed=1)
    reader(OPEN, source=first.path, size=2 * MIB)
    full = r"7.0 MiB\) on host-cache.*first.bin.*1 reader.*raise --host-cache"
    with pytest.raises(RemoteError, match=full):
        reader(OPEN, source=second.path, size=2 * MIB)
    reader("del data")
    with pytest.raises(RemoteError, match=r"\(8.0 MiB\) on GPU-.*more than the whole budget"):
        reader(OPEN, source=make_blob("third.bin", seed=2).path, size=8 * MIB)
    assert reader(OPEN, source=second.path, size=2 * MIB) == second.digests
    assert held(server) == (2, 8)
    reader("del data")
    server.register("whole", make_blob("whole.bin", 6 * MIB).path)
    assert held(server) == (6, 0)


def test_a_table_is_spilled_if_it_fits_and_else_paged(machine, start_server, make_blob, reader):
    server, path = start_server("--host-cache=12MiB"), save_table(machine)
    other = Reader(machine)
    other(OPEN, source=make_blob("blob.bin").path, size=2 * MIB)
    assert reader(GATHER, source=path) == GATHERED
    assert " paged " in machine.run("resident", "ls").stdout

    other("del data")
    reader("table.close()")
    assert together([reader, other], GATHER, source=path) == [GATHERED] * 2
    assert held(server)[1] == 12
    with pytest.raises(RemoteError, match=r"IndexError.*the id 16000 is outside"):
        reader(f"gather(table, [16000], {ROW}, checked=True)")

    server.kill()  # Nothing is left to miss.
    assert reader(f"checked_digest(table, {IDS}, {ROW})") == GATHERED
    start_server().await_leases(2)


def test_a_tenant_is_charged_and_spills_shared_data_only_as_declared(machine, start_server):
    path = save_table(machine)
    shared = {"table": {"source": path, "tenants": ["a"], "cache": "4MiB"}}
    flag, tenant = configure(machine, shared, a={"quota": "6MiB"})
    server = start_server(flag)
    wait_until(lambda: server.status().ready)
    reader = tenant.reader()
    assert reader(GATHER, source="table") == GATHERED
    with pytest.raises(RemoteError, match=r"NOT_PERMITTED.*gpu_bytes"):
        reader(OPEN, source="table", size=2 * MIB)
    assert (held(tenant), held(server)) == ((0, 0), (4, 12))

    tenant.put("own", bytes(10 * MIB), lazy=True)
    with pytest.raises(RemoteError, match=r"host-cache.*more than the whole quota"):
        reader(OPEN, source="own", size=2 * MIB)
    reader(OPEN, source="own", size=4 * MIB)
    assert held(tenant) == (4, 6)


def test_what_does_not_go_with_gpu_bytes_says_so(server, blob, reader):
    for call, message in [
        ("resident.open('blob', gpu_bytes='4GiB')", "TypeError.*gpu_bytes must be an integer"),
        ("resident.open('blob', gpu_bytes=-1)", "ValueError.*gpu_bytes must be a number"),
        ("resident.open('blob', gpu_bytes=1, handle='cuda-ipc')", "ValueError.*cuda-ipc"),
        ("resident.open('blob', gpu_bytes=1).suspend()", "ValueError.*opened with gpu_bytes"),
    ]:
        with pytest.raises(RemoteError, match=message):
            reader(call)
    assert reader("digests(resident.open('blob', gpu_bytes=1, device='cpu'))") == blob.digests


@pytest.mark.frameworks
@pytest.mark.backends("gpu")
def test_frameworks_read_across_the_boundary(machine, server, reader):
    program = """
        import cupy, jax, numpy, safetensors.numpy, torch
        arrays = {name: numpy.random.rand(3000, 256).astype("f4") for name in "abc"}
        safetensors.numpy.save_file(arrays, "three.safetensors")
        data = resident.open("./three.safetensors", gpu_bytes=4 << 20)
        copies = [lambda t: t.torch().cpu(), lambda t: t.torch().clone().cpu(),
                  lambda t: (t.torch() * 1).cpu(), lambda t: t.cupy().get(), lambda t: t.jax() * 1]
        [[numpy.array_equal(copy(data[key]), arrays[key]) for copy in copies] for key in "abc"]"""
    assert reader(program) == [[True] * 5] * 3
