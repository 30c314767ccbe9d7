"""Dataset objects and watches, with real servers and a real control plane. See node_service.py."""

import contextlib
import hashlib
import json
import random
import re
import signal
import urllib.error

import pytest

from cluster import Cluster
from harness import MIB, Machine, RemoteError, stopped, together, wait_until
from node_service import LEASES, RECORDS, NodeService, bytes_served, datasets_in
from web_server import WebServer

pytestmark = [pytest.mark.tools, pytest.mark.backends("stand-in")]

NODES = 8
DATA = random.Random(0).randbytes(9 * MIB + 3)
OPEN = "hashlib.sha256(resident.open(name)['data'].numpy()).hexdigest()"

ROLE = """
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: resident-secrets, namespace: red}
rules: [{apiGroups: [""], resources: [secrets], resourceNames: [token], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: resident-secrets, namespace: red}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: resident-secrets}
subjects: [{kind: ServiceAccount, name: resident, namespace: resident}]
"""

POD = """
apiVersion: v1
kind: Pod
metadata: {name: %s, namespace: red}
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: Exists}]}]
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: application
      image: application
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
"""


@pytest.fixture(scope="module")
def origin():
    with WebServer() as web:
        yield web


@pytest.fixture(scope="module")
def tenants(origin):
    return {
        "crimson": {"namespaces": ["red", "pink"], "urls": [f"{origin.url}/red"]},
        "navy": {"namespaces": ["blue"], "urls": [f"{origin.url}/blue"], "quota": "4MiB"},
    }


@pytest.fixture(scope="module")
def service(tenants):
    with (
        contextlib.closing(Machine("host")) as machine,
        NodeService(Cluster(machine), tenants) as service,
    ):
        service.add_nodes(NODES)
        yield service


def read(service, node, name, tenant="crimson"):
    return service.caller(node, tenant).read(name)


