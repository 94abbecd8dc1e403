#!/usr/bin/env bash
# Usage: test_server.sh VENV_BIN sglang|vllm [PYTEST_ARGS...]. Run it through `make test-sglang` or
# `make test-vllm`. Either opens a port on every interface whatever --host says, so it runs, with
# the tests that are its clients, in a network namespace that has only loopback.
set -euo pipefail
bin=$1
server=$2
BENCH_TEST_SERVER_PYTHON=$PWD/.engines/$server/bin/python
shift 2

if ! command -v unshare >/dev/null || ! command -v ip >/dev/null; then
    echo "This needs Linux, with unshare (util-linux) and ip (iproute2)." >&2
    exit 2
fi

# Nothing can be downloaded from inside.
BENCH_TEST_SERVER_MODEL=$("$bin/python" -P -c '
from bench.prompt.tokenizer import fetch_model
print(fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct", None, ("*.json", "*.safetensors")))')

export BENCH_TEST_SERVER_PYTHON BENCH_TEST_SERVER_MODEL HF_HUB_OFFLINE=1
isolate=(unshare --net)
[ "$(id -u)" = 0 ] || isolate+=(--map-root-user)
exec "${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' sh \
    "$bin/pytest" tests/conformance -m "$server" -p no_skips "$@"
