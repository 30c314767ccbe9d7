"""A suspended reader's data may leave the GPU, and always comes back to the same addresses."""

import json
import os
import shutil
import time

import pytest

from faults import Faults
from harness import MIB, Reader, RemoteError, Server, wait_until
from tenancy import configure
from watched import Watched

pytestmark = pytest.mark.backends("stand-in", "gpu")
on_stand_in = pytest.mark.backends("stand-in")

BUILD = "resident.get_or_create('built', lambda: numpy.arange(1_100_000), key=1)"
# It reads through a view that was made before any suspension.
OPEN = """
    import numpy
    data = {}
    tensor = data['data']
    seen = lambda: [tensor.address, digest(bytes_of(tensor))]
    seen()"""


def hold(reader, how="resident.open('blob')"):
    return reader(OPEN.format(how))


def on_gpu(server):
    return server.status().devices[0].resident_bytes


def in_cache(server):
    return server.status().host_cache.resident_bytes


def await_cached(server, name):
    """Waits until no reader holds the dataset on a GPU."""

    def is_cached():
        dataset = server.call("GetDataset", name=name).dataset
        held = [each.lease_count for each in dataset.cached_replicas]
        return any(held) and not any(each.lease_count for each in dataset.replicas)

    wait_until(is_cached)


def suspend_and_evict(server, reader):
    name = reader("data.suspend(); data.name")
    await_cached(server, name)
    server.call("Evict", name=name)
    assert on_gpu(server) == 0


@pytest.mark.parametrize("how", ["resident.open('blob')", BUILD], ids=["file", "built"])
def test_it_comes_back_after_its_source_and_its_name_have_gone(server, blob, reader, how):
    server.call("Evict", name="blob")
    before = hold(reader, how)
    os.remove(blob.path)
    suspend_and_evict(server, reader)
    assert reader("data.resume(); seen()") == before

    server.call("Unregister", name=reader("data.name"))
    for _ in range(2):
        reader("data.suspend(); data.suspend()")
        wait_until(lambda: on_gpu(server) == 0)
        assert reader("data.resume(); data.resume(); seen()") == before
        assert in_cache(server) == 0
    reader("data.suspend(); del data, tensor")
    wait_until(lambda: (on_gpu(server), in_cache(server), server.status().lease_count) == (0, 0, 0))


def test_more_readers_than_fit_take_turns(machine, start_server, make_blob):
    server = start_server("--budget=8MiB")
    readers = {name: Reader(machine) for name in "abc"}
    before = {}
    for name, reader in readers.items():
        path = make_blob(f"{name}.bin", 4 * MIB, seed=ord(name)).path
        before[name] = hold(reader, f"resident.open({path!r}, hints=resident.Hints(deadline=60))")
        reader("data.suspend()")
        os.remove(path)
    for name in "abcacbba":
        turn = "with data.resumed(hints=resident.Hints(deadline=60)): now = seen()\nnow"
        assert readers[name](turn) == before[name]
        assert on_gpu(server) <= 8 * MIB


def test_data_that_is_still_resident_is_not_copied_again(server, blob, reader):
    before = hold(reader)
    reader("data.suspend()")
    await_cached(server, "blob")
    loads = server.status().load_count
    for _ in range(3):
        assert reader("data.resume(); seen()") == before
        reader("data.suspend()")
        (replica,) = server.call("GetDataset", name="blob").dataset.replicas
        assert replica.lease_count == 0
    assert (server.status().load_count, server.status().lease_count) == (loads, 1)


def test_a_resume_fails_at_once_or_waits_for_memory(machine, start_server, make_blob, reader):
    server = start_server("--budget=10MiB")
    server.register("blob", make_blob("blob.bin").path)
    before = hold(reader)
    suspend_and_evict(server, reader)
    other = Reader(machine)
    other("data = resident.open(path)", path=make_blob("other.bin", seed=1).path)

    with pytest.raises(RemoteError, match=r"MemoryError OUT_OF_MEMORY.*give a deadline"):
        reader("data.resume()")
    with pytest.raises(RemoteError, match="TimeoutError"):
        reader("data.resume(hints=resident.Hints(deadline=60), timeout=0.1)")
    assert reader("repr(data)").endswith(", suspended>")
    reader.send("data.resume(hints=resident.Hints(deadline=60)); seen()")
    wait_until(lambda: server.status().devices[0].waiting_count == 1)
    other("data.suspend()")
    assert reader.receive() == before


