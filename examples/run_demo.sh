#!/bin/bash
# run_demo.sh PYTHON TREE ARGUMENT...: the demo for `bazel run`, from the user's own directory.
set -euo pipefail
python=$1 demo=$PWD/$2/examples/demo.py
shift 2
cd "$BUILD_WORKING_DIRECTORY"
exec "$python" "$demo" "$@"
