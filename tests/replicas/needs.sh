# shellcheck shell=bash
debian curl git pgbouncer util-linux
export PATH=$PATH:/usr/sbin
postgresql
conda_forge replicas seaweedfs
