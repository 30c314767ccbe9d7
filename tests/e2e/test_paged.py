"""A dataset that is larger than its cache."""

import hashlib
import random
import shutil
import signal
import tempfile
import threading
import time
from pathlib import Path

import numpy
import pytest
import safetensors.numpy

from harness import MIB, PATIENCE, Reader, RemoteError, together, wait_until
from tenancy import configure

PAGE, CACHE = 64 << 10, 4 * MIB
ROW = 1000  # Some straddle two pages.
TABLE = numpy.frombuffer(random.Random(0).randbytes(16_000 * ROW), "u1").reshape(-1, ROW)

OPEN = """
    from streaming import *
    table = resident.open_table(source, tensor, spill=False, **options)"""
GATHER = f"checked_digest(table, ids, {ROW})"


def expected(ids):
    return hashlib.sha256(TABLE[ids]).hexdigest()


def some_ids(count, seed=0, below=None):
    return random.Random(seed).choices(range(below or len(TABLE)), k=count)


def opened(reader, source="table", tensor=None, **options):
    reader(OPEN, source=source, tensor=tensor, options=options)
    return reader


def cache_of(server):
    (replica,) = server.call("GetDataset", name="table").dataset.replicas
    return replica


@pytest.fixture(scope="module")
def files():
    """They are shared, since a file is paged only two seconds after it was written."""
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        directory = Path(temporary)
        numpy.save(directory / "table.npy", TABLE)
        numpy.save(directory / "big-endian.npy", TABLE.view("<f4").astype(">f4"))
        numpy.save(directory / "columns.npy", numpy.asfortranarray(TABLE[:9]))
        numpy.savez(directory / "table.npz", TABLE[:9])
        tensors = {"a": TABLE[0, :3], "rows": TABLE, "wide": TABLE.reshape(4, -1)}
        tensors |= {"odd": TABLE.reshape(-1, 125)[:9000]}
        safetensors.numpy.save_file(tensors, directory / "tables.safetensors")
        for name in ("changing.npy", "replaced.npy"):
            shutil.copy(directory / "table.npy", directory / name)
        time.sleep(2.1)
        yield directory


@pytest.fixture
def table(server, files):
    return server.register("table", files / "table.npy", cache_bytes=CACHE)


def test_rows_come_right_through_a_cache_of_a_quarter_of_the_table(machine, server, table):
    assert (table.cache_bytes, server.status().load_count) == (CACHE, 0)
    readers = [opened(Reader(machine)) for _ in range(2)]
    ids = some_ids(1500)
    assert together(readers, GATHER, ids=ids) == [expected(ids)] * 2
    assert cache_of(server).paged_in_bytes > TABLE.nbytes
    assert CACHE < server.status().devices[0].resident_bytes <= CACHE + 2 * MIB
    assert " paged " in machine.run("resident", "ls").stdout
    assert "read so far" in machine.run("resident", "show", "table").stdout


