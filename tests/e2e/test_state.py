"""A state directory that is damaged, newer or full gives a clear error and loses nothing."""

import contextlib
import random
import resource
import sqlite3

import pytest

from harness import RemoteError, wait_until

pytestmark = pytest.mark.backends("host")

PUBLISH = "import numpy; resident.publish('kept', numpy.full(size, 7, 'u1'), durable=True).close()"


@pytest.fixture
def server(start_server, state):
    return start_server("--state-dir", state)


@pytest.fixture
def catalog(server, state, blob, reader):
    """Of a server that has stopped."""
    reader(PUBLISH, size=100)
    server.stop()
    return state / "catalog.sqlite"


def refusal(machine, state):
    def files():
        return {path: path.read_bytes() for path in state.glob("data/*")} | {
            "catalog": (state / "catalog.sqlite").read_bytes()
        }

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
