"""Where a cluster's bytes come from, and what happens when that fails."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, PATIENCE, Lifeline, RemoteError, together, wait_until
from nodes import Relay

SIZE = 80 * MIB + 5
DATA = random.Random(1).randbytes(SIZE)

BUILD = """
    import numpy, os, time
    def build():
        with open("builds", "a") as log:
            print(os.getpid(), file=log)
        while os.path.exists("hold"):
            time.sleep(0.01)
        return numpy.frombuffer(os.urandom(5 << 20), "u1")
    held = resident.get_or_create("built", build, key=1, durable=durable)
    digests(held)"""


def builds(machine):
    path = machine.directory / "builds"
    return len(path.read_text().split()) if path.exists() else 0


def served(web):
    """Without the few that open a file and confirm it."""
    ranges = (headers["Range"].removeprefix("bytes=").split("-") for _, headers in web.seen)
    sizes = [int(last) - int(first) + 1 for first, last in ranges]
    return sum(size for size in sizes if size > MIB)


def read_through_a_dying_link(nodes, ending, *peers):
    """Node c gets most of "data" from a, and only then sees the `peers`."""
    with Relay(nodes.addresses["a"], 60 * MIB) as relay, ThreadPoolExecutor() as pool:
        c = nodes.start("c", cluster={"peers": [relay.address, *peers]})
        reading = pool.submit(c.read, "data")
        assert relay.stalled.wait(PATIENCE)
        ending(relay)
        return c, reading.result()


@pytest.mark.parametrize("ending", [Relay.close, id], ids=["reset", "silence"])
def test_a_load_goes_on_with_the_origin_where_a_peer_left_off(nodes, web, ending):
    nodes.start("a").call("Register", name="data", source={"url": web.add("data.bin", DATA)})
    web.seen.clear()
    c, data = read_through_a_dying_link(nodes, ending)
    assert data == DATA
    assert c.fetched()["a"] > 0
    assert abs(c.fetched()["a"] + served(web) - SIZE) < MIB


def test_no_mixture_comes_of_an_origin_that_has_changed_meanwhile(machine, nodes):
    nodes.start("a").register("data", machine.write("data.bin", DATA))
    machine.write("data.bin", DATA[::-1])
    with pytest.raises(RemoteError, match=r"SOURCE_UNAVAILABLE.*no node can supply.*has changed"):
        read_through_a_dying_link(nodes, Relay.close)
    assert nodes.all[-1].status().devices[0].resident_bytes == 0


@pytest.mark.backends("stand-in", "gpu")
def test_a_peers_damaged_block_is_caught_and_taken_from_another(machine, nodes):
    a, b, c = map(nodes.start, "abc")
    a.register("data", machine.write("data.bin", DATA), handle_kind="HANDLE_KIND_CUDA_IPC")
    os.remove(machine.directory / "data.bin")
    b.call("Prefetch", name="data", handle_kind="HANDLE_KIND_CUDA_IPC")
    b.reader()("""
        from cuda_program import *
        start()
        held = resident.open("data", handle="cuda-ipc")
        call("cuMemsetD8", held["data"].address + (70 << 20), 0, 64)
        call("cuCtxSynchronize")""")

    assert c.read("data") == DATA
    (failure,) = c.events("fetch_failed")
    assert (failure["node"], failure["reason"]) == ("b", "SOURCE_CHANGED")
    assert c.fetched()["b"] + c.fetched()["a"] == SIZE


@pytest.mark.nosan
def test_what_is_resident_nowhere_is_read_by_the_node_that_can(machine, nodes):
    def tenant(*roots):
        return {"tenants": {"red": {"socket": "red", "roots": [*roots]}}}

    a = nodes.start("a", config=tenant(str(machine.directory / "root")))
    b, c = nodes.start("b", config=tenant()), nodes.start("c", config=tenant())
    a.tenant("red").register("data", machine.write("root/data.bin", DATA), lazy=True)
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda node: node.tenant("red").read("data") == DATA, (b, c)))
    assert a.status().load_count == 0
    assert sum(node.fetched().get("a", 0) for node in (b, c)) == SIZE


@pytest.mark.nosan
def test_nodes_that_name_one_url_at_once_download_it_once(nodes, web):
    started, source = [*map(nodes.start, "abc")], {"url": web.add("data.bin", DATA)}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: node.call("Register", name=node.name, source=source), started))
    assert served(web) <= SIZE
    assert all(node.read(node.name) == DATA for node in started)

    web.add("data.bin", DATA[::-1])
    started[0].call("Register", name="a", source=source)
    assert started[0].read("a") == DATA[::-1]


@pytest.mark.parametrize("durable", [False, True])
def test_what_a_program_builds_is_built_once_for_the_cluster(machine, nodes, state, durable):
    started = [
        nodes.start(name, "--state-dir", state / name, host_only=name == "c") for name in "abc"
    ]
    readers = [node.reader() for node in started for _ in range(2)]
    first, *others = together(readers, BUILD, durable=durable)
    assert others == [first] * 5
    assert builds(machine) == 1

    # Each node has it on its own disk, and hands it on from there.
    if durable:
        together(readers, "held.close()")
        for node in started:
            node.stop()
        b = nodes.start("b", "--state-dir", state / "b")
        c = nodes.start("c", "--state-dir", state / "new")
        assert c.reader()(BUILD, durable=True) == first
        assert (builds(machine), b.status().load_count) == (1, 0)


def test_another_node_takes_over_from_a_builder_that_dies(machine, nodes):
    a, b = nodes.start("a"), nodes.start("b")
    doomed, waiter = a.reader(), b.reader()
    machine.write("hold", b"")
    doomed.send(BUILD, durable=False)
    wait_until(lambda: builds(machine) == 1)
    with pytest.raises(RemoteError, match="DEADLINE_EXCEEDED"):
        waiter("resident.get_or_create('built', dict, key=1, timeout=0.3)")
    with Lifeline(b.machine.socket) as lifeline:
        (load,) = a.status().loads
        offer = b.call("Acquire", name="built", key=load.key, local=True, lifeline=lifeline.id)
        assert offer.lease.role == 2

    waiter.send(BUILD, durable=False)
    doomed.kill()
    os.remove(machine.directory / "hold")
    assert waiter.receive() == a.reader()(BUILD, durable=False)
    assert builds(machine) == 2


def test_a_stalled_peer_keeps_no_room_from_a_local_reader(machine, nodes):
    a = nodes.start("a", "--budget=100MiB")
    a.register("data", machine.write("data.bin", DATA))
    other = machine.write("other.bin", DATA[::-1])
    _, data = read_through_a_dying_link(
        nodes, lambda relay: (a.register("other", other), relay.close())
    )
    assert data == DATA
    assert [len(dataset.replicas) for dataset in a.call("ListDatasets").datasets] == [0, 1]


def test_a_server_stops_while_it_waits_for_a_peer_and_while_a_peer_waits(machine, nodes):
    a = nodes.start("a")
    a.register("data", machine.write("data.bin", DATA))
    with pytest.raises(RemoteError, match=r"UNAVAILABLE|CANCELLED"):
        read_through_a_dying_link(nodes, lambda _: (nodes.all[-1].stop(), a.stop()))
