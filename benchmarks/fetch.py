"""CPU for one scrape's fetch: the async client beside aiohttp and the blocking client.

Another process serves one node's text on loopback, and its CPU is not counted. Scrapes come at a
steady rate, as in a fleet, since a client that is kept busy looks cheaper than it is.
"""

import argparse
import asyncio
import multiprocessing
import socket
import time

import aiohttp
import uvloop

from thermoledger.net import http
from thermoledger.net.fetch import Fetcher


def serve(listener, size_bytes):
    answer = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nTransfer-Encoding: chunked\r\n\r\n"
    answer += b"%x\r\n%b\r\n0\r\n\r\n" % (size_bytes, b"x" * size_bytes)

    class Exporter(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, _request):
            self.transport.write(answer)

    async def run():
        server = await asyncio.get_running_loop().create_server(Exporter, sock=listener)
        await server.serve_forever()

    uvloop.run(run())


async def compare(url, args):
    fetcher = Fetcher()
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:

        async def with_aiohttp(url):
            async with asyncio.timeout(5), session.get(url) as response:
                return await response.read()

        async def blocking(url):
            return http.request(url)

        clients = {"Fetcher": fetcher.get, "aiohttp": with_aiohttp, "blocking": blocking}
        spent_s = dict.fromkeys(clients, 0.0)
        for _ in range(args.seconds):
            for name, get in clients.items():
                started_s = time.process_time()
                for node in range(args.rate):
                    assert len(await get(f"{url}/{node}/metrics")) == args.bytes
                    await asyncio.sleep(1 / args.rate)
                spent_s[name] += time.process_time() - started_s
    fetcher.close()
    for name, seconds in spent_s.items():
        each_us = 1e6 * seconds / (args.seconds * args.rate)
        print(f"{name:9} {each_us:5.0f} µs a scrape, {seconds / args.seconds:5.1%} of a core")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=250, help="scrapes a second")
    parser.add_argument("--bytes", type=int, default=40_000, help="the size of an answer")
    parser.add_argument("--seconds", type=int, default=4, help="for each client")
    args = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        exporter = multiprocessing.Process(target=serve, args=(listener, args.bytes), daemon=True)
        exporter.start()
        try:
            uvloop.run(compare(f"http://127.0.0.1:{listener.getsockname()[1]}", args))
        finally:
            exporter.terminate()


if __name__ == "__main__":
    main()
