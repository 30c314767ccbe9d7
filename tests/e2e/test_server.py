"""Starting and stopping, by hand and by itself."""

import json
import os
import stat
from pathlib import Path

import pytest
import residency_pb2 as pb

from harness import PATIENCE, Lifeline, Reader, RemoteError, together, wait_until
from tenancy import configure

UNSET = {"RESIDENT_SOCKET": None}


def test_a_second_server_is_refused(machine, server, blob):
    for flags in ([], ["--socket=other", f"--state-dir={machine.socket}.state"]):
        second = machine.run("residentd", *flags, check=False)
        assert second.returncode == 1
        assert "another server" in second.stderr
    assert server.call("Acquire", name="blob").lease.version == 1


def test_a_stale_socket_is_replaced_and_names_are_kept(machine, start_server, server, blob):
    server.kill()
    assert machine.socket.exists()
    assert start_server().call("Acquire", name="blob").size == len(blob.data)


def test_a_file_in_the_sockets_place_is_left_alone(machine):
    machine.socket.write_text("precious")
    assert "is not a socket" in machine.run("residentd", check=False).stderr
    assert machine.socket.read_text() == "precious"


def test_a_server_removes_only_its_own_sockets(machine, start_server):
    def sockets():
        return sorted(path for path in machine.directory.rglob("*") if path.is_socket())

    flag, tenant = configure(machine, a={})
    first = start_server(flag)
    paths = sockets()
    for path in [*paths, *machine.directory.rglob("*.lock")]:  # As logind and tmpfiles do.
        path.unlink()
    second = start_server(flag, "--state-dir=second")

    first.stop()

    assert sockets() == paths
    assert second.status().pid == tenant.status().pid == second.process.pid
    with Lifeline(machine.socket), Lifeline(tenant.socket):
        second.stop()
    assert sockets() == []


def test_a_handle_socket_in_use_is_not_taken_for_a_stale_one(machine, server):
    machine.socket.unlink()
    Path(f"{machine.socket}.lock").unlink()
    second = machine.run("residentd", "--state-dir=second", check=False)
    assert "another server" in second.stderr
    with Lifeline(machine.socket):
        assert server.status().pid == server.process.pid


def test_sigterm_exits_cleanly_under_readers(machine, server, blob, reader):
    reader("data = resident.open('blob')")
    hold = server.stub.Hold(pb.HoldRequest(lease_id=server.call("Acquire", name="blob").lease.id))
    next(hold)
    assert stat.S_IMODE(machine.socket.stat().st_mode) & 0o077 == 0

    server.process.terminate()

    assert server.process.wait(PATIENCE) == 0
    assert not [path for path in machine.directory.iterdir() if path.is_socket()]
    assert reader("digests(data)") == blob.digests
    with pytest.raises(RemoteError, match=r"ConnectionError SERVER_UNAVAILABLE.*Start residentd"):
        reader("data.close(); resident.open('blob', timeout=0.1)")


def test_a_server_with_nothing_resident_exits_if_told_to(machine):
    assert "stopping" in machine.run("residentd", "--exit-timeout=50ms").stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--idle-timeout=5", "not a duration"),
        ("--socket=/" + "x" * 99, "limit is 99"),
        ("--socket=/no/such/directory/socket", "directory that exists"),
        ("--backend=tpu", "tpu"),
        ("--socket-mode=rw", "not a file mode"),
        ("--metrics-address=9745", "not a HOST:PORT"),
        ("--config=missing.yaml", "does not exist"),
    ],
)
def test_a_bad_flag_is_one_line(machine, flag, cause):
    result = machine.run("residentd", flag, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr


@pytest.fixture
def own_server(machine):
    """Gives the pid of the self-started server, and stops that at the end."""

    def pid():
        report = machine.run("resident", "doctor", "--json", environment=UNSET, check=False)
        return int(json.loads(report.stdout)["checks"][0]["detail"].split("pid ")[1].split(",")[0])

    yield pid
    machine.run("resident", "stop", environment=UNSET)


def test_clients_start_one_detached_server(machine, make_blob, own_server):
    blob = make_blob("blob.bin")
    with open(blob.path) as leaked:
        options = {"environment": UNSET | {"SECRET": "x"}, "pass_fds": [leaked.fileno()]}
        readers = [Reader(machine, **options) for _ in range(4)]
    assert (
        together(readers, "data = resident.open('blob.bin'); digests(data)") == [blob.digests] * 4
    )

    listing = json.loads(machine.run("resident", "ls", "--json", environment=UNSET).stdout)
    assert listing["datasets"][0]["replicas"][0]["lease_count"] == 4
    pid = own_server()
    process = Path(f"/proc/{pid}")
    inherited = {entry.split("=")[0] for entry in (process / "environ").read_text().split("\0")}
    assert inherited <= {"LD_LIBRARY_PATH", "CUDA_MPS_PIPE_DIRECTORY", ""}
    assert (process / "cwd").resolve() == Path("/")
    assert os.getsid(pid) == pid
    assert blob.path not in [str(fd.resolve()) for fd in (process / "fd").iterdir()]

    machine.run("resident", "stop", environment=UNSET)
    assert readers[0]("digests(resident.open('blob.bin'))") == blob.digests
    assert own_server() != pid


def test_the_default_socket_is_private_to_the_user_and_the_job(machine, own_server):
    def default(**variables):
        return machine.run("resident", "socket", environment=UNSET | variables, check=False)

    assert default(SLURM_JOB_ID=None).stdout == f"{machine.directory}/resident/resident.sock\n"
    assert default(SLURM_JOB_ID=7).stdout == f"{machine.directory}/resident-job7/resident.sock\n"
    (machine.directory / "resident-job7").chmod(0o777)
    assert "only you can use" in default(SLURM_JOB_ID=7).stderr


def test_a_server_that_cannot_start_says_why(machine, own_server):
    socket = machine.run("resident", "socket", environment=UNSET).stdout.strip()
    machine.write(f"{socket}.state/catalog.sqlite", b"not a database" * 100)
    result = machine.run("resident", "ls", environment=UNSET, check=False)
    assert "did not start" in result.stderr
    assert "catalog.sqlite" in result.stderr
    wait_until(lambda: not os.path.exists(socket))
