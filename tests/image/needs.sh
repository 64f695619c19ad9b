# shellcheck shell=bash source=tests/cluster/needs.sh
debian buildah ca-certificates git iproute2 runc util-linux
. tests/cluster/needs.sh
