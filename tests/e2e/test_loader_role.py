"""The loader role as a client with nothing but the protos takes it."""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Lifeline, RemoteError

TENSORS = [{"name": "a", "dtype": "U8", "shape": [3]}, {"name": "b", "dtype": "F16", "shape": [1]}]


def offer(server, lifeline, **fields):
    fields = {"name": "built", "key": "v1", "device": "host"} | fields
    return server.call("Acquire", lifeline=lifeline.id, **fields).lease


def test_a_waiter_takes_over_from_a_dead_loader_and_publishes(machine, server, reader):
    with Lifeline(machine.socket) as lifeline, ThreadPoolExecutor() as pool:
        with Lifeline(machine.socket) as doomed:
            first = offer(server, doomed)
            server.call("Allocate", lease_id=first.id, tensors=TENSORS)
            server.call("Renew", lease_id=first.id, loaded_bytes=3)
            [load] = server.status().loads
            assert (load.key, load.size, load.loaded_bytes) == ("v1", 258, 3)
            assert not server.call("ListDatasets").datasets
            waiting = pool.submit(offer, server, lifeline)
        lease = waiting.result()

        replica = server.call("Allocate", lease_id=lease.id, tensors=TENSORS).acquired
        descriptor = lifeline.redeem(replica.segments[0].handle)
        with mmap.mmap(descriptor, replica.size) as memory:
            memory[:3], memory[replica.tensors[1].offset :] = b"abc", b"de"
            with pytest.raises(RemoteError, match="REPLICA_IN_USE"):
                server.call("Seal", lease_id=lease.id)
        sealed = server.call("Seal", lease_id=lease.id, metadata={"by": "a test"}).lease
        with pytest.raises(PermissionError):
            os.pwrite(descriptor, b"x", 0)
        os.close(descriptor)

        assert (lease.role, sealed.role, offer(server, lifeline).role) == (2, 1, 1)
    read = "d = resident.open(name, device='cpu'); [bytes_of(t).decode() for t in d.values()]"
    assert reader(read, name=sealed.name) == ["abc", "de"]
    shown = machine.run("resident", "show", sealed.name).stdout
    assert "a client" in shown
    assert "by = a test" in shown


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "not a name"},
        {"key": "k" * 1025},
        {"version": 1},
        {"name": "", "source": {"path": "/data"}},
    ],
)
def test_a_bad_offer_is_refused(machine, server, fields):
    with Lifeline(machine.socket) as lifeline, pytest.raises(RemoteError, match="INVALID_ARGUMENT"):
        offer(server, lifeline, **fields)
