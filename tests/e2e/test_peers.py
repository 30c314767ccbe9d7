"""What a name means in a cluster, and who may ask."""

import contextlib
import json
import shutil
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from certificates import Authority
from harness import MIB, PATIENCE, RemoteError, wait_until
from nodes import Relay

PUBLISH = "import numpy; resident.publish(name, numpy.frombuffer(text.encode(), 'u1')).version"


def test_a_program_opens_another_nodes_dataset_by_name_with_or_without_a_gpu(nodes, make_blob):
    a, b, c = nodes.start("a"), nodes.start("b", host_only=True), nodes.start("c")
    blob = make_blob("blob.bin")
    a.register("blob", blob.path)
    shutil.move(blob.path, f"{blob.path}.gone")

    for node in (b, c):
        assert node.reader()("digests(resident.open('blob'))") == blob.digests
        assert node.call("GetDataset", name="blob").dataset.copied
    assert b.fetched() == {"a": len(blob.data)}
    assert c.fetched() == {"b": len(blob.data)}  # It has had the least to do.
    assert a.status().lease_count == 0


def test_tensors_and_metadata_come_along(nodes):
    a, b = nodes.start("a"), nodes.start("b")
    a.reader()("""
        import numpy
        arrays = {"é": numpy.arange(6.0).reshape(2, 3), "none": numpy.zeros((0, 2))}
        arrays["b"] = numpy.ones(3, "u1")
        resident.publish("built", arrays, metadata={"by": "a"})
        resident.publish("empty", {})""")
    for name in ("built", "empty"):
        assert b.call("ListTensors", name=name) == a.call("ListTensors", name=name)
        assert b.read(name) == a.read(name)


def test_the_latest_version_wins_unless_the_name_is_the_nodes_own(machine, nodes):
    a, b, c = map(nodes.start, "abc")
    a.register("name", machine.write("a.bin", b"from a"))
    reader = c.reader()
    reader("held = resident.open('name')")

    b.register("name", machine.write("b.bin", b"from b, later"))
    assert [node.read("name") for node in (a, b, c)] == [b"from a", *[b"from b, later"] * 2]
    assert reader("bytes_of(held['data']).decode(), held.is_outdated()") == ["from a", True]

    c.register("name", machine.write("c.bin", b"from c"))
    a.register("name", machine.write("a.bin", b"from a again"))
    assert c.read("name") == b"from c"
    assert not c.call("GetDataset", name="name").dataset.copied


def test_a_reader_waits_for_an_update_that_another_node_publishes(nodes):
    a, b = nodes.start("a"), nodes.start("b")
    publisher, reader = a.reader(), b.reader()
    for text in ("one", "two"):
        publisher(PUBLISH, name="table", text=text)
    assert reader("held = resident.open('table'); held.version") == 2
    reader.send("new = held.wait_for_update(); new.version, bytes_of(new['data']).decode()")
    publisher(PUBLISH, name="table", text="three")
    assert reader.receive() == [3, "three"]


def test_a_removal_reaches_the_copies_and_outlasts_a_restart(machine, nodes):
    a, b, c = map(nodes.start, "abc")
    path = machine.write("a.bin", b"bytes")
    a.register("name", path)
    assert b.read("name") == c.read("name") == b"bytes"
    c.call("Unregister", name="name")  # Only its copy.
    assert c.read("name") == b"bytes"

    a.call("Unregister", name="name")
    a.kill()
    a = nodes.start("a")
    for node in (a, b, c):
        with pytest.raises(RemoteError, match=r"DATASET_NOT_FOUND.*No other node"):
            node.read("name")
        assert node.names() == []
    a.register("name", path)
    assert b.read("name") == b"bytes"


def test_a_copy_outlasts_its_owner_and_a_restart_and_gives_back_what_the_owner_lost(nodes):
    a, b = nodes.start("a"), nodes.start("b")
    a.reader()(PUBLISH, name="table", text="published")
    reader = b.reader()
    reader("held = resident.open('table')")
    a.kill()
    b.kill()
    b = nodes.start("b")
    assert b.read("table") == b"published"
    assert nodes.start("a", "--return-timeout=0").read("table") == b"published"


