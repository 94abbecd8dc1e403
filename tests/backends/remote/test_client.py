import os
import socket
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from email.utils import formatdate
from time import time

import pytest
from engine_servers import free_port
from hypothesis import given
from hypothesis import strategies as st
from stub_server import DROP, HANG, SLOW_HEAD, TRICKLE, Raw, posts_get, stub_server
from ticket_request import STATE

from bench.arms.parsing import parse_arms
from bench.core.errors import BenchError, CaseError, RateLimitedError, RequestRefusedError
from bench_backends.remote import client as http_client
from bench_backends.remote import connections
from bench_backends.remote.client import (
    BadRequestError,
    Client,
    StatusError,
    error_message,
    retry_after_s,
)
from bench_backends.remote.endpoint import Endpoint

KEY = "sk-Zq81xW5vPn03LmTr"


def endpoint(keys):
    return Endpoint(parse_arms([f"systemone,{keys}"])[0])


@contextmanager
def talking(*replies, keys=""):
    with (
        stub_server(posts_get(*replies)) as server,
        closing(Client(endpoint(f"url={server.url}{keys}"))) as client,
    ):
        yield server, client


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    waited = []
    monkeypatch.setattr(http_client, "sleep", waited.append)
    return waited


def error_of(client):
    with pytest.raises(BenchError) as raised:
        client.post("/x", {}, STATE)
    return raised.value


@pytest.mark.parametrize(
    ("reply", "kind", "cause"),
    [
        (HANG, CaseError, "timed out: no reply within timeout=0.2 s"),
        (TRICKLE, CaseError, "timed out"),
        (SLOW_HEAD, CaseError, "timed out"),
        (Raw(500, {"fault": {"why": "no GPU"}}), StatusError, "no GPU"),
        ({"error": {"message": "long", "code": 400}}, BadRequestError, "HTTP 200: long"),
        ({"choices": [{"error": {"message": "gone", "code": 502}}]}, StatusError, "gone"),
        (DROP, CaseError, "connection lost"),
        (Raw(429, {"error": "slow down"}), RateLimitedError, "HTTP 429: slow down"),
        (Raw(529, b"overloaded"), StatusError, "HTTP 529: overloaded"),
        (Raw(413), BadRequestError, "HTTP 413"),
        (Raw(200, b"<html>"), CaseError, "not JSON"),
        (Raw(200, b"[" * 100_000), CaseError, "not JSON"),
        (Raw(200, b"{}", {"Content-Encoding": "gzip"}), CaseError, "decompressed"),
    ],
)
def test_a_fault_fails_one_case_and_is_not_retried(reply, kind, cause):
    timeout = ",timeout=0.2" if "timed out" in cause else ""
    with talking(reply, keys=timeout) as (server, client):
        error = error_of(client)
        assert len(server.posts) <= 1
    assert type(error) is kind
    assert isinstance(error, RequestRefusedError) == (kind is BadRequestError)
    assert isinstance(error, CaseError)
    assert cause in str(error)


@pytest.mark.parametrize(
    ("reply", "keys", "fix"),
    [
        (Raw(401), "", "Name its variable in key_env="),
        (Raw(403), ",key_env=MY_KEY", "Check $MY_KEY"),
        (Raw(404), "", "Check url="),
        (Raw(501), "", "Check url="),
        (Raw(307, headers={"Location": "/elsewhere"}), "", "Give the final address"),
    ],
)
def test_a_wrong_key_or_route_ends_the_run(reply, keys, fix):
    with talking(reply, keys=f"{keys},retries=3") as (server, client):
        error = error_of(client)
    assert not isinstance(error, CaseError)
    assert fix in str(error)
    assert len(server.posts) == 1


def test_a_403_after_a_success_is_about_that_case_alone():
    with talking({}, Raw(403, b"blocked")) as (_, client):
        client.post("/x", {})
        assert isinstance(error_of(client), CaseError)


def test_a_dead_server_ends_the_run():
    with closing(Client(endpoint(f"url=http://me:{KEY}@127.0.0.1:{free_port()}"))) as client:
        error = error_of(client)
    assert not isinstance(error, CaseError)
    assert "Start the server, or correct url=" in str(error)
    assert KEY not in str(error)


def test_retries_wait_as_asked_and_are_counted(waits):
    busy = [
        Raw(429, headers={"Retry-After": 3}),
        Raw(503, headers={"Retry-After": 9, "retry-after-ms": 250}),
        DROP,
    ]
    with talking(*busy, {"ok": 1}, keys=",retries=3") as (_, client):
        response = client.post("/x", {})
    assert (response.body, response.requests, waits) == ({"ok": 1}, 4, [3, 0.25, 2])


@pytest.mark.parametrize("reply", [Raw(422), Raw(429, headers={"Retry-After": 86_400})])
def test_what_no_wait_will_mend_is_not_retried(reply, waits):
    with talking(reply, keys=",retries=3") as (server, client):
        assert isinstance(error_of(client), CaseError)
    assert (len(server.posts), waits) == (1, [])


def test_retry_after_may_be_a_date():
    assert 0 < retry_after_s({"retry-after": formatdate(time() + 600, usegmt=True)}) <= 600
    assert retry_after_s({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}) == 0


def test_a_reply_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(connections, "MAX_REPLY_BYTES", 2**20)
    with talking("x" * 2**20) as (_, client):
        assert "over 1 MiB" in str(error_of(client))


def test_connections_are_pooled():
    with talking({}) as (server, client), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: client.post("/x", {}), range(40)))
    assert len({call.port for call in server.posts}) <= 4


