"""A server is killed or upgraded, and the next one carries on with the same memory."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import residency_pb2 as pb

from harness import Lifeline, Reader, RemoteError, Server, stopped, together, wait_until

UNSET = {"RESIDENT_SOCKET": None}
BUILD = "import numpy; build = lambda: numpy.arange(1_500_000)"


def replicas(server, name):
    return server.call("GetDataset", name=name).dataset.replicas


@pytest.mark.parametrize("end", [Server.kill, Server.stop])
def test_leases_come_back_and_a_new_reader_gets_the_same_copy(
    machine, start_server, server, blob, end
):
    readers = [Reader(machine) for _ in range(2)]
    together(readers, "data = resident.open('blob')")
    (before,) = replicas(server, "blob")
    taken = server.status().devices[0].resident_bytes
    os.remove(blob.path)

    for _ in range(2):
        end(server)
        assert together(readers, "digests(data)") == [blob.digests] * 2
        server = start_server("--return-timeout=never")
        server.await_leases(2)

    (after,) = replicas(server, "blob")
    assert after.id == before.id
    assert {holder.reader.pid for holder in after.holders} == {r.process.pid for r in readers}
    late = Reader(machine)
    assert late("data = resident.open('blob'); digests(data)") == blob.digests
    assert server.read("blob") == blob.data
    assert (server.status().load_count, server.status().devices[0].resident_bytes) == (0, taken)

    readers[0].kill()
    together([readers[1], late], "data.close()")
    server.await_leases(0)
    assert server.call("Evict", name="blob").freed_bytes == taken


def test_what_a_client_built_comes_back(machine, start_server, server, reader):
    reader(BUILD)
    reader("keyed = resident.get_or_create('keyed', build, key=1)")
    reader("published = resident.publish('published', build(), metadata={'a': 'b'})")
    expected = reader("digests(keyed)")
    server.kill()

    with stopped(reader.process):
        server = start_server("--return-timeout=never")
        late = Reader(machine)
        late.send("digests(resident.get_or_create('keyed', lambda: 1 / 0, key=1))")
    assert late.receive() == expected
    assert late("p = resident.open('published'); digests(p), p.metadata") == [expected, {"a": "b"}]
    assert server.status().load_count == 0


def test_what_a_client_built_is_built_again_if_nobody_held_it(start_server, server, reader):
    reader(BUILD)
    expected = reader("digests(resident.get_or_create('keyed', build, key=1))")
    reader("resident.publish('published', build()).close()")
    server.kill()

    server = start_server("--return-timeout=0")
    assert reader("digests(resident.get_or_create('keyed', build, key=1))") == expected
    with pytest.raises(RemoteError, match="REPLICA_ABSENT"):
        reader("resident.open('published')")


def test_an_acquire_that_comes_first_waits_for_the_old_readers(start_server, server, blob, reader):
    reader("data = resident.open('blob')")
    with ThreadPoolExecutor() as pool:
        with stopped(reader.process):
            server.kill()
            server = start_server("--return-timeout=never")
            early = pool.submit(server.read, "blob")
            with pytest.raises(RemoteError, match="REPLICA_ABSENT"):
                server.call("Acquire", name="blob", no_wait=True)
        assert early.result() == blob.data
    assert server.status().load_count == 0


def test_a_reader_that_was_stopped_is_counted_until_it_leaves(
    machine, start_server, server, blob, reader
):
    reader("data = resident.open('blob')")
    one_copy = server.status().devices[0].resident_bytes
    with stopped(reader.process):
        for _ in range(2):
            server.kill()
            server = start_server("--return-timeout=10ms")
        assert Reader(machine)("data = resident.open('blob'); digests(data)") == blob.digests

    server.await_leases(2)
    assert server.status().devices[0].resident_bytes == 2 * one_copy
    assert reader("digests(data)") == blob.digests
    reader("data.close()")
    assert server.status().devices[0].resident_bytes == one_copy


def test_a_replaced_or_removed_version_is_counted_and_not_handed_out(
    start_server, server, blob, make_blob, reader
):
    reader("old = resident.open('blob')")
    new = make_blob("new.bin", seed=1)
    server.register("blob", new.path)
    server.register("gone", make_blob("gone.bin", seed=2).path)
    reader("gone = resident.open('gone')")
    server.call("Unregister", name="gone")
    server.kill()

    server = start_server("--return-timeout=0")
    server.await_leases(2)
    assert (server.names(), server.read("blob")) == (["blob"], new.data)
    server.call("Evict", name="blob")
    reader("old.close(); gone.close()")
    assert server.status().devices[0].resident_bytes == 0


def test_a_call_waits_for_the_next_server_up_to_its_deadline(start_server, server, blob, reader):
    reader("data = resident.open('blob')")
    server.kill()
    with pytest.raises(RemoteError, match="SERVER_UNAVAILABLE"):
        reader("resident.open('blob', timeout=0.05)")
    reader("data.close()")

    reader.send("digests(resident.open('blob'))")
    server = start_server("--return-timeout=0")
    assert reader.receive() == blob.digests
    assert server.status().lease_count == 0


def test_a_call_that_was_under_way_is_repeated(start_server, server, web, reader):
    url = web.add("file", b"bytes")
    web.intercept = lambda _: server.process.poll() is None and server.process.kill()
    reader.send("bytes_of(resident.open(url)['data']).decode()", url=url)
    server.process.wait()
    start_server()
    assert reader.receive() == "bytes"


def test_a_builder_whose_server_dies_builds_once_and_keeps_no_lease(start_server, server, reader):
    reader.send(
        """
        import gc, numpy
        gc.disable()  # The lease must end with its last reference, and not at some collection.
        builds = []
        def build():
            builds.append(os.kill(pid, 9))
            return numpy.arange(5)
        resident.get_or_create('built', build, key=1).nbytes, len(builds)""",
        pid=server.process.pid,
    )
    server.process.wait()
    server = start_server()
    assert reader.receive() == [40, 1]
    server.await_leases(0)


def test_a_forked_child_hands_back_its_own_leases_alone(start_server, server, blob, reader):
    reader("""
        data = resident.open('blob', device='cpu')
        done, hold = os.pipe()
        if not (child := os.fork()):
            os.close(hold)
            own = resident.open('blob', device='cpu')
            os.read(done, 1)
            os._exit(0)""")
    server.await_leases(2)
    server.kill()
    server = start_server()
    server.await_leases(2)
    reader("os.close(hold); os.waitpid(child, 0)")
    server.await_leases(1)


def test_readers_start_a_self_started_server_again_unless_it_was_stopped(machine, make_blob):
    def status():
        """Starts no server."""
        asked = {"environment": {"RESIDENT_SOCKET": socket}}
        machine.run("resident", "ready", "--wait", **asked)
        (dataset,) = json.loads(machine.run("resident", "ls", "--json", **asked).stdout)["datasets"]
        report = machine.run("resident", "doctor", "--json", check=False, **asked).stdout
        leases = [replica["lease_count"] for replica in dataset.get("replicas", [])]
        return int(report.split("pid ")[1].split(",")[0]), leases

    blob = make_blob("blob.bin")
    socket = machine.run("resident", "socket", environment=UNSET).stdout.strip()
    readers = [Reader(machine, environment=UNSET) for _ in range(3)]
    try:
        together(readers, "data = resident.open('blob.bin')")
        first, _ = status()
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: (now := status())[0] != first and now[1] == [3])
    finally:
        machine.run("resident", "stop", environment=UNSET)
    assert together(readers, "digests(data)") == [blob.digests] * 3
    assert not os.path.exists(socket)


def test_any_client_hands_back_what_it_was_given(machine, start_server, server, blob, make_blob):
    with Lifeline(machine.socket) as lifeline:
        acquired = server.call("Acquire", name="blob", lifeline=lifeline.id)
        descriptors = [lifeline.redeem(segment.handle) for segment in acquired.segments]
    receipt = acquired.lease.receipt
    server.kill()
    server = start_server("--return-timeout=never")

    with Lifeline(machine.socket) as lifeline:
        server.register("other", make_blob("other.bin", seed=1).path)
        taken = server.status().devices[0].resident_bytes
        other = lifeline.redeem(server.call("Acquire", name="other").segments[0].handle)
        for forged in (b"", receipt[1:], receipt.replace(b"blob", b"blub")):
            with pytest.raises(RemoteError, match="RECEIPT_INVALID"):
                lifeline.hand_back(forged, *descriptors)
        with pytest.raises(RemoteError, match=r"INVALID_ARGUMENT|DRIVER_FAILED"):
            lifeline.hand_back(receipt, *reversed(descriptors))
        if not machine.has_gpu:
            with pytest.raises(RemoteError, match="other memory"):
                lifeline.hand_back(receipt, other, *descriptors[1:])
        assert server.status().devices[0].resident_bytes == taken

        for _ in range(2):
            lifeline.hand_back(receipt, *descriptors)
        assert server.call("Renew", lease_id=acquired.lease.id).lease.role == pb.ROLE_READER
        assert (server.status().lease_count, server.read("blob")) == (2, blob.data)
    server.await_leases(0)
    for descriptor in (other, *descriptors):
        os.close(descriptor)
