"""Tenants of one server have their own names, memory and leases, and share what is declared so."""

import os
import re
import signal
import stat
import threading
from pathlib import Path

import pytest
import residency_pb2 as pb

from harness import MIB, Lifeline, RemoteError, wait_until
from shimmed import SIZE, Program, expected, readers
from tenancy import configure

on_host = pytest.mark.backends("host")
BLOCK = bytes(4 * MIB)


@pytest.fixture
def start(machine, start_server):
    """Returns the operator's Caller, and then the tenants."""

    def start(*flags, **declared):
        flag, *tenants = configure(machine, **declared)
        server = start_server(flag, *flags)
        wait_until(lambda: server.status().ready)
        return server, *tenants

    return start


def test_each_has_its_own_names_also_after_a_restart(start):
    server, a, b = start(a={}, b={})
    a.put("same", b"of a")
    b.put("same", b"of b")
    a.put("secret", b"hidden")
    for method in ("GetDataset", "Acquire", "Read", "ListTensors", "Evict", "Unregister", "Verify"):
        with pytest.raises(RemoteError, match="DATASET_NOT_FOUND"):
            b.call(method, name="secret")
    holder = a.reader()
    holder("data = resident.open('secret')")
    assert (b.status().tenant, b.status().lease_count, b.status().load_count) == ("b", 0, 1)
    server.kill()

    server, a, b = start("--return-timeout=0", a={}, b={})
    a.await_leases(1)
    assert (server.names(), a.names(), b.names()) == ([], ["same", "secret"], ["same"])
    assert (a.read("same"), b.read("same"), b.status().lease_count) == (b"of a", b"of b", 0)


def test_one_file_or_key_is_a_copy_for_each(machine, start):
    path = machine.write("common/file", BLOCK)
    _, a, b = start(a={"roots": ["common"]}, b={"roots": ["common"]})
    assert a.register("x", path).replicas[0].id != b.register("x", path).replicas[0].id
    build = "import numpy; d = resident.get_or_create('k', lambda: numpy.arange(n), 1); d.nbytes"
    assert (a.reader()(build, n=1), b.reader()(build, n=2)) == (8, 16)


def test_anothers_ids_are_worth_nothing(start):
    _, a, b = start(a={}, b={})
    a.put("x", b"of a")
    b.put("x", b"of b")
    with Lifeline(a.socket) as own, Lifeline(b.socket) as other:
        acquired = a.call("Acquire", name="x", request_id="r", lifeline=own.id)
        lease, ticket = acquired.lease, acquired.segments[0].handle
        assert b.call("Acquire", name="x", request_id="r").lease.id != lease.id
        b.call("Release", lease_id=lease.id)
        for method in ("Renew", "ListTensors", "Allocate", "Seal"):
            with pytest.raises(RemoteError, match="LEASE_NOT_FOUND"):
                b.call(method, lease_id=lease.id)
        with pytest.raises(RemoteError, match="LIFELINE_NOT_FOUND"):
            b.call("Acquire", name="x", lifeline=own.id)
        with pytest.raises(RemoteError, match="TICKET_NOT_FOUND"):
            other.redeem(ticket)
        descriptor = own.redeem(ticket)
        with pytest.raises(RemoteError, match="RECEIPT_INVALID"):
            other.hand_back(lease.receipt, descriptor)
        os.close(descriptor)

        assert a.status().lease_count == 1
        listed = a.call("ListDatasets").SerializeToString() + a.status().SerializeToString()
        for secret in (lease.id.encode(), ticket, own.id.encode()):
            assert len(secret) >= 16
            assert secret not in listed


def test_a_quota_is_met_by_evicting_ones_own(start):
    _, a, b = start(a={"quota": "8MiB"}, b={})
    b.put("idle", BLOCK)
    for name in ("first", "second", "third"):
        a.put(name, name.encode().ljust(len(BLOCK)))
    assert [len(each.replicas) for each in a.call("ListDatasets").datasets] == [0, 1, 1]
    device = a.status().devices[0]
    assert (device.resident_bytes, device.budget_bytes) == (8 * MIB, 8 * MIB)
    with pytest.raises(RemoteError, match=r"OUT_OF_MEMORY.*quota"):
        a.put("large", BLOCK * 3)
    assert b.status().devices[0].resident_bytes == 4 * MIB


