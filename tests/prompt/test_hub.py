"""The hub's refusals, from a stand-in on loopback."""

import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

REFUSALS = {
    "gated": (403, "GatedRepo"),
    "missing": (404, "RepoNotFound"),
    "moved": (404, "RevisionNotFound"),
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = next((v for k, v in REFUSALS.items() if k in self.path), (404, "None"))
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub_port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


def fail_to_load(model, port, home):
    done = subprocess.run(
        [
            sys.executable,
            "-P",
            "-c",
            "from bench.cli import main; main()",
            "prompt",
            "--model",
            model,
        ],
        env={"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.engines
@pytest.mark.parametrize(
    ("model", "fix"),
    [("org/gated", "HF_TOKEN"), ("org/missing", "Check --model"), ("org/moved", "--revision")],
)
def test_a_refusal_is_one_line_with_its_fix(hub_port, tmp_path, model, fix):
    assert fix in fail_to_load(model, hub_port, tmp_path)


def test_no_network_is_one_line_with_its_fix(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "the network" in fail_to_load("org/model", closed.getsockname()[1], tmp_path)
