"""The chart and the plain manifests, against a real control plane. See cluster.py."""

import base64
import contextlib
import itertools
import json

import pytest

from cluster import Cluster
from harness import HOME, Machine
from nodes import Nodes

pytestmark = [pytest.mark.tools, pytest.mark.backends("stand-in")]

CHART = HOME / "deploy/helm/resident"
PLAIN = HOME / "deploy/kubernetes"
ADMIN = {"resource.kubernetes.io/admin-access": "true"}
APPLICATION = ["--set=sidecar.application.image=application"]
RED = "--set=node.tenants.red.namespaces={a}"

# The operator's own definitions are not at hand, so these check nothing under `spec`.
OPERATOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %(plural)s.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: %(kind)s, plural: %(plural)s}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object,
       properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}
"""


@pytest.fixture(scope="module")
def cluster():
    machine = Machine("host")
    try:
        cluster = Cluster(machine)
        for kind in ("PodMonitor", "PrometheusRule"):
            cluster.apply(OPERATOR % {"kind": kind, "plural": f"{kind.lower()}s"})
        yield cluster
    finally:
        machine.close()


def render(machine, *flags, **options):
    return machine.run("helm", "template", "test", CHART, *flags, **options)


def containers(pod):
    spec = pod["spec"]
    return {one["name"]: one for one in spec.get("initContainers", []) + spec["containers"]}


def declared_in(cluster, namespace):
    """What residentd makes of the ConfigMap there."""
    maps = (each["data"] for each in cluster.get("configmaps", namespace))
    (text,) = (data["config.yaml"] for data in maps if "config.yaml" in data)
    path = cluster.machine.write("config.yaml", text.encode())
    return cluster.machine.run("residentd", "--check", "--config", path).stdout


@pytest.mark.parametrize("name", ["sidecar", "shim"])
def test_a_sidecars_pod_is_restricted_and_its_containers_share_one_gpu(cluster, name):
    cluster.apply((PLAIN / f"{name}.yaml").read_text(), "-n", cluster.namespace(name))

    (pod,) = cluster.await_pods(name, 1)
    assert [len(devices) for devices in cluster.gpus(name)] == [1]
    for container in ("resident", "application"):
        assert containers(pod)[container]["resources"]["claims"] == [{"name": "gpu"}]
    assert containers(pod)["resident"]["restartPolicy"] == "Always"


def test_the_standby_example_gives_both_engines_one_gpu_and_the_plug_in(cluster):
    manifests = render(cluster.machine, "--values", PLAIN / "values/standby.yaml").stdout
    cluster.apply(manifests, "-n", cluster.namespace("standby"))

    (pod,) = cluster.await_pods("standby", 1)
    assert [len(devices) for devices in cluster.gpus("standby")] == [1]
    for engine in (containers(pod)[name] for name in ("active", "standby")):
        assert engine["resources"]["claims"] == [{"name": "gpu"}]
        assert "--load-format=resident" in engine["command"]
        mounts = [mount["mountPath"] for mount in engine["volumeMounts"]]
        assert mounts.count("/opt/resident") == mounts.count("/run/resident") == 1


def test_the_node_service_sees_every_gpu_and_restricted_pods_still_share_one(cluster):
    cluster.namespace("inference")
    manifests = (PLAIN / "node.yaml").read_text()
    cluster.namespace("system", "privileged", **ADMIN)
    cluster.kubectl("config", "set-context", "--current", "--namespace=system")
    cluster.apply(manifests)
    cluster.await_pods("system", 1)
    assert [len(devices) for devices in cluster.gpus("system")] == [5]

    cluster.apply((PLAIN / "node-client.yaml").read_text())
    cluster.await_pods("inference", 4)
    assert [len(devices) for devices in cluster.gpus("inference")] == [1]


def test_the_namespaces_of_these_tests_do_refuse(cluster):
    manifests = render(cluster.machine, "--set=shape=node,gpu.source=none").stdout
    refused = cluster.apply(manifests, "-n", cluster.namespace("refusing"), check=False)
    assert refused.returncode == 1
    assert 'restricted volume type "hostPath"' in refused.stderr


@pytest.mark.parametrize(
    ("shape", "source"), [*itertools.product(["sidecar", "node"], ["dra", "device-plugin", "none"])]
)
def test_every_shape_installs_with_all_values_set_and_is_scheduled(cluster, shape, source):
    level = "restricted" if shape == "sidecar" else "privileged"
    namespace = cluster.namespace(f"{shape}-{source}", level, **ADMIN)
    values = {
        "shape": shape,
        "image": {"repository": "registry.example.com/resident", "tag": 20261225},
        "datasets": {"1.0": "/data/a: #b", "no": {"source": "/data/é", "lazy": True}},
        "gpu": {"source": source},
        "server": {
            "args": ["--idle-timeout=never"],
            "env": [{"name": "A", "value": "b"}],
            "resources": {"requests": {"cpu": 0}},
            "startupSeconds": 1000000,
        },
        "metrics": {"operator": True, "host": "[::]", "labels": {"release": "prometheus"}},
        "pod": {
            "labels": {"a": "b"},
            "annotations": {"c": "d"},
            "spec": {"shareProcessNamespace": True},
        },
        "sidecar": {"application": {"image": "application", "env": [{"name": "A", "value": "b"}]}},
        "node": {"clientNamespaces": [namespace]},
    }
    machine = cluster.machine
    flags = ["--values", machine.write("values.json", json.dumps(values).encode()), "-n", namespace]
    cluster.apply(render(machine, *flags).stdout, "--dry-run=server", "-n", namespace)
    machine.run("helm", "install", "test", CHART, *flags)

    (pod,) = cluster.await_pods(namespace, 1)
    assert containers(pod)["resident"]["image"] == "registry.example.com/resident:20261225"
    declared = declared_in(cluster, namespace)
    assert '1.0: "/data/a: #b"' in declared
    assert 'no: "/data/é"' in declared


def test_the_applications_own_devices_are_kept(machine):
    resources = "--set=sidecar.application.resources"
    claims = render(machine, *APPLICATION, f"{resources}.claims[0].name=nic").stdout
    assert "- name: nic - name: gpu" in " ".join(claims.split())
    mig = [f"{resources}.limits.nvidia\\.com/mig-1g=1", "--set=gpu.source=device-plugin"]
    assert "nvidia.com/gpu: 1" not in render(machine, *APPLICATION, *mig).stdout


def test_an_edit_of_the_datasets_restarts_no_pod(machine):
    def workload(*flags):
        return render(machine, "--show-only=templates/sidecar.yaml", *APPLICATION, *flags).stdout

    assert workload() == workload("--set=datasets.model=/data/model")


def test_a_tenants_namespaces_get_its_socket_alone(cluster):
    machine, namespace = cluster.machine, cluster.namespace("tenants", "privileged", **ADMIN)
    red = {"namespaces": [cluster.namespace("red")], "quota": "1GiB", "max_leases": 1000000}
    values = {
        "shape": "node",
        "datasets": {"model": {"source": "/data/model", "tenants": ["red"]}},
        "node": {"tenants": {"red": red}},
    }
    flags = ["--values", machine.write("values.json", json.dumps(values).encode()), "-n", namespace]
    machine.run("helm", "install", "test", CHART, *flags)

    (pod,) = cluster.await_pods(namespace, 1)
    assert "--socket-mode=666" not in containers(pod)["resident"]["args"]
    volume = cluster.kubectl("get", "pv", "test-socket.red", "-o=jsonpath={.spec.hostPath.path}")
    assert volume.stdout == "/run/resident/tenants/red"
    declared = declared_in(cluster, namespace)
    assert '"/run/resident/tenants/red/resident.sock", mode 666, quota 1GiB' in declared
    assert "1000000 leases" in declared
    workload = [*flags, "--show-only=templates/node.yaml"]
    edited = render(machine, *workload, "--set=node.tenants.red.quota=2GiB")
    assert edited.stdout != render(machine, *workload).stdout

    moved = "--set=node.tenants.red.namespaces={default},node.tenants.blue.namespaces={red}"
    refused = machine.run("helm", "upgrade", "test", CHART, *flags, moved, check=False)
    assert "Upgrade once without that namespace" in refused.stderr
    assert declared_in(cluster, namespace) == declared


def test_the_node_services_find_each_other_with_a_secret_that_upgrades_keep(cluster):
    machine, namespace = cluster.machine, cluster.namespace("peers", "privileged", **ADMIN)
    flags = ["test", CHART, "--set=shape=node", "-n", namespace]

    def secret():
        (found,) = (
            s for s in cluster.get("secrets", namespace) if s["type"] == "kubernetes.io/tls"
        )
        return found["data"]

    machine.run("helm", "install", *flags)
    first = secret()
    machine.run("helm", "upgrade", *flags, "--set=datasets.a=/a")
    assert secret() == first

    (pod,), (service,) = cluster.await_pods(namespace, 1), cluster.get("services", namespace)
    assert (service["metadata"]["name"], service["spec"]["clusterIP"]) == ("test-peers", "None")
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert "peers [test-peers:9746]" in declared_in(cluster, namespace)

    files = {name: machine.write(name, base64.b64decode(text)) for name, text in first.items()}
    own = {"identity": (files["tls.crt"], files["tls.key"]), "cluster": {"ca": files["ca.crt"]}}
    with contextlib.closing(Nodes(machine, "ab")) as nodes:
        nodes.start("a", **own).register("name", machine.write("a.bin", b"bytes"))
        assert nodes.start("b", **own).read("name") == b"bytes"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "Set sidecar.application.image"),
        ([*APPLICATION, "--set=dataset.a=/a"], "dataset"),
        ([*APPLICATION, "--set=datasets.a.path=/a"], "path"),
        ([*APPLICATION, "--set=datasets.a.source=/a,datasets.a.device=gpu0"], "gpu0"),
        ([*APPLICATION, "--set=sidecar.application.securityContext.runAsUser=0"], "runAsNonRoot"),
        ([*APPLICATION, "--set=pod.spec.volumes[0].name=a"], "pod.volumes"),
        ([*APPLICATION, RED], "needs shape: node"),
        (["--set=shape=node,node.clientNamespaces={b}", RED], "every tenant's socket"),
        (["--set=shape=node,node.tenants.blue.namespaces={a}", RED], "namespace a twice"),
    ],
)
def test_a_mistake_in_the_values_is_named(machine, flags, cause):
    result = render(machine, *flags, check=False)
    assert result.returncode == 1
    assert cause in result.stderr


def test_the_plain_manifests_are_what_the_chart_renders(machine):
    machine.run("helm", "lint", "--strict", CHART, *APPLICATION)
    machine.run("bash", PLAIN / "render.sh", machine.directory)
    rendered = list(machine.directory.glob("*.yaml"))
    assert len(rendered) == 3
    for path in rendered:
        assert path.read_text() == (PLAIN / path.name).read_text(), "Run render.sh."
