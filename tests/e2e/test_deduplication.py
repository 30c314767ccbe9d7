"""Equal bytes take memory once, whichever datasets they belong to. See support/fine_tunes.py."""

import functools
import io
import itertools
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

from fine_tunes import SIZE, WHOLE, digests_of, joined, model, saved
from harness import MIB, PATIENCE, Reader, RemoteError, pb, stopped, wait_until
from tenancy import configure
from watched import Watched

on_gpu = pytest.mark.backends("stand-in", "gpu")
on_stand_in = pytest.mark.backends("stand-in")

IMPORTS = "from fine_tunes import *; from operations import as_the_first_release; held = {}"
HOLD = "held[name] = resident.open(name); digests(held[name])"
BASE, TUNED = model(), model(w3=1)


@pytest.fixture
def start_server(start_server):
    """A load that borrows uses the CUDA context several times, and creating one is slow."""
    return functools.partial(start_server, "--context-timeout=10s")


@pytest.fixture
def reader(machine):
    reader = Reader(machine)
    reader(IMPORTS)
    return reader


def add(server, name, tensors, **fields):
    path = server.machine.write(f"{name}.safetensors", saved(tensors))
    return server.register(name, path, **{"may_borrow": True} | fields)


def used(server):
    return server.status().devices[0].resident_bytes


def replica_of(server, name):
    (replica,) = server.call("GetDataset", name=name).dataset.replicas
    return replica


def npz_of(tensors):
    numpy.savez_compressed(file := io.BytesIO(), **tensors)
    return file.getvalue()


@pytest.mark.parametrize("way", ["copy", "url", "url without ranges", "npz", "builder", "old"])
def test_equal_contents_take_no_more_memory(machine, server, web, reader, way):
    add(server, "base", BASE)
    web.ranges = way == "url"
    code = {
        "builder": "data = resident.get_or_create('built', model, key=1)",
        "old": "with as_the_first_release(): data = resident.publish('built', model())",
    }.get(way, "with as_the_first_release(): data = resident.open(source)")
    source = machine.write(*("a.npz", npz_of(BASE)) if way == "npz" else ("copy", saved(BASE)))
    reader(code, source=web.add("a.safetensors", saved(BASE)) if "url" in way else source)
    assert reader("digests(data)") == digests_of(BASE)
    assert used(server) == WHOLE
    if not machine.has_gpu:  # On a GPU the reader has a context too.
        assert server.used_memory() == WHOLE


def test_equal_contents_from_a_peer_take_no_more_memory(nodes):
    a, b = nodes.start("a"), nodes.start("b")
    add(a, "theirs", TUNED)
    add(b, "own", BASE)
    assert b.reader()("digests(resident.open('theirs'))") == digests_of(TUNED)
    assert used(b) == WHOLE + SIZE
    assert nodes.start("c").read("theirs") == joined(TUNED)


def test_a_download_that_shares_needs_memory_only_for_what_differs(start_server, web, reader):
    server = start_server("--budget=18MiB")
    add(server, "base", BASE, pinned=True)
    url = web.add("tuned.safetensors", saved(TUNED))
    assert reader(HOLD, name=url) == digests_of(TUNED)
    ranges = (headers["Range"].removeprefix("bytes=").split("-") for _, headers in web.seen)
    assert sum(int(last) - int(first) for first, last in ranges) < WHOLE + SIZE


@pytest.mark.parametrize(
    ("tensors", "own"),
    [
        (model(w0=1, w7=1), 2),
        (model(w2=-1), 1),
        (model("renamed."), 0),
        (BASE | {"w1": BASE["w0"]}, 1),
        ({name: BASE[name] for name in list(BASE)[:5]}, 0),
        ({"odd": numpy.ones(SIZE - 3, "u1"), "none": numpy.ones(0, "u1")} | BASE, 1),
        (model(w0=1, w1=1, w2=1, w3=1, w4=1), 8),
        (model(**dict.fromkeys(BASE, -1)), 8),
    ],
    ids=["ends", "one byte", "names", "twins", "fewer", "more", "too few", "a byte in each"],
)
def test_a_fine_tune_has_its_own_bytes_and_borrows_the_rest(server, reader, tensors, own):
    add(server, "base", BASE)
    add(server, "tuned", tensors)
    assert used(server) == WHOLE + own * SIZE
    assert reader(HOLD, name="tuned") == digests_of(tensors)
    addresses = reader("[each.address for each in held[name].values() if each.nbytes]")
    assert len(set(addresses)) == len(addresses)
    (verdict,) = server.call("Verify", name="tuned").verdicts
    assert (verdict.damaged_bytes, verdict.unchecked_bytes) == (0, 0)

    add(server, "copy", tensors)
    assert used(server) == WHOLE + own * SIZE
    assert reader(HOLD, name="copy") == digests_of(tensors)


