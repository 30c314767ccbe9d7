"""Sources on web servers and in buckets that misbehave."""

import gzip
import hashlib
import io
import itertools
import json
import random
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import residency_pb2 as pb
from safetensors.numpy import save

from arrays import DESCRIBE, arrays, described
from harness import MIB, PATIENCE, Reader, RemoteError, wait_until

DATA = random.Random(0).randbytes(9 * MIB + 3)
OTHER = random.Random(1).randbytes(len(DATA))
DIGESTS = {"data": hashlib.sha256(DATA).hexdigest()}
OPEN = "digests(resident.open(url))"

MANNERS = {
    "ranges": {},
    "short ranges": {"longest": 300_001},
    "no ranges": {"ranges": False},
    "no ETag": {"etags": False},
    "no length": {"ranges": False, "etags": False, "lengths": False},
}

on_host = pytest.mark.backends("host")


@pytest.fixture(params=MANNERS)
def any_web(request, web):
    vars(web).update(MANNERS[request.param])
    return web


def register(server, url, name="m", access=None, **fields):
    return server.call(
        "Register", name=name, source={"url": url, "access": access}, **fields
    ).dataset


@pytest.mark.nosan
def test_every_layout_comes_from_every_kind_of_server(start_server, reader, any_web):
    start_server("--context-timeout=never")
    tensors = arrays(["f4", "u1"], [(), (0,), (700, 999), (3,), (MIB,)])
    index = {name: f"part {number % 3}é.safetensors" for number, name in enumerate(tensors)}
    for shard in set(index.values()):
        any_web.add(f"m/{shard}", save({n: tensors[n] for n in index if index[n] == shard}))
    any_web.add("m/model.safetensors.index.json", json.dumps({"weight_map": index}).encode())
    assert reader(DESCRIBE, path=f"{any_web.url}/m/") == described(tensors)

    for write in (numpy.savez, numpy.savez_compressed):
        write(file := io.BytesIO(), **tensors)
        url = any_web.add(f"größe {write.__name__}.NPZ", file.getvalue())
        assert reader(DESCRIBE, path=url + "?download=true") == described(tensors)

    rows = arrays(["i4"], [(9000, 100)]).popitem()[1]
    url = any_web.add("v.ivecs", numpy.insert(rows, 0, 100, axis=1).tobytes())
    assert reader(DESCRIBE, path=url) == described({"data": rows})


@on_host
@pytest.mark.parametrize("write", [numpy.savez, numpy.savez_compressed])
def test_many_members_need_few_downloads_without_ranges(server, web, write):
    web.ranges = False
    write(file := io.BytesIO(), *numpy.frombuffer(DATA[: 5000 * 999], "u1").reshape(5000, 999))
    assert register(server, web.add("a.npz", file.getvalue())).tensor_count == 5000
    assert len(web.seen) < 10


@on_host
def test_a_compressed_reply_is_not_taken_for_the_file(server, web):
    web.intercept = lambda r: r.reply(200, {"Content-Encoding": "gzip"}, gzip.compress(b"data"))
    with pytest.raises(RemoteError, match=r'SOURCE_UNSUPPORTED.*Content-Encoding "gzip"'):
        register(server, web.add("a", b"data"))


def test_ranges_are_fetched_side_by_side_and_once(server, reader, web):
    meeting = threading.Barrier(4, timeout=PATIENCE)

    def meet(request):
        first, last = map(int, request.headers["Range"][6:].split("-"))
        if last - first + 1 == 2 * MIB:
            meeting.wait()

    web.intercept = meet
    assert reader(OPEN, url=web.add("a", DATA)) == DIGESTS
    web.seen.clear()
    assert reader(OPEN) == DIGESTS
    assert (len(web.seen), server.status().load_count) == (1, 1)


def test_dropped_connections_and_passing_errors_are_outlasted(server, reader, any_web):
    statuses = iter([503, 0, 500, 0, 0, 429, 0, 502, 0, 504, 0, 408])
    cuts = itertools.count(0, 700_001)

    def misbehave(request):
        if status := next(statuses, 0):
            return request.reply(status)
        if any_web.lengths:  # Otherwise nothing tells a drop from the end.
            request.cut_at = next(cuts) ** 2 // 700_001

    any_web.intercept = misbehave
    assert reader(OPEN, url=any_web.add("a", DATA)) == DIGESTS


