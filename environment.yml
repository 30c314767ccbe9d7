# Everything that builds, tests and lints Resident. ./bazelw installs it into .env on first use.
name: resident
channels: [conda-forge, nodefaults]
dependencies:
  # Build tools. Bazel 9 needs a module registry even with a WORKSPACE.
  - bazel=7.7.1
  - openjdk=25.0.2
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28 # The oldest glibc that the bundle runs on.
  - patchelf=0.19.2
  - pkg-config
  # CUDA. The product links none of it: it needs cuda.h. nvcc is for the tests and examples.
  - cuda-nvcc-tools=13.0.88
  - cuda-nvcc-dev_linux-64=13.0.88
  - cuda-nvvm-impl=13.0.88
  - cuda-cudart-dev=13.0.96
  - cuda-cudart-static=13.0.96
  - cuda-driver-dev=13.0.96
  # Libraries
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - libnghttp2-static=1.68.1
  - libsqlite=3.50.4 # Later builds link ICU, which would double the bundle.
  - nlohmann_json=3.12.0
  - cli11=2.6.2
  - ftxui=6.1.9
  - xxhash=0.8.3
  - dlpack=1.3
  - yaml=0.2.5
  - prometheus-cpp=1.3.0
  - libcurl=8.21.0=hcf29cc6_1 # The last build without ICU.
  - aws-c-auth=1.0.0
  - libzip=1.12.1
  - zlib=1.3.2
  # Tests
  - gtest=1.17.0
  - gmock=1.17.0
  - grpcurl=1.9.3
  - python=3.11
  - grpcio=1.78.1
  - protobuf=6.33.5
  - numpy=2.4.6
  - pytest=9.0.3
  - pytest-xdist=3.8.0
  - safetensors=0.8.0
  - cuda-bindings=13.2.0
  # Linters
  - clang-tools=22.1.0
  - clang-22=22.1.0
  - buildifier=8.5.1
  - ruff=0.15.9
  - mypy=1.20.0
  - types-protobuf=6.32.1.20260221
  - shellcheck=0.11.0
  - pip=26.2.1
  - pip:
      - gguf==0.19.0 # For the tests. conda-forge's lacks the newer tensor types.
      - nvidia-cuda-runtime==13.5.76 # The newest cuda.h, against which the shim's hooks are tested.