def test_a_fine_tune_of_each_layers_bias_shares_the_weights(server):
    weights = numpy.split(numpy.concatenate(list(BASE.values())), 16)
    for variant, name in enumerate(["base", "tuned"]):
        tensors = {f"{n:02}.bias": numpy.full(4096, variant, "u1") for n in range(16)}
        add(server, name, tensors | {f"{n:02}.weight": each for n, each in enumerate(weights)})
    assert replica_of(server, "tuned").exclusive_bytes <= SIZE


def test_loads_that_begin_together_share_too(machine, start_server):
    server = start_server("--budget=100MiB")
    large = {name: numpy.tile(array, 4) for name, array in BASE.items()}
    models = {f"m{n}": large | {"w0": numpy.tile(model(w0=n)["w0"], 4)} for n in range(4)}
    paths = {name: machine.write(name, saved(tensors)) for name, tensors in models.items()}
    with ThreadPoolExecutor() as pool:
        register = lambda name: server.register(name, paths[name], may_borrow=True, pinned=True)  # noqa: E731
        list(pool.map(register, paths))
    assert used(server) == 4 * (WHOLE + 3 * SIZE)
    assert all(server.read(name) == joined(tensors) for name, tensors in models.items())


@pytest.mark.parametrize("no_wait", [False, True])
def test_a_client_of_the_first_release_gets_the_canonical_layout(server, reader, no_wait):
    add(server, "base", BASE)
    reader("new = resident.publish('tuned', model(w3=1))")
    assert (used(server), server.read("tuned")) == (WHOLE + SIZE, joined(TUNED))
    listed = server.call("ListTensors", name="tuned").tensors
    assert [each.offset for each in listed] == list(range(0, WHOLE, SIZE))

    reader(
        "with as_the_first_release(): old = resident._lease.acquire(b'', 'tuned', None, flags=f)",
        f=int(no_wait),
    )
    addresses = reader("[each.address - old.tensors[0].address for each in old.tensors]")
    assert addresses == list(range(0, WHOLE, SIZE))
    assert reader("digests(resident.Dataset(old)), digests(new)") == [digests_of(TUNED)] * 2
    reader("new.close()")
    assert (used(server), replica_of(server, "tuned").shared_bytes) == (2 * WHOLE, 0)


@pytest.mark.parametrize("pinned", [False, True])
def test_a_canonical_copy_fits_where_it_did_without_sharing(start_server, pinned):
    server = start_server("--budget=32MiB" if pinned else "--budget=20MiB")
    add(server, "base", BASE, pinned=pinned)
    add(server, "tuned", TUNED, pinned=pinned)
    assert not server.call("Acquire", name="tuned").rearranged
    assert server.read("tuned") == joined(TUNED)


def test_a_rearranged_replica_has_the_canonical_digest(server):
    def acquire(name):
        reply = server.call("Acquire", name=name, with_digest=True, may_borrow=True)
        return reply.rearranged, reply.size, reply.digest.hashes

    add(server, "base", BASE)
    add(server, "tuned", TUNED)
    rearranged = acquire("tuned")
    add(server, "plain", TUNED, may_borrow=False)
    assert (rearranged, acquire("plain")[0]) == ((True, WHOLE, acquire("plain")[2]), False)


@pytest.mark.parametrize(
    "order", [*itertools.permutations(["base", "tuned", "copy"])], ids="-".join
)
@pytest.mark.backends("host")
def test_shared_memory_is_freed_with_its_last_user(server, order):
    contents = {"base": BASE, "tuned": TUNED, "copy": TUNED}
    for name, tensors in contents.items():
        add(server, name, tensors)
    for name in order:
        before = used(server)
        freed = server.call("Evict", name=name).freed_bytes
        del contents[name]
        expected = WHOLE * bool(contents) + SIZE * bool(contents.keys() - {"base"})
        assert (used(server), server.used_memory(), freed) == (
            expected,
            expected,
            before - expected,
        )
        assert all(server.read(name) == joined(tensors) for name, tensors in contents.items())
    assert server.status().load_count == 3


