"""A state directory that is damaged, lost, newer or full gives a clear error and loses nothing."""

import contextlib
import hmac
import os
import random
import resource
import shutil
import sqlite3

import pytest

from harness import Lifeline, RemoteError, wait_until
from tenancy import configure

pytestmark = pytest.mark.backends("host")

PUBLISH = "import numpy; resident.publish('kept', numpy.full(size, 7, 'u1'), durable=True).close()"


@pytest.fixture
def server(start_server, state):
    return start_server("--state-dir", state)


@pytest.fixture
def catalog(server, state, blob, reader):
    """The catalog's file, after its server has stopped."""
    reader(PUBLISH, size=100)
    server.stop()
    return state / "catalog.sqlite"


def refusal(machine, state):
    def files():
        paths = (*state.glob("data/*"), *state.glob("catalog.sqlite"))
        return {path: path.read_bytes() for path in paths}

    before = files()
    result = machine.run("residentd", "--backend=host", "--state-dir", state, check=False)
    assert (result.returncode, result.stderr.count("\n"), files()) == (1, 1, before)
    return result.stderr


def test_a_newer_format_is_refused(machine, state, catalog):
    with contextlib.closing(sqlite3.connect(catalog)) as database:
        database.execute("PRAGMA user_version = 1000")
    assert "format 1000" in refusal(machine, state)


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda data: data[: len(data) // 2],
        lambda data: random.Random(0).randbytes(len(data)),
        lambda data: data.replace(b"blob.bin", b"blub.bin"),
        lambda data: data.replace(b"kept", b"kelp"),
    ],
    ids=["empty", "cut", "noise", "a path", "a name"],
)
def test_a_damaged_catalog_is_refused_and_left_as_it_is(machine, state, catalog, damage):
    catalog.write_bytes(damage(catalog.read_bytes()))
    assert "is damaged" in refusal(machine, state)


@pytest.mark.parametrize("lost", ["catalog.sqlite", "catalog.sqlite-wal", "*"])
def test_no_change_is_acknowledged_once_the_catalog_is_deleted(server, state, blob, reader, lost):
    for path in list(state.glob(lost)):
        path.unlink()
    with pytest.raises(RemoteError, match=r"STATE_FAILED.*deleted or replaced.*resident stop"):
        reader(PUBLISH, size=100)
    with pytest.raises(RemoteError, match="STATE_FAILED"):
        server.call("Unregister", name="blob")
    assert (server.names(), server.read("blob")) == (["blob"], blob.data)


def test_durable_files_without_a_catalog_are_refused_and_kept(
    machine, start_server, state, catalog
):
    backup = shutil.move(catalog, machine.directory)
    assert "is missing" in refusal(machine, state)
    shutil.move(backup, catalog)
    assert start_server("--state-dir", state).read("kept") == bytes([7] * 100)


def test_a_tenants_durable_data_is_limited(machine, start_server, state):
    flag, tenant = configure(machine, a={"state_quota": "1KiB", "max_metadata": "2MiB"})
    described = machine.run("residentd", flag, "--check").stdout
    assert "state quota 1KiB, metadata up to 2MiB" in described
    server = start_server(flag, "--state-dir", state)
    tenant.reader()(PUBLISH, size=600)
    with pytest.raises(RemoteError, match=r"STATE_FAILED.*500 B more.*600 B is.*is 1\.0 KiB"):
        tenant.reader()(PUBLISH, size=500)
    assert len(list(state.glob("tenants/a/data/*"))) == 1
    server.stop()

    flag, tenant = configure(machine, a={"state_quota": "100"})
    start_server(flag, "--state-dir", state)
    assert tenant.read("kept") == bytes([7] * 600)
    with pytest.raises(RemoteError, match="state_quota"):
        tenant.reader()(PUBLISH, size=1)
    tenant.call("Unregister", name="kept")
    tenant.reader()(PUBLISH, size=100)


def test_a_signed_receipt_may_have_more_fields_but_not_fewer(machine, start_server, state, catalog):
    with contextlib.closing(sqlite3.connect(catalog)) as database:
        ((key,),) = database.execute("SELECT key FROM receipt_key")

    def signed(body):
        return hmac.digest(key.encode(), body, "sha256") + body

    server = start_server("--state-dir", state)
    acquired = server.call("Acquire", name="blob")
    assert acquired.lease.receipt[32:35] == b"\xdc\0\x16"  # A MessagePack array of 22.
    header, every = b"\xdc\0\x10", acquired.lease.receipt[35:]
    fields = every[: every.rindex(b"\0")]  # The sixteen required ones end before a zero.
    with Lifeline(machine.socket) as lifeline:
        memory = lifeline.redeem(acquired.segments[0].handle)
        for body in (b"", b"\x80", b"\x91\xa0", header + bytes(16), header + fields[:-1]):
            with pytest.raises(RemoteError, match="RECEIPT_INVALID"):
                lifeline.hand_back(signed(body), memory)
        lifeline.hand_back(signed(header + fields), memory)
        lifeline.hand_back(signed(b"\xdc\0\x17" + every + b"\xa3new"), memory)
        os.close(memory)


def test_a_source_does_not_take_the_name_of_durable_data(
    machine, start_server, server, state, reader
):
    path = machine.write("other.bin", b"other")
    reader(PUBLISH, size=2)
    with pytest.raises(RemoteError, match=r"DATASET_DURABLE.*resident rm"):
        server.register("kept", path)
    server.stop()
    config = machine.write("config.yaml", f"datasets: {{kept: {path}}}".encode())
    server = start_server("--state-dir", state, "--config", config)
    wait_until(lambda: "is durable data" in str(server.status().configuration.pending))
    assert server.read("kept") == b"\7\7"


def test_damaged_durable_data_is_not_handed_out(start_server, state, catalog, blob):
    (path,) = state.glob("data/*")
    path.write_bytes(bytes(100))
    server = start_server("--state-dir", state)
    with pytest.raises(RemoteError, match=path.name):
        server.read("kept")
    assert (server.read("blob"), path.read_bytes()) == (blob.data, bytes(100))


def test_a_disk_that_takes_no_more_fails_the_call_alone(start_server, server, state, blob, reader):
    reader(PUBLISH, size=100)
    _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, most))
    with pytest.raises(RemoteError, match="STATE_FAILED"):
        server.register("new", blob.path, lazy=True)
    with pytest.raises(RemoteError, match="STATE_FAILED"):
        server.call("Unregister", name="kept")
    assert (server.names(), server.read("kept")) == (["blob", "kept"], bytes([7] * 100))

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
    server.register("new", blob.path)
    server.kill()
    server = start_server("--state-dir", state, "--return-timeout=0")
    assert (server.names(), server.read("kept")) == (["blob", "kept", "new"], bytes([7] * 100))


def test_a_publish_that_drops_a_durable_copy_warns(start_server, state, reader):
    start_server("--state-dir", state)
    publish = """
        import numpy, warnings
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            resident.publish("table", numpy.arange(8), durable=durable).close()
        [str(warning.message) for warning in caught]"""
    assert reader(publish, durable=True) == reader(publish, durable=True) == []
    (message,) = reader(publish, durable=False)
    assert "'table' was durable" in message
    assert reader(publish, durable=False) == []


def test_a_pinned_dataset_is_resident_again_after_a_kill(start_server, make_blob):
    server, blob = start_server(), make_blob("blob.bin")
    server.register("pinned", blob.path, pinned=True)
    server.kill()
    server = start_server("--return-timeout=0")
    wait_until(lambda: server.status().devices[0].resident_bytes)
    assert server.read("pinned") == blob.data
    assert server.status().load_count == 1
