"""The Nth driver, file or socket call fails once, fails for good, or is the process's death.

Each time there is a proper error or none, no wrong byte, no lost name and no leak.
"""

import collections
import contextlib
import itertools
import select
import subprocess
import time

import grpc
import pytest
import residency_pb2 as pb

from faults import MODES, Faults
from harness import PATIENCE, Caller, Reader, RemoteError, Server, channel_to, stopped, wait_until
from operations import data_of, safetensors_of, seed_in, tensors_of

FLAGS = ["--max-segment-size=2MiB", "--context-timeout=0"]
SEEDS = {"file": 2, "kept": 18, "built": 34, "old": 1}  # The first three share memory.
REASONS = {
    *("DRIVER_FAILED", "STATE_FAILED", "SYSTEM_FAILED", "SOURCE_UNREADABLE", "TOO_MANY_REQUESTS"),
    *("SERVER_UNAVAILABLE", "DEADLINE_EXCEEDED", "OUT_OF_MEMORY", "STATE_NOT_DURABLE"),
}
WORK = """
    from operations import *

    def work(timeout):
        try:
            do = Operations(timeout)
            do.register("file", os.path.abspath("file.safetensors"))
            done.append("file")
            held["file"] = do.open("file")
            do.publish("kept", SEEDS["kept"]).close()
            done.append("kept")
            do.evict("kept")
            held["kept"] = do.open("kept")
            held["built"] = do.build("built", SEEDS["built"])
            do.remove("old")
            done.append("old")
        except Exception as error:
            return [getattr(error, "reason", None), str(error)]

    held, done = {}, []"""

on_gpu = pytest.mark.backends("stand-in")
on_host = pytest.mark.backends("host")
every_kind = pytest.mark.parametrize(
    "kind",
    [
        pytest.param("driver", marks=on_gpu),
        # ASan's own wrappers hide which calls are the stand-in's.
        *(pytest.param(kind, marks=[on_gpu, pytest.mark.nosan]) for kind in ("file", "socket")),
        *(pytest.param(kind, marks=on_host, id=f"{kind} on host") for kind in ("file", "socket")),
    ],
)
# A killed process runs no error path for ASan to check, and one failure runs most of them.
every_mode = pytest.mark.parametrize(
    "mode",
    [pytest.param(mode, marks=() if mode == "once" else pytest.mark.nosan) for mode in MODES],
)


class Bench:
    """A server and a client, of which one is the victim."""

    def __init__(self, machine, state, victim, is_long):
        self.machine, self.state, self.victim, self.is_long = machine, state, victim, is_long
        self.faults = Faults(machine)
        machine.write("file.safetensors", safetensors_of(tensors_of(SEEDS["file"])))
        machine.write("old.bin", data_of(SEEDS["old"]))
        self.start_server()
        self.start_client()
        self.at_rest = None

    def environment(self, whose):
        return self.faults.environment if whose == self.victim else {}

    def start_server(self):
        flags = [*FLAGS, "--return-timeout=100ms", "--state-dir", self.state]
        self.server = Server(self.machine, *flags, environment=self.environment("server"))

    def start_client(self):
        self.client = Reader(self.machine, environment=self.environment("client"))
        self.client(WORK, SEEDS=SEEDS)

    def attempt(self, fault, mode):
        self.server.register("old", self.machine.directory / "old.bin")
        with fault:
            self.client.send("work(timeout)", timeout=0.5 if mode == "for good" else PATIENCE)
            # A server that is deaf for good is waited for, for ten seconds.
            impatience = time.monotonic() + (PATIENCE if self.is_long else 1)
            wait_until(
                lambda: (
                    self._has_ended() or (self.faults.failed() and time.monotonic() > impatience)
                )
            )
        wait_until(self._has_ended)
        if self.server.process.poll() is not None:
            assert (mode, self.server.process.returncode) == ("kill", -9)
            self.server.kill()
            self.start_server()
        if mode == "kill" and self.victim == "client" and self.faults.failed():
            self.machine.end(self.client.process)
            self.start_client()
        else:
            self._check_outcome(may_fail=mode != "kill" and self.faults.failed())
        self._clear()

    def _has_ended(self):
        has_answered = select.select([self.client.process.stdout], [], [], 0)[0]
        return has_answered or self.server.process.poll() is not None

    def _check_outcome(self, may_fail):
        error = self.client.receive()
        assert error is None or (may_fail and error[0] in REASONS and len(error[1]) > 20), error
        held = self.client("{name: seed_of(dataset) for name, dataset in held.items()}")
        assert held.items() <= SEEDS.items()
        self.server.reconnect()
        wait_until(lambda: self.server.status().lease_count >= len(held))  # All are handed back.
        done, names = set(self.client("done")), set(self.server.names())
        assert done - {"old"} <= names
        assert "old" not in done & names
        assert "old" in names or "kept" in done
        self.client("held.clear(); done.clear()")
        with pytest.raises(RemoteError, match="DATASET_NOT_FOUND"):
            self.client("resident.open('none')")  # A release that could not be sent goes now.

    def _clear(self):
        """A call that timed out may have waited to be accepted, and take effect only now."""

        def left_over():
            self._remove_all()
            self.at_rest = self.at_rest or self._holdings()
            return dict(self._holdings() - self.at_rest)

        self.server.reconnect()
        deadline = time.monotonic() + PATIENCE
        while left := left_over():
            assert time.monotonic() < deadline, left
            time.sleep(0.005)

    def _remove_all(self):
        server = self.server
        wait_until(lambda: not server.status().loads and server.status().lease_count == 0)
        for name in server.names():
            try:
                assert seed_in(server.read(name)) == SEEDS[name.partition("-")[0]]
                server.call("Unregister", name=name)
            except RemoteError:
                if name != "old" or name in server.names():
                    raise

    def _holdings(self):
        objects = "cuda_driver.library().standInObjectCount()" if self.machine.has_gpu else "0"
        return self.server.descriptors() + collections.Counter(
            self.client(f"dict(clients_descriptors=descriptor_count(), objects={objects})"),
            memory=self.server.used_memory(),
            durable_files=len(list(self.state.glob("data/*"))),
        )


