"""Downloads and built data come back from the host cache or the disk cache."""

import hashlib
import json
import os
import random
import threading

import pytest

from faults import MODES, Faults
from harness import MIB, Reader, RemoteError, Server, wait_until
from tenancy import configure
from watched import Watched

on_gpu = pytest.mark.backends("stand-in", "gpu")

DATA = random.Random(0).randbytes(9 * MIB + 3)
DIGESTS = {"data": hashlib.sha256(DATA).hexdigest()}
# It gives the name of the dataset, and whether its bytes are right.
BUILD = """
    import numpy
    array = lambda: numpy.arange(key, key + (1 << 19))
    with resident.get_or_create("built", array, key=key) as data:
        outcome = data.name, bytes_of(data["data"]) == array().tobytes()
    outcome"""


def build(server, reader, key=1):
    """Returns the name of 4 MiB of built data, and its version, which a new build raises."""
    name, is_right = reader(BUILD, key=key)
    assert is_right
    server.await_leases(0)
    return name, server.call("GetDataset", name=name).dataset.version


def await_on_disk(server, name):
    wait_until(lambda: server.call("GetDataset", name=name).dataset.in_disk_cache)


def await_in_host_cache(server, name):
    def states():
        return [each.state for each in server.call("GetDataset", name=name).dataset.cached_replicas]

    wait_until(lambda: states() == [2])


def free_memory(server, name):
    server.call("Evict", name=name, device=server.device)


def files(state):
    return sorted(path.suffix for path in state.rglob("data/*"))


@pytest.fixture
def start(state, start_server):  # In this order, the servers stop before their directory goes.
    def start(size="1GiB", *flags, **options):
        return start_server(
            f"--state-dir={state}", f"--disk-cache={size}", "--return-timeout=0", *flags, **options
        )

    return start


def test_downloads_and_built_data_outlast_a_restart(machine, start, web, reader, make_blob):
    server, url = start(), web.add("data.bin", DATA)
    server.register("local", make_blob("local.bin").path)
    name = reader("resident.open(url).name", url=url)
    built = build(server, reader)
    for each in (name, built[0]):
        await_on_disk(server, each)
    assert server.status().disk_cache_bytes == len(DATA) + 4 * MIB
    server.kill()

    server, reader = start(), Reader(machine)
    web.seen.clear()
    assert reader("digests(resident.open(url))", url=url) == DIGESTS
    assert all(headers["Range"].startswith("bytes=0-") for _, headers in web.seen)
    assert build(server, reader) == built
    free_memory(server, name)
    web.files.clear()
    assert server.read(name) == DATA

    web.add("data.bin", DATA[::-1])  # The cache never hides a change.
    assert reader("digests(resident.open(url))") != DIGESTS


def test_evict_and_rm_clear_every_level(machine, start, state, web):
    server = start("1GiB", "--host-cache=1GiB")
    for command in ("evict", "rm"):
        server.call("Register", name="data", source={"url": web.add("data.bin", DATA)})
        await_on_disk(server, "data")
        if machine.has_gpu:
            await_in_host_cache(server, "data")
        machine.run("resident", command, "data")
        status = server.status()
        assert (status.disk_cache_bytes, files(state)) == (0, [])
        assert status.host_cache.resident_bytes + status.devices[0].resident_bytes == 0


def test_the_least_recently_used_file_makes_way(start, state, reader, web):
    server = start("9MiB", "--budget=10MiB")
    built = {}
    for key in (1, 2, 1, 3):
        name, _ = built[key] = build(server, reader, key)
        await_on_disk(server, name)
        free_memory(server, name)
    wait_until(lambda: set(server.names()) == {built[1][0], built[3][0]})
    server.call("Register", name="large", source={"url": web.add("large.bin", DATA)})
    server.stop()
    assert files(state) == [".cached"] * 2

    server = start("5MiB")
    assert set(server.names()) == {built[3][0], "large"}
    server.stop()
    assert (start("0").names(), files(state)) == (["large"], [])


@pytest.mark.parametrize("damage", ["changed", "cut", "deleted"])
def test_a_damaged_file_is_never_mapped(start, state, web, reader, damage):
    server = start()
    server.call("Register", name="data", source={"url": web.add("data.bin", DATA)})
    name, version = build(server, reader)
    for each in ("data", name):
        await_on_disk(server, each)
        free_memory(server, each)
    for path in state.glob("data/*"):
        with path.open("r+b") as file:
            file.seek(3 * MIB)
            {"changed": lambda: file.write(b"damage"), "cut": file.truncate}.get(
                damage, path.unlink
            )()
    assert reader("digests(resident.open('data'))") == DIGESTS
    assert build(server, reader)[1] > version
    await_on_disk(server, "data")