def fails(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except RemoteError as error:
        return str(error)
    return ""


def warnings_of(service, namespace, name):
    events = service.cluster.get("events", namespace)
    return [
        e["reason"] for e in events if (e["involvedObject"]["name"], e["type"]) == (name, "Warning")
    ]


def test_a_dataset_spreads_with_one_read_while_nodes_die_and_freeze(service, origin):
    service.declare("red", "spread", source=origin.add("red/spread.bin", DATA))
    wait_until(lambda: len(service.loaded("spread")) >= 3)
    dead, frozen, *_ = sorted(service.loaded("spread"))
    service.servers[dead].kill()
    with stopped(service.servers[frozen].process):
        wait_until(lambda: len(service.loaded("spread")) == NODES, 0.05)
    service.start(dead)
    wait_until(
        lambda: (
            not fails(service.caller(dead, "crimson").call, "Acquire", name="spread", no_wait=True)
        ),
        0.05,
    )

    service.await_status("red", "spread", reason="Ready", readyNodes=NODES)
    assert all(read(service, node, "spread") == DATA for node in service.servers)
    assert len(DATA) <= bytes_served(origin, "red/spread.bin") < 1.5 * len(DATA)
    table = service.cluster.kubectl("get", "datasets", "-n", "red").stdout
    assert re.search(
        rf"SIZE +VERSION +READY +DESIRED.*\nspread +9.0 MiB +1 +{NODES} +{NODES} +Ready", table
    )
    wait_until(lambda: not service.cluster.call("GET", LEASES)["items"], 0.05)
    listing = service.machine.run(
        "resident", "ls", "--cluster", environment={"RESIDENT_SOCKET": "n0/crimson"}
    )
    assert all(node in listing.stdout for node in service.servers)


def test_the_scheduler_sends_pods_to_the_data_which_other_tenants_cannot_use(service, origin):
    service.declare("red", "placed", source=origin.add("red/placed.bin", DATA), replicas=2)
    label = service.await_status("red", "placed", reason="Ready", readyNodes=2)["nodeLabel"]
    holders = service.nodes_with(label)
    assert holders == service.loaded("placed")
    assert len(holders) == 2
    service.cluster.apply("---".join(POD % (f"pod-{number}", label) for number in range(6)))
    assert {pod["spec"]["nodeName"] for pod in service.cluster.await_pods("red", 6)} <= holders

    for node in holders:
        assert "placed" not in service.caller(node, "navy").names()
        assert "DATASET_NOT_FOUND" in fails(read, service, node, "placed", "navy")
        assert "DATASET_DECLARED" in fails(
            service.caller(node, "crimson").call, "Unregister", name="placed"
        )
    service.declare("blue", "placed", source=f"{origin.url}/red/placed.bin")
    assert service.await_status("blue", "placed", reason="SourceDenied")["nodeLabel"] != label
    assert not re.search(
        "crimson|navy|placed", json.dumps(service.cluster.call("GET", "/api/v1/nodes"))
    )

    lost = min(holders)
    service.report(max(holders), ready=False, containers_ready=False)  # It still serves.
    service.report(lost, ready=False)
    wait_until(lambda: len(service.loaded("placed")) == 3, 0.05)
    service.await_status("red", "placed", reason="Ready")
    assert len(service.loaded("placed")) == 3
    for node in holders:
        service.report(node)

    service.cluster.call("DELETE", f"{datasets_in('red')}/placed")
    wait_until(lambda: not service.nodes_with(label), 0.05)
    assert "DATASET_NOT_FOUND" in fails(read, service, lost, "placed")
    service.declare(
        "red",
        "placed",
        source=f"{origin.url}/red/placed.bin",
        nodeSelector={"kubernetes.io/hostname": "n3"},
    )
    assert service.await_status("red", "placed", reason="Ready")["nodeLabel"] == label
    assert read(service, "n4", "placed") == DATA
    wait_until(lambda: service.nodes_with(label) == {"n3", "n4"}, 0.05)
    service.caller("n4", "crimson").call("Evict", name="placed")
    wait_until(lambda: service.nodes_with(label) == {"n3"}, 0.05)
    assert "Dataset object" in fails(service.caller("n3", "crimson").call, "Evict", name="placed")


def test_replicas_avoid_cordoned_nodes_and_a_nodes_own_name_draws_no_pods(service, origin):
    service.caller("n0", "crimson").register("scaled", origin.add("red/own.bin", b"own"))
    cordoned = sorted(service.servers.keys() - {"n1", "n2"})
    service.cluster.kubectl("cordon", *cordoned)
    service.declare("red", "scaled", source=origin.add("red/scaled.bin", b"declared"), replicas=1)
    service.await_status("red", "scaled", reason="Ready")
    service.cluster.kubectl("scale", "dataset", "scaled", "-nred", "--replicas=2")
    label = service.await_status("red", "scaled", reason="Ready", readyNodes=2)["nodeLabel"]
    assert service.nodes_with(label) == {"n1", "n2"}
    assert [read(service, node, "scaled") for node in ("n0", "n1")] == [b"own", b"declared"]
    service.cluster.call("DELETE", f"{datasets_in('red')}/scaled")
    service.cluster.kubectl("uncordon", *cordoned)


def test_an_edit_makes_a_new_version_and_a_bad_one_leaves_the_old(service, origin):
    service.declare("red", "edited", source=origin.add("red/edited.bin", b"first"))
    service.await_status("red", "edited", reason="Ready", version=1)
    service.edit("red", "edited", source=f"{origin.url}/red/typo.bin")
    assert "typo.bin" in service.await_status("red", "edited", reason="SourceNotFound")["message"]
    wait_until(lambda: warnings_of(service, "red", "edited") == ["SourceNotFound"], 0.05)
    assert {read(service, node, "edited") for node in service.servers} == {b"first"}

    service.edit("red", "edited", source=origin.add("red/edited.bin", b"second"), refresh="1")
    service.await_status("red", "edited", reason="Ready", version=2, readyNodes=NODES)
    assert {read(service, node, "edited") for node in service.servers} == {b"second"}
    service.edit("red", "edited", refresh="2")
    assert service.await_status("red", "edited", reason="Ready")["version"] == 2


def test_a_node_that_never_had_a_dataset_keeps_or_continues_its_version(service, origin):
    def move_to(node, refresh):
        selector = {"kubernetes.io/hostname": node}
        service.edit("red", "moved", nodeSelector=selector, refresh=refresh)
        status = service.await_status("red", "moved", reason="Ready")
        found = service.caller(node, "crimson").call("GetDataset", name="moved")
        return status["version"], found.dataset.version, read(service, node, "moved")

    service.declare(
        "red",
        "moved",
        source=origin.add("red/moved.bin", b"first"),
        nodeSelector={"kubernetes.io/hostname": "n0"},
    )
    service.await_status("red", "moved", reason="Ready")
    assert move_to("n1", "1") == (1, 1, b"first")
    origin.add("red/moved.bin", b"second")
    service.servers["n0"].kill()
    service.servers["n1"].kill()
    assert move_to("n2", "2") == (2, 2, b"second")
    service.start("n0")
    service.start("n1")


def test_refusals_are_conditions_and_events(service, origin):
    service.cluster.namespace("homeless")
    url = origin.add("red/taken.bin", b"bytes")
    service.declare("red", "taken", source=url, replicas=1)
    service.await_status("red", "taken", reason="Ready")
    cases = [
        ("homeless", "any", {"source": url}, "NoTenant", "belongs to no tenant"),
        ("pink", "taken", {"source": url}, "NameTaken", "Another namespace"),
        ("red", "path", {"source": "/etc/passwd"}, "SourceDenied", "/etc/passwd"),
        ("red", "dtype", {"source": url, "dtype": "F33"}, "InvalidArgument", "F33"),
        ("red", "few", {"source": url, "nodeSelector": {"a": "b"}}, "TooFewNodes", "There are 0"),
        ("blue", "large", {"source": origin.add("blue/large.bin", DATA)}, "OutOfMemory", "quota"),
    ]
    for namespace, name, spec, _, _ in cases:
        service.declare(namespace, name, **spec)
    for namespace, name, _, reason, cause in cases:
        assert (
            cause in service.await_status(namespace, name, reason=reason, status="False")["message"]
        )
        wait_until(lambda n=namespace, d=name, r=reason: r in warnings_of(service, n, d), 0.05)
    assert re.search("has no version yet.*F33", fails(read, service, "n0", "dtype"))
    for namespace, name, *_ in cases:
        service.cluster.call("DELETE", f"{datasets_in(namespace)}/{name}")


def test_only_a_secret_that_a_role_opts_in_is_read(service, origin):
    def check_token(request):
        is_refused = (
            request.name == "red/private.bin" and request.headers["Authorization"] != "Bearer hush"
        )
        return is_refused and request.reply(401)

    origin.intercept = check_token
    service.cluster.kubectl(
        "create", "secret", "generic", "token", "-nred", "--from-literal=BEARER_TOKEN=hush\n"
    )
    service.declare(
        "red",
        "private",
        source=origin.add("red/private.bin", DATA),
        secretRef={"name": "token"},
        replicas=2,
    )
    assert "a Role must" in service.await_status("red", "private", reason="SourceDenied")["message"]
    service.cluster.apply(ROLE)
    service.await_status("red", "private", reason="Ready", version=1)
    assert "hush" not in json.dumps(service.cluster.call("GET", RECORDS))

    for node in service.loaded("private"):  # No node has the data now, nor the credentials.
        service.servers[node].kill()
    for node in service.loaded("private"):
        service.start(node)
    wait_until(lambda: not fails(read, service, "n0", "private"), 0.2)
    assert read(service, "n0", "private") == DATA
    assert service.await_status("red", "private", reason="Ready")["version"] == 1


@pytest.mark.parametrize(
    ("node", "patch", "message"),
    [
        (
            "n1",
            {"metadata": {"labels": {"dataset.resident.dev/a": "b"}}},
            "the Node that it runs on",
        ),
        ("n0", {"metadata": {"labels": {"trusted": "yes"}}}, "only Resident's labels"),
        ("n0", {"metadata": {"labels": {"serves": None}}}, "only Resident's labels"),
        ("n0", {"metadata": {"annotations": {"a": "b"}}}, "only Resident's labels"),
        ("n0", {"spec": {"unschedulable": True}}, "only Resident's labels"),
    ],
)
def test_a_server_may_change_only_its_own_nodes_labels(service, node, patch, message):
    with pytest.raises(urllib.error.HTTPError) as refused:
        service.cluster.call(
            "PATCH", f"/api/v1/nodes/{node}?dryRun=All", patch, service.token_of("n0")
        )
    assert message in json.load(refused.value)["message"]


def test_the_last_publish_is_the_latest_and_a_removal_ends_the_copies(service):
    publish = (
        "import numpy; resident.publish('table', numpy.frombuffer(text.encode(), 'u1')).close()"
    )
    for node, text in ("n1", "first"), ("n2", "second"), ("n1", "third"):
        service.reader(node, "crimson")(publish, text=text)
        wait_until(
            lambda t=text: (
                not fails(read, service, "n0", "table")
                and read(service, "n0", "table") == t.encode()
            )
        )
    assert service.caller("n0", "crimson").call("GetDataset", name="table").dataset.version == 3
    for node in "n2", "n1":
        service.caller(node, "crimson").call("Unregister", name="table")
    wait_until(lambda: "table" not in service.caller("n0", "crimson").names())


def test_a_lease_chooses_who_downloads_and_who_builds(service, origin):
    readers = [service.reader(node, "crimson") for node in list(service.servers)[:4]]
    url = origin.add("red/opened.bin", DATA)
    together(readers, "import hashlib, numpy, time")
    assert set(together(readers, OPEN, name=url)) == {hashlib.sha256(DATA).hexdigest()}
    assert bytes_served(origin, "red/opened.bin") < 1.5 * len(DATA)

    build = """
        def build():
            time.sleep(0.5)
            return numpy.array([os.getpid()])
        int(resident.get_or_create("built", build, key="one")["data"].numpy()[0])"""
    assert len(set(together(readers, build))) == 1


def test_another_node_takes_over_from_one_that_freezes_at_the_origin(service, origin):
    def freeze_the_reader(request):
        if request.name == "red/slow.bin" and not frozen:
            leases = service.cluster.call("GET", LEASES)["items"]
            frozen.extend(service.servers[lease["spec"]["holderIdentity"]] for lease in leases)
            frozen[0].process.send_signal(signal.SIGSTOP)

    wait_until(lambda: not service.cluster.call("GET", LEASES)["items"], 0.05)
    frozen, origin.intercept = [], freeze_the_reader
    service.declare("red", "slow", source=origin.add("red/slow.bin", DATA))
    service.await_status("red", "slow", readyNodes=NODES - 1)
    frozen[0].process.send_signal(signal.SIGCONT)
    assert service.await_status("red", "slow", reason="Ready")["version"] == 1


def test_tenants_come_and_go_without_a_restart(service, origin, tenants):
    def pod_template():
        return service.cluster.get("daemonsets", "resident")[0]["spec"]["template"]

    before = pod_template()
    service.install(tenants | {"olive": {"namespaces": ["green"], "urls": [origin.url]}})
    service.declare("green", "late", source=origin.add("late.bin", b"bytes"))
    label = service.await_status("green", "late", reason="Ready")["nodeLabel"]
    assert read(service, "n5", "late", "olive") == b"bytes"
    service.install(tenants)
    service.await_status("green", "late", reason="NoTenant")
    wait_until(lambda: not service.nodes_with(label), 0.05)
    assert pod_template() == before


def test_a_cluster_changes_over_node_by_node(service):
    """One node has yet to change over, and another is migrating."""
    peers = [service.addresses[name] for name in ("n6", "n7")]
    for name in "n6", "n7":
        service.servers[name].stop()
    old = service.start("n6", cluster={"peers": peers, "kubernetes": None})
    new = service.start("n7", cluster={"peers": peers})
    old.register("of-old", service.machine.write("old.bin", b"old"))
    new.register("of-new", service.machine.write("new.bin", b"new"))
    assert (new.read("of-old"), old.read("of-new")) == (b"old", b"new")
    service.servers["n5"].register("of-both", service.machine.write("earlier.bin", b"earlier"))
    wait_until(lambda: not fails(service.servers["n0"].read, "of-both"), 0.05)
    old.register("of-both", service.machine.write("later.bin", b"later"))
    assert new.read("of-both") == b"later"

    for name in "n6", "n7":
        service.servers[name].stop()
        service.start(name)
    wait_until(lambda: not fails(service.servers["n0"].read, "of-old"), 0.05)
    wait_until(lambda: service.servers["n0"].read("of-both") == b"later", 0.05)
    assert (service.servers["n0"].read("of-old"), service.servers["n0"].read("of-new")) == (
        b"old",
        b"new",
    )


def test_a_warm_open_asks_nobody_and_outlasts_the_api_server(service, origin):
    service.declare("red", "warm", source=origin.add("red/warm.bin", DATA))
    service.await_status("red", "warm", reason="Ready")
    reader, digest = service.reader("n0", "crimson"), hashlib.sha256(DATA).hexdigest()
    reader("import hashlib; held = resident.open('warm')")

    def calls():
        by_n0 = (
            r
            for r in service.cluster.requests()
            if r["user"].get("extra", {}).get("authentication.kubernetes.io/node-name") == ["n0"]
        )
        return [r["requestURI"] for r in by_n0 if r["verb"] != "watch"], service.servers[
            "n0"
        ].events("peer_down")

    before = calls()
    with contextlib.ExitStack() as frozen:  # A call to any of these would time out, and be logged.
        for server in list(service.servers.values())[1:]:
            frozen.enter_context(stopped(server.process))
        assert {reader(OPEN, name="warm") for _ in range(20)} == {digest}
    assert calls() == before

    service.cluster.api_server.kill()
    service.servers["n0"].kill()
    restarted = service.start("n0", "--metrics-address=127.0.0.1:0")
    service.caller("n0", "crimson").await_leases(1)
    assert "\nresident_kubernetes_connected 0\n" in restarted.metrics_page()
    assert {read(service, node, "warm") for node in service.servers} == {DATA}
    assert "cannot reach the Kubernetes API server" in fails(read, service, "n0", "unknown")
    service.servers["n1"].register("meanwhile", service.machine.write("meanwhile.bin", b"bytes"))

    service.cluster.start_api_server()
    wait_until(lambda: not fails(service.servers["n0"].read, "meanwhile"), 0.1)
    wait_until(lambda: "\nresident_kubernetes_connected 1\n" in restarted.metrics_page(), 0.1)
