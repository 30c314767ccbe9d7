# docs/kubernetes.md explains the choices. Any other key is an error.

# sidecar: a Deployment of your application, with a server in each pod.
# node: a DaemonSet, whose server all of a node's pods share.
shape: sidecar

image:
  repository: resident
  tag: "" # Default: the chart's appVersion.
  pullPolicy: IfNotPresent

# As in the configuration file. A change reaches running servers, and restarts nothing.
datasets: {}

gpu:
  source: dra # Or device-plugin, or none to share host memory.
  deviceClassName: gpu.nvidia.com # For dra.
  runtimeClassName: nvidia # For device-plugin. Empty if that is the nodes' default runtime.

server:
  volumeMounts: [] # Where the datasets' files are. List the volumes in pod.volumes.
  args: [] # More flags for residentd.
  env: [] # Such as the credentials for URLs, from a Secret.
  resources: {} # Datasets in host memory count against the memory limit.
  startupSeconds: 1800 # How long the preloading may take before the server is restarted.

metrics:
  host: 0.0.0.0 # "[::]" on an IPv6 network.
  port: 9745
  operator: false # Adds a PodMonitor and a PrometheusRule, for the Prometheus Operator.
  labels: {} # For those two.

pod:
  labels: {}
  annotations: {}
  volumes: []
  # Any other fields of the pod's spec, such as nodeSelector, imagePullSecrets, securityContext and
  # shareProcessNamespace. Each replaces the chart's own.
  spec: {}

sidecar:
  replicas: 1
  strategy: {} # The default needs a spare GPU for an upgrade. Without one: {type: Recreate}.
  # Your container, with at least an image. It gets the GPU, the socket and RESIDENT_SOCKET, and
  # Resident's clients in /opt/resident. What its securityContext leaves out is restricted.
  application: {}
  # More containers, each with a name and an image, which get the same. Only DRA gives them the GPU.
  containers: []

node:
  socketDirectory: /run/resident
  stateDirectory: /var/lib/resident
  # The kubelet makes those two for root. Name another user if you have given them to that user.
  runAsUser: 0
  # Each gets a PersistentVolumeClaim for the socket's directory, which a restricted pod may mount.
  clientNamespaces: []
  # Instead of that, to keep the clients apart. Each tenant has `namespaces`, which get a claim for
  # its own socket, and any of quota, roots, urls, read_only and the max_ limits, as in the
  # configuration file. Adding or removing a tenant or a namespace restarts nothing. Any other
  # change restarts the servers, and their readers go on.
  tenants: {}
  # A pod on any node can then open a dataset that another node has. See docs/cluster.md.
  cluster:
    enabled: true
    host: 0.0.0.0 # "[::]" on an IPv6 network.
    port: 9746
    # A Secret with tls.crt, tls.key and ca.crt, for the DNS name resident-peer. By default the
    # chart makes one, and keeps it across upgrades. Name yours if you use `helm template`.
    secretName: ""
    # Adds Dataset objects, and has the servers find data through the API server instead of asking
    # each other. See docs/datasets.md.
    kubernetes: false
    # With that, the servers also ask all others for a name that is not a Dataset's. Set it
    # while a running cluster changes over.
    migrating: false
  # The one pod that `cluster.kubernetes` adds.
  controller:
    resources: {}
    spec: {} # Any other fields of its pod's spec, such as nodeSelector and tolerations.