def test_only_the_local_flag_and_no_wait_keep_an_acquire_at_home(machine, nodes):
    a, b = nodes.start("a"), nodes.start("b")
    a.register("name", machine.write("a.bin", b"bytes"))
    for flag in ("local", "no_wait"):
        with pytest.raises(RemoteError, match="DATASET_NOT_FOUND"):
            b.call("Acquire", name="name", **{flag: True})
    assert b.call("Acquire", name="name").size == 5


def test_a_tenant_sees_on_other_nodes_what_it_would_there_and_no_more(machine, nodes):
    def config(*names, **more):
        return {"tenants": {name: {"socket": name, "roots": [str(root)]} for name in names}} | more

    root = machine.directory / "root"
    shared = {"shared": {"source": machine.write("shared.bin", b"for red"), "tenants": ["red"]}}
    a = nodes.start("a", config=config("red", "blue", datasets=shared))
    b = nodes.start("b", config=config("red", "blue", "green"))
    wait_until(lambda: a.status().ready)
    a.register("operators", machine.write("o.bin", b"operator"))
    a.tenant("red").register("reds", machine.write("root/red.bin", b"red"))

    red = b.tenant("red")
    assert (red.read("reds"), red.read("shared")) == (b"red", b"for red")
    hidden = [(red, "operators"), (b, "reds")]
    hidden += [
        (b.tenant(other), name) for other in ("blue", "green") for name in ("reds", "shared")
    ]
    for caller, name in hidden:
        with pytest.raises(RemoteError, match="DATASET_NOT_FOUND"):
            caller.read(name)

    def listed(caller):
        page = caller.call("ListDatasets", node=nodes.addresses["a"])
        return [dataset.name for dataset in page.datasets]

    assert [listed(b.tenant(name)) for name in ("red", "blue", "green")] == [
        ["reds", "shared"],
        [],
        [],
    ]


@pytest.mark.backends("host")
@pytest.mark.parametrize("ending", ["unshared", "removed"])
def test_what_is_no_longer_shared_goes_from_the_tenant_on_every_node(machine, nodes, ending):
    def start_owner(**datasets):
        node = nodes.start("a", config=tenants | {"datasets": datasets})
        wait_until(lambda: node.status().ready)
        return node

    tenants = {"tenants": {"red": {"socket": "red", "read_only": True}}}
    source = {"source": machine.write("shared.bin", b"for red")}
    a, b = start_owner(shared=source | {"tenants": ["red"]}), nodes.start("b", config=tenants)
    assert b.tenant("red").read("shared") == b"for red"
    a.stop()
    a = start_owner(shared=source) if ending == "unshared" else start_owner()
    for node in (a, b):
        with pytest.raises(RemoteError, match="DATASET_NOT_FOUND"):
            node.tenant("red").read("shared")

    a.stop()
    start_owner(shared=source | {"tenants": ["red"]})
    assert b.tenant("red").read("shared") == b"for red"


def test_a_copy_counts_against_the_quota_and_its_origin_stays_within_the_roots(machine, nodes):
    root = machine.directory / "root"
    a = nodes.start("a", config={"tenants": {"red": {"socket": "red", "roots": [str(root)]}}})
    b = nodes.start("b", config={"tenants": {"red": {"socket": "red", "quota": "4MiB"}}})
    a.tenant("red").register("large", machine.write("root/large.bin", bytes(5 * MIB)))
    a.tenant("red").register("small", machine.write("root/small.bin", b"small"))
    red = b.tenant("red")
    with pytest.raises(RemoteError, match=r"OUT_OF_MEMORY.*quota"):
        red.read("large")
    assert red.read("small") == b"small"

    red.call("Evict", name="small")
    a.kill()
    with pytest.raises(RemoteError, match=r"SOURCE_UNAVAILABLE.*Its origin failed here"):
        red.read("small")


