# shellcheck shell=bash
# What `arm.sh` and `windows.sh` share. Each takes a folder, and installs a foreign Python in it.
set -euo pipefail
mkdir -p "$1"
folder=$(cd "$1" && pwd)
project=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
version=3.12

fail() {
    echo "$0: $*" >&2
    exit 1
}

# Install the Debian packages $2..., unless the command $1 exists.
need() {
    command -v "$1" >/dev/null && return
    shift
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    command -v apt-get >/dev/null || fail "install what Debian calls $*, and try again"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || fail "have root run: apt-get install $*"
        apt=(sudo "${apt[@]}")
    fi
    "${apt[@]}" update
    "${apt[@]}" install --yes --no-install-recommends "$@" >/dev/null
}

# Put conda-forge's Python for the platform $1, and the packages $2..., in $folder/env.
install_python() {
    command -v micromamba >/dev/null || fail "install micromamba, which fetches the foreign Python"
    rm -rf "$folder/env"
    micromamba create --yes --quiet --prefix "$folder/env" --channel conda-forge \
        --platform "$1" "python=$version" "${@:2}"
}

# Unpack the wheels of tracejit's dependencies and of pytest in $1. The rest is for pip.
install_wheels() {
    local names
    mapfile -t names < <("${PYTHON:-python3}" -c '
import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' <"$project/pyproject.toml")
    "${PYTHON:-python3}" -m pip install --quiet --no-compile --only-binary :all: \
        --python-version "$version" --target "$@" "${names[@]}" pytest
}
