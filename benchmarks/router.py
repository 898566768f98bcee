"""CPU per request and per streamed chunk, beside vllm-router and HAProxy; then 2,000 streams.

    python -m benchmarks.router [ROUNDS]

Each proxy has one core, and the backends and the load share another. Everything is on loopback.
Needs wrk, haproxy and scripts/install-vllm-router.sh.

Requests are 1 kB chat POSTs on 32 kept connections. Chunks come from 200 streams, 20 ms apart. The
rounds are interleaved, and vllm-router uses round robin.
"""

import asyncio
import contextlib
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import uvloop

from tests.support.components import require_program
from tests.support.processes import THERMOLEDGER, eventually, free_port, running

PATH = "/v1/chat/completions"
CORES = sorted(os.sched_getaffinity(0))
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "word " * 190}]}
HAPROXY = """
global
    nbthread 1
    maxconn 4000
defaults
    mode http
    option http-no-delay
    timeout connect 5s
    timeout client 60s
    timeout server 60s
listen engines
    bind 127.0.0.1:{}
    balance leastconn
    server a 127.0.0.1:{}
    server b 127.0.0.1:{}
"""


def commands(folder, engine_ports):
    """Each proxy's port and command. Both routers see request bodies; HAProxy does not."""
    ours, theirs, haproxy = free_port(), free_port(), free_port()
    urls = [f"http://127.0.0.1:{port}" for port in engine_ports]
    (folder / "haproxy.cfg").write_text(HAPROXY.format(haproxy, *engine_ports))
    route = [*THERMOLEDGER, "route", f"--listen=127.0.0.1:{ours}"]
    route += [f"--backend={url}=gpu{index}" for index, url in enumerate(urls)]
    peer = [require_program("vllm-router"), "--host=127.0.0.1", f"--port={theirs}"]
    peer += ["--worker-urls", *urls, "--policy=round_robin", "--log-level=error"]
    peer += ["--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"]
    return {
        "thermoledger": (ours, route),
        "vllm-router": (theirs, peer),
        "HAProxy": (haproxy, [require_program("haproxy"), "-db", "-f", folder / "haproxy.cfg"]),
    }


def cpu_s(process):
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def whole_requests(port, script):
    command = [require_program("wrk"), "-t1", "-c32", "-d2s", "-s", script]
    output = subprocess.check_output([*command, f"http://127.0.0.1:{port}{PATH}"], text=True)
    if "Non-2xx" in output or "Socket errors" in output:
        raise SystemExit(f"requests failed:\n{output}")
    return int(re.search(r"(\d+) requests in", output)[1])


class Stream(asyncio.Protocol):
    def __init__(self):
        self.received = bytearray()
        self.began_s = None
        self.ended = asyncio.get_running_loop().create_future()

    def data_received(self, data):
        self.began_s = self.began_s or time.monotonic()
        self.received += data
        if self.received.endswith(b"\r\n0\r\n\r\n"):
            self.ended.set_result(time.monotonic())


async def streams(port, count, chunks, gap_ms):
    """How many were open at once. It fails unless every chunk of each arrives."""
    body = json.dumps(REQUEST | {"stream": True, "max_tokens": chunks, "seed": gap_ms})
    head = f"POST {PATH} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
    opened = []
    for _ in range(count):
        opened.append(await asyncio.get_running_loop().create_connection(Stream, "127.0.0.1", port))
        opened[-1][0].write(request)
    ends_s = await asyncio.wait_for(asyncio.gather(*(each.ended for _, each in opened)), 60)
    for transport, stream in opened:
        transport.close()
        if stream.received.count(b'"delta"') != chunks:
            raise SystemExit(f"a stream lost chunks: {stream.received[:300]!r}")
    first_end_s = min(ends_s)
    return sum(stream.began_s < first_end_s for _, stream in opened)


def one_round(process, port, script):
    """Microseconds of CPU per request and per chunk."""
    start_s = cpu_s(process)
    requests = whole_requests(port, script)
    after_requests_s = cpu_s(process)
    # Short streams cost the same to open and close as long ones, so the difference is the chunks.
    uvloop.run(streams(port, 200, 2, 20))
    after_short_s = cpu_s(process)
    uvloop.run(streams(port, 200, 152, 20))
    chunks_s = cpu_s(process) - after_short_s - (after_short_s - after_requests_s)
    return 1e6 * (after_requests_s - start_s) / requests, 1e6 * chunks_s / (200 * 150)


def answers(port):
    headers = {"Content-Type": "application/json"}
    url = f"http://127.0.0.1:{port}{PATH}"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(REQUEST).encode(), headers)):
        return True


def spread(values):
    return f"{statistics.median(values):.1f} ({min(values):.0f}–{max(values):.0f})"


def main(rounds=5):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        script = folder / "post.lua"
        script.write_text(
            f'wrk.method = "POST"\nwrk.body = [==[{json.dumps(REQUEST)}]==]\n'
            'wrk.headers["Content-Type"] = "application/json"\n'
        )
        engine_ports = [free_port(), free_port()]
        os.sched_setaffinity(0, CORES[:1])
        stack.enter_context(
            running(sys.executable, "-m", "benchmarks.router_backend", *engine_ports)
        )
        eventually(lambda: answers(engine_ports[1]))
        os.sched_setaffinity(0, CORES[-1:])
        proxies = {}
        for name, (port, command) in commands(folder, engine_ports).items():
            started = stack.enter_context(running(*command, stdout=subprocess.DEVNULL))
            eventually(lambda port=port: answers(port))
            proxies[name] = (psutil.Process(started.pid), port)
        os.sched_setaffinity(0, CORES[:1])
        costs = {name: [] for name in proxies}
        for _ in range(rounds):
            for name, (process, port) in proxies.items():
                costs[name].append(one_round(process, port, script))
        print("|Proxy|CPU µs per request|CPU µs per chunk|Streams open at once|Memory, MiB|")
        print("|---|---|---|---|---|")
        for name, (process, port) in proxies.items():
            held = uvloop.run(streams(port, 2000, 11, 1000))
            per_request, per_chunk = zip(*costs[name], strict=True)
            memory_mib = process.memory_info().rss >> 20
            print(f"|{name}|{spread(per_request)}|{spread(per_chunk)}|{held}|{memory_mib}|")
        # The machine's speed wanders, so rounds are also compared with their neighbours in time.
        pairs = list(zip(costs["thermoledger"], costs["vllm-router"], strict=True))
        for column, unit in enumerate(("request", "chunk")):
            shares_pct = [100 * ours[column] / theirs[column] for ours, theirs in pairs]
            print(f"Per {unit}, % of vllm-router's CPU in the same round: {spread(shares_pct)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