@pytest.mark.parametrize("size", ["0", "10MiB"])
def test_what_the_cache_cannot_take_stays_on_the_gpu(
    machine, start_server, make_blob, reader, size
):
    server = start_server(f"--host-cache={size}")
    first = Reader(machine)
    if size != "0":
        server.register("first", make_blob("first.bin", seed=1).path)
        hold(first, "resident.open('first')")
        suspend_and_evict(server, first)
    server.register("blob", make_blob("blob.bin").path)
    before = hold(reader)
    reader("data.suspend()")
    with pytest.raises(RemoteError, match="REPLICA_IN_USE"):
        server.call("Evict", name="blob")
    assert reader("data.resume(); seen()") == before
    if size != "0":
        reader("data.suspend()")
        wait_until(lambda: server.status().host_cache.waiting_count == 1)
        with pytest.raises(RemoteError, match="a larger --host-cache would help"):
            server.call("Reclaim", bytes=server.status().devices[0].total_bytes - MIB)
        first("data.resume()")
        await_cached(server, "blob")
        assert in_cache(server) == 10 * MIB


@pytest.mark.parametrize("how", ["resident.open('blob')", BUILD], ids=["file", "built"])
def test_it_comes_back_after_the_server_was_killed(start_server, server, blob, reader, how):
    server.call("Evict", name="blob")
    before = hold(reader, how)
    os.remove(blob.path)
    suspend_and_evict(server, reader)
    server.kill()
    reader.send("data.resume(); seen()")
    server = start_server("--return-timeout=0")
    assert reader.receive() == before
    assert (on_gpu(server), server.status().lease_count) == (10 * MIB, 1)

    # With no server, the reader keeps the GPU's copy, and moves on when the next one comes.
    server.kill()
    assert reader("data.suspend(); data.resume(); seen()") == before
    reader("data.suspend()")
    server = start_server("--return-timeout=0")
    wait_until(lambda: in_cache(server) > 0)
    assert reader("data.resume(); seen()") == before


def test_it_comes_back_as_a_private_copy_if_the_server_has_lost_its_state(
    machine, start_server, server, blob, reader
):
    before = hold(reader)
    suspend_and_evict(server, reader)
    server.kill()
    shutil.rmtree(f"{machine.socket}.state")
    server = start_server()
    for _ in range(2):
        assert reader("data.resume(); seen()") == before
        reader("data.suspend()")
    assert server.status().lease_count == 0


def test_new_readers_get_the_cached_copy(machine, server, reader):
    before = hold(reader, BUILD)
    suspend_and_evict(server, reader)
    name = reader("data.name")
    assert server.call("Verify", name=name).verdicts[0].damaged_bytes == 0
    assert (
        hold(Reader(machine), "resident.get_or_create('built', lambda: 1 / 0, key=1)")[1]
        == before[1]
    )
    assert reader("data.resume(); seen()") == before
    (replica,) = server.call("GetDataset", name=name).dataset.replicas
    assert replica.lease_count == 2


def test_the_cache_is_shown_and_cleared(machine, start_server, make_blob, reader):
    watched = Watched(machine, start_server, "--host-cache=1GiB", "--context-timeout=500ms")
    server = watched.server
    server.register("blob", make_blob("blob.bin").path, pinned=True)
    hold(reader)
    suspend_and_evict(server, reader)

    listing = machine.run("resident", "ls").stdout
    row = listing.splitlines()[1].split()
    assert row[4:9] == ["cached", "host-cache", "cuda-vmm", "1", "demoted"]
    assert "host-cache: 10.0 MiB resident of a budget of 1.0 GiB" in listing
    assert json.loads(machine.run("resident", "ls", "--json").stdout)["host_cache"]
    metrics = watched.metrics()
    shown = [metrics[f"resident_host_cache_{name}"] for name in ("bytes", "limit_bytes", "leases")]
    assert shown == [10 * MIB, 1024 * MIB, 1]
    with pytest.raises(RemoteError, match="REPLICA_IN_USE"):
        server.call("Evict", name="blob", device="host-cache")
    with pytest.raises(RemoteError, match=r"INVALID_ARGUMENT.*only when its reader suspends"):
        server.call("Acquire", name="blob", device="host-cache")
    time.sleep(0.7)  # The context would have gone by now.
    assert server.status().devices[0].has_context

    reader("data.resume(); del data, tensor")
    assert in_cache(server) == 10 * MIB
    server.call("Evict", name="blob")
    assert (on_gpu(server), in_cache(server)) == (0, 0)
    last_events = machine.run("resident", "events").stdout.splitlines()[-2:]
    assert [line.split()[2] for line in last_events] == ["evicted", "evicted"]
    wait_until(lambda: not server.status().devices[0].has_context)


@on_stand_in
def test_a_damaged_copy_in_the_cache_is_never_mapped(machine, server, blob, reader):
    def damage():
        for segment in machine.driver.glob("gpu2.*"):
            with segment.open("r+b") as file:
                file.write(b"damage")

    before = hold(reader)
    suspend_and_evict(server, reader)
    damage()
    assert reader("data.resume(); seen()") == before

    suspend_and_evict(server, reader)
    damage()
    os.remove(blob.path)
    with pytest.raises(RemoteError, match="SOURCE_NOT_FOUND"):
        reader("data.resume()")


