"""The configuration file: what it declares, its mistakes, and edits while the server runs."""

import json
import signal
import subprocess

import pytest

from harness import PATIENCE, RemoteError, wait_until, write_config_map

on_host = pytest.mark.backends("host")

CLEAN = """\
# Comments are fine.
datasets:
  model: /data/model é.safetensors
  table:
    source: tables/a.npy
    format: npy
    device: cpu
    handle: host
    lazy: true
    pin: true
"""


@pytest.fixture
def check(machine):
    def check(text):
        machine.write("config.yaml", text if isinstance(text, bytes) else text.encode())
        return machine.run("residentd", "--config=config.yaml", "--check", check=False)

    return check


@on_host
@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \n\n").rstrip().replace(": cpu", ": CPU").replace(": npy", ": Npy"),
        f"---\n{CLEAN}---\n",
        CLEAN.replace("lazy: true", "lazy: Yes").replace("pin: true", "'pin': \"TRUE\" # Why."),
    ],
    ids=["clean", "notepad", "powershell", "blanks", "markers", "spellings"],
)
def test_a_file_reads_the_same_however_it_was_saved(machine, check, saved):
    assert check(saved).stdout.splitlines() == [
        'model: "/data/model é.safetensors", format auto, device default, handle default, '
        "preloaded",
        f'table: "{machine.directory}/tables/a.npy", format npy, device host, handle host, lazy, '
        "pinned",
    ]


@on_host
def test_a_cluster_and_a_cache_are_described_with_their_defaults(machine, check):
    text = """
datasets: {t: {source: /t.npy, cache: 8 GiB}}
cluster: {address: "[::]:7", peers: [a, "b:8", "[::1]"], certificate: /c, key: /k, ca: /a}"""
    assert check(text).stdout.splitlines() == [
        't: "/t.npy", format auto, device default, handle default, paged through 8.0 GiB',
        'cluster: listening at [::]:7 as "resident-peer", peers [a:7, b:8, [::1]:7], '
        'certificate "/c", key "/k", ca "/a"',
    ]


@on_host
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dataset:\n  a: /a", '1:1: unknown key "dataset"'),
        ("datasets:\n", "1:10: datasets has nothing under it. For none, write {}"),
        ("{}", "the file has no"),
        ("a: /a", '1:1: unknown key "a". The file has "datasets"'),
        ("datasets:\n  a:\n    path: /a", '3:5: unknown key "path". A dataset has source,'),
        ("datasets:\n  a: /a\n  a: /b", '3:3: "a" is already on line 2'),
        ("datasets:\n  - name: a", '2:3: datasets must be lines of "key: value"'),
        ("datasets:\n  a b: /a", '2:3: "a b" cannot be a dataset\'s name'),
        ("datasets:\n  a:\n", "2:5: source has no value"),
        ("datasets:\n  a: {lazy: true}", '2:3: "a" has no source'),
        ("datasets:\n  a: [/a, /b]", "2:6: source must be one value"),
        ("datasets:\n  a: ~/a", '2:6: "~/a" is not expanded'),
        ("datasets:\n  a: {source: /a, lazy: 2}", "2:25: lazy must be true or false"),
        ("datasets:\n  a: {source: /a, cache: 1MiB}", "2:26: a cache has from 4.0 MiB"),
        ("cluster: {peers: a, key: k, ca: c}", "1:10: a cluster needs all of peers, certificate"),
        ("cluster: {address: 'http://a'}", '1:20: "http://a" is not a HOST or HOST:PORT'),
        ("cluster: {port: 1}", '1:11: unknown key "port". A cluster has address'),
        ("datasets:\n  a: {source: /a, device: gpu0}", '2:27: "gpu0" is not a device'),
        ("datasets:\n  a: {source: /a, handle: ipc}", "is not a handle. Use cuda-vmm or cuda-ipc"),
        ('datasets:\n  a: "/a\\e[2J"', r'"/a\x1b[2J" is not a path'),
        ('datasets:\n  a: "/a\n', "3:1: this is not YAML: found unexpected end of stream"),
        ("datasets:\n  a:\u00a0/a", "2:5: this is a no-break space"),
        ("datasets:\n\ta: /a", "Indent with spaces, not tabs"),
        ("datasets:\n---\ndatasets:", "3:1: this is a second document"),
        (b"datasets:\n  a: /caf\xe9.npy", "Save the file as UTF-8"),
        ("# Nothing yet.\n", "1:1: the file is empty"),
        ("tenants:\n  a: {quota: 1GiB}", '2:3: "a" has no socket'),
        ("tenants:\n  ../a: {socket: /a}", "cannot be a tenant's name"),
        ("tenants:\n  a: {socket: /a}\n  b: {socket: /./a}", '3:3: "b" has the socket of "a"'),
        ("tenants:\n  a: {socket: /a, root: /b}", 'unknown key "root". A tenant has socket,'),
        ("tenants:\n  a: {socket: /a, mode: rw}", '"rw" is not a file mode'),
        ("tenants:\n  a: {socket: /a, urls: ['https://*.b/']}", "no wildcard"),
        ("tenants:\n  a: {socket: /a, max_leases: 0}", "max_leases must be from 1"),
        ("tenants:\n  a: {socket: /a, tcp: 9745}", "is not a HOST:PORT"),
        ("tenants:\n  a: {socket: /a, tcp: '0.0.0.0:1'}", "beyond loopback needs mutual TLS"),
        ("tenants:\n  a: {socket: /a, tcp: '127.0.0.1.b:1'}", "beyond loopback"),
        ("datasets:\n  a: {source: /a, tenants: [b]}", '"b"'),
        ("datasets:\n  a: {source: /a, dtype: F33}", '2:26: "F33" is not a dtype'),
        ("datasets:\n  a: {source: /a, shape: [-1, -1]}", "one length of -1"),
        ("datasets:\n  a: {source: /a, device: cpu, handle: cuda-vmm}", "the handle cuda-vmm"),
        ("datasets:\n  a: {source: /a, device: 'cuda:0', handle: host}", "the handle host"),
        ("&a {datasets: *a}", '1:5: unknown key "datasets"'),
        pytest.param("[" * 1_000_000, "nesting is limited to 16", id="deep"),
        pytest.param("#" * (2 << 20), "is limited to 1.0 MiB", id="large"),
        pytest.param(
            "datasets:\n" + "".join(f"  d{i}: /a\n" for i in range(1001)),
            "1002:3: a file can declare at most 1000",
            id="many",
        ),
    ],
)
def test_a_mistake_is_one_line_with_its_place(check, text, message):
    result = check(text)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "config.yaml" in result.stderr
    assert message in result.stderr