def test_eviction_takes_only_replicas_whose_going_frees_memory(start_server, reader):
    server = start_server("--budget=34MiB")
    reader("resident.get_or_create('built', model, key=1).close()")
    add(server, "held", BASE)
    add(server, "idle", model(**dict.fromkeys(BASE, 1)))
    add(server, "idle-copy", model(**dict.fromkeys(BASE, 1)))
    reader(HOLD, name="held")
    add(server, "new", model(**dict.fromkeys(BASE, 2)))
    datasets = server.call("ListDatasets").datasets
    assert [each.name[:4] for each in datasets if each.replicas] == ["buil", "held", "new"]


@pytest.mark.parametrize("others", [0, 2])
def test_a_fine_tune_that_does_not_fit_beside_its_base_replaces_it(start_server, others):
    server = start_server(f"--budget={16 + others}MiB")
    if others:
        add(server, "other", {"w": model(w0=9)["w0"]}, pinned=True)
    add(server, "base", BASE)
    add(server, "tuned", TUNED, hints={"deadline_ms": 600_000})
    assert (replica_of(server, "tuned").shared_bytes, server.read("tuned")) == (0, joined(TUNED))


def test_a_new_version_that_does_not_fit_beside_the_old_one_replaces_it(start_server, reader):
    server = start_server("--budget=16MiB")
    add(server, "m", BASE)
    reader("resident.publish('m', model(w3=1), hints=resident.Hints(deadline=600)).close()")
    assert server.read("m") == joined(TUNED)


def test_an_evicted_base_comes_back_without_its_file(machine, server):
    add(server, "base", BASE)
    add(server, "tuned", TUNED)
    server.call("Evict", name="base")
    os.remove(machine.directory / "base.safetensors")
    assert (server.read("base"), used(server)) == (joined(BASE), WHOLE + SIZE)


def test_a_new_version_needs_memory_for_its_changes_alone(start_server, reader):
    server = start_server("--budget=24MiB")
    reader("first = resident.publish('m', model())")
    for variant in range(1, 5):
        reader("latest = resident.publish('m', model(w1=variant, w6=-1))", variant=variant)
        assert reader("digests(latest)") == digests_of(model(w1=variant, w6=-1))
        assert used(server) <= WHOLE + 3 * SIZE
        reader("latest = resident.publish('m', latest, metadata={'same': 'bytes'})")
        assert server.read("m") == joined(model(w1=variant, w6=-1))
    assert reader("digests(first)") == digests_of(BASE)


def test_a_budget_for_two_versions_is_always_enough(start_server, reader):
    server = start_server("--budget=34MiB")
    versions = [{}, {"w0": 1}, {"w0": 1, "w1": 1}, dict.fromkeys(BASE, 2)]
    held = []
    for variants in versions:
        reader("resident.publish('m', model(**variants)).close()", variants=variants)
        held.append(used(server))
    assert held == [WHOLE, WHOLE + SIZE, WHOLE, WHOLE]


def test_a_builders_fine_tune_shares_once_it_is_sealed(machine, server, reader):
    build = "data = resident.get_or_create('m', lambda: model(w3=key), key=key); digests(data)"
    assert reader(build + "; base = data; digests(base)", key=0) == digests_of(BASE)
    assert reader(build, key=1) == digests_of(TUNED)
    assert used(server) == WHOLE + SIZE
    later = Reader(machine)
    assert later(f"{IMPORTS}; model = None; {build}", key=1) == digests_of(TUNED)


def test_a_loader_must_name_tensors_that_its_base_has(server):
    add(server, "base", BASE)
    base = server.call("Acquire", name="base").lease.id
    loader = server.call("Acquire", name="base", publish=True, may_borrow=True).lease.id
    tensors = [{"name": name, "dtype": "U8", "shape": [SIZE]} for name in [*BASE, "new"]]

    def allocate(lease, *unchanged):
        fields = {"tensors": tensors, "base_lease_id": lease, "unchanged": unchanged}
        return server.call("Allocate", lease_id=loader, **fields).acquired

    for lease, name, error in (
        (base, "new", '"new" cannot be unchanged'),
        ("", "w0", "LEASE_NOT_FOUND"),
        (loader, "w0", "must be a reader's lease"),
    ):
        with pytest.raises(RemoteError, match=error):
            allocate(lease, name)
    for _ in range(2):
        segments = allocate(base, *BASE).segments
        assert [each.size for each in segments if not each.borrowed] == [SIZE]
    with pytest.raises(RemoteError, match="the samples must have 2304 bytes"):
        server.call("Seal", lease_id=loader, samples=b"few")


