# shellcheck shell=bash
debian openssl
postgresql
conda_forge kubernetes 'kubernetes-server=1.34' kubernetes-client etcd 'kustomize=5.8' 'flux=2.8'
command -v go >/dev/null || conda_forge go go
