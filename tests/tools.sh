# shellcheck shell=bash
# Installs the programs that the end-to-end suites and the benchmarks need.
export SHEAF_TEST_TOOLS=${SHEAF_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/sheaf-test-tools}

debian() { # packages
    # No pipe: dpkg-query fails for a package that it has never seen, and pipefail would pass that on.
    grep -qv 'ok installed' <<<"$(dpkg-query -W -f '${Status}\n' "$@" 2>&1)" || return 0
    local sudo=()
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

postgresql() { # puts its programs on PATH; the tests start their own servers
    debian postgresql
    PATH=$PATH:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
}

conda_forge() { # name of an environment, packages; puts their programs on PATH
    local prefix=$SHEAF_TEST_TOOLS/$1
    shift
    if [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ]; then
        command -v micromamba >/dev/null || { echo "install micromamba, which fetches: $*" >&2; exit 1; }
        rm -rf "$prefix"
        micromamba create -y -q -p "$prefix" -c conda-forge "$@"
        echo "$*" >"$prefix/.packages"
    fi
    export PATH=$PATH:$prefix/bin
}