@pytest.mark.parametrize("returning", [["base", "tuned"], ["tuned"]], ids="-".join)
def test_sharing_survives_a_restart(machine, start_server, server, returning):
    add(server, "base", BASE)
    add(server, "tuned", TUNED)
    readers = {name: Reader(machine) for name in returning}
    for name, each in readers.items():
        each(f"{IMPORTS}; {HOLD}", name=name)
    server.kill()
    server = start_server("--return-timeout=0")
    server.await_leases(len(readers))
    assert (used(server), server.read("tuned")) == (WHOLE + SIZE, joined(TUNED))
    assert (server.read("base"), used(server)) == (joined(BASE), WHOLE + SIZE)
    add(server, "other", model(w3=1, w4=1))
    assert used(server) == WHOLE + 2 * SIZE


@on_gpu
@pytest.mark.parametrize(("tensor", "condemned"), [("w0", ["base", "tuned"]), ("w3", ["tuned"])])
def test_verify_condemns_every_user_of_damaged_memory(start_server, reader, tensor, condemned):
    def damaged():
        datasets = server.call("ListDatasets").datasets
        pairs = ((each.name, one.state) for each in datasets for one in each.replicas)
        return [name for name, state in pairs if state == pb.REPLICA_STATE_DAMAGED]

    server = start_server("--max-segment-size=2MiB")
    for name, tensors in {"base": BASE, "tuned": TUNED}.items():
        add(server, name, tensors)
        reader(HOLD, name=name)
    reader("cuda_driver.overwrite(held['tuned'][tensor].address, SIZE, 5)", tensor=tensor)
    assert server.call("Verify", name="tuned").verdicts[0].damaged_bytes == SIZE
    assert damaged() == condemned

    server.kill()
    server = start_server("--return-timeout=0")
    server.await_leases(2)
    assert damaged() == condemned
    assert (server.read("base"), server.read("tuned")) == (joined(BASE), joined(TUNED))


