"""Real servers, started on loopback for the length of a `with` block."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

BIN = Path(sys.executable).parent
SGLANG_ENV = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
    "PYTHONPATH": str(Path(__file__).with_name("sglang_cpu")),
}
VLLM_ENV = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
_START_TIMEOUT_S = 900


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def served(command, ready_path="/health", env=None, port=None):
    """The URL of `command`, which takes --host and --port unless it has its `port` already."""
    if port is None:
        port = free_port()
        command = [*command, "--host", "127.0.0.1", "--port", port]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=log,
            stderr=log,
            cwd=folder,
            env=os.environ | (env or {}),
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + _START_TIMEOUT_S
            while not _is_ready(url + ready_path):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{_tail(log)}")
                time.sleep(0.1)
            yield url
        finally:
            if process.poll() is not None:
                print(f"{command[0]} ended by itself:\n{_tail(log)}")
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def llama_server(gguf, *flags):
    return served(["llama-server", "--model", gguf, "--threads", "1", *flags])


@contextmanager
def ollama_server(model_folder, context_tokens):
    """It serves the model as `plain`, and with a repetition penalty as `penalised`."""
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        env = {
            "HOME": home,
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_MODELS": f"{home}/models",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_CONTEXT_LENGTH": str(context_tokens),
        }
        shutil.copytree(model_folder, f"{home}/source")  # it follows no link out of the folder
        files = {
            "penalised": "FROM ./source\nPARAMETER repeat_penalty 1.1",
            "plain": "FROM penalised\nPARAMETER repeat_penalty 1",
        }
        with served(["ollama", "serve"], "/", env, port) as url:
            for name, text in files.items():
                Path(home, "Modelfile").write_text(text)
                create = ["ollama", "create", name]
                subprocess.run(
                    create, cwd=home, env=os.environ | env, check=True, capture_output=True
                )
            yield url


def _isolated_python():
    up = [name for name, interface in psutil.net_if_stats().items() if interface.isup]
    assert up == ["lo"], "It listens on every interface. Run it through its target of `make`."
    return os.environ["BENCH_TEST_SERVER_PYTHON"]


def vllm_server(model):
    flags = (
        "--distributed-executor-backend uni --enforce-eager --dtype float32 --block-size 16 "
        "--enable-prompt-tokens-details "
        # A random model would write white space for ever.
        '--structured-outputs-config {"backend":"xgrammar","disable_any_whitespace":true}'
    )
    command = [Path(_isolated_python()).with_name("vllm"), "serve", model, *flags.split()]
    return served(command, env=VLLM_ENV)


def sglang_server():
    flags = (
        "--device cpu --attention-backend torch_native --sampling-backend pytorch --dtype float32 "
        "--disable-overlap-schedule --max-total-tokens 32768 --context-length 8192 "
        "--max-running-requests 16 --sleep-on-idle"
    )
    python, model = _isolated_python(), os.environ["BENCH_TEST_SERVER_MODEL"]
    command = [python, "-m", "sglang.launch_server", "--model-path", model, *flags.split()]
    return served(command, env=SGLANG_ENV)


def _is_ready(url):
    try:
        return httpx.get(url, timeout=60, trust_env=False).status_code < 500
    except httpx.TransportError:
        return False


def _tail(log):
    return Path(log.name).read_text(errors="replace")[-4000:]