@pytest.mark.parametrize("wrong", ["authority", "name"])
def test_a_server_with_the_wrong_certificate_gets_nothing_and_gives_nothing(machine, nodes, wrong):
    if wrong == "name":  # It accepts the other's, which leaves the refusal to that one.
        identity = nodes.authority.issue("web.example.com")
    else:
        identity = Authority(machine, "other").issue("resident-peer")
    a, b = nodes.start("a"), nodes.start("b", identity=identity)
    for owner, other in ((a, b), (b, a)):
        owner.register(owner.name, machine.write(f"{owner.name}.bin", b"secret"))
        with pytest.raises(RemoteError, match=r"DATASET_NOT_FOUND.*did not answer"):
            other.read(owner.name)
    errors = {node.address: node.error for node in a.call("ListNodes").nodes}
    assert {"name": "lacks the DNS name", "authority": "certificate verify failed"}[
        wrong
    ] in errors[nodes.addresses["b"]]


@pytest.mark.backends("host")
def test_another_certificates_key_stops_the_start(machine, nodes):
    cluster = {"peers": ["127.0.0.1"], "address": nodes.addresses["a"], "ca": "cluster.crt"}
    cluster |= {"certificate": str(nodes.identity[0]), "key": "cluster.key"}
    machine.write("config.yaml", json.dumps({"cluster": cluster}).encode())
    result = machine.run("residentd", "--config=config.yaml", check=False)
    assert (result.returncode, 'cluster.key" does not belong' in result.stderr) == (1, True)


@pytest.mark.backends("host")
def test_doctor_and_the_metrics_show_a_node_that_does_not_answer(nodes):
    nodes.start("b")
    a = nodes.start("a", "--metrics-address=127.0.0.1:0")
    result = a.machine.run("resident", "doctor", check=False)
    assert result.returncode == 1
    assert f"{nodes.addresses['c']} does not answer" in result.stdout
    assert "2 nodes reachable" in result.stdout

    wait_until(lambda: all(f'peers{{state="{s}"}} 1\n' in a.metrics_page() for s in ("up", "down")))