@on_gpu
@pytest.mark.parametrize(("tensor", "base_is_intact"), [("first", True), ("w0", False)])
def test_a_wrong_block_in_two_parts_condemns_only_the_wrong_one(
    start_server, reader, tensor, base_is_intact
):
    server = start_server("--max-segment-size=2MiB")
    add(server, "base", BASE)
    add(server, "tuned", {"first": model(w0=1)["w0"][: SIZE // 2]} | BASE)
    reader(HOLD, name="tuned"), reader(HOLD, name="base")
    reader("cuda_driver.overwrite(held['tuned'][tensor].address, SIZE, 5)", tensor=tensor)
    assert server.call("Verify", name="tuned").verdicts[0].first_damaged_offset == 0
    assert (replica_of(server, "base").state == pb.REPLICA_STATE_RESIDENT) == base_is_intact


@on_gpu
def test_writable_memory_is_never_shared(server):
    add(server, "first", BASE, handle_kind=pb.HANDLE_KIND_CUDA_IPC)
    add(server, "second", BASE)
    add(server, "third", BASE, handle_kind=pb.HANDLE_KIND_CUDA_IPC)
    assert used(server) == 3 * WHOLE
    server.call("Evict", name="first"), server.call("Evict", name="third")


def test_only_datasets_of_the_same_tenants_share(machine, start_server):
    def declare(**tenants):
        datasets = {name: {"source": paths[name], "tenants": to} for name, to in tenants.items()}
        return configure(machine, datasets, a={}, b={})

    def sharers(name):
        return [each.name for each in replica_of(server, name).shared_with]

    contents = {"base": BASE, "tuned": TUNED, "other": model(w3=2)}
    paths = {name: machine.write(f"{name}.safetensors", saved(contents[name])) for name in contents}
    flag, a, b = declare(base=["a"], tuned=["a"], other=["a", "b"])
    server = start_server(flag)
    wait_until(lambda: server.status().ready)
    add(server, "private", BASE)
    for tenant in (a, b):
        tenant.put("own.safetensors", saved(BASE), may_borrow=True)
    assert [sharers(name) for name in (*contents, "private")] == [["tuned"], ["base"], [], []]
    assert used(server) == 5 * WHOLE + SIZE

    declare(base=["a"], tuned=["a", "b"], other=["a", "b"])
    wait_until(lambda: "tuned" in b.names())
    assert b.reader()("digests(resident.open('tuned'))") == digests_of(TUNED)
    assert [sharers(name) for name in contents] == [[], ["other"], ["tuned"]]


def test_a_new_tenant_gets_no_memory_that_a_reader_hands_back(machine, start_server):
    contents = {"base": BASE, "tuned": TUNED}
    paths = {name: machine.write(f"{name}.safetensors", saved(contents[name])) for name in contents}

    def start(*tenants):
        datasets = {
            name: {"source": path, "tenants": ["a"], "lazy": True} for name, path in paths.items()
        }
        datasets["tuned"]["tenants"] += tenants
        flag, a, b = configure(machine, datasets, a={}, b={})
        server = start_server(flag, "--return-timeout=2s")
        wait_until(lambda: server.status().ready)
        return server, a, b

    server, a, _ = start()
    holder = a.reader()
    holder("held = [resident.open('base'), resident.open('tuned')]")
    with stopped(holder.process):
        server.kill()
        server, _, b = start("b")
        waiting = b.stub.Acquire.future(pb.AcquireRequest(name="tuned", may_borrow=True))
        b.names()
    assert not waiting.result(PATIENCE).rearranged


def suspend_and_evict(server, reader, *names):
    reader("[held[name].suspend() for name in names]", names=names)
    wait_until(lambda: not any(replica_of(server, name).lease_count for name in names))
    for name in names:
        server.call("Evict", name=name, device=server.device)


@on_gpu
def test_the_host_cache_shares_and_resuming_keeps_the_addresses(
    machine, start_server, server, reader
):
    contents = {"base": BASE, "tuned": TUNED, "other": model(w0=2)}
    for name, tensors in contents.items():
        add(server, name, tensors)
        reader(HOLD, name=name)
        os.remove(machine.directory / f"{name}.safetensors")
    suspend_and_evict(server, reader, *contents)
    server.kill()
    server = start_server()
    server.await_leases(3)
    assert (used(server), server.status().host_cache.resident_bytes) == (0, WHOLE + 2 * SIZE)
    for name in reversed(contents):
        assert reader("held[name].resume(); digests(held[name])", name=name) == digests_of(
            contents[name]
        )
    assert used(server) == WHOLE + 2 * SIZE


@on_gpu
def test_a_fine_tune_finds_its_base_in_the_host_cache(server, reader):
    for name, tensors in {"base": BASE, "tuned": TUNED}.items():
        add(server, name, tensors)
        assert reader(HOLD, name=name) == digests_of(tensors)
        suspend_and_evict(server, reader, name)
    assert server.status().host_cache.resident_bytes == WHOLE + SIZE


@on_stand_in
def test_a_fine_tune_resumes_from_its_file_if_the_cache_is_damaged(machine, server, reader):
    add(server, "base", BASE)
    add(server, "tuned", TUNED)
    reader(HOLD, name="tuned")
    server.call("Unregister", name="base")
    suspend_and_evict(server, reader, "tuned")
    for segment in machine.driver.glob("gpu2.*"):
        with segment.open("r+b") as file:
            file.write(b"damage")
    assert reader("held[name].resume(); digests(held[name])") == digests_of(TUNED)


def test_listings_and_metrics_say_what_is_shared_and_with_whom(machine, start_server):
    watched = Watched(machine, start_server)
    for name, tensors in {"base": BASE, "tuned": TUNED}.items():
        machine.run("resident", "register", name, machine.write(f"{name}.st", saved(tensors)))
        listing = machine.run("resident", "ls").stdout
        assert ("SHARED" in listing) == (name == "tuned")
    assert re.search(r"^tuned .* 0 +2.0 MiB +16.0 MiB +base$", listing, re.MULTILINE), listing
    assert "18.0 MiB resident, 0 B saved by sharing" in listing  # Neither has a reader.
    assert watched.server.status().devices[0].saved_bytes == 14 * MIB
    shown = machine.run("resident", "show", "base").stdout
    assert re.search(r"0 B alone, 16.0 MiB shared\n +Shares +16.0 MiB with tuned\n", shown), shown
    dataset = json.loads(machine.run("resident", "show", "tuned", "--json").stdout)["dataset"]
    assert dataset["replicas"][0]["shared_with"] == [{"name": "base", "bytes": WHOLE}]

    device = f'device="{watched.server.device}"'
    assert watched.metrics().items() >= {
        (f"resident_memory_bytes{{{device}}}", 18 * MIB),
        (f'resident_dataset_exclusive_bytes{{dataset="tuned",{device}}}', SIZE),
        (f'resident_dataset_shared_bytes{{dataset="tuned",{device}}}', WHOLE),
        (f'resident_dataset_shared_with_bytes{{dataset="tuned",{device},other="base"}}', WHOLE),
    }
