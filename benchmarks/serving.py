"""`kmhas serve` beside hand-written servers, and under overload. The peers need litserve."""

import argparse
import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil

import kmhas
from benchmarks.harness import corpus_of, seconds
from kmhas.reporting.grid import Grid, to_markdown

CLIENTS = (1, 8, 64)
ROWS, TRIES = 1000, 300
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"

type Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def request_for(text: str) -> bytes:
    body = json.dumps({"texts": [text]}, ensure_ascii=False).encode()
    head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def call(connection: Connection, request: bytes) -> tuple[int, float]:
    """The status and the milliseconds. A client library would take the server's cores."""
    (reader, writer), start = connection, time.perf_counter()
    writer.write(request)
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
    return int(head.split()[1]), 1000 * (time.perf_counter() - start)


async def load(port: int, requests: list[bytes], clients: int, duration: float) -> list[float]:
    """Requests a second, p50 and p99, of clients that each wait for an answer and ask again."""
    pending, times = cycle(requests), list[float]()

    async def client() -> None:
        connection = await asyncio.open_connection("127.0.0.1", port)
        while time.perf_counter() < start + duration:
            status, milliseconds = await call(connection, next(pending))
            assert status == 200
            times.append(milliseconds)
        connection[1].close()

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return [len(times) / (time.perf_counter() - start), *np.percentile(times, [50, 99])]


async def overload(port: int, pid: int, requests: list[bytes], rate: float, duration: int) -> str:
    """Requests come at `rate`, whether or not the earlier ones are answered."""
    idle: list[Connection] = []
    statuses, health, memory, sent = Counter[int](), [], list[float](), 0

    async def send(request: bytes) -> None:
        while idle and idle[-1][0].at_eof():  # the server closes those that rest for long
            idle.pop()[1].close()
        connection = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        status, milliseconds = await call(connection, request)
        idle.append(connection)
        if request is HEALTH:
            health.append(milliseconds)
        else:
            statuses[status] += 1

    start, pending = time.perf_counter(), cycle(requests)
    async with asyncio.TaskGroup() as group:
        while (elapsed := time.perf_counter() - start) < duration:
            while sent < rate * elapsed:
                group.create_task(send(next(pending)))
                sent += 1
            if len(memory) < elapsed:
                memory.append(psutil.Process(pid).memory_info().rss / 1e6)
                group.create_task(send(HEALTH))
            await asyncio.sleep(0.01)
    fifths = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory, 5))
    return (
        f"{sent:,} requests in {duration} s, by status: {dict(statuses)}. Peak MB in each fifth: "
        f"{fifths}. /health: p50 {np.median(health):.1f} ms, slowest {max(health):.1f} ms."
    )


@contextmanager
def started(arguments: list[str], first: bytes) -> Iterator[tuple[int, int]]:
    """A server's port and process id, once it answers. `{}` in an argument is the port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", *(own.replace("{}", str(port)) for own in arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(TRIES):
                with suppress(OSError, AssertionError):
                    asyncio.run(load(port, [first], 1, 0.5))
                    break
                time.sleep(0.2)
            else:
                raise SystemExit(f"{' '.join(command)} does not answer")
            yield port, server.pid
        finally:
            parent = psutil.Process(server.pid)
            for process in (*parent.children(recursive=True), parent):
                process.kill()


def in_process(folder: Path, texts: list[str]) -> list[str]:
    model = kmhas.load(folder, precision="fp32")
    model.predict(texts[:100])  # the servers are warm too
    lone = [1000 * seconds(partial(model.predict, text)) for text in texts]
    rate = len(texts) / seconds(lambda: model.predict(texts))
    cells = [
        f"{1000 / np.mean(lone):.0f}",
        *(f"{own:.1f}" for own in np.percentile(lone, [50, 99])),
    ]
    return [*cells, "", "", "", f"{rate:.0f}", "", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("student", help="a run folder")
    parser.add_argument("--data", help="a local copy of K-MHaS")
    parser.add_argument("--seconds", type=float, default=8, help="for each number of clients")
    parser.add_argument("--overload", type=int, default=300, help="seconds at twice the capacity")
    options = parser.parse_args()
    texts = corpus_of("kmhas", path=options.data).texts("test")[:ROWS]
    requests, rows, note = list(map(request_for, texts)), [], ""
    with tempfile.TemporaryDirectory() as scratch:
        formats = ("hf", "onnx-int8")
        exports = {
            f: kmhas.export(options.student, format=f, output=Path(scratch, f)) for f in formats
        }
        peer = ["benchmarks.serving_peers"]
        servers = {
            name: [*peer, name, str(exports["hf"]), "{}"] for name in ("fastapi", "litserve")
        }
        for name, folder in exports.items():
            rows.append([f"predict, {name}", *in_process(folder, texts)])
            servers[f"kmhas serve, {name}"] = ["kmhas", "serve", f"checkpoint={folder}", "port={}"]
        for name, arguments in servers.items():
            with started(arguments, requests[0]) as (port, pid):
                found = [asyncio.run(load(port, requests, n, options.seconds)) for n in CLIENTS]
                rows.append([name, *(f"{own:.1f}" for each in found for own in each)])
                if name.endswith("int8") and options.overload:
                    rate = 2 * found[-1][0]
                    mixed = [*requests, request_for("\n".join(texts[:50]))]
                    note = asyncio.run(overload(port, pid, mixed, rate, options.overload))
    header = [f"{n}: {figure}" for n in CLIENTS for figure in ("a second", "p50 ms", "p99 ms")]
    print(to_markdown(Grid("By number of clients", ["", *header], rows, note)))


if __name__ == "__main__":
    main()
