# shellcheck shell=bash
debian curl git gnupg openssh-client openssh-server openssl tinyproxy-bin
conda_forge hosting gitea git-lfs
export PATH=$PATH:/usr/sbin
# Started by root, sshd wants this directory, which only its service creates.
[ "$(id -u)" != 0 ] || mkdir -p /run/sshd
