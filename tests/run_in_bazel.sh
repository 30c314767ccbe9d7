#!/bin/bash
# run_in_bazel.sh TREE STAND_IN PYTEST_ARGUMENT...: the end-to-end tests, with the tools in $TOOLS.
set -euo pipefail
tree=$PWD/$1
export RESIDENT_STAND_IN=$PWD/$2 PATH=$TOOLS:$PATH:/usr/sbin:/sbin
export HF_HOME=$TEST_TMPDIR/huggingface # The user's own is read-only in the sandbox.
export OMP_NUM_THREADS=1 # The idle threads of numpy and torch spin, and other suites need the cores.
shift 2

# A Python that loads a sanitized library must start with the runtime. The servers check for leaks.
if [[ -e $tree/lib/private/libasan.so.8 ]]; then
  export LD_PRELOAD=$tree/lib/private/libasan.so.8:$tree/lib/private/libstdc++.so.6
  # The prebuilt protobuf grows containers without telling ASan.
  export ASAN_OPTIONS=detect_leaks=0:detect_container_overflow=0
  # With the defaults, Python spends most of its time on the stack traces of its allocations.
  ASAN_OPTIONS+=:malloc_context_size=5:quarantine_size_mb=32
fi
exec "$tree/tests/run-tests" --junitxml="$XML_OUTPUT_FILE" "$@"
