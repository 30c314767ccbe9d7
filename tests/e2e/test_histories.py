"""Clients work at random while they and their server are killed. See support/history.py."""

import dataclasses
import itertools
import random
import time

import pytest

from harness import Reader, RemoteError, Server, wait_until
from history import NAMES, Call, read_calls, violations
from operations import seed_in

CLIENTS = 4


class Run:
    def __init__(self, machine, state):
        self.machine = machine
        self.flags = ["--max-segment-size=2MiB", "--return-timeout=50ms", "--state-dir", state]
        self.flags += ["--context-timeout=200ms", "--host-cache=1GiB", "--disk-cache=6MiB"]
        self.server = Server(machine, *self.flags)
        self.numbers = itertools.count(1)
        self.clients = {}
        self.killed, self.calls = [], []
        self.has_borrowed = False

    def start_client(self):
        number = next(self.numbers)
        self.clients[number] = Reader(self.machine)
        self.clients[number].send("import history; history.Worker(number).run()", number=number)

    def kill_client(self, number):
        client = self.clients.pop(number)
        assert client.process.poll() is None
        self.machine.end(client.process)
        self.killed.append(number)

    def restart_server(self):
        assert self.server.process.poll() is None
        self.server.kill()
        self.collect()
        self.server = Server(self.machine, *self.flags)

    def collect(self):
        """For when nothing that a killed client began can still be under way."""
        for path in (self.machine.directory / f"{number}.history" for number in self.killed):
            if path.exists():
                self.calls += read_calls(path, certainly_over=time.monotonic())
                path.unlink()
        self.killed.clear()

    def count(self):
        logs = self.machine.directory.glob("*.history")
        return len(self.calls) + sum(log.read_bytes().count(b"\n") // 2 for log in logs)

    def note_borrowing(self):
        datasets = self.server.call("ListDatasets").datasets
        self.has_borrowed |= any(one.rearranged for each in datasets for one in each.replicas)

    def read_finally(self, name):
        call = Call("open", name, 0, time.monotonic())
        try:
            call.version = self.server.call("GetDataset", name=name).dataset.version
            call.seen = seed_in(self.server.read(name))
        except RemoteError as error:
            call.error = str(error).split()[1].rstrip(":")
        self.calls.append(call)


@pytest.mark.whole_gpu
def test_a_random_history_fits_the_model_and_leaks_nothing(
    machine, state, is_long, record_property
):
    calls, kills = (200_000, 1000) if is_long else (1500, 12)
    chance, run = random.Random(0), Run(machine, state)
    run.server.register("first", machine.write("first.bin", b"the crew's threads stay"))
    run.server.call("Unregister", name="first")
    memory, descriptors = run.server.used_memory(), run.server.descriptors()

    for _ in range(CLIENTS):
        run.start_client()
    for kill in range(1, kills + 1):
        wait_until(lambda kill=kill: run.count() >= calls * kill // kills, pause=0.05)
        run.note_borrowing()
        if chance.random() < 0.5:
            run.restart_server()
        else:
            run.kill_client(chance.choice(list(run.clients)))
            run.start_client()
    for number in list(run.clients):
        run.kill_client(number)

    server = run.server
    wait_until(lambda: server.status().lease_count == 0 and not server.status().loads)
    run.collect()
    for name in NAMES:
        run.read_finally(name)
    assert list(itertools.islice(violations(run.calls), 5)) == []
    assert run.has_borrowed
    record_property("calls", len(run.calls))

    for name in server.names():
        server.call("Unregister", name=name)
    wait_until(lambda: server.used_memory() <= memory)
    wait_until(lambda: server.descriptors() <= descriptors)
    wait_until(lambda: server.status().host_cache.resident_bytes == 0)
    assert not list(state.glob("data/*"))
    server.stop()


WRITE = Call("register", "a", 1, start=1, end=2, version=1, seen=1)
REWRITE = Call("publish", "a", 2, start=3, end=4, version=2, seen=2)
REMOVAL = Call("remove", "a", 3, start=3, end=4)
READ = Call("open", "a", 4, start=5, end=6, version=1, seen=1)
MISS = Call("open", "a", 4, start=5, end=6, error="DATASET_NOT_FOUND")
OVERWRITE = Call("register", "a", 5, start=7, end=8, version=3, seen=5)
REFUSAL = Call("register", "a", 5, start=7, end=8, error="DATASET_DURABLE")


@pytest.mark.backends("host")
@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ([WRITE, READ], None),
        ([WRITE, REMOVAL, MISS], None),
        ([WRITE, dataclasses.replace(REWRITE, end=7), READ], None),
        ([WRITE, MISS], "a lost registration"),
        ([WRITE, REMOVAL, READ], "bytes that had been replaced or removed"),
        ([WRITE, REWRITE, READ], "an older version than one already seen"),
        ([REWRITE, REFUSAL], None),
        ([REWRITE, dataclasses.replace(REMOVAL, start=5, end=6), OVERWRITE], None),
        ([REWRITE, OVERWRITE], "a source in place of durable data"),
        ([WRITE, REFUSAL], "a refusal with no durable data"),
        ([READ], "bytes that nobody had written there"),
        ([WRITE, dataclasses.replace(REWRITE, version=1)], "one version with two contents"),
        ([dataclasses.replace(MISS, error="STATE_FAILED")], "an error"),
    ],
)
def test_the_model_tells_right_from_wrong(calls, cause):
    assert next((found for found, _ in violations(calls)), None) == cause