@on_host
@pytest.mark.parametrize("status", ["206 Partial Content", "302 Found"])
def test_a_reply_that_is_dropped_in_its_head_is_tried_again(server, web, status):
    reply = f"HTTP/1.1 {status}\r\nContent-Length: 4\r\nLocation: /a\r\n\r\nda".encode()
    cuts = []

    def drop(request):
        request.close_connection = bool(cuts)
        return cuts and request.wfile.write(reply[: cuts.pop()])

    web.intercept = drop
    for cut in range(3, len(reply) - 2 * status.startswith("2"), 3):
        cuts.append(cut)
        assert register(server, web.add("a", b"data")).size == 4, reply[:cut]


@pytest.mark.parametrize("after", [1, 2])
def test_a_change_in_mid_load_is_an_error(server, any_web, after):
    url, requests = any_web.add("a", DATA), itertools.count(1)

    def change(request):
        number = next(requests)
        if number == after > 1:
            request.cut_at = MIB
        if number > after:
            any_web.add("a", OTHER)

    any_web.intercept = change
    with pytest.raises(RemoteError, match="SOURCE_CHANGED"):
        register(server, url)
    assert not server.call("ListDatasets").datasets


@on_host
def test_a_changed_object_is_a_new_version(server, any_web):
    url = any_web.add("a", DATA)
    assert [register(server, url).version for _ in range(2)] == [1, 1]
    any_web.add("a", OTHER)
    server.call("Evict", name="m")
    with pytest.raises(RemoteError, match="SOURCE_CHANGED"):
        server.call("Acquire", name="m")
    assert register(server, url).version == 2


@on_host
def test_urls_that_differ_in_their_query_are_different_data(server, reader, web):
    web.etag_of = lambda data: '"same"'
    web.intercept = lambda request: request.serve(request.path[-1].encode())
    opened = "[bytes_of(resident.open(f'{url}/get?id={n}')['data']).decode() for n in '1212']"
    assert reader(opened, url=web.url) == list("1212")
    assert server.status().load_count == 2


@on_host
def test_each_failure_names_its_cause(server, web):
    replies = {
        "404": ((404,), "NOT_FOUND SOURCE_NOT_FOUND.*404"),
        "403": ((403,), "SOURCE_DENIED.*needs credentials"),
        "501": ((501,), "SOURCE_UNREADABLE.*501"),
        "busy": ((429, {"Retry-After": 3600}), "UNAVAILABLE SOURCE_UNAVAILABLE.*3600 s"),
        "loop": ((302, {"Location": "/loop"}), "more than 10 times"),
        "file": ((302, {"Location": "file:///nonexistent"}), "SOURCE_UNREADABLE.*redirects"),
        "range": ((206, {"Content-Range": "bytes 5-9/10"}, b"56789"), "Content-Range"),
        "login": ((200, {}, b"<!doctype html><p>Log in"), "SOURCE_MALFORMED.*HTML"),
        "empty": ((416,), "SOURCE_MALFORMED.*empty"),
        "cut.npy": ((200, {}, b"\x93NUMPY\1\0\x70\0{'descr'"), "SOURCE_MALFORMED.*truncated"),
        "m.pt": ((200, {}, b"pickle"), r"resident\.torch\.share"),
    }
    web.intercept = lambda request: request.reply(*replies[request.name][0])
    for name, (_, message) in replies.items():
        with pytest.raises(RemoteError, match=message):
            register(server, f"{web.url}/{name}")
    assert len(web.seen) == len(replies) + 10  # None was tried again.

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(RemoteError, match=r"SOURCE_UNAVAILABLE.*connect.*3 tries"):
            register(server, f"http://127.0.0.1:{deaf.getsockname()[1]}/a")
    for url in (
        "/a/path",
        "ftp://x/a",
        "http://u:hush/hush@/",
        "s3://k:hush@b/a",
        "s3://b/../a",
        "hf://a/../b",
        f"{web.url}/\r\nX: 1",
    ):
        with pytest.raises(RemoteError, match="INVALID_ARGUMENT") as failure:
            register(server, url)
        assert "hush" not in str(failure.value)