def test_four_processes_read_a_hot_set_from_the_source_once(machine, server, table):
    readers = [opened(Reader(machine)) for _ in range(4)]
    ids = list(range(40 * PAGE // ROW))
    readers[0](f"gather(table, ids, {ROW}, prefetch=True); None", ids=ids[:100])
    wait_until(lambda: cache_of(server).paged_in_bytes == 2 * PAGE)
    assert together(readers, GATHER, ids=ids) == [expected(ids)] * 4
    assert (cache_of(server).paged_in_bytes, cache_of(server).lease_count) == (40 * PAGE, 4)


@pytest.mark.parametrize(
    ("file", "tensor", "size"),
    [
        ("big-endian.npy", None, ROW),
        ("tables.safetensors", "rows", ROW),
        ("tables.safetensors", "odd", 125),
        ("tables.safetensors", "wide", TABLE.nbytes // 4),
    ],
)
def test_any_row_of_any_tensor_of_a_file(server, reader, files, file, tensor, size):
    rows = TABLE.reshape(-1, size)[:9000]
    ids = some_ids(min(len(rows), 200), below=len(rows))
    opened(reader, str(files / file), tensor, cache_bytes=CACHE)
    assert (
        reader(f"checked_digest(table, ids, {size})", ids=ids)
        == hashlib.sha256(rows[ids]).hexdigest()
    )


def test_an_index_out_of_range_is_reported_once_and_its_row_is_marked(table, reader):
    ids = [5, -1, len(TABLE), 1 << 62, len(TABLE) - 1]
    rows = bytes.fromhex(opened(reader)(f"gather(table, ids, {ROW}).hex()", ids=ids))
    assert rows == TABLE[5].tobytes() + b"\xff" * 3 * ROW + TABLE[-1].tobytes()
    with pytest.raises(RemoteError, match="IndexError INDEX_OUT_OF_RANGE"):
        reader("table.check()")
    assert reader(GATHER, ids=[7]) == expected([7])


def test_a_checked_gather_fails_for_its_own_rows_and_no_others(table, reader):
    opened(reader)(f"gather(table, [-1, 1 << 40], {ROW}, prefetch=True); table.check()")
    with pytest.raises(RemoteError, match=r'IndexError.*the id -7 is outside "table".* 16000 rows'):
        reader(f"gather(table, [5, -7], {ROW}, checked=True)")
    reader(f"table.check(); gather(table, [-1], {ROW}); None")
    assert reader(f"gather(table, [5], {ROW}, checked=True).hex()") == TABLE[5].tobytes().hex()
    with pytest.raises(RemoteError, match="IndexError"):
        reader("table.check()")


@pytest.mark.backends("host")
def test_of_threads_that_share_a_table_only_the_one_with_a_bad_id_fails(table, reader):
    assert opened(reader)(
        """
        from concurrent.futures import ThreadPoolExecutor
        def failures(last):
            count = 0
            for _ in range(500):
                try:
                    table.gather(numpy.array([*range(63), last]))
                except IndexError:
                    count += 1
            return count
        list(ThreadPoolExecutor(4).map(failures, [0, len(table), 1, -1]))"""
    ) == [0, 500, 0, 500]


def test_a_source_that_changes_between_misses_is_an_error(machine, server, reader, files):
    path = files / "changing.npy"
    server.register("table", path, cache_bytes=CACHE)
    assert opened(reader)(GATHER, ids=[0]) == expected([0])
    numpy.save(path, TABLE[::-1])
    with pytest.raises(RemoteError, match="SOURCE_CHANGED"):
        reader(GATHER, ids=[9000])
    assert (
        bytes.fromhex(reader(f"gather(table, [0, 9000], {ROW}).hex()"))
        == TABLE[0].tobytes() + b"\xff" * ROW
    )
    assert reader(f"gather(table, [0], {ROW}, checked=True).hex()") == TABLE[0].tobytes().hex()
    with pytest.raises(RemoteError, match=r"SOURCE_CHANGED.*until it is acquired again"):
        reader(f"gather(table, [9000], {ROW}, checked=True)")
    with pytest.raises(RemoteError, match=r"SOURCE_CHANGED.*Register it again"):
        opened(Reader(machine))

    server.register("table", path, cache_bytes=CACHE)
    assert opened(reader)(GATHER, ids=[0]) == expected([-1])


def test_a_url_is_read_by_ranges_and_a_failure_of_it_gives_way_to_a_new_cache(
    machine, server, reader, web, files
):
    url = web.add("table.npy", (files / "table.npy").read_bytes())
    ids = some_ids(20)
    assert opened(reader, url, cache_bytes=CACHE)(GATHER, ids=ids) == expected(ids)
    assert len(web.seen) < 100

    web.intercept = lambda request: request.reply(403)
    with pytest.raises(RemoteError, match="SOURCE_DENIED"):
        reader(GATHER, ids=some_ids(20, seed=1))
    web.intercept = lambda request: False
    assert opened(Reader(machine), url, cache_bytes=CACHE)(GATHER, ids=ids) == expected(ids)


@pytest.mark.parametrize("ending", ["kill", "stop", "stall"])
def test_a_wait_ends_when_the_server_does_or_nothing_comes(server, reader, web, files, ending):
    url, asked, done = (
        web.add("t.npy", (files / "table.npy").read_bytes()),
        threading.Event(),
        threading.Event(),
    )
    opened(reader, url, cache_bytes=CACHE, wait_timeout=0.3 if ending == "stall" else PATIENCE)
    web.intercept = lambda request: asked.set() or done.wait(PATIENCE)
    reader.send(GATHER, ids=[9000])
    assert asked.wait(PATIENCE)
    if ending != "stall":
        getattr(server, ending)()
    with pytest.raises(
        RemoteError, match="TimeoutError" if ending == "stall" else "ConnectionError"
    ):
        reader.receive()
    done.set()


def test_hits_need_no_server_and_the_registration_outlasts_it(start_server, server, table, reader):
    ids = some_ids(30)
    opened(reader)(GATHER, ids=ids)
    server.process.send_signal(signal.SIGSTOP)
    assert reader(GATHER, ids=ids) == expected(ids)
    server.kill()
    assert reader(GATHER, ids=ids) == expected(ids)
    start_server()
    assert opened(reader)(GATHER, ids=some_ids(30, 1)) == expected(some_ids(30, 1))


@pytest.mark.whole_gpu
def test_a_killed_reader_pins_nothing_and_the_cache_is_evicted_like_any_replica(
    machine, server, table
):
    before, descriptors = server.used_memory(), server.descriptors()
    doomed, other = opened(Reader(machine)), opened(Reader(machine))
    doomed.send(GATHER, ids=some_ids(20_000))
    wait_until(lambda: cache_of(server).paged_in_bytes > CACHE)
    doomed.kill()
    assert other(GATHER, ids=some_ids(200)) == expected(some_ids(200))
    assert not server.call("Verify", name="table").verdicts
    with pytest.raises(RemoteError, match="REPLICA_IN_USE"):
        server.call("Evict", name="table")
    other.kill()
    server.await_leases(0)
    assert server.call("Evict", name="table").freed_bytes > CACHE
    wait_until(lambda: server.used_memory() == before)
    assert not [kind for kind in server.descriptors() - descriptors if "board" in kind]


def test_an_ordinary_reader_of_it_gets_the_whole(server, table, reader):
    assert opened(reader)("digests(resident.open('table'))") == {"data": expected(slice(None))}
    assert server.read("table") == TABLE.tobytes()
    assert server.status().load_count == 2


def test_a_configured_one_is_shared_with_a_tenant_only_as_declared(machine, start_server, files):
    common = {"source": str(files / "table.npy"), "tenants": ["a"]}
    datasets = {"table": common | {"cache": "4MiB"}, "whole": common | {"lazy": True}}
    flag, tenant = configure(machine, datasets, a={})
    server = start_server(flag)
    wait_until(lambda: server.status().ready)
    assert opened(tenant.reader(), cache_bytes=1 << 30)(GATHER, ids=[3]) == expected([3])
    assert cache_of(server).cache_bytes == CACHE
    with pytest.raises(RemoteError, match=r"PermissionError.*not as a paged dataset"):
        opened(tenant.reader(), "whole", cache_bytes=CACHE)


def test_a_new_reader_of_a_declared_file_that_was_replaced_gets_the_new_one(
    machine, start_server, files
):
    path = files / "replaced.npy"
    (flag,) = configure(machine, {"table": {"source": str(path), "cache": "4MiB"}})
    server = start_server(flag)
    wait_until(lambda: server.status().ready)
    opened(Reader(machine))(GATHER, ids=[0])
    rows = numpy.load(path)[::-1]
    numpy.save(files / "next.npy", rows)
    (files / "next.npy").replace(path)
    found = opened(Reader(machine))(GATHER, ids=[0, 9000])
    assert found == hashlib.sha256(rows[[0, 9000]]).hexdigest()


def test_a_pin_holds_only_the_cache_that_is_registered_now(machine, start_server, files):
    server = start_server("--idle-timeout=0")
    for size in (CACHE, 2 * CACHE):
        server.register("table", files / "table.npy", cache_bytes=size, pinned=True)
        opened(Reader(machine))("resident.open('table').close(); table.close()")
    server.await_leases(0)
    wait_until(lambda: len(server.call("GetDataset", name="table").dataset.replicas) == 1)
    assert cache_of(server).cache_bytes == 2 * CACHE


def test_what_cannot_be_paged_is_refused_with_the_cause(machine, server, reader, web, files):
    web.ranges = False
    for source, cache_bytes, error in [
        (files / "table.npy", None, "ValueError.*not registered with a cache"),
        (files / "table.npy", 4096, "ValueError.*a cache has from 4.0 MiB"),
        (files / "table.npy", "8MiB", "TypeError.*cache_bytes must be an integer"),
        (files / "table.npz", CACHE, "ValueError.*it is an archive"),
        (files / "tables.safetensors", CACHE, "KeyError.*name one of the 4 tensors"),
        (web.add("raw.bin", bytes(MIB)), CACHE, "ValueError.*sends no ranges"),
    ]:
        with pytest.raises(RemoteError, match=error):
            opened(reader, str(source), cache_bytes=cache_bytes)
    assert server.status().lease_count == 0
    with pytest.raises(RemoteError, match=r"ValueError.*no contiguous rows"):
        opened(reader, str(files / "columns.npy"), cache_bytes=CACHE)(GATHER, ids=[0])
    refused = machine.run(
        "resident", "register", "t", files / "table.npz", "--cache=4MiB", check=False
    )
    assert "cannot be paged" in refused.stderr


@pytest.mark.backends("host")
def test_numpy_ids_of_any_shape_give_what_indexing_would(server, reader, files):
    opened(reader, str(files / "big-endian.npy"), cache_bytes=CACHE)
    assert reader(
        """
        whole, ids = numpy.load(source), numpy.arange(0, 15_000, 625).reshape(4, 6)
        table.prefetch(ids)
        kinds = [ids, ids.T.astype("i4"), ids[:0], ids[1, 1, ...], numpy.arange(9001)]
        same = lambda a, b: a.shape == b.shape and a.tobytes() == b.astype("<f4").tobytes()
        len(table), table.dtype, [same(table.gather(each), whole[each]) for each in kinds]"""
    ) == [len(TABLE), "F32", [True] * 5]
    for ids, error in [("[1]", "TypeError"), ("ids * 1.0", "TypeError"), ("-ids", "IndexError")]:
        with pytest.raises(RemoteError, match=error):
            reader(f"table.gather({ids})")


@pytest.mark.backends("host")
def test_a_forked_child_takes_a_lease_of_its_own_and_leaves_its_parents(table, reader):
    assert opened(reader)(
        """
        if (child := os.fork()) == 0:
            first = table.gather(numpy.array([9000]))[0, 0]
            table.close()
            os._exit(int(first))
        os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])"""
    ) == int(TABLE[9000, 0])
    assert reader(GATHER, ids=[1]) == expected([1])


def test_a_pickle_opens_the_same_cache(machine, server, reader, files):
    opened(reader, str(files / "tables.safetensors"), "rows", cache_bytes=CACHE)
    pickled, other = reader("import pickle; pickle.dumps(table).hex()"), Reader(machine)
    other(
        "from streaming import *; import pickle; table = pickle.loads(bytes.fromhex(it))",
        it=pickled,
    )
    assert other(GATHER, ids=[9000]) == expected([9000])
    (dataset,) = server.call("ListDatasets").datasets
    assert [replica.lease_count for replica in dataset.replicas] == [2]