def test_the_operator_sees_and_reclaims_what_a_tenant_holds_idle(machine, start):
    operator, a, b = start("--budget=12MiB", a={}, b={})
    a.put("idle", BLOCK)
    a.put("pinned", b"pinned".ljust(len(BLOCK)), pinned=True)
    b.put("read", BLOCK)
    reader = b.reader()
    reader("data = resident.open('read')")
    assert [tenant.name for tenant in b.status().tenants] == ["b"]
    listing = machine.run("resident", "ls").stdout
    assert re.search(r"^a +8.0 MiB +4.0 MiB +0 B +0 ", listing, re.MULTILINE)
    assert re.search(r"^b +4.0 MiB +0 B +0 B +1 ", listing, re.MULTILINE)

    with pytest.raises(RemoteError, match=r'OUT_OF_MEMORY.*"pinned" of the tenant "a"'):
        operator.register("big", machine.write("big", 2 * BLOCK))
    operator.register("model", machine.write("model", BLOCK))
    assert [tenant.resident_bytes for tenant in operator.status().tenants] == [4 * MIB, 4 * MIB]

    reader("data.close()")
    with pytest.raises(RemoteError, match="NOT_PERMITTED"):
        a.call("Evict", tenant="b")
    freed = [machine.run("resident", "evict", "--tenant", name).stdout for name in "ab"]
    assert freed == ["Freed 0 B.\n", "Freed 4.0 MiB.\n"]


def test_no_priority_takes_anothers_room_or_tells_who_has_it(start):
    _, a, b = start("--budget=8MiB", a={}, b={})
    b.put("secret", BLOCK * 2, hints={"priority": -5})
    with pytest.raises(RemoteError, match="OUT_OF_MEMORY") as refusal:
        a.put("urgent", BLOCK, hints={"priority": 1000})
    assert "secret" not in str(refusal.value)
    assert a.call("Reclaim", bytes=1).freed_bytes == 0
    assert b.status().devices[0].resident_bytes == 8 * MIB


def test_a_declared_dataset_is_one_copy_for_those_that_it_names(machine, start):
    machine.write("model.bin", BLOCK)
    datasets = {"model": {"source": "model.bin", "tenants": ["a", "b"]}, "own": "model.bin"}
    server, a, b, c = start(datasets=datasets, a={"quota": "2MiB"}, b={"read_only": True}, c={})
    assert (a.names(), b.names(), c.names()) == (["model"], ["model"], [])
    holders = [tenant.reader() for tenant in (a, b)]
    for holder in holders:
        assert holder("data = resident.open('model'); data.nbytes") == len(BLOCK)
    assert server.status().devices[0].resident_bytes == len(BLOCK)
    (replica,) = a.call("GetDataset", name="model").dataset.replicas
    assert [each.reader.pid for each in replica.holders] == [holders[0].process.pid]

    for method in ("Evict", "Unregister"):
        with pytest.raises(RemoteError, match="DATASET_DECLARED"):
            a.call(method, name="model")
    with pytest.raises(RemoteError, match="DATASET_DECLARED"):
        a.call("Acquire", name="model", publish=True)
    with pytest.raises(RemoteError, match="NOT_PERMITTED"):
        a.call("Acquire", name="model", handle_kind=pb.HANDLE_KIND_CUDA_IPC)

    configure(machine, {"model": "model.bin"}, a={"quota": "2MiB"}, b={"read_only": True}, c={})
    wait_until(lambda: not a.names())
    assert holders[0]("len(bytes_of(data['data']))") == len(BLOCK)


@on_host
def test_one_that_may_only_read_changes_nothing_and_none_stops_the_server(machine, start):
    _, a, b = start(a={"read_only": True}, b={})
    source = {"path": machine.write("a/file", b"bytes")}
    for method, fields in [
        ("Register", {"name": "x", "source": source}),
        ("Acquire", {"source": source}),
        ("Prefetch", {"source": source}),
        ("Acquire", {"name": "x", "key": "k"}),
        ("Acquire", {"name": "x", "publish": True}),
        ("Unregister", {"name": "x"}),
        ("Evict", {"name": "x"}),
    ]:
        with pytest.raises(RemoteError, match=r"NOT_PERMITTED.*may only read"):
            a.call(method, **fields)
    with pytest.raises(RemoteError, match="NOT_PERMITTED"):
        b.call("Stop")


@pytest.mark.shim
@pytest.mark.backends("stand-in", "gpu")
def test_the_shim_matches_bytes_within_a_tenant_alone(machine, start):
    _, a, b = start(a={}, b={})
    programs = [Program(machine, environment=tenant.environment) for tenant in (a, a, b)]
    for program in programs:
        assert program("p = put(A); seen(p, SIZE)", SIZE=SIZE) == expected()
    assert (readers(a), readers(b)) == ([2], [1])
    assert (a.status().load_count, b.status().load_count) == (1, 1)


