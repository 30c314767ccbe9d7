# For //tests:e2e_frameworks. It is large, so it stays out of the build's own environment.
name: resident-frameworks
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch-cpu=2.10.0
  - jax=0.10.2
  - jaxlib=0.10.2=cpu*
  - grpcio=1.78.1
  - protobuf=6.33.5
  - pytest=9.0.3
  - safetensors=0.8.0
