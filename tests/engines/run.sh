#!/bin/bash
# Tests the plug-ins against every version of vLLM and SGLang that is listed beside this script.
set -euo pipefail
cd "$(dirname "$0")/../.."
mapfile -t names < <(basename -s .txt tests/engines/*.txt)
tests/engines/install.sh "${names[@]}"
./bazelw test --nocache_test_results --test_output=all //tests:e2e_engines
