"""Connections from clients: one request at a time, within limits of time, number and memory."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Protocol, cast

from thermoledger.router.proxy.refusals import Refusal, overloaded, refusal_reply
from thermoledger.router.settings import RouteSettings
from thermoledger.router.wire.outbox import Outbox
from thermoledger.router.wire.request_reader import Request, RequestReader

LINGER_S = 5.0
MAX_PIPELINED = 16
SMALL_REQUEST_BYTES = 64 * 1024
MIN_UPLOAD_BYTES_PER_S = 4096
# Past the limit, this many more connections are kept just long enough to be told so.
CONNECTIONS_FOR_REFUSALS = 256


class Running(Protocol):
    def cancel(self) -> None: ...

    def set_paused(self, paused: bool) -> None: ...


class Clients:
    """What all client connections share."""

    def __init__(
        self,
        settings: RouteSettings,
        outbox: Outbox,
        admit: Callable[[Request], None],
        handle: Callable[["Client", Request], None],
    ) -> None:
        self.settings = settings
        self.outbox = outbox
        self.admit = admit  # Sees the head alone, and raises a Refusal.
        self.handle = handle
        self.open: set[Client] = set()
        self.buffered_bytes = 0
        self.refusals: dict[str, int] = {}
        self.closing = False

    def expire(self, now_s: float) -> None:
        for client in [client for client in self.open if client.deadline_s < now_s]:
            client.time_out()

    def close_when_idle(self) -> None:
        self.closing = True
        for client in list(self.open):
            if client.is_idle:
                client.close()


class Client(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, clients: Clients) -> None:
        self.running: Running | None = None
        self.outbox = clients.outbox
        self.paused = False  # The client is not reading what it is sent.
        self.deadline_s = time.monotonic() + clients.settings.client_timeout_s
        self._clients = clients
        self._reader = RequestReader(clients.settings.max_body_bytes)
        self._held_bytes = 0
        self._over_limit = False
        self._greeted: Request | None = None
        self._ended = False
        self._serving = False
        self._reading = True

    @property
    def is_idle(self) -> bool:
        return not (self.running or self._reader.target or self._reader.ready)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._clients.open.add(self)
        surplus = len(self._clients.open) - self._clients.settings.max_connections
        if surplus > CONNECTIONS_FOR_REFUSALS:
            self.transport.abort()
        elif surplus > 0:
            self._over_limit = True
            self.deadline_s = time.monotonic() + LINGER_S

    def connection_lost(self, exc: Exception | None) -> None:
        self._clients.open.discard(self)
        self._end()

    def data_received(self, data: bytes) -> None:
        if self._ended:
            return
        clients, reader = self._clients, self._reader
        if not (self.running or reader.target or self._over_limit):
            self.deadline_s = time.monotonic() + clients.settings.client_timeout_s
        self._held_bytes += len(data)
        clients.buffered_bytes += len(data)
        reader.feed(data)
        if reader.unfinished:
            self.deadline_s += len(data) / MIN_UPLOAD_BYTES_PER_S
        # Small requests still pass while large ones fill the budget.
        over_budget = clients.buffered_bytes > clients.settings.max_buffered_bytes
        if over_budget and self._held_bytes > SMALL_REQUEST_BYTES:
            reader.ready.clear()
            reader.refuse(overloaded("buffers_full", "The router holds too many large requests."))
        if len(reader.ready) > MAX_PIPELINED and self._reading:
            self._reading = False
            self.transport.pause_reading()
        self._serve()

    def pause_writing(self) -> None:
        self.paused = True
        self.deadline_s = time.monotonic() + self._clients.settings.client_timeout_s
        if self.running:
            self.running.set_paused(True)

    def resume_writing(self) -> None:
        self.paused = False
        if self.running:
            self.deadline_s = math.inf
            self.running.set_paused(False)
        else:
            self._serve()

    def _serve(self) -> None:
        """Start each request that has arrived, as soon as the one before it is answered."""
        if self._serving:
            return
        self._serving = True
        reader = self._reader
        try:
            while not (self.running or self.paused or self._ended):
                if not reader.ready:
                    self._await_request()
                    break
                self._start(reader.ready.popleft())
        finally:
            self._serving = False

    def _start(self, request: Request) -> None:
        self.deadline_s = math.inf
        try:
            self._admit(request)
            self._clients.handle(self, request)
        except Refusal as refusal:
            self.refuse(request, refusal)

    def _admit(self, request: Request) -> None:
        if self._over_limit:
            request.keep_alive = False
            raise overloaded("too_many_connections", "The router has too many connections.")
        self._clients.admit(request)

    def _await_request(self) -> None:
        reader = self._reader
        if not self._reading:
            self._reading = True
            self.transport.resume_reading()
        if reader.refusal:
            self._refuse_and_close(reader.refusal)
        elif reader.unfinished and reader.unfinished is not self._greeted:
            # Whoever may not send this request learns so before the body is held.
            request = self._greeted = reader.unfinished
            try:
                self._admit(request)
            except Refusal as refusal:
                self._refuse_and_close(refusal)
                return
            if request.http11 and request.noted.get(b"expect", b"").lower() == b"100-continue":
                self.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def write(self, data: bytes) -> None:
        self.outbox.send_now(self.transport, data)

    def end_of_head(self, request: Request) -> bytes:
        if self._clients.closing or not request.keep_alive:
            request.keep_alive = False
            return b"Connection: close\r\n\r\n"
        return b"\r\n" if request.http11 else b"Connection: keep-alive\r\n\r\n"

    def release_body(self, request: Request) -> None:
        """The request can no longer be sent elsewhere, so its body need not be kept."""
        reader = self._reader
        freed = len(request.body) if reader.ready else self._held_bytes - len(reader.body)
        request.body = b""
        self._clients.buffered_bytes -= freed
        self._held_bytes -= freed

    def reply(self, request: Request, head: bytes, body: bytes) -> None:
        self.write(head + self.end_of_head(request) + (b"" if request.method == b"HEAD" else body))
        self.release_body(request)
        self.finish(request.keep_alive)

    def refuse(self, request: Request, refusal: Refusal) -> None:
        self._count(refusal)
        self.reply(request, *refusal_reply(refusal, request.target))

    def finish(self, keep_alive: bool) -> None:
        self.running = None
        self.deadline_s = time.monotonic() + self._clients.settings.client_timeout_s
        if keep_alive and not self._clients.closing:
            self._serve()
        else:
            self.close()

    def close(self) -> None:
        self._end()
        self.write(b"")
        self.transport.close()

    def time_out(self) -> None:
        if self._ended or self.paused or not self._reader.target:
            self.transport.abort()
        else:
            self._refuse_and_close(Refusal(408, "slow_request", "The request arrived too slowly."))

    def _refuse_and_close(self, refusal: Refusal) -> None:
        self._count(refusal)
        head, body = refusal_reply(refusal, self._reader.target)
        self.write(head + b"Connection: close\r\n\r\n" + body)
        self._end()
        # Closing on a client that is still sending would reset the connection and lose the reply.
        self.deadline_s = time.monotonic() + LINGER_S
        if not self.transport.is_closing():
            self.transport.write_eof()

    def _count(self, refusal: Refusal) -> None:
        counts = self._clients.refusals
        counts[refusal.code] = counts.get(refusal.code, 0) + 1

    def _end(self) -> None:
        self._ended = True
        self._reader.close()
        self._reader.ready.clear()
        self._clients.buffered_bytes -= self._held_bytes
        self._held_bytes, self._greeted = 0, None
        running, self.running = self.running, None
        if running:
            running.cancel()
