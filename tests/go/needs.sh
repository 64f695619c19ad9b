# shellcheck shell=bash
command -v go >/dev/null || conda_forge go go
