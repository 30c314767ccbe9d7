"""More datasets than memory: budgets, eviction, hints, and how files are read."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import MIB, Reader, RemoteError, pb, wait_until

on_a_gpu = pytest.mark.backends("stand-in", "gpu")


def resident_names(server):
    return [dataset.name for dataset in server.call("ListDatasets").datasets if dataset.replicas]


def device(server):
    return server.status().devices[0]


@pytest.fixture
def tight(start_server, make_blob):
    """A budget for two of the lazy datasets a, b and c."""
    server = start_server("--budget=8MiB")
    server.blobs = {name: make_blob(f"{name}.bin", 4 * MIB, seed=ord(name)) for name in "abc"}
    for name, blob in server.blobs.items():
        server.register(name, blob.path, lazy=True)
    return server


def test_readers_cycle_through_more_than_the_budget(machine, tight, reader):
    for name in "abcabc":
        assert reader("digests(resident.open(name))", name=name) == tight.blobs[name].digests
        assert device(tight).resident_bytes <= device(tight).budget_bytes == 8 * MIB
    assert resident_names(tight) == ["b", "c"]
    assert "8.0 MiB resident of a budget of 8.0 MiB" in machine.run("resident", "ls").stdout

    machine.run("resident", "register", "b", "b.bin", "--priority=5")
    reader("resident.open('c'), resident.open('a'); None")
    assert resident_names(tight) == ["a", "c"]
    reader("resident.open('b'); resident.open('a'); resident.open('c'); None")
    assert resident_names(tight) == ["b", "c"]


def test_a_request_fails_at_once_or_waits_for_a_reader_to_die(machine, tight, reader):
    holder = Reader(machine)
    pid = holder("held = resident.open('a'), resident.open('b'); os.getpid()")
    with pytest.raises(RemoteError, match=f"MemoryError OUT_OF_MEMORY.*budget.*pid {pid}"):
        reader("resident.open('c')")
    late = machine.run("resident", "register", "c", "c.bin", "--deadline=50ms", check=False)
    assert "by the deadline" in late.stderr

    reader.send("digests(resident.open('c', hints=resident.Hints(deadline=60)))")
    wait_until(lambda: device(tight).waiting_count == 1)
    assert [(load.name, load.waiting) for load in tight.status().loads] == [("c", True)]
    holder.kill()
    assert reader.receive() == tight.blobs["c"].digests


def test_a_waiter_that_is_killed_leaves_the_line(machine, tight, reader):
    reader("held = resident.open('a'), resident.open('b')")
    waiter = Reader(machine)
    waiter.send("resident.open('c', hints=resident.Hints(deadline=float('inf')))")
    wait_until(lambda: device(tight).waiting_count == 1)
    waiter.kill()
    wait_until(lambda: not tight.status().loads)
    assert (device(tight).waiting_count, resident_names(tight)) == (0, ["a", "b"])


def test_the_server_stops_while_a_request_waits(tight):
    for name in "ab":
        tight.call("Acquire", name=name)
    waiting = tight.stub.Acquire.future(pb.AcquireRequest(name="c", hints={"deadline_ms": 10**6}))
    wait_until(lambda: device(tight).waiting_count == 1)
    tight.call("Stop")
    assert tight.process.wait() == 0
    assert waiting.exception()


def test_a_prefetch_need_not_be_waited_for(machine, tight, reader):
    reader("resident.prefetch('a', wait=False, priority=-1)")
    wait_until(lambda: device(tight).resident_bytes == 4 * MIB)
    printed = json.loads(machine.run("resident", "prefetch", "b", "--json").stdout)
    assert (printed["dataset"]["name"], tight.status().lease_count) == ("b", 0)
    with pytest.raises(RemoteError, match="MemoryError"):
        reader("resident.prefetch('c', priority=-1)")
    with pytest.raises(RemoteError, match="FileNotFoundError SOURCE_NOT_FOUND"):
        reader("resident.prefetch('./nope', wait=False)")


def test_bad_hints_and_budgets_are_refused(machine, tight, reader):
    for hints in ("priority=2**31", "deadline=-1", "deadline=float('nan')", "private_bytes=-1"):
        with pytest.raises(RemoteError, match="ValueError"):
            reader(f"resident.Hints({hints})")
    with pytest.raises(RemoteError, match=r"INVALID_ARGUMENT.*private_bytes"):
        tight.register("a", tight.blobs["a"].path, hints={"private_bytes": 1})
    for command, words in [
        (["resident", "reclaim", "lots"], "not a size"),
        (["resident", "reclaim", "1MiB", "--deadline=5"], "not a duration"),
        (["residentd", "--socket=other", "--budget=cuda:9=1GiB"], "--budget: the server has"),
    ]:
        assert words in machine.run(*command, check=False).stderr


@pytest.fixture
def crowded(request, machine, server, reader):
    """A GPU with four idle datasets of 64 MiB, little free, and a reader that has a context."""
    reader("cuda_driver.use_device(0)")
    for name in ("a", "b", "c", "d", "model"):
        os.truncate(
            machine.write(f"{name}.bin", name.encode()), (2 if name == "model" else 64) * MIB
        )
        server.register(name, machine.directory / f"{name}.bin")
    server.used_memory()
    free = getattr(request, "param", 160 * MIB)
    reader("cuda_driver.allocate(size)", size=device(server).free_bytes - free)
    return server


@on_a_gpu
@pytest.mark.whole_gpu
def test_a_job_gets_its_private_memory_with_a_hint_and_no_other_job_does(machine, crowded, reader):
    with pytest.raises(RemoteError, match="cuMemAlloc_v2 failed"):
        reader("cuda_driver.allocate(size)", size=256 * MIB)
    reader("data = resident.open('model', hints=resident.Hints(private_bytes=size))")
    assert resident_names(crowded) == ["c", "d", "model"]
    assert device(crowded).promised_bytes == 256 * MIB
    with pytest.raises(RemoteError, match=r"OUT_OF_MEMORY.*256.0 MiB promised"):
        crowded.call("Acquire", name="model", hints={"private_bytes": 256 * MIB})
    assert resident_names(crowded) == ["c", "d", "model"]
    reader("cuda_driver.allocate(size)")
    assert device(crowded).promised_bytes == 0


@on_a_gpu
@pytest.mark.whole_gpu
def test_any_program_can_reclaim(machine, crowded, reader):
    assert "Held" in machine.run("resident", "reclaim", "2GiB", check=False).stderr
    assert machine.run("resident", "reclaim", "180MiB").stdout == "Freed 64.0 MiB.\n"
    assert reader("resident.reclaim(size, promise=True)", size=256 * MIB) == 64 * MIB
    reader("cuda_driver.allocate(size)")


@on_a_gpu
@pytest.mark.parametrize("crowded", [570 * MIB], indirect=True)
@pytest.mark.whole_gpu
def test_a_load_leaves_room_for_the_servers_context(machine, crowded):
    os.truncate(machine.write("e.bin", b"e"), 64 * MIB)
    crowded.register("e", machine.directory / "e.bin")
    assert resident_names(crowded) == ["b", "c", "d", "e", "model"]


@pytest.mark.backends("stand-in")
def test_pinned_blocks_are_kept_and_shared_by_many_loads(machine, start_server, make_blob, reader):
    server = start_server("--context-timeout=never")
    blobs = [make_blob(f"{number}.bin", 3 * MIB, seed=number) for number in range(30)]
    server.register("first", blobs[0].path)
    server.call("Evict", name="first")
    with machine.fault(server.process, "cuMemHostAlloc", "fail"):
        server.register("one-block", make_blob("small.bin", MIB).path)
    with ThreadPoolExecutor(30) as pool:
        list(pool.map(lambda n: server.register(f"d{n}", blobs[n].path), range(30)))
    assert reader("[digests(resident.open(f'd{n}')) for n in range(30)]") == [
        blob.digests for blob in blobs
    ]


def test_a_cold_file_is_read_past_the_cache(machine, server, make_blob, reader):
    def bytes_of_disk_read():
        return int(re.search(r"read_bytes: (\d+)", Path("/proc/self/io").read_text())[1])

    if machine.run("stat", "-f", "-c%T", ".").stdout.strip() not in ("ext2/ext3", "xfs"):
        pytest.skip("the file system does not tell what is cached")
    blob = make_blob("cold.bin", 48 * MIB + 3)
    with open(blob.path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert reader("digests(resident.open(path))", path=blob.path) == blob.digests
    before = bytes_of_disk_read()
    Path(blob.path).read_bytes()
    assert bytes_of_disk_read() - before > len(blob.data) / 2
