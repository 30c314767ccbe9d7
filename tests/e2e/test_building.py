"""get_or_create, publish, and what they need of the server."""

import signal
import tempfile
from pathlib import Path

import grpc
import pytest
import residency_pb2 as pb

from harness import MIB, Reader, RemoteError, together, wait_until

BUILD = """
    import numpy, time
    def build():
        with open("builds", "a") as file:
            print(os.getpid(), file=file)
        while os.path.exists("hold"):
            time.sleep(0.005)
        if os.path.exists(f"fail-{os.getpid()}"):
            raise ZeroDivisionError("the builder's own")
        return {"rows": numpy.arange(3 << 20, dtype="i4"), "pid": numpy.int64(os.getpid())}
    def get(**options):
        globals()["data"] = resident.get_or_create("table", build, **options)
        return int.from_bytes(bytes_of(data["pid"]), "little")
    def publish(value, **options):
        return resident.publish("table", numpy.full(5 << 20, value, "u1"), **options)
    def first_byte(dataset):
        return bytes_of(dataset["data"])[0]"""


def builders(machine, count):
    readers = [Reader(machine) for _ in range(count)]
    together(readers, BUILD)
    return readers


def builds(machine):
    path = machine.directory / "builds"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


@pytest.fixture
def builder(machine):
    return builders(machine, 1)[0]


def test_of_sixteen_processes_one_builds(machine, server):
    readers = builders(machine, 16)
    together(readers, "data = resident.get_or_create('table', build)")
    assert server.status().lease_count == 16
    assert builds(machine) * 2 == together(readers[::15], "get()")
    assert server.status().devices[0].resident_bytes <= 14 * MIB


@pytest.mark.parametrize("end", ["raises", "is killed"])
def test_another_takes_over_from_a_builder_that(machine, server, end):
    first, second = builders(machine, 2)
    hold = Path(machine.write("hold", b""))
    machine.write(f"fail-{first.process.pid}", b"")
    first.send("try: get()\nexcept ZeroDivisionError as error: kept = error")  # As a notebook does.
    wait_until(lambda: builds(machine))
    second.send("get()")
    if end == "is killed":
        first.kill()
    hold.unlink()
    assert second.receive() == second.process.pid


def test_ctrl_c_ends_a_wait_and_other_threads_run_meanwhile(machine, server):
    first, second = builders(machine, 2)
    machine.write("hold", b"")
    first.send("get()")
    wait_until(lambda: builds(machine))
    with pytest.raises(RemoteError, match=r"TimeoutError.*still being built"):
        second("get(timeout=0.05)")
    assert second(f"""
        import threading
        threading.Timer(0.2, os.kill, (os.getpid(), {signal.SIGINT:d})).start()
        try:
            get()
        except KeyboardInterrupt:
            interrupted = True
        interrupted""")
    assert server.status().lease_count == 1


def test_keys_coexist_and_an_evicted_entry_is_built_again(machine, server, builder):
    builder("get(key=1); one = data; get(key=2); get(key=1); get(key=1.0)")
    assert len(builds(machine)) == 3
    name = builder("name = one.name; del one; name")
    with pytest.raises(RemoteError, match=r'FileNotFoundError.*such as "table-'):
        builder("resident.remove('table')")
    server.call("Evict", name=name)
    builder("get(key=1)")
    assert len(builds(machine)) == 4


def test_arrays_keep_their_values_whatever_their_order(server, builder):
    assert builder("""
        grid = numpy.arange(24).reshape(2, 3, 4)
        arrays = {"transposed": grid.T, "strided": grid[:, ::2, ::-1], "big": grid.astype(">f8"),
                  "repeated": numpy.broadcast_to(grid[0, 0], (5, 4)), "empty": grid[:0],
                  "scalar": numpy.array(True), "é\\n": grid * 1j}
        data = resident.publish("arrays", arrays, metadata={"a": "b\\0"}, device="cpu")
        again = resident.publish("again", data)
        [name for name, array in arrays.items()
         if not numpy.array_equal(data[name].numpy(), array) or data[name].shape != array.shape
         ], data.metadata, digests(again) == digests(data)""") == [[], {"a": "b\0"}, True]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("resident.publish('a', [1, 2])", "TypeError.*mapping from strings"),
        ("resident.publish('a', {'x': [1]})", "TypeError.*'x' is a list"),
        ("resident.publish('a', numpy.array(['text']))", "TypeError.*only numbers"),
        ("resident.publish('a', numpy.ma.array([1]))", "TypeError.*mask"),
        ("resident.publish('a/b', numpy.ones(1))", "ValueError.*cannot be a dataset's name"),
        ("publish(1, metadata={'step': 1})", "TypeError.*strings"),
        ("resident.get_or_create('a', numpy.ones(1))", "TypeError.*function"),
        ("resident.get_or_create('a', lambda: None)", "TypeError.*NoneType"),
        ("get(durable=True)", "RuntimeError STATE_NOT_DURABLE.*--state-dir"),
    ],
)
@pytest.mark.backends("host")
def test_a_mistake_is_named_and_leaves_nothing(machine, server, builder, code, error):
    with pytest.raises(RemoteError, match=error):
        builder(code)
    assert (server.status().lease_count, builds(machine)) == (0, [])
    assert not server.call("ListDatasets").datasets