@on_host
@pytest.mark.nosan
def test_a_server_that_stays_busy_is_given_up(server, reader, web):
    web.intercept = lambda request: request.reply(503)
    with pytest.raises(
        RemoteError, match=r"ConnectionError SOURCE_UNAVAILABLE.*503, after 8 tries"
    ):
        reader(OPEN, url=f"{web.url}/a")


@on_host
@pytest.mark.parametrize("answered", [0, 1])
def test_a_silent_server_holds_up_neither_other_loads_nor_a_stop(server, make_blob, web, answered):
    requests, end = itertools.count(), threading.Event()
    web.intercept = lambda request: next(requests) >= answered and end.wait(PATIENCE)
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(register, server, web.add("a", DATA))
        wait_until(lambda: len(web.seen) > answered)
        assert server.register("local", make_blob("local").path).version == 1
        server.stop()
        assert stuck.exception()
    end.set()


SIGNED = {
    "AWS_ACCESS_KEY_ID": "hushid",
    "AWS_SECRET_ACCESS_KEY": "hushkey",
    "AWS_SESSION_TOKEN": "hushtoken",
}


@on_host
@pytest.mark.parametrize("kind", ["password", "query", "s3"])
def test_credentials_reach_their_host_and_nothing_else(machine, start_server, start_web, kind):
    home, elsewhere = start_web(), start_web()
    url = {
        "password": home.url.replace("//", "//user:hush%2Fword@") + "/bucket/a",
        "query": f"{home.url}/bucket/a?signature=hush",
        "s3": "s3://bucket/a",
    }[kind]
    environment = SIGNED | {"AWS_ENDPOINT_URL": home.url, "AWS_ENDPOINT_URL_S3": None}
    target, allowed = elsewhere.add("a", DATA), [True]

    def guard(request):
        if allowed and (request.headers["Authorization"] or "hush" in request.path):
            return request.reply(307, {"Location": target})
        echo = f"<Error><Code>AccessDenied</Code>{request.path}{request.headers}</Error>"
        return request.reply(403, {}, echo.encode())

    home.intercept = guard
    with open(machine.directory / "log", "w") as log:
        server = start_server(stderr=log)

    def run(*words):
        done = machine.run("resident", *words, environment=environment, check=False)
        said.append(done.stdout + done.stderr)
        return done.returncode

    said = []
    assert [run("register", "m", url, "--json"), run("doctor", url), run("evict", "m")] == [0] * 3
    assert Reader(machine)(OPEN, url="m") == DIGESTS  # With the credentials that it remembers.
    assert Reader(machine, environment=environment)(OPEN, url=url) == DIGESTS
    assert [run("ls", "--json"), run("show", "m")] == [0, 0]
    allowed.clear()
    assert run("register", "n", url) == 1
    assert "403 AccessDenied" in said[-1]
    server.kill()

    assert elsewhere.seen
    assert not [h for _, h in elsewhere.seen if {"Authorization", "x-amz-security-token"} & {*h}]
    files = [machine.directory / "log", *machine.directory.glob("socket.state/*")]
    assert "hush" not in "".join(
        [*said, *(path.read_text("latin-1") for path in files), str(elsewhere.seen)]
    )

    allowed.append(True)
    start_server()
    with pytest.raises(RemoteError, match=r"PermissionError SOURCE_DENIED.*register it again"):
        Reader(machine)(OPEN, url="m")
    assert run("register", "m", url) == 0
    assert "version 1" in said[-1]


@on_host
def test_the_servers_own_credentials_go_to_its_own_endpoint_alone(machine, start_server, start_web):
    own, callers = start_web(), start_web()
    for web in (own, callers):
        web.add("bucket/a", b"data")
    config = machine.write("config.yaml", b"datasets: {declared: 's3://bucket/a'}")
    environment = SIGNED | {"AWS_ENDPOINT_URL_S3": own.url}
    server = start_server(f"--config={config}", environment=environment)
    machine.run("resident", "ready", "--wait")
    register(server, "s3://bucket/a", access={"http_proxy": callers.url})
    assert all("hushid" in headers["Authorization"] for _, headers in own.seen)
    assert not callers.seen

    register(server, "s3://bucket/a", access={"endpoint": callers.url})
    register(server, f"{callers.url}/bucket/a")
    assert "hush" not in str(callers.seen)


