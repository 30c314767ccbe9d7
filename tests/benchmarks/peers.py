"""From another server on the same machine, against a plain TLS stream."""

import contextlib
import threading
from statistics import median, quantiles

from harness import MIB, together
from nodes import Nodes
from workload import GIB, alternating, cpu_seconds, random_file, seconds_of, tmpfs_directory

# OpenSSL with nothing else to do: one buffer is sent over and over, and received into one buffer.
SEND = """
    import socket, ssl
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*identity)
    listener, block = socket.create_server(("127.0.0.1", 0)), os.urandom(4 << 20)
    def run():
        with context.wrap_socket(listener.accept()[0], server_side=True) as stream:
            for _ in range(size // len(block)):
                stream.sendall(block)
    listener.getsockname()[1]"""
RECEIVE = """
    import socket, ssl
    context, buffer = ssl.create_default_context(cafile=ca), bytearray(1 << 20)
    def run():
        plain = socket.create_connection(("127.0.0.1", port))
        with context.wrap_socket(plain, server_hostname="resident-peer") as stream:
            read, total = stream.recv_into, 0
            while count := read(buffer):
                total += count
        assert total == size"""


def transfer(machine, _server, report):
    size = (8 if machine.has_gpu else 1) * GIB
    with (
        contextlib.closing(Nodes(machine, "ab", "--context-timeout=never")) as nodes,
        tmpfs_directory() as directory,
    ):
        a, b = nodes.start("a"), nodes.start("b")
        path = random_file(directory, size)
        a.register("data", path)
        a.call("Prefetch", name="data")
        path.unlink()
        a.register("small", random_file(directory, MIB))
        b.call("Prefetch", name="small")
        b.register("local", random_file(directory, size, "local.bin"), lazy=True)

        ends = sender, receiver = a.reader(), b.reader()
        port = sender(SEND, identity=[*map(str, nodes.identity)], size=size)
        receiver(RECEIVE, ca=str(nodes.authority.path), port=port, size=size)

        def used():
            return sum(cpu_seconds(each.process) for each in (a, b, *ends))

        def timed(way, action):
            before, seconds = used(), seconds_of(action)
            cpu.setdefault(way, []).append((used() - before) * GIB / size)
            return seconds

        def fetch(name="data"):
            b.call("Prefetch", name=name)
            b.call("Evict", name=name)

        cpu = {}
        ways = {
            "One TLS stream": lambda: together(ends, "run()"),
            "From a peer": fetch,
            "From tmpfs": lambda: fetch("local"),  # It fills new memory too.
        }
        found = alternating(5, **{w: lambda w=w: timed(w, ways[w]) for w in ways})
        rates = {way: size / median(times) / 1e9 for way, times in found.items()}
        rows = [{"way": w, "GB/s": rates[w], "CPU s/GiB": median(cpu[w])} for w in ways]
        where = "GPU to GPU" if machine.has_gpu else "host to host"
        report.table(f"{size // GIB} GiB, {where}, on one machine", rows)
        ratio = rates["From a peer"] / rates["One TLS stream"]
        report.target("From a peer, of a TLS stream's rate", ratio, at_least=0.7)

        local_readers(a, b, fetch, report)
        b.call("Prefetch", name="data")
        (verdict,) = b.call("Verify", name="data").verdicts
        assert (verdict.damaged_bytes, verdict.unchecked_bytes) == (0, 0)
        assert set(b.fetched()) == {"a"}


OPEN = """
    import time
    def timed():
        time.sleep(0.001)
        start = time.perf_counter()
        resident.open("small").close()
        return time.perf_counter() - start
    [timed() for _ in range(500)]"""


def local_readers(a, b, fetch, report):
    def row(what, reader):
        times = reader(OPEN)
        return {
            "reader": what,
            "median ms": median(times) * 1e3,
            "p99 ms": quantiles(times, n=100)[-1] * 1e3,
        }

    def keep_fetching():
        while not done.is_set():
            fetch()

    done, near, far = threading.Event(), a.reader(), b.reader()
    rows = [row("On the idle owner", near), row("Of a resident copy", far)]
    fetcher = threading.Thread(target=keep_fetching)
    fetcher.start()
    rows.append(row("On the owner, while it feeds a peer", near))
    done.set()
    fetcher.join()
    report.table("Opening and closing 1 MiB from Python", rows)
