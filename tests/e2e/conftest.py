"""The fixtures. Every test runs on each backend that its `backends` mark allows."""

import collections
import contextlib
import hashlib
import os
import random
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import MIB, Machine, Reader, Server, together
from nodes import Nodes
from web_server import WebServer


def pytest_addoption(parser):
    parser.addoption("--backend", choices=["host", "stand-in", "gpu"], default="gpu")
    parser.addoption("--long", action="store_true", help="every fault, and a long history")


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, and the readers would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "backends(*names): runs only on these")
    config.addinivalue_line("markers", "engines: needs what tests/engines/install.sh installs")
    config.addinivalue_line("markers", "frameworks: needs torch and JAX, and on a GPU CuPy")
    config.addinivalue_line("markers", "hub: downloads models from Hugging Face")
    config.addinivalue_line("markers", "nosan: is left out under ASan, where it adds little")
    config.addinivalue_line("markers", "oldest: also runs with the oldest supported frameworks")
    config.addinivalue_line("markers", "services: needs nginx and SeaweedFS")
    config.addinivalue_line("markers", "shim: is about the interposer")
    config.addinivalue_line("markers", "root: needs to create namespaces")
    config.addinivalue_line("markers", "tools: needs what create_cluster_env.sh installs")
    config.addinivalue_line("markers", "whole_gpu: fills or measures the GPU, so it runs alone")


def _shard_of_each(items, shards):
    """Tests that share a module's readers stay together, since starting those is slow."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[item.path if "_pair" in item.fixturenames else item.nodeid].append(item)
    return {item: turn % shards for turn, group in enumerate(groups.values()) for item in group}


@pytest.hookimpl(trylast=True)  # After -m and -k have chosen.
def pytest_collection_modifyitems(config, items):
    backend = config.getoption("--backend")
    wanted = [i for i in items if all(backend in mark.args for mark in i.iter_markers("backends"))]
    if "TEST_TOTAL_SHARDS" in os.environ:  # Bazel runs each shard as a process of its own.
        Path(os.environ["TEST_SHARD_STATUS_FILE"]).touch()
        shards = _shard_of_each(wanted, int(os.environ["TEST_TOTAL_SHARDS"]))
        wanted = [item for item in wanted if shards[item] == int(os.environ["TEST_SHARD_INDEX"])]
    config.hook.pytest_deselected(items=list(set(items) - set(wanted)))
    items[:] = wanted


def pytest_sessionfinish(session, exitstatus):
    """With -k, some shards may have no test."""
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and int(os.getenv("TEST_SHARD_INDEX", "0")):
        session.exitstatus = pytest.ExitCode.OK


@pytest.fixture
def machine(request):
    machine = Machine(request.config.getoption("--backend"))
    yield machine
    machine.close()


@pytest.fixture
def state():
    """A directory on a disk, which /tmp may not be."""
    with tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR", "/var/tmp")) as directory:
        yield Path(directory)


@pytest.fixture
def is_long(request):
    return request.config.getoption("--long")


@pytest.fixture
def start_server(machine):
    """Each server must exit cleanly at the end, which under ASan includes having leaked nothing."""
    servers = []

    def start(*flags, **options):
        defaults = ["--max-segment-size=4MiB", "--context-timeout=0"]
        servers.append(Server(machine, *defaults, *flags, **options))
        return servers[-1]

    yield start
    for server in servers:
        if server.process.returncode is None:
            server.stop()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def nodes(machine):
    """A cluster of "a", "b" and "c", none of them started."""
    flags = ["--max-segment-size=4MiB", "--context-timeout=1s"]
    with contextlib.closing(Nodes(machine, "abc", *flags)) as nodes:
        yield nodes


@pytest.fixture
def reader(machine):
    return Reader(machine)


@pytest.fixture
def start_web():
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(WebServer())


@pytest.fixture
def web(start_web):
    return start_web()


class Blob(NamedTuple):
    path: str
    data: bytes
    digests: dict


@pytest.fixture
def make_blob(machine):
    def make(name, size=9 * MIB + 3, seed=0):  # Three segments, the last not full.
        data = random.Random(seed).randbytes(size)
        return Blob(machine.write(name, data), data, {"data": hashlib.sha256(data).hexdigest()})

    return make


@pytest.fixture
def blob(server, make_blob):
    """A raw file that is resident as "blob"."""
    blob = make_blob("blob.bin")
    server.register("blob", blob.path)
    return blob


@pytest.fixture(
    params=[None, pytest.param("cuda-ipc", marks=pytest.mark.backends("stand-in", "gpu"))]
)
def handle(request):
    """Each kind of handle that the backend has."""
    return request.param


class Pair:
    """Two readers that have run a test module's IMPORTS. Those are slow, so tests share them."""

    def __init__(self, machine, imports):
        self.machine = machine
        self.server = Server(machine, "--idle-timeout=0")
        self.readers = self.first, self.second = Reader(machine), Reader(machine)
        together(self.readers, imports)

    def builds(self):
        return len((self.machine.directory / "builds").read_text().split())


@pytest.fixture(scope="module")
def _pair(request):
    with contextlib.closing(Machine(request.config.getoption("--backend"))) as machine:
        pair = Pair(machine, request.module.IMPORTS)
        yield pair
        pair.server.stop()


@pytest.fixture
def pair(_pair):
    """A test keeps what it maps in these variables, and must leave no other lease."""
    (_pair.machine.directory / "builds").write_text("")
    yield _pair
    together(_pair.readers, "import gc; net = other = w = None; gc.collect()")
    _pair.server.await_leases(0)
