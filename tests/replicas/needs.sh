# shellcheck shell=bash
debian curl git util-linux
postgresql
conda_forge replicas seaweedfs