@every_mode
@every_kind
@pytest.mark.parametrize("victim", ["server", "client"])
def test_at_work(machine, state, is_long, record_property, victim, kind, mode):
    bench = Bench(machine, state, victim, is_long)
    count = bench.faults.sweep(kind, mode, lambda fault: bench.attempt(fault, mode), is_long)
    record_property("faults", count)
    bench.server.stop()


@every_mode
@every_kind
@pytest.mark.parametrize("is_first", [True, False], ids=["first", "later"])
def test_at_a_start(machine, state, is_long, record_property, is_first, kind, mode):
    """A later one finds names, durable data and a reader."""
    faults, reader = Faults(machine), Reader(machine)
    machine.write("file.safetensors", safetensors_of(tensors_of(SEEDS["file"])))
    if not is_first:
        server = Server(machine, *FLAGS, "--state-dir", state)
        server.register("old", machine.write("old.bin", data_of(SEEDS["old"])))
        reader(WORK, SEEDS=SEEDS)
        assert reader("work(60)") is None
        server.kill()
    states = (state / str(number) for number in range(1 << 30))

    def is_back():
        with channel_to(machine.socket) as channel, contextlib.suppress(grpc.RpcError):
            return Caller(channel).stub.GetStatus(pb.GetStatusRequest(), timeout=1).lease_count == 3

    def attempt(fault):
        flags = [
            *FLAGS,
            "--return-timeout=never",
            "--state-dir",
            next(states) if is_first else state,
        ]
        backend = "--backend=" + ("cuda" if machine.has_gpu else "host")
        with fault:
            command = ["residentd", backend, *flags]
            server = machine.start(command, faults.environment, stderr=subprocess.PIPE)
            log = "".join(itertools.takewhile(lambda line: " serves " not in line, server.stderr))
            wait_until(lambda: is_first or faults.failed() or is_back())
        server.terminate()
        log += server.communicate(timeout=PATIENCE)[1]
        assert server.returncode in ([0, -9] if mode == "kill" else [0, 1]), log
        assert server.returncode != 1 or log.splitlines()[-1].startswith("residentd: ")

        server = Server(machine, *flags)
        if not is_first:
            server.await_leases(3)
            assert [seed_in(server.read(name)) for name in server.names()] == [34, 2, 18]
            assert server.status().load_count == 0
        server.kill()

    record_property("faults", faults.sweep(kind, mode, attempt, is_long))


@on_host
def test_a_release_waits_for_the_server_though_a_send_fails(machine, server, blob):
    faults = Faults(machine)
    reader = Reader(machine, environment=faults.environment)
    reader("kept, dataset = resident.open('blob'), resident.open('blob')")
    with faults.at(1, "socket", "once"):
        with stopped(server.process):
            reader.send("dataset.close()")
            has_returned = bool(select.select([reader.process.stdout], [], [], 0.3)[0])
        reader.receive()
    assert (faults.failed(), has_returned, server.status().lease_count) == ("sendmsg", False, 1)
