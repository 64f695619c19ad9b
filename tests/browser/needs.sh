# shellcheck shell=bash source=tests/cluster/needs.sh
debian chromium chromium-driver git
. tests/cluster/needs.sh
