"""`bench serve` on loopback: in a thread over a given backend, or as the real command."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from bench.serve.app import create_app
from bench.serve.config import ServerConfig
from bench.serve.server import create_server, listen, url_of
from bench.workflows.serving import with_cascade

BENCH = Path(sys.executable).with_name("bench")
PATIENCE_S = 60
LIMITS = {"max_running": 4, "max_waiting": 8, "max_body_bytes": 100_000}

QUESTIONS = {
    "queue": {
        "type": "choice",
        "instructions": "Which team?",
        "criteria": {"billing": None, "technical": "bugs and outages"},
    },
    "refund": {"type": "noul", "instructions": "Is money owed back?"},
    "anger": {"type": "score", "instructions": "How angry?", "criteria": ["calm", "cross", "wild"]},
}
REQUEST = {"model": "jev-latest", "state": "I was charged twice.", "questions": QUESTIONS}


def client_of(url):
    return httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False)


def send_without_reading(client, state):
    body = json.dumps(REQUEST | {"state": state})
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    head = f"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    return connection


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the server never reached the expected state"
        time.sleep(0.005)


@contextmanager
def serving(backend, **settings):
    """Yields a client of the server."""
    config = ServerConfig(model="under-test", description="a test", **LIMITS | settings)
    with running(create_app(backend, with_cascade(config, backend))) as client:
        yield client


@contextmanager
def running(app):
    server = create_server(app)
    listener = listen("127.0.0.1", 0, allow_remote=False)
    url = url_of(listener)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        with client_of(url) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join(PATIENCE_S)


@contextmanager
def serve_command(*arguments, env=None):
    """Yields the process and its URL."""
    command = [BENCH, "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            printed = ""
            while not (found := re.search(r"http://127\.0\.0\.1:\d+", printed)):
                line = process.stderr.readline()
                assert line, printed
                printed += line
            yield process, found[0]
        finally:
            process.kill()