@on_host
def test_sockets_have_their_permissions_and_the_state_is_private(machine, start):
    _, a, b = start(a={}, b={"group": str(os.getgid())})
    for socket, mode in ((machine.socket, 0o600), (a.socket, 0o600), (b.socket, 0o660)):
        for path in (socket, f"{socket}.handles"):
            assert stat.S_IMODE(os.stat(path).st_mode) == mode
    state = machine.directory / "socket.state"
    assert not any(path.stat().st_mode & 0o077 for path in (state, *state.rglob("*")))


@pytest.mark.root
def test_a_socket_gets_its_owner(start):
    _, a = start(a={"owner": "nobody", "group": 4321, "mode": "640"})
    assert (a.socket.owner(), a.socket.stat().st_gid) == ("nobody", 4321)


@on_host
def test_past_a_limit_one_tenant_is_refused_at_once_and_others_go_on(start):
    _, a, b = start(a={"max_connections": 2, "max_leases": 2, "max_replicas": 1}, b={})
    b.put("x", b"of b")
    a.put("x", b"of a", pinned=True)
    with pytest.raises(RemoteError, match=r"TOO_MANY_REQUESTS.*1 replica"):
        a.put("y", b"another")
    first, _ = (a.call("Acquire", name="x") for _ in range(2))
    with pytest.raises(RemoteError, match=r"TOO_MANY_REQUESTS.*2 leases"):
        a.call("Acquire", name="x")
    with Lifeline(a.socket), Lifeline(a.socket):
        with pytest.raises(RemoteError, match=r"BlockingIOError TOO_MANY_REQUESTS.*2 connections"):
            a.reader()("resident.open('x')")
        assert b.reader()("resident.open('x').nbytes") == 4
    with pytest.raises(RemoteError, match="RESOURCE_EXHAUSTED"):
        a.call("GetDataset", name="x" * (65 * MIB))

    a.call("Release", lease_id=first.lease.id)
    assert a.read("x") == b"of a"


@on_host
def test_a_change_to_a_tenant_waits_for_a_restart(machine, start):
    server, a = start(a={})
    configure(machine, a={"read_only": True})
    wait_until(lambda: "estart" in server.status().configuration.error)
    assert a.put("x", b"bytes").version == 1


def test_tenants_are_added_and_removed_while_the_server_runs(machine, start, web):
    def await_tenants(*names, **declared):
        tenants = configure(machine, **declared)[1:]
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: tuple(each.name for each in server.status().tenants) == names)
        wait_until(lambda: all(Path(f"{each.socket}.handles").exists() for each in tenants))
        return tenants

    server, a = start(a={})
    a.put("x", b"of a")
    _, b = await_tenants("a", "b", a={}, b={"urls": [web.url]})
    b.put("y", BLOCK, pinned=True)
    b.call("Acquire", name="y")
    holder, stalled = b.reader(), threading.Event()
    holder("held = resident.open('y'); import numpy; resident.publish('z', numpy.ones(1))")
    web.intercept = lambda request: stalled.wait()
    holder.send("resident.open(url)", url=web.add("stalls.bin", BLOCK))
    wait_until(lambda: web.seen)

    await_tenants("a", a={})
    stalled.set()
    wait_until(lambda: server.status().devices[0].resident_bytes <= 2 * MIB)
    assert not b.socket.exists()
    assert a.read("x") == b"of a"

    configure(machine, a={}, c={}, d={"group": "no such group"})
    wait_until(lambda: "tenant d" in server.status().configuration.error)
    assert [each.name for each in server.status().tenants] == ["a"]
    _, b = await_tenants("a", "b", a={}, b={"quota": "64MiB"})
    assert b.read("y") == BLOCK


@on_host
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"roots": ["."]}, "contains the state directory"),
        ({"socket": "open/a"}, "others can write to"),
        ({"socket": "socket"}, "tenant a: .* the server's own socket"),
        ({"group": "no such group"}, "has no group"),
    ],
)
def test_a_server_that_would_be_open_does_not_start(machine, keys, message):
    (machine.directory / "open").mkdir()
    (machine.directory / "open").chmod(0o777)
    flag, _ = configure(machine, a=keys)
    result = machine.run("residentd", "--backend=host", flag, check=False)
    assert result.returncode == 1
    assert re.search(message, result.stderr.splitlines()[-1])