@pytest.mark.backends("stand-in")
def test_a_damaged_copy_spoils_no_block_of_a_download_that_failed(machine, start, web, reader):
    both = {"CUDA_VISIBLE_DEVICES": "0,1"}
    server = start("1GiB", "--host-cache=1GiB", environment=both)
    first, second, _ = server.devices
    source = {"url": web.add("data.bin", DATA)}
    is_held, may_fail = threading.Event(), threading.Event()

    def fail_the_last_block_once(request):
        if not request.headers["Range"].startswith(f"bytes={8 * MIB}-") or is_held.is_set():
            return False
        is_held.set()
        may_fail.wait()
        return request.reply(404)

    web.intercept = fail_the_last_block_once
    server.call("Register", name="data", source=source, lazy=True, device=first)
    on_second = Reader(machine, environment=both)
    on_second.send("digests(resident.open('data', device=1))")
    wait_until(lambda: [each.loaded_bytes for each in server.status().loads] == [8 * MIB])
    wait_until(is_held.is_set)
    server.register("other", machine.write("x", b"x"), device=second)  # It flushes queued copies.
    (loading,) = server.call("GetDataset", name="data").dataset.replicas
    assert reader("digests(resident.open('data'))") == DIGESTS
    await_on_disk(server, "data")
    await_in_host_cache(server, "data")
    server.call("Evict", name="data", device=first)
    for segment in machine.driver.glob("gpu2.*"):
        with segment.open("r+b") as file:
            file.write(b"damage")
    may_fail.set()
    assert on_second.receive() == DIGESTS
    (loaded,) = server.call("GetDataset", name="data").dataset.replicas
    assert loaded.id == loading.id  # The copy to the host cache would find damage, and replace it.


@pytest.mark.backends("host")
def test_tenants_are_charged_and_durable_data_comes_first(machine, start, state):
    flag, first, second = configure(machine, a={"state_quota": "6MiB"}, b={})
    server = start("5MiB", flag)
    name, _ = build(first, reader := first.reader())
    await_on_disk(first, name)
    build(second, second.reader())
    assert [each.disk_cache_bytes for each in server.status().tenants] == [4 * MIB, 0]
    assert second.status().disk_cache_bytes == 0

    reader("resident.publish('kept', array(), durable=True).close()")
    assert (first.status().disk_cache_bytes, files(state / "tenants/a")) == (0, [".replica"])
    await_on_disk(second, build(second, second.reader(), key=2)[0])
    server.call("Evict", tenant="b")
    assert server.status().disk_cache_bytes == 0
    wait_until(lambda: not second.names())


@pytest.mark.backends("host")
def test_at_the_metadata_limit_only_automatic_names_lose_their_files(machine, start, web):
    flag, tenant = configure(machine, a={"max_metadata": "8KiB", "urls": [web.url + "/"]})
    start("1GiB", flag)
    tenant.call("Register", name="kept", source={"url": web.add("kept.bin", b"kept")})
    await_on_disk(tenant, "kept")
    reader = tenant.reader()
    for key in range(8):
        name, _ = build(tenant, reader, key)
        await_on_disk(tenant, name)
        tenant.call("Evict", name=name, device="host")
    assert len(tenant.names()) < 9
    assert tenant.call("GetDataset", name="kept").dataset.in_disk_cache


@pytest.mark.backends("host")
def test_prune_keeps_the_cached_file_of_a_registered_name(machine, start, web, reader):
    server, url = start(), web.add("data.bin", DATA)
    entry = reader("resident.open(url).name", url=url)
    machine.run("resident", "register", "named", url)
    await_on_disk(server, entry)
    free_memory(server, entry)
    assert "nothing to prune" in machine.run("resident", "prune").stdout
    assert server.status().disk_cache_bytes == len(DATA)


