"""A dataset is used while it loads."""

import hashlib
import os
import random
import threading

import numpy
import pytest
import safetensors.numpy
import streaming_pb2
import streaming_pb2_grpc

from harness import MIB, PATIENCE, Lifeline, Reader, RemoteError, wait_until

ARRAYS = {name: numpy.frombuffer(random.Random(name).randbytes(4 * MIB), "u1") for name in "abcd"}
DIGESTS = {name: hashlib.sha256(array).hexdigest() for name, array in ARRAYS.items()}
FILE = safetensors.numpy.save(ARRAYS)

OPEN = """
    from streaming import *
    early = resident.open_early(url, first=first, **options)"""


class Sluice:
    """A URL of FILE, which holds back the middle of one tensor until it is opened."""

    def __init__(self, web, held="b"):
        self.web, self.url, self._open = web, web.add("model.safetensors", FILE), threading.Event()
        self.status = None
        middle = FILE.index(ARRAYS[held][2 * MIB + 4096 :][:64].tobytes())

        def intercept(request):
            first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
            if first <= middle <= last and self._open.wait(PATIENCE) and self.status:
                return request.reply(self.status)
            return False

        web.intercept = intercept

    def open(self, status=None):
        self.status = status
        self._open.set()

    def reader(self, machine, first=("d", "c"), **options):
        reader = Reader(machine)
        reader(OPEN, url=self.url, first=first, options=options)
        return reader


@pytest.fixture
def sluice(server, web):
    sluice = Sluice(web)
    yield sluice
    sluice.open()


def test_the_first_tensors_are_used_while_another_is_held_up(machine, server, sluice):
    reader = sluice.reader(machine)
    assert reader("digest(bytes_of(early['d'])), copy_on_arrival(early, 'c')()") == [
        DIGESTS["d"],
        DIGESTS["c"],
    ]
    assert reader("8 << 20 <= early.arrived < early.nbytes, 'b' in early") == [True, True]
    with pytest.raises(RemoteError, match=r"TimeoutError.*has loaded only"):
        reader("early.wait(timeout=0.05)")

    reader("finish = copy_on_arrival(early, 'b')")
    reader.send("finish()")
    sluice.open()
    assert reader.receive() == DIGESTS["b"]
    assert reader("digests(early.wait()), early.arrived == early.nbytes") == [DIGESTS, True]


def test_early_and_ordinary_readers_share_one_load_whoever_begins_it(machine, server, sluice):
    ordinary = Reader(machine)
    ordinary.send("digests(resident.open(url))", url=sluice.url)
    wait_until(lambda: server.status().loads)
    early = sluice.reader(machine)  # Its order comes too late.
    assert early("early.arrived < early.nbytes")
    sluice.open()
    assert ordinary.receive() == early("digests(early)") == DIGESTS
    assert sluice.reader(machine)("early.arrived == early.nbytes")
    assert server.status().load_count == 1


def test_a_failed_load_is_an_error_for_streams_and_the_host_and_is_then_forgotten(
    machine, server, sluice
):
    reader = sluice.reader(machine)
    reader("finish = copy_on_arrival(early, 'b')")
    sluice.open(status=403)
    for step in ("finish()", "early['b']", "early.wait()", "early.check()"):
        with pytest.raises(RemoteError, match="PermissionError SOURCE_DENIED"):
            reader(step)

    sluice.open()
    assert sluice.reader(machine)("digests(early.wait())") == DIGESTS
    reader.kill()
    wait_until(lambda: len(server.call("ListDatasets").datasets[0].replicas) == 1)


def test_nothing_of_a_source_that_changes_meanwhile_arrives(machine, server, sluice):
    reader = sluice.reader(machine)
    reader("early['c']")
    sluice.web.add("model.safetensors", FILE[:-1] + b"?")
    sluice.open()
    with pytest.raises(RemoteError, match="SOURCE_CHANGED"):
        reader("early['b']")


def test_a_dead_server_ends_the_wait_and_its_half_load_is_not_handed_back(
    machine, start_server, server, sluice
):
    reader = sluice.reader(machine)
    reader("finish = copy_on_arrival(early, 'b')")
    server.kill()
    for step in ("finish()", "early.wait()"):
        with pytest.raises(RemoteError, match="ConnectionError SERVER_UNAVAILABLE"):
            reader(step)
    sluice.open()
    start_server()
    assert reader("digests(resident.open(url))") == DIGESTS


def test_a_stalled_load_ends_a_streams_wait(machine, sluice):
    with pytest.raises(RemoteError, match="TimeoutError DEADLINE_EXCEEDED"):
        sluice.reader(machine, wait_timeout=0.2)("copy_on_arrival(early, 'b')()")


def test_once_it_has_arrived_it_survives_a_restart(machine, start_server, server, sluice):
    reader = sluice.reader(machine)
    sluice.open()
    reader("early.wait()")
    server.kill()
    server = start_server()
    server.await_leases(1)
    assert Reader(machine)("digests(resident.open(name))", name=reader("early.name")) == DIGESTS
    assert server.status().load_count == 0


def test_the_load_outlives_its_reader_and_a_server_stops_under_one(machine, server, sluice):
    sluice.reader(machine).kill()
    server.await_leases(0)
    assert server.status().loads
    server.stop()


def test_a_file_larger_than_the_budget_is_refused_at_once(machine, start_server, reader):
    start_server("--budget=8MiB")
    with pytest.raises(RemoteError, match=r"MemoryError.*cannot load"):
        reader("resident.open_early(path)", path=machine.write("m.safetensors", FILE))


@pytest.mark.backends("host")
def test_a_stock_client_gets_no_receipt_and_no_write_access_to_unfinished_memory(
    machine, server, sluice
):
    stub = streaming_pb2_grpc.StreamingStub(server.channel)
    with Lifeline(machine.socket) as lifeline:
        acquire = {"source": {"url": sluice.url}, "lifeline": lifeline.id}
        reply = stub.AcquireEarly(streaming_pb2.AcquireEarlyRequest(acquire=acquire, first=["d"]))
        assert reply.order == [6, 7, 0, 1, 2, 3, 4, 5]
        assert not reply.acquired.lease.receipt
        assert not server.call("Renew", lease_id=reply.acquired.lease.id).lease.receipt
        memory, board = map(lifeline.redeem, (reply.acquired.segments[0].handle, reply.board))
        for change in (lambda: os.pwrite(memory, b"x", 0), lambda: os.ftruncate(board, 0)):
            with pytest.raises(PermissionError):
                change()
        for descriptor in (memory, board):
            os.close(descriptor)


def test_closing_ends_the_lease_and_not_the_load(machine, server, sluice):
    reader = sluice.reader(machine)
    assert reader("with early: pass\nrepr(early)").endswith("closed>")
    with pytest.raises(RemoteError, match=r"ValueError.*is closed"):
        reader("early['d']")
    server.await_leases(0)
    assert server.status().loads


@pytest.mark.backends("host")
def test_a_forked_child_is_told_to_acquire_its_own(machine, sluice):
    assert sluice.reader(machine)(
        """
        if (child := os.fork()) == 0:
            try:
                early["d"]
            except ValueError as error:
                os._exit("Acquire it in the child" in str(error))
            os._exit(0)
        os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])"""
    )