def test_readers_follow_published_versions_and_the_old_one_goes_with_the_last(machine, server):
    publisher, reader = builders(machine, 2)
    publisher("publish(1).close()")
    assert reader("old = resident.open('table'); old.is_outdated()") is False
    with pytest.raises(RemoteError, match=r"TimeoutError.*no version after 1"):
        reader("old.wait_for_update(timeout=0.05)")
    reader.send("new = old.wait_for_update(); new.version, first_byte(new), first_byte(old)")

    publisher("publish(2).close()")
    assert reader.receive() == [2, 2, 1]
    assert reader("old.is_outdated(), new.is_outdated()") == [True, False]
    both = server.status().devices[0].resident_bytes
    reader("old.close()")
    assert server.status().devices[0].resident_bytes == both / 2


@pytest.mark.backends("host")
def test_watch_tells_of_each_change(server, builder):
    watch = server.stub.Watch(pb.WatchRequest(name="table"))
    assert not next(watch).HasField("dataset")
    builder("publish(1)")
    assert next(watch).dataset.version == 1
    builder("resident.remove('table')")
    assert not next(watch).HasField("dataset")
    watch.cancel()
    with pytest.raises(grpc.RpcError, match="cannot be a dataset's name"):
        next(server.stub.Watch(pb.WatchRequest(name="./table.npy")))


@pytest.mark.backends("host")
def test_a_thread_that_still_waits_does_not_spoil_the_exit(machine, server, builder):
    builder("""
        import threading
        threading.Thread(target=publish(1).wait_for_update, daemon=True).start()
        time.sleep(0.15)""")
    builder.process.stdin.close()
    assert builder.process.wait() == 0


def test_durable_data_survives_eviction_and_a_kill(machine, start_server, state, builder):
    server = start_server("--state-dir", state)
    built = builder("get(durable=True), digests(data)")
    name = builder("publish(7, durable=True).close(); data.close(); data.name")
    server.call("Evict", name=name)
    assert builder("get(durable=True), digests(data)") == built

    server.kill()
    start_server("--state-dir", state)
    assert builder("get(durable=True, device='cpu'), digests(data)") == built
    assert builder("first_byte(resident.open('table'))") == 7
    assert len(builds(machine)) == 1

    builder("publish(8, durable=True)")
    assert len(list((state / "data").iterdir())) == 2
    builder("resident.remove('table'); resident.remove(data.name)")
    assert not list((state / "data").iterdir())


@pytest.mark.backends("host")
def test_a_damaged_durable_copy_is_built_again_or_an_error(machine, start_server, state, builder):
    server = start_server("--state-dir", state)
    builder("get(durable=True); data.close(); publish(7, durable=True).close()")
    server.stop()
    for path in (state / "data").iterdir():
        with path.open("r+b") as file:
            file.write(b"damage")
    start_server("--state-dir", state)
    builder("get(durable=True)")
    assert len(builds(machine)) == 2
    with pytest.raises(RemoteError, match=r"damaged or gone\. Publish it again"):
        builder("resident.open('table')")


@pytest.mark.backends("host")
def test_what_will_not_last_says_so(start_server, builder):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        server = start_server("--state-dir", memory)
        with pytest.raises(RemoteError, match=r"STATE_NOT_DURABLE.*is in memory"):
            builder("publish(1, durable=True)")
        builder("publish(1).close()")
        server.stop()
        start_server("--state-dir", memory)
        with pytest.raises(RemoteError, match=r"went with an earlier server.*Publish it again"):
            builder("resident.open('table')")


def test_a_pickle_maps_the_same_version_in_another_process(machine, server):
    first, second = builders(machine, 2)
    pickled = first(
        "import pickle; old = publish(1); publish(2); pickle.dumps((old, old['data'])).hex()"
    )
    assert len(pickled) < 1000
    load = "import pickle; data, tensor = pickle.loads(bytes.fromhex(pickled))"
    second(load, pickled=pickled)
    assert second("data.version, first_byte(data), tensor.address == data['data'].address") == [
        1,
        1,
        True,
    ]
    first("del old")
    second("del data, tensor")
    with pytest.raises(RemoteError, match="LookupError VERSION_NOT_FOUND"):
        second(load)
