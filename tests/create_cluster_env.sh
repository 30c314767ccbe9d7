#!/bin/bash
# Installs what //tests:e2e_deployment needs: .env-cluster from conda-forge, and from Debian what
# conda-forge lacks. Needs root.
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/..
cd "$root"
bazel/create_env.sh "$PWD/tests/cluster.yml" "$PWD/.env-cluster"
[[ -x .env-cluster/bin/prometheus ]] && exit

apt-get update
apt-get install --yes --no-install-recommends --no-upgrade golang-go golang-google-grpc-dev \
  golang-github-golang-protobuf-1-5-dev protoc-gen-go protoc-gen-go-grpc systemd iproute2 \
  cmake fish g++ groff-base make pkgconf tmux zsh

# Installing this package would start a Prometheus, so only its programs are taken.
cd .env-cluster
apt-get download prometheus
dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=2 ./usr/bin/prom{tool,etheus}
rm prometheus_*.deb