@pytest.mark.backends("host")
def test_the_disk_cache_is_shown_and_its_flag_is_checked(machine, state, start_server, reader):
    for flags, message in [
        (["--disk-cache=1GiB"], "needs the flag --state-dir"),
        (["--disk-cache=40"], "40 B is too small to hold anything. Give a unit"),
        (["--host-cache=64"], "64 B is too small to hold anything. Give a unit"),
        (["--disk-cache=lots", f"--state-dir={state}"], '--disk-cache: "lots"'),
    ]:
        assert message in machine.run("residentd", *flags, check=False).stderr
    watched = Watched(machine, start_server, "--disk-cache=1 GiB", f"--state-dir={state}")
    name, _ = build(watched.server, reader)
    await_on_disk(watched.server, name)
    free_memory(watched.server, name)
    _, row, _, total = machine.run("resident", "ls").stdout.splitlines()
    assert row.split()[4:6] == ["cached", "disk-cache"]
    assert total == "disk-cache: 4.0 MiB of 1.0 GiB"
    assert json.loads(machine.run("resident", "ls", "--json").stdout)["disk_cache_bytes"]
    metrics = watched.metrics()
    shown = [metrics[f"resident_disk_cache_{name}"] for name in ("bytes", "limit_bytes")]
    assert shown == [4 * MIB, 1024 * MIB]


@on_gpu
def test_evicted_data_comes_back_from_the_host_cache(start_server, web, reader, make_blob):
    server = start_server("--budget=10MiB", "--host-cache=1GiB")
    built = build(server, reader)
    await_in_host_cache(server, built[0])
    server.call("Register", name="data", source={"url": web.add("data.bin", DATA)})
    await_in_host_cache(server, "data")
    server.register("local", make_blob("local.bin").path)
    web.files.clear()
    assert build(server, reader) == built
    assert reader("digests(resident.open('data'))") == DIGESTS
    assert server.status().host_cache.resident_bytes == 14 * MIB


@on_gpu
def test_by_default_nothing_is_pinned_unasked(server, reader):
    name, version = build(server, reader)
    free_memory(server, name)
    assert build(server, reader)[1] > version
    assert server.status().load_count == 2


@pytest.mark.backends("stand-in")
def test_a_copy_to_the_host_cache_blocks_no_eviction(machine, start_server, reader):
    server = start_server("--host-cache=1GiB")
    with machine.fault(server.process, "cuStreamQuery", "hang") as is_hanging:
        name, _ = build(server, reader)
        wait_until(is_hanging)
        server.call("Evict", name=name)
    wait_until(lambda: not server.names() and not server.status().devices[0].has_context)
    assert server.status().host_cache.resident_bytes == 0


@pytest.mark.parametrize(
    "mode", [pytest.param(m, marks=() if m == "once" else pytest.mark.nosan) for m in MODES]
)
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("driver", marks=pytest.mark.backends("stand-in")),
        pytest.param("file", marks=pytest.mark.backends("host")),
    ],
)
def test_no_fault_or_kill_leaves_a_wrong_copy(
    machine, state, web, is_long, record_property, kind, mode
):
    faults, url = Faults(machine), web.add("data.bin", data := DATA[: 2 * MIB + 3])
    flags = [f"--state-dir={state}", "--disk-cache=1GiB", "--host-cache=1GiB"]
    flags += ["--context-timeout=0", "--return-timeout=0"]
    servers = [Server(machine, *flags, environment=faults.environment)]

    def attempt(fault):
        server = servers[-1]
        with fault:
            try:
                server.call("Register", name="data", source={"url": url})
                wait_until(lambda: faults.failed() or is_cached(server))
                free_memory(server, "data")
                assert server.read("data") == data
                server.call("Unregister", name="data")
            except RemoteError:
                assert faults.failed()
        if mode == "kill" and faults.failed():
            server.kill()
            servers.append(server := Server(machine, *flags, environment=faults.environment))
        if server.names():
            assert server.read("data") == data
            server.call("Unregister", name="data")
        wait_until(lambda: server.status().disk_cache_bytes == 0 and server.used_memory() == 0)
        wait_until(lambda: server.status().host_cache.resident_bytes == 0)

    def is_cached(server):
        dataset = server.call("GetDataset", name="data").dataset
        states = [each.state for each in dataset.cached_replicas]
        return dataset.in_disk_cache and states == [2] * machine.has_gpu

    record_property("faults", faults.sweep(kind, mode, attempt, is_long))
    servers[-1].stop()
    Server(machine, *flags).stop()  # It removes the files that a failed call has left.
    assert not os.listdir(state / "data")
