# shellcheck shell=bash source=tests/cluster/needs.sh
. tests/cluster/needs.sh
conda_forge sops go-sops age
