"""The chart's node service with `cluster.kubernetes`, on a real control plane.

This module is the kubelet: it runs each of the chart's pods as a process on loopback, with the
pod's own token and the chart's configuration, and reports the pod's status.
"""

import contextlib
import json
import random
import signal

import yaml

from harness import HOME, Caller, Reader, channel_to, wait_until
from nodes import PORT, Node, Nodes

CHART = HOME / "deploy/helm/resident"
PODS = "/api/v1/namespaces/resident/pods"
RECORDS = "/apis/resident.dev/v1alpha1/namespaces/resident/datasetrecords"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/resident/leases"


def datasets_in(namespace):
    return f"/apis/resident.dev/v1alpha1/namespaces/{namespace}/datasets"


class NodeService(contextlib.closing):
    def __init__(self, cluster, tenants):
        """`tenants` are as in the chart's values."""
        super().__init__(self)
        self.cluster, self.machine = cluster, cluster.machine
        self.servers, self.addresses, self._pods = {}, {}, {}
        self._certificates = Nodes(self.machine, [])
        self._network = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
        host, port = cluster.address.split(":")
        self._environment = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
        cluster.namespace("resident", "privileged")
        self.install(tenants)
        self.start_controller()

    def close(self):
        for server in self.servers.values():
            if server.process.poll() is None:
                server.process.send_signal(signal.SIGCONT)
                server.stop()
        self.stop_controller()

    def install(self, tenants):
        """Installs or upgrades the chart, and gives the running pods its ConfigMap."""
        for tenant in tenants.values():
            for name in tenant["namespaces"]:
                self.cluster.namespace(name)
        values = {
            "shape": "node",
            "gpu": {"source": "none"},
            "pod": {"spec": {"nodeSelector": {"serves": "yes"}}},
            "node": {"tenants": tenants, "cluster": {"kubernetes": True, "port": PORT}},
        }
        path = self.machine.write("values.json", json.dumps(values).encode())
        self.machine.run(
            "helm", "upgrade", "--install", "resident", CHART, "-nresident", "-f", path
        )
        found = self.cluster.call("GET", "/api/v1/namespaces/resident/configmaps/resident")
        self._config = found["data"]["config.yaml"]
        for name in ["controller", *self.servers]:
            self.machine.write(f"{name}/config.yaml", json.dumps(self._config_of(name)).encode())

    def _config_of(self, name):
        config, directory = yaml.safe_load(self._config), self.machine.directory / name
        certificate, key = self._certificates.identity
        config["cluster"] |= {
            "address": self.addresses.get(name, "127.0.0.1:1"),
            "certificate": str(certificate),
            "key": str(key),
            "ca": str(self._certificates.authority.path),
            "service_account": str(directory / "account"),
        }
        for tenant, keys in config["tenants"].items():
            keys["socket"] = str(directory / tenant)
        return config

    def _mount_account(self, name, account, pod=None):
        bound = pod and {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}}
        path = f"/api/v1/namespaces/resident/serviceaccounts/{account}/token"
        token = self.cluster.call("POST", path, {"spec": bound or {}})["status"]["token"]
        self.machine.write(f"{name}/account/token", token.encode())
        self.machine.write(f"{name}/account/namespace", b"resident")
        self.machine.write(f"{name}/account/ca.crt", self.cluster.authority.read_bytes())

    def token_of(self, name):
        return (self.machine.directory / name / "account/token").read_text()

    def start_controller(self):
        (deployment,) = self.cluster.get("deployments", "resident")
        pod = deployment["spec"]["template"]["spec"]
        self._mount_account("controller", pod["serviceAccountName"])
        flags = [
            flag.replace("/etc/resident", "controller") for flag in pod["containers"][0]["args"]
        ]
        self.controller = self.machine.start([HOME / "bin/residentd", *flags], self._environment)

    def stop_controller(self):
        self.controller.terminate()
        assert self.controller.wait() == 0

    def add_nodes(self, count):
        """The nodes are called n0, n1 and so on. Returns the new ones' servers."""
        names = [f"n{len(self.addresses) + number}" for number in range(count)]
        for name in names:
            self.addresses[name] = f"{self._network}.{len(self.addresses) + 1}:{PORT}"
            metadata = {"name": name, "labels": {"serves": "yes", "kubernetes.io/hostname": name}}
            node = {"metadata": metadata, "status": {"allocatable": {"pods": "100"}}}
            self.cluster.call("POST", "/api/v1/nodes", node)

        def are_scheduled():
            pods = self.cluster.call("GET", f"{PODS}?labelSelector=app.kubernetes.io/name=resident")
            self._pods = {pod["spec"].get("nodeName"): pod for pod in pods["items"]}
            return self._pods.keys() >= set(names)

        wait_until(are_scheduled, 0.1)
        for name in names:
            pod = self._pods[name]
            self._mount_account(name, pod["spec"]["serviceAccountName"], pod["metadata"]["name"])
            self.start(name)
            self.report(name)
        return [self.servers[name] for name in names]

    def start(self, name, *flags, cluster=(), **options):
        """`cluster` overrides keys of that section. None removes one."""
        config = self._config_of(name)
        config["cluster"] = {k: v for k, v in (config["cluster"] | dict(cluster)).items() if v}
        ip = self.addresses[name].split(":")[0]
        self.servers[name] = Node(
            self.machine,
            name,
            config,
            f"--pod-ip={ip}",
            *flags,
            environment=self._environment,
            **options,
        )
        return self.servers[name]

    def report(self, name, ready=True, containers_ready=True):
        """A failing probe clears both conditions, and a lost node only the first."""
        values = {"Ready": ready, "ContainersReady": containers_ready}
        status = {
            "podIP": self.addresses[name].split(":")[0],
            "phase": "Running",
            "conditions": [{"type": kind, "status": str(value)} for kind, value in values.items()],
            "containerStatuses": [{"name": "resident", "state": {"running": {}}}],
        }
        pod = self._pods[name]["metadata"]["name"]
        self.cluster.call("PATCH", f"{PODS}/{pod}/status", {"status": status})

    def caller(self, name, tenant):
        return Caller(channel_to(self.machine.directory / name / tenant))

    def reader(self, name, tenant):
        socket = self.machine.directory / name / tenant
        return Reader(self.machine, environment={"RESIDENT_SOCKET": socket})

    def declare(self, namespace, name, **spec):
        body = {"apiVersion": "resident.dev/v1alpha1", "kind": "Dataset"}
        self.cluster.call(
            "POST", datasets_in(namespace), body | {"metadata": {"name": name}, "spec": spec}
        )

    def edit(self, namespace, name, **spec):
        self.cluster.call("PATCH", f"{datasets_in(namespace)}/{name}", {"spec": spec})

    def status(self, namespace, name):
        """The Dataset's status with its condition's fields, once that is about the current spec."""
        dataset = self.cluster.call("GET", f"{datasets_in(namespace)}/{name}")
        status = dataset.get("status", {})
        (condition,) = status.get("conditions", [{}])
        is_current = condition.get("observedGeneration") == dataset["metadata"]["generation"]
        return status | condition if is_current else {}

    def await_status(self, namespace, name, **wanted):
        found = {}

        def matches():
            found.update(self.status(namespace, name))
            return wanted.items() <= found.items()

        try:
            wait_until(matches, 0.05)
        except AssertionError:
            raise AssertionError(f"{found} never had {wanted}") from None
        return found

    def nodes_with(self, label):
        nodes = self.cluster.call("GET", f"/api/v1/nodes?labelSelector={label}")["items"]
        return {node["metadata"]["name"] for node in nodes}

    def loaded(self, name):
        """The nodes whose logs say that they have loaded the dataset."""
        return {
            node
            for node, server in self.servers.items()
            if any(event["dataset"] == name for event in server.events("loaded"))
        }


def bytes_served(web, name):
    """The bytes of the file that all requests have asked for."""
    size, total = len(web.files[name]), 0
    for path, headers in web.seen:
        if path == f"/{name}":
            first, last = map(int, headers.get("Range", f"bytes=0-{size}")[6:].split("-"))
            total += min(last + 1, size) - first
    return total
