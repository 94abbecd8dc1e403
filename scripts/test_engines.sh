#!/usr/bin/env bash
# Usage: test_engines.sh VENV_BIN [PYTEST_ARGS...]. Run it through `make test-engines`.
# Gets the programs that the engine tests need, then runs them. The tests start their own servers.
set -euo pipefail
bin=$(cd "$1" && pwd)
shift
PATH="$bin:$PATH"

from_conda_forge() {
    local program=$1 package=$2 prefix="$PWD/.engines/$1"
    command -v "$program" >/dev/null && return
    if [ ! -x "$prefix/bin/$program" ]; then
        if ! command -v micromamba >/dev/null; then
            echo "$program is not on PATH. Install it, or micromamba to have it fetched." >&2
            exit 2
        fi
        rm -rf "$prefix"
        micromamba create --quiet --yes --prefix "$prefix" \
            --override-channels --channel conda-forge "$package"
    fi
    PATH="$PATH:$prefix/bin"
}

from_conda_forge llama-server 'llama.cpp=*=cpu*'
from_conda_forge ollama 'ollama=*=cpu*'
from_conda_forge actionlint actionlint

if ! command -v chromium >/dev/null; then
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        echo "chromium is not on PATH. Install it, such as by: sudo apt-get install chromium" >&2
        exit 2
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium >/dev/null
fi

exec pytest -m engines -p no_skips "$@"
