#!/bin/bash
# install.sh NAME...: installs the packages in NAME.txt into .env-frameworks/engines/NAME. Their own
# requirements are left out, since they include gigabytes of CUDA.
set -euo pipefail
cd "$(dirname "$0")/../.."
bazel/create_env.sh "$PWD/tests/frameworks.yml" "$PWD/.env-frameworks"
for name in "$@"; do
  list=tests/engines/$name.txt target=.env-frameworks/engines/$name
  cmp -s "$list" "$target/installed.txt" && continue
  rm -rf "$target"
  .env-frameworks/bin/python3 -m pip install --quiet --no-deps --no-compile --target "$target" \
    --requirement "$list"
  cp "$list" "$target/installed.txt"
done