@pytest.fixture
def edit(machine):
    """Changes the server's file as the kubelet changes a ConfigMap's."""
    (machine.directory / "etc").mkdir()

    def edit(datasets):
        text = datasets if isinstance(datasets, str) else json.dumps({"datasets": datasets})
        write_config_map(machine.directory / "etc", {"config.yaml": text})

    return edit


def versions(server):
    return {each.name: each.version for each in server.call("ListDatasets").datasets}


def test_edits_take_effect_and_a_bad_one_changes_nothing(
    machine, start_server, edit, make_blob, reader
):
    first, second = make_blob("first.bin"), make_blob("second.bin", seed=1)
    edit({"a": first.path, "b": first.path})
    server = start_server("--config=etc/config.yaml", "--idle-timeout=0")
    machine.run("resident", "ready", "--wait")
    assert server.call("GetDataset", name="a").dataset.replicas
    reader("old = resident.open('a')")

    edit("datasets:\n  a:\n    sorce: /a\n")
    wait_until(lambda: "etc/config.yaml:3:5: unknown key" in server.status().configuration.error)
    assert (versions(server), server.status().ready) == ({"a": 1, "b": 1}, True)
    assert "3:5: unknown key" in machine.run("resident", "doctor", check=False).stdout

    edit({"a": second.path, "c": {"source": first.path, "lazy": True}})
    wait_until(lambda: versions(server) == {"a": 2, "c": 1})
    assert not server.status().configuration.error
    assert reader("digests(old), digests(resident.open('a'))") == [first.digests, second.digests]
    with pytest.raises(RemoteError, match=r"FAILED_PRECONDITION DATASET_DECLARED.*Change it there"):
        server.call("Unregister", name="a")


@on_host
def test_a_file_that_is_emptied_or_removed_loses_no_dataset(machine, start_server, make_blob):
    config = machine.directory / "config.yaml"
    config.write_text(f"datasets: {{a: {make_blob('a.bin').path}}}")
    server = start_server("--config", config)
    config.write_text("")
    wait_until(lambda: "is empty" in server.status().configuration.error)
    config.unlink()
    wait_until(lambda: "does not exist" in server.status().configuration.error)
    assert versions(server) == {"a": 1}

    config.write_text("datasets: {}")
    wait_until(lambda: not versions(server))


@on_host
def test_sighup_picks_up_a_changed_source(machine, start_server, edit, make_blob):
    edit({"a": make_blob("a.bin").path})
    server = start_server("--config=etc/config.yaml")
    machine.run("resident", "ready", "--wait")
    make_blob("a.bin", seed=1)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: versions(server) == {"a": 2})


@on_host
def test_ready_names_the_cause_and_can_ask_for_one_dataset(machine, start_server, edit, make_blob):
    def ready(*arguments):
        result = machine.run("resident", "ready", *arguments, check=False)
        return result.returncode, result.stderr

    assert "no server answers" in ready()[1]
    edit({"good": make_blob("good.bin").path, "late": "../late.bin"})
    waiter = machine.start(["resident", "ready", "--wait"], stderr=subprocess.PIPE)
    server = start_server("--config=etc/config.yaml")

    assert ready("--wait", "good")[0] == 0
    wait_until(lambda: '"late" is not ready' in ready()[1] and "does not exist" in ready()[1])
    assert (ready()[0], server.status().ready, waiter.poll()) == (1, False, None)
    assert 'no dataset is called "other"' in ready("other")[1]
    with pytest.raises(RemoteError, match=r'NOT_FOUND.*"late" is declared.*late.bin.*not exist'):
        server.call("Acquire", name="late")

    (machine.directory / make_blob("partial").path).rename(machine.directory / "late.bin")
    assert waiter.wait(PATIENCE) == 0
    assert server.status().ready


@pytest.mark.backends("stand-in")
def test_a_server_is_not_ready_while_a_load_hangs(machine, start_server, edit, make_blob):
    edit({})
    server = start_server("--config=etc/config.yaml")
    with machine.fault(server.process, "cuMemCreate", "hang") as hanging:
        edit({"a": make_blob("a.bin").path})
        wait_until(hanging)
        assert machine.run("resident", "ready", check=False).returncode == 1
    machine.run("resident", "ready", "--wait")


@on_host
def test_a_bad_file_stops_a_server_from_starting(machine, edit):
    edit("datasets: [a]")
    result = machine.run("residentd", "--config=etc/config.yaml", "--log-format=json", check=False)
    assert result.returncode == 1
    assert "config.yaml:1:11: datasets must be" in json.loads(result.stderr)["message"]
    assert not machine.socket.exists()