def channel_to_peer(nodes, name, *identity):
    pems = (path.read_bytes() for path in (nodes.authority.path, *identity[::-1]))
    options = [("grpc.ssl_target_name_override", "resident-peer"), ("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(nodes.addresses[name], grpc.ssl_channel_credentials(*pems), options)


@pytest.mark.backends("host")
def test_a_caller_without_a_certificate_gets_nothing(nodes):
    nodes.start("a")

    def locate(*identity):
        with channel_to_peer(nodes, "a", *identity) as channel:
            return channel.unary_unary("/resident.peers.v1.Peer/Locate")(b"", timeout=PATIENCE)

    assert locate(*nodes.identity)
    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        locate()


@pytest.mark.backends("host")
def test_a_data_stream_answers_only_the_clusters_certificate_and_whole_requests(machine, nodes):
    def reply_to(frame, identity):
        context = ssl.create_default_context(cafile=nodes.authority.path)
        if identity:
            context.load_cert_chain(*identity)
        with socket.create_connection(nodes.addresses["a"].split(":"), PATIENCE) as plain:
            plain.sendall(b"R")
            with (
                contextlib.suppress(ssl.SSLError, ConnectionError),
                context.wrap_socket(plain, server_hostname="resident-peer") as stream,
            ):
                stream.sendall(frame)
                return b"".join(stream.recv(4096) for _ in range(3))
        return b""

    nodes.start("a")
    request = b"\x05\0\0\0\x0a\x03\x12\x01x"  # It asks for the name "x".
    strangers = None, nodes.authority.issue("web.example.com")
    for identity in (*strangers, Authority(machine, "other").issue("resident-peer")):
        assert reply_to(request, identity) == b""
    for damaged in b"\xff\xff\xff\xff", b"\x01\0\0\0\xff":
        assert reply_to(damaged, nodes.identity) == b""
    assert b"DATASET_NOT_FOUND" in reply_to(request, nodes.identity)


def test_a_node_without_data_streams_is_read_over_grpc(nodes, make_blob):
    """The go-between speaks only gRPC, and answers Locate as the first release does."""
    a, blob = nodes.start("a"), make_blob("blob.bin")
    a.register("blob", blob.path)
    shutil.move(blob.path, f"{blob.path}.gone")
    path, no_streams = "/resident.peers.v1.Peer/", b"\x88\x01\0"  # A field's last value counts.
    with channel_to_peer(nodes, "a", *nodes.identity) as channel, ThreadPoolExecutor(16) as pool:
        locate, describe = (channel.unary_unary(path + name) for name in ("Locate", "Describe"))
        read, unary = channel.unary_stream(path + "Read"), grpc.unary_unary_rpc_method_handler
        methods = {
            "Locate": unary(lambda request, _: locate(request) + no_streams),
            "Describe": unary(lambda request, _: describe(request)),
            "Read": grpc.unary_stream_rpc_method_handler(lambda request, _: read(request)),
        }
        between = grpc.server(pool, [grpc.method_handlers_generic_handler(path[1:-1], methods)])
        pems = [tuple(each.read_bytes() for each in nodes.identity[::-1])]
        between.add_secure_port(nodes.addresses["c"], grpc.ssl_server_credentials(pems))
        between.start()
        try:
            b = nodes.start("b", cluster={"peers": nodes.addresses["c"]})
            assert b.read("blob") == blob.data
        finally:
            between.stop(0).wait()
    assert b.fetched() == {"a": len(blob.data)}


@pytest.mark.backends("host")
def test_a_renewed_certificate_is_taken_up_without_a_restart(machine, nodes):
    identity = Authority(machine, "other").issue("resident-peer")
    a, b = nodes.start("a"), nodes.start("b", identity=identity)
    for renewed, old in zip(nodes.identity, identity, strict=True):
        shutil.copy(renewed, old)
    wait_until(lambda: "b" in [node.name for node in a.call("ListNodes").nodes], pause=0.2)
    assert b.process.poll() is None


def test_ls_shows_what_is_resident_where_and_who_does_not_answer(machine, nodes):
    a, b = nodes.start("a"), nodes.start("b", "--node-name=b\x1b[2J", host_only=True)
    a.register("one", machine.write("one.bin", b"1"), lazy=True)
    a.register("two", machine.write("two.bin", b"22"))
    b.read("two")

    table, absent = a.machine.run("resident", "ls", "--cluster").stdout.split("\n\n")
    assert "\x1b" not in table
    assert [(row[0], row[1][0], row[5]) for row in map(str.split, table.splitlines()[1:])] == [
        ("one", "a", "absent"),
        ("two", "a", "resident"),
        ("two", "b", "resident"),
    ]
    assert absent.startswith(f"{nodes.addresses['c']} does not answer")
    listed = json.loads(a.machine.run("resident", "ls", "--cluster", "--json").stdout)["nodes"]
    assert [(len(node["datasets"]), bool(node["error"])) for node in listed] == [
        (0, True),
        (2, False),
        (1, False),
    ]
    with pytest.raises(RemoteError, match="NODE_NOT_FOUND"):
        a.call("ListDatasets", node="127.0.0.1:1")


def test_a_server_alone_is_a_cluster_of_one(machine, blob):
    (node,) = json.loads(machine.run("resident", "ls", "--cluster", "--json").stdout)["nodes"]
    assert [dataset["name"] for dataset in node["datasets"]] == ["blob"]


@pytest.mark.backends("host")
def test_a_node_that_has_fallen_silent_is_no_longer_waited_for(machine, nodes):
    a = nodes.start("a")
    a.register("name", machine.write("a.bin", b"bytes"))
    with Relay(nodes.addresses["a"], MIB) as relay:
        b = nodes.start("b", cluster={"peers": relay.address})
        assert b.read("name") == b"bytes"
        relay.left = 0
        wait_until(lambda: b.read("name") and b.events("peer_down"))
        for _ in range(10 * PATIENCE):  # Far too long if each waited.
            assert b.read("name") == b"bytes"
            with pytest.raises(RemoteError, match=r"DATASET_NOT_FOUND.*1 node did not answer"):
                b.call("GetDataset", name="unknown")
