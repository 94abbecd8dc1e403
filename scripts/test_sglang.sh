#!/usr/bin/env bash
# Usage: test_sglang.sh VENV_BIN SGLANG_ENV [PYTEST_ARGS...]. Run it through `make test-sglang`.
# SGLang opens a port on every interface whatever --host says, so it runs, with the tests that are
# its clients, in a network namespace that has only loopback.
set -euo pipefail
bin=$1
BENCH_TEST_SGLANG_PYTHON=$(cd "$2" && pwd)/bin/python
shift 2

if ! command -v unshare >/dev/null || ! command -v ip >/dev/null; then
    echo "This needs Linux, with unshare (util-linux) and ip (iproute2)." >&2
    exit 2
fi

# Nothing can be downloaded from inside.
BENCH_TEST_SGLANG_MODEL=$("$bin/python" -P -c '
from bench.prompt.tokenizer import fetch_model
print(fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct", None, ("*.json", "*.safetensors")))')

export BENCH_TEST_SGLANG_PYTHON BENCH_TEST_SGLANG_MODEL HF_HUB_OFFLINE=1
isolate=(unshare --net)
[ "$(id -u)" = 0 ] || isolate+=(--map-root-user)
exec "${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' sh \
    "$bin/pytest" tests/conformance -m sglang -p no_skips "$@"
