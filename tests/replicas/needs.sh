# shellcheck shell=bash
debian curl git postgresql util-linux
conda_forge replicas seaweedfs
PATH=$PATH:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
