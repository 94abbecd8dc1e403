"""The gateway under load, before a stub of a provider. It needs Linux.

`overhead` gives the milliseconds that it adds to a forwarded call, alone and beside slow streams.
`soak` sends calls from many clients across a reload, a rotation of the log and a full disk, and
exits with 1 if a call is lost or gets another's reply, or if memory grows.
"""

import asyncio
import json
import logging
import os
import shutil
import socket
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import Process
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import psutil
from aiohttp import ClientSession, TCPConnector, web
from local_servers import Server, server
from traffic_worlds import Call, World

import bench
from bench.fitting import folder as store
from bench.settings.model import FitSettings
from bench.workflows.certify import certify_heads

ROUTE = "/v1/chat/completions"
STREAMS, CHUNKS_A_SECOND = 256, 10
FLAT_GROWTH = 0.05


async def _provide(request: web.Request) -> web.StreamResponse:
    """Answer as the router that the call's metadata names, and repeat its `user` as the id."""
    body = await request.json()
    if not body.get("stream"):
        return web.json_response(Call({}, body["metadata"]["team"]).response | {"id": body["user"]})
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    while True:
        await stream.write(b'data: {"choices": [{"delta": {"content": "word "}}]}\n\n')
        await asyncio.sleep(1 / CHUNKS_A_SECOND)


def _run_provider(listener: socket.socket) -> None:
    logging.disable()
    app = web.Application()
    app.router.add_post(ROUTE, _provide)
    web.run_app(app, sock=listener, print=None, backlog=1024)


@contextmanager
def provider() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = Process(target=_run_provider, args=(listener,))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()


def _body(call: Call, tag: object) -> dict[str, object]:
    return call.request | {"user": str(tag), "metadata": {"team": call.team}}


async def overhead(direct: str, gateway: Server) -> None:
    """Each call goes to the provider and through the gateway in turn."""

    async def added_ms(session: ClientSession) -> float:
        taken_ms: dict[str, list[float]] = {direct: [], gateway.url: []}
        for call in World("plain", 0).calls(1000):
            for url, times_ms in taken_ms.items():
                started = perf_counter()
                async with session.post(url + ROUTE, json=_body(call, 0)) as reply:
                    await reply.read()
                times_ms.append(1000 * (perf_counter() - started))
        return median(taken_ms[gateway.url]) - median(taken_ms[direct])

    async def listen(session: ClientSession, call: Call) -> None:
        async with session.post(gateway.url + ROUTE, json=call.request | {"stream": True}) as reply:
            async for _ in reply.content.iter_any():
                pass

    async with ClientSession(connector=TCPConnector(limit=0), raise_for_status=True) as session:
        print(f"added with one client: {await added_ms(session):.2f} ms")
        calls = World("plain", 1).calls(STREAMS)
        streams = [asyncio.create_task(listen(session, call)) for call in calls]
        await asyncio.sleep(2)
        print(f"added beside {STREAMS} open streams: {await added_ms(session):.2f} ms")
        assert not any(stream.done() for stream in streams)
        for stream in streams:
            stream.cancel()


def _fit(world: World, folder: Path) -> Path:
    log = folder.with_suffix(".jsonl")
    log.write_text("".join(call.line for call in world.calls(2000)))
    assert certify_heads(FitSettings.of(task=str(log), features="tfidf"), folder, 0.05).is_saved
    return folder


async def soak(gateway: Server, root: Path, calls: list[Call], clients: int) -> bool:
    """A local answer is checked against what either set of heads says in this process."""
    process, log, outcomes = psutil.Process(gateway.pid), root / "calls.jsonl", Counter[str]()
    second = store.read_manifest(root / "second").certificate
    assert second
    full = psutil.RLIMIT_FSIZE
    events: dict[float, Callable[[], object]] = {
        0.2: lambda: store.copy_certified(root / "second", root / "heads", second),
        0.4: lambda: log.rename(root / "calls.1.jsonl"),
        0.6: lambda: process.rlimit(full, (log.stat().st_size + 100, psutil.RLIM_INFINITY)),
        0.7: lambda: process.rlimit(full, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY)),
    }
    due = {int(share * len(calls)): event for share, event in events.items()}
    queue, memory_mb, local = enumerate(calls), [], []

    async def client(session: ClientSession) -> None:
        for number, call in queue:
            due.get(number, lambda: None)()
            if number % 100 == 0:
                memory_mb.append(process.memory_info().rss / 2**20)
            async with session.post(gateway.url + ROUTE, json=_body(call, number)) as reply:
                found, who = await reply.json(), reply.headers.get("X-Bench-Answered-By")
            if who == "first":
                local.append((call, json.loads(found["choices"][0]["message"]["content"])["team"]))
            is_own = reply.status == 200 and (who == "first" or found["id"] == str(number))
            outcomes[f"answered by the {who} arm" if is_own else "FAULT: lost or crossed"] += 1

    async with ClientSession(connector=TCPConnector(limit=0)) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
        await asyncio.sleep(1)
        metrics = await (await session.get(f"{gateway.url}/metrics")).text()
    first, later = (bench.load(store.heads_spec(root / name)) for name in ("first", "second"))
    for call, team in local:
        state = call.request["messages"][-1]["content"]
        if all(heads.ask(state)["answers"]["team"]["choice"] != team for heads in (later, first)):
            outcomes["FAULT: an answer that no heads give"] += 1
    lines = [line for file in root.glob("calls*.jsonl") for line in file.read_text().splitlines()]
    logged = sum(line.endswith("}}") for line in lines)
    unlogged = int(float(metrics.partition("\nbench_log_lost ")[2].split()[0]))
    outcomes["FAULT: neither logged nor counted"] += len(calls) - logged - unlogged
    size = len(memory_mb) // 4
    quarters = [median(memory_mb[n * size : (n + 1) * size]) for n in range(4)]
    print(*(f"{count:>8,}  {outcome}" for outcome, count in sorted(outcomes.items())), sep="\n")
    print(f"{logged:,} calls are in the log, and {unlogged:,} met the full disk")
    print("memory by quarter:", ", ".join(f"{quarter:.0f}" for quarter in quarters), "MiB")
    has_faults = any(count for outcome, count in outcomes.items() if outcome.startswith("FAULT"))
    return quarters[3] < quarters[1] * (1 + FLAT_GROWTH) and not has_faults


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["overhead", "soak"])
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--clients", type=int, default=200)
    flags = parser.parse_args()
    with TemporaryDirectory() as folder, provider() as url:
        root, world = Path(folder), World("plain", 0)
        os.environ["XDG_STATE_HOME"] = folder
        words = ["--upstream", url, "--log", f"{root}/calls.jsonl", "--fitted", f"{root}/heads"]
        if flags.what == "overhead":
            with server("bench", *words) as gateway:
                return asyncio.run(overhead(url, gateway))
        first, _ = _fit(world, root / "first"), _fit(world, root / "second")
        shutil.copytree(first, root / "heads")
        with server("bench", *words) as gateway:
            passed = asyncio.run(soak(gateway, root, [*world.calls(flags.calls)], flags.clients))
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
