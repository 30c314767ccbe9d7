"""A real Kubernetes control plane on loopback, with two nodes that have no kubelet."""

import json
import socket
import ssl
import subprocess
import urllib.request

from harness import PATIENCE, wait_until

CONTROLLERS = "daemonset,deployment,persistentvolume-binder,replicaset,resource-claim-controller"

NODES = """
apiVersion: v1
kind: Node
metadata: {name: node, labels: {nvidia.com/gpu.present: "true"}}
spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
status: {allocatable: {pods: "100", nvidia.com/gpu: "8"}}
---
apiVersion: v1
kind: Node
metadata: {name: without-gpus}
status: {allocatable: {pods: "100"}}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: nvidia}
handler: nvidia
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec: {}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: node}
spec:
  driver: gpu.nvidia.com
  nodeName: node
  pool: {name: node, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}, {name: gpu-4}]
"""

MODELS = """
apiVersion: v1
kind: PersistentVolume
metadata: {name: models-NAMESPACE}
spec: {hostPath: {path: /models}, accessModes: [ReadOnlyMany], capacity: {storage: 1Gi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: models, namespace: NAMESPACE}
spec:
  volumeName: models-NAMESPACE
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 1Gi}}
"""

AUDIT_POLICY = """
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - {level: Metadata, userGroups: [system:serviceaccounts], omitStages: [ResponseStarted]}
"""


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


class Cluster:
    def __init__(self, machine):
        self.machine = machine
        clients, peers, api = (f"127.0.0.1:{port}" for port in free_ports(3))
        config = {
            "clusters": [
                {
                    "name": "test",
                    "cluster": {"server": f"https://{api}", "insecure-skip-tls-verify": True},
                }
            ],
            "users": [{"name": "test", "user": {"token": machine.directory.name}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        kubeconfig = machine.write("kubeconfig", json.dumps(config).encode())
        machine.environment |= {"KUBECONFIG": kubeconfig, "HOME": str(machine.directory)}
        machine.write("tokens.csv", f"{machine.directory.name},test,test,system:masters".encode())
        machine.run("openssl", "genrsa", "-out", "accounts.key")

        self._start(
            f"etcd --data-dir=etcd --unsafe-no-fsync --listen-peer-urls=http://{peers}",
            f"--listen-client-urls=http://{clients} --advertise-client-urls=http://{clients}",
        )
        machine.write("audit.yaml", AUDIT_POLICY.encode())
        self.address, self._etcd = api, clients
        self.authority = machine.directory / "certificates/apiserver.crt"
        self.start_api_server()
        common = f"--kubeconfig={kubeconfig} --leader-elect=false --secure-port=0"
        self._start(
            f"kube-controller-manager {common} --controllers={CONTROLLERS}",
            "--pvclaimbinder-sync-period=200ms --kube-api-qps=500",
        )
        self._start(f"kube-scheduler {common}")
        self.apply(NODES)

    def start_api_server(self):
        self.api_server = self._start(
            f"kube-apiserver --etcd-servers=http://{self._etcd}",
            f"--secure-port={self.address.split(':')[1]} --authorization-mode=RBAC",
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --cert-dir=certificates",
            "--endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24",
            "--token-auth-file=tokens.csv --service-account-issuer=test",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--audit-policy-file=audit.yaml --audit-log-path=audit.log",
        )
        wait_until(lambda: self.kubectl("get", "--raw=/readyz", check=False).stdout == "ok", 0.2)
        https = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=self.authority)
        )
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)

    def call(self, method, path, body=None, token=None):
        """It is much quicker than kubectl. A PATCH is a merge patch."""
        headers = {
            "Authorization": f"Bearer {token or self.machine.directory.name}",
            "Content-Type": f"application/{'merge-patch+json' if method == 'PATCH' else 'json'}",
        }
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            f"https://{self.address}{path}", data, headers, method=method
        )
        with self._opener.open(request, timeout=PATIENCE) as reply:
            return json.load(reply)

    def requests(self, stage="RequestReceived"):
        """What service accounts have asked of the API server, from its own audit log."""
        lines = (self.machine.directory / "audit.log").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["stage"] == stage]

    def _start(self, *words):
        command = " ".join(words).split()
        with (self.machine.directory / f"{command[0]}.log").open("w") as log:
            return self.machine.start(command, stdout=log, stderr=subprocess.STDOUT)

    def kubectl(self, *arguments, **options):
        return self.machine.run("kubectl", *arguments, **options)

    def apply(self, text, *flags, **options):
        """Unknown fields are errors, and so are warnings, such as those of Pod Security."""
        path = self.machine.write("manifest.yaml", text.encode())
        strict = ["--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", *strict, "-f", path, *flags, **options)

    def get(self, kind, namespace):
        return json.loads(self.kubectl("get", kind, "-n", namespace, "-ojson").stdout)["items"]

    def namespace(self, name, level="restricted", **labels):
        """It enforces that level, and has the claim "models"."""
        labels |= {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        metadata = {"name": name, "labels": labels}
        namespace = json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self.apply(f"---\n{namespace}\n---{MODELS.replace('NAMESPACE', name)}")
        return name

    def await_pods(self, namespace, count):
        """Returns them once they are admitted and scheduled, which allocates their claims."""

        def scheduled():
            return [pod for pod in self.get("pods", namespace) if "nodeName" in pod["spec"]]

        wait_until(lambda: len(scheduled()) == count, 0.1)
        return scheduled()

    def gpus(self, namespace):
        """The devices of each claim."""
        allocations = (
            claim["status"]["allocation"] for claim in self.get("resourceclaims", namespace)
        )
        return [{result["device"] for result in one["devices"]["results"]} for one in allocations]
