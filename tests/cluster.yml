# For //tests:e2e_deployment, and the linter of YAML. create_cluster_env.sh installs it.
name: resident-cluster
channels: [conda-forge, nodefaults]
dependencies:
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
  - etcd=3.4.16
  - skopeo=1.22.0
  - bubblewrap=0.11.1
  - yamllint=1.38.0
  - python=3.11
  - pyyaml=6.0.3
  - grpcio=1.78.1
  - protobuf=6.33.5
  - numpy=2.4.6
  - pytest=9.0.3
  - cuda-bindings=13.2.0
  - safetensors=0.8.0
  - pip=26.2.1
  - pip:
      - gguf==0.19.0