def test_a_prefetch_keeps_its_url_off_command_lines(server, reader, web):
    url = web.add("a", DATA) + "?signature=hush"
    reader("""
        import sys
        commands = []
        sys.addaudithook(lambda event, how: event == "subprocess.Popen" and commands.append(how))
    """)
    reader("resident.prefetch(url)", url=url)
    commands = reader("str(commands)")
    assert "prefetch" in commands
    assert "hush" not in commands
    assert {path for path, _ in web.seen} == {"/a?signature=hush"}


@on_host
def test_the_progress_bar_shows_no_password(server, reader, web):
    web.add("model.safetensors", save(arrays(["u1"])))
    drawn = threading.Event()
    web.intercept = lambda request: not drawn.wait(PATIENCE)
    reader("""
        import sys, types
        shown = []
        def write(text):
            shown.append(text)
            open("drawn", "w").close()
        sys.stderr = types.SimpleNamespace(isatty=lambda: True, write=write, flush=lambda: None)
    """)
    reader.send("len(resident.open(url))", url=web.url.replace("//", "//user:hush@") + "/")
    wait_until((server.machine.directory / "drawn").exists)
    drawn.set()
    assert reader.receive() > 0
    assert "127.0.0.1" in reader("str(shown)")
    assert "hush" not in reader("str(shown)")


@on_host
def test_a_redirect_is_followed_again_when_its_target_expires(server, reader, web):
    tickets, used = itertools.count(), []

    def issue(request):
        if request.name == "latest":
            return request.reply(302, {"Location": f"/a?ticket={next(tickets)}"})
        used.append(request.path)
        return used.count(request.path) > 2 and request.reply(403)

    web.intercept = issue
    web.add("a", DATA)
    assert reader(OPEN, url=f"{web.url}/latest") == DIGESTS
    assert next(tickets) > 1


@on_host
def test_the_callers_proxy_is_used(machine, server, start_web):
    origin, proxy = start_web(), start_web()
    proxy.intercept = lambda request: request.serve(DATA)
    environment = {"http_proxy": proxy.url, "no_proxy": "unrelated", "NO_PROXY": None}
    assert Reader(machine, environment=environment)(OPEN, url=f"{origin.url}/a") == DIGESTS
    assert not origin.seen


@pytest.mark.backends("host")
def test_a_reply_without_an_end_stops_at_the_budget_or_when_its_caller_leaves(start_server, web):
    ended = threading.Semaphore(0)

    def send_for_ever(request):
        request.send_response(200)
        request.end_headers()
        try:
            while True:
                request.wfile.write(bytes(MIB if request.name == "fast" else 1))
                time.sleep(0.001)
        finally:
            ended.release()

    web.intercept = send_for_ever
    server = start_server("--budget=8MiB")
    with pytest.raises(RemoteError, match=r"OUT_OF_MEMORY.*8\.0 MiB"):
        server.call("Register", name="a", source={"url": f"{web.url}/fast"}, lazy=True)
    assert ended.acquire(timeout=PATIENCE)

    web.seen.clear()
    request = pb.RegisterRequest(name="a", source={"url": f"{web.url}/slow"}, lazy=True)
    call = server.stub.Register.future(request)
    wait_until(lambda: web.seen)
    call.cancel()
    assert ended.acquire(timeout=PATIENCE)


@pytest.mark.backends("host")
def test_a_load_whose_caller_has_left_is_listed_and_can_be_ended(machine, server, web):
    resume = threading.Event()

    def hold_the_data(request):
        if not request.headers["Range"].startswith("bytes=0-"):
            resume.wait(PATIENCE)

    web.intercept = hold_the_data
    request = pb.RegisterRequest(name="slow", source={"url": web.add("slow.bin", DATA)})
    call = server.stub.Register.future(request)
    wait_until(lambda: server.status().loads)
    call.cancel()
    assert re.search(r"^slow .* loading ", machine.run("resident", "ls").stdout, re.MULTILINE)
    wait_until(lambda: machine.run("resident", "rm", "slow", check=False).returncode == 0)
    assert not server.status().loads
    resume.set()
    assert server.names() == []
