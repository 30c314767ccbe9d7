# Compiles the kernels that the product contains. A driver loads only kernels from a toolkit that is
# no newer than itself, and driver 535 has CUDA 12.2. ./bazelw installs it into .env-kernels.
name: resident-kernels
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-nvcc-impl=12.2.140
  - cuda-driver-dev=12.2.140 # Its stub library shows which functions that driver has.
  - gxx_impl_linux-64=12.4.0 # The newest that this nvcc accepts.
  - sysroot_linux-64=2.28