def test_a_tenant_is_charged_and_cannot_use_anothers_lease(machine, start_server, make_blob):
    shared = {"shared": {"source": make_blob("shared.bin").path, "tenants": ["a"], "lazy": True}}
    flag, first, second = configure(machine, shared, a={}, b={})
    server = start_server(flag)
    wait_until(lambda: server.status().ready)
    first.put("own", bytes(range(256)) * 4096)
    for name in ("own", "shared"):
        reader = first.reader()
        before = hold(reader, f"resident.open({name!r})")
        reader("data.suspend()")
        await_cached(first, name)
        (first if name == "own" else server).call("Evict", name=name)
        assert reader("data.resume(); seen()") == before
    assert [each.host_cache_bytes for each in server.status().tenants] == [2 * MIB, 0]
    assert (in_cache(first), in_cache(second), in_cache(server)) == (2 * MIB, 0, 12 * MIB)

    lease = first.call("Acquire", name="own").lease
    with pytest.raises(RemoteError, match="LEASE_NOT_FOUND"):
        second.call("Acquire", lease_id=lease.id, device="host-cache")


@pytest.mark.backends("host", "stand-in", "gpu")
def test_threads_share_one_resume(server, blob, reader):
    before = hold(reader)
    threads = """
        from concurrent.futures import ThreadPoolExecutor
        def request(_):
            with data.resumed():
                return seen()
        data.suspend()
        list(ThreadPoolExecutor(4).map(request, range(24)))"""
    assert reader(threads) == [before] * 24
    with pytest.raises(RemoteError, match=r"RuntimeError.*'blob' is suspended. Resume it"):
        reader("tensor.__dlpack__()")

    # A suspension waits for the blocks that are running, and a block alone suspends nothing.
    assert reader("data.resume()\nwith data.resumed(): pass\n'suspended' in repr(data)") is False
    assert reader("with data.resumed(): data.suspend(); now = seen()\nnow") == before
    assert reader("'suspended' in repr(data)")


def test_what_cannot_be_suspended_says_why_and_stays_usable(server, blob, reader):
    for how, cause in [
        ("resident.open('blob', handle='cuda-ipc')", "cuda-ipc"),
        ("resident.open_early('blob').wait()", "early or paged"),
    ]:
        before = hold(reader, how)
        with pytest.raises(RemoteError, match=f"ValueError INVALID_ARGUMENT.*{cause}"):
            reader("data.suspend()")
        assert reader("seen()") == before
    lease = server.call("Acquire", name="new", key="k").lease
    for fields in [{}, {"name": "blob"}, {"version": 1}, {"key": "k"}]:
        with pytest.raises(RemoteError, match="INVALID_ARGUMENT"):
            server.call("Acquire", lease_id=lease.id, **fields)


@on_stand_in
@pytest.mark.parametrize(
    ("victim", "kind", "mode"),
    [
        ("server", "driver", "once"),
        ("client", "driver", "once"),
        *(
            pytest.param("server", kind, mode, marks=pytest.mark.nosan)
            for kind, mode in [("driver", "for good"), ("driver", "kill"), ("socket", "kill")]
        ),
    ],
)
def test_no_fault_or_kill_loses_the_data(
    machine, make_blob, is_long, record_property, victim, kind, mode
):
    faults = Faults(machine)
    environments = {"server": {}, "client": {}, victim: faults.environment}
    flags = ["--max-segment-size=6MiB", "--context-timeout=0", "--return-timeout=0"]
    servers = [Server(machine, *flags, environment=environments["server"])]
    reader = Reader(machine, environment=environments["client"])
    name, path = "blob", make_blob("blob.bin").path
    servers[0].register(name, path)
    before = hold(reader)
    os.remove(path)

    def restart_if_dead():
        if servers[-1].process.poll() is not None:
            servers[-1].kill()
            servers.append(Server(machine, *flags, environment=environments["server"]))

    def is_off_the_gpu():
        try:
            servers[-1].call("Evict", name=name)
        except RemoteError:
            return False
        return True

    def attempt(fault):
        with fault:
            reader("data.suspend()")
            wait_until(lambda: faults.failed() or is_off_the_gpu())
            reader.send("try: data.resume(timeout=0.5)\nexcept (OSError, RuntimeError): pass")
            reader.receive()
        wait_until(lambda: mode != "kill" or not faults.failed() or servers[-1].process.poll())
        restart_if_dead()
        assert reader("data.resume(); seen()") == before

        # A reader pauses longer after each failure to suspend, until it has succeeded once.
        reader("data.suspend()")
        wait_until(is_off_the_gpu)
        assert reader("data.resume(); seen()") == before
        server = servers[-1]
        wait_until(lambda: not server.status().loads and server.status().lease_count == 1)
        server.call("Evict", name=name, device="host-cache")
        assert (on_gpu(server), in_cache(server)) == (10 * MIB, 0)

    record_property("faults", faults.sweep(kind, mode, attempt, is_long))
    servers[-1].stop()
