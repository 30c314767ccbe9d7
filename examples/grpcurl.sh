#!/bin/bash
# The service with nothing but grpcurl: grpcurl.sh FILE
set -euo pipefail
resident ls >/dev/null # Starts your own server, unless RESIDENT_SOCKET names one.
server=unix://$(resident socket)

call() { grpcurl -plaintext -d "$2" "$server" "resident.v1.Residency/$1"; }
json_string() { python3 -c 'import json, sys; print(json.dumps(sys.argv[1]))' "$1"; }

grpcurl -plaintext "$server" list
grpcurl -plaintext "$server" grpc.health.v1.Health/Check

call Register '{"name": "example", "source": {"path": '"$(json_string "$(realpath -s "$1")")"'}}'

acquired=$(call Acquire '{"name": "example"}')
echo "$acquired"
call ListDatasets '{}'

lease=$(python3 -c 'import json, sys; print(json.load(sys.stdin)["lease"]["id"])' <<<"$acquired")
call Release '{"lease_id": "'"$lease"'"}'