@pytest.mark.parametrize(
    ("keys", "header", "value"),
    [
        ("", "authorization", None),
        (",key_env=MY_KEY", "authorization", f"Bearer {KEY}"),
        (",key_env=MY_KEY,header=X-Api-Key", "x-api-key", KEY),
    ],
)
def test_only_a_key_that_was_named_is_sent(keys, header, value):
    with talking({}, keys=keys) as (server, client):
        client.post("/x", {})
        assert KEY not in str(client.endpoint.preview("/x", {}))
    assert server.posts[0].headers.get(header) == value


@pytest.mark.parametrize("status", [400, 401, 404, 500])
@pytest.mark.parametrize("keys", [",key_env=MY_KEY", f"?token={KEY}"])
def test_a_key_or_state_that_the_server_repeats_is_hidden(status, keys):
    echo = f"bad key {KEY}, or {KEY[:8]}***, for '{STATE[:30]}'\x1b[2J"
    with talking(Raw(status, {"error": {"message": echo}}), keys=keys) as (_, client):
        message = str(error_of(client))
    assert "bad key ***" in message
    assert not any(secret in message for secret in (KEY[:6], KEY[-6:], "4111", "\x1b"))


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ("url=localhost:8080", "url= must be an address"),
        ("url=http://127.0.0.1:99999", "url= must be an address"),
        ("url=http://127.0.0.1,timeout=nan", "timeout= must be"),
        ("url=http://127.0.0.1,retries=-1", "retries= must be"),
        ("url=http://127.0.0.1,key_env=NO_SUCH_KEY", "NO_SUCH_KEY is not set"),
        (f"url=http://127.0.0.1,key_env={KEY}", "takes the name of a variable"),
        (f"url=http://127.0.0.1,header=x-api-key: {KEY}", "header= takes only a name"),
    ],
)
def test_a_bad_setting_is_named_and_never_repeated(keys, fix):
    with pytest.raises(BenchError, match=fix) as raised:
        Client(endpoint(keys))
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    "body",
    [
        b"no",
        b'{"error": "no"}',
        b'{"error": {"message": "no"}}',
        b'{"message": "no"}',
        b'{"detail": "no"}',
        b'{"detail": {"message": "no"}}',
        b'{"detail": [{"msg": "no", "input": "the state"}]}',
        b'{"success": false, "errors": [{"message": "no"}]}',
    ],
)
def test_the_places_of_an_error_message(body):
    assert error_message(body) == "no"


@given(st.binary(), st.text() | st.from_regex(r"\d{1,2} Jan \d{1,12} \d\d:\d\d [+-]\d{1,6}"))
def test_any_error_reply_can_be_read(body, header):
    assert isinstance(error_message(body), str)
    assert (retry_after_s({"retry-after": header}) or 0) >= 0


@pytest.mark.parametrize(
    "error", [{"code": 429}, {"code": "503"}, {"type": "rate_limit_error"}, "busy"]
)
def test_an_error_inside_a_200_is_retried(error):
    with talking({"error": error}, {"ok": 1}, keys=",retries=1") as (_, client):
        assert client.post("/x", {}).requests == 2


@pytest.mark.parametrize("userinfo", [f"me:{KEY}@", "me:pw@", ""])
def test_a_repeated_authorization_header_is_hidden_in_any_form(userinfo):
    def echo(call):
        header = call.headers["authorization"]
        return Raw(500, {"error": f"{header} or {b64encode(header.encode()).decode()}"})

    with stub_server(echo) as server:
        url = server.url.replace("//", f"//{userinfo}")
        with closing(Client(endpoint(f"url={url}" + ",key_env=MY_KEY" * (not userinfo)))) as client:
            message = str(error_of(client))
    header = server.posts[0].headers["authorization"]
    assert header[-8:] not in message
    assert b64encode(header.encode()).decode()[-12:-4] not in message


def test_requests_in_flight_are_bounded_and_their_wait_is_counted(monkeypatch):
    monkeypatch.setattr(http_client, "MAX_IN_FLIGHT", 3)
    three_at_once = threading.Barrier(3)
    with talking({}) as (server, client), ThreadPoolExecutor(2) as cases:
        server.respond = lambda _: {"place": three_at_once.wait(60)}
        replies = list(cases.map(lambda _: client.post_together("/x", [{}] * 6, ""), range(2)))
    assert len({call.port for call in server.posts}) == 3
    assert all(0 < reply[0].wait_ms < reply[-1].wait_ms for reply in replies)


@pytest.fixture
def proxied(monkeypatch):
    """Lets a server on loopback stand for one beyond a proxy."""
    monkeypatch.setattr(Endpoint, "is_loopback", False)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda url: monkeypatch.setenv("ALL_PROXY", url)


def test_a_socks_proxy_is_used(proxied):
    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor(1) as pool:

        def answer_as_proxy_and_server():
            with proxy.accept()[0] as peer:
                for reply in (b"\5\0", b"\5\0\0\1" + bytes(6), b"HTTP/1.0 200 OK\r\n\r\n[7]"):
                    peer.recv(4096)
                    peer.sendall(reply)

        pool.submit(answer_as_proxy_and_server)
        proxied(f"socks5://127.0.0.1:{proxy.getsockname()[1]}")
        with closing(Client(endpoint(f"url=http://127.0.0.1:{free_port()}"))) as client:
            assert client.look_up("/x") == [7]


def test_a_proxy_that_can_not_be_used_is_named_without_its_password(proxied):
    proxied(f"socks4://me:{KEY}@127.0.0.1:{free_port()}")
    with pytest.raises(BenchError, match="ALL_PROXY") as raised:
        Client(endpoint(f"url=http://127.0.0.1:{free_port()}"))
    assert KEY not in str(raised.value)
