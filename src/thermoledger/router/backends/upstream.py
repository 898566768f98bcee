"""Connections to one backend, and what their ending says about the request that they carried."""

import asyncio
import contextlib
import enum
import fcntl
import math
import socket
import ssl
import termios
import time
from typing import Protocol, cast

from thermoledger.router.settings import Endpoint
from thermoledger.router.wire.outbox import Outbox
from thermoledger.router.wire.response_reader import ResponseReader

# Engines close an idle connection after 5 s. Leaving first avoids writing into their close.
MAX_IDLE_S = 2.5
RESET_GRACE_S = 0.1
HASTY_CLOSE_S = 0.1
NO_REUSE_S = 300.0
CROWDED_ATTEMPTS = 6
# A host that lost power sends nothing, which looks like a long prefill until TCP asks.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


class Ending(enum.Enum):
    UNREAD = enum.auto()  # The backend cannot have read the whole request.
    RESET = enum.auto()  # As when a process dies with a request unread; but a live one may reset.
    CLOSED = enum.auto()
    BROKEN = enum.auto()


class Listener(Protocol):
    def on_reply_bytes(self, reader: ResponseReader, data: bytes) -> None: ...

    def on_upstream_closed(self, ending: Ending) -> None: ...


class Upstream(asyncio.Protocol):
    """One connection. It has a listener while it carries a request."""

    transport: asyncio.Transport

    def __init__(self, pool: "Pool") -> None:
        self.listener: Listener | None = None
        self.reader = ResponseReader()
        self.reused = False
        self.answered = False
        self._pool = pool
        self._unread = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        raw = transport.get_extra_info("socket")
        with contextlib.suppress(OSError, AttributeError):
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEPALIVE.items():
                raw.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def data_received(self, data: bytes) -> None:
        if self.listener:
            self.answered = True
            self.listener.on_reply_bytes(self.reader, data)
        else:
            self.close()

    def eof_received(self) -> bool:
        self._pool.closed_by_backend(self)
        if not self.listener or self.answered:
            return False
        # A backend that closed without reading the request leaves it unacknowledged, or resets
        # the connection just after closing it. One that did read it does neither.
        self._unread = (
            self._pool.outbox.take_back(self.transport) or self._has_unacknowledged_bytes()
        )
        if self._unread or self._pool.endpoint.tls:
            return False
        asyncio.get_running_loop().call_later(RESET_GRACE_S, self._look_for_reset)
        return True

    def _has_unacknowledged_bytes(self) -> bool:
        with contextlib.suppress(OSError, AttributeError, ValueError):
            raw = self.transport.get_extra_info("socket")
            return any(fcntl.ioctl(raw.fileno(), termios.TIOCOUTQ, bytes(4)))
        return False

    def _look_for_reset(self) -> None:
        if not self.transport.is_closing():
            raw = self.transport.get_extra_info("socket")
            self._unread = bool(raw.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._pool.idle.pop(self, None)
        listener, self.listener = self.listener, None
        if listener:
            listener.on_upstream_closed(self._ending(exc))
        self.reader.close()

    def _ending(self, error: Exception | None) -> Ending:
        if isinstance(error, BrokenPipeError) or self._pool.outbox.take_back(self.transport):
            return Ending.UNREAD
        if isinstance(error, ConnectionError):
            return Ending.RESET
        if error:
            return Ending.BROKEN
        return Ending.UNREAD if self._unread else Ending.CLOSED

    def close(self) -> None:
        self.listener = None
        self._pool.idle.pop(self, None)
        self.transport.abort()


class Pool:
    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext | None, outbox: Outbox) -> None:
        self.outbox = outbox
        self.endpoint = endpoint
        self.tls = tls
        self.idle: dict[Upstream, float] = {}  # since when, oldest first
        self._keep_none_until_s = 0.0
        self._opened = 0

    def take(self) -> Upstream | None:
        return self.idle.popitem()[0] if self.idle else None

    def give_back(self, upstream: Upstream) -> None:
        # A backend may answer before it has read the whole request.
        now_s = time.monotonic()
        transport = upstream.transport
        unsent = transport.get_write_buffer_size() or transport in self.outbox.waiting
        if unsent or now_s < self._keep_none_until_s or transport.is_closing():
            upstream.close()
            return
        upstream.listener, upstream.reused, upstream.answered = None, True, False
        upstream.reader.restart()
        self.idle[upstream] = now_s

    def closed_by_backend(self, upstream: Upstream) -> None:
        """A backend that closes straight after a reply, unannounced, would race with each reuse."""
        now_s = time.monotonic()
        if now_s - self.idle.pop(upstream, -math.inf) < HASTY_CLOSE_S:
            self._keep_none_until_s = max(self._keep_none_until_s, now_s + NO_REUSE_S)

    async def connect(self, timeout_s: float) -> Upstream:
        """A burst can overflow a backend's listen queue. While others get in, it is not down."""
        for _ in range(CROWDED_ATTEMPTS):
            opened_before = self._opened
            try:
                return await self._open(timeout_s)
            except TimeoutError:
                if self._opened == opened_before:
                    break
        raise TimeoutError

    async def _open(self, timeout_s: float) -> Upstream:
        async with asyncio.timeout(timeout_s):
            _, upstream = await asyncio.get_running_loop().create_connection(
                lambda: Upstream(self), self.endpoint.host, self.endpoint.port, ssl=self.tls
            )
        if upstream.transport.is_closing():
            raise ConnectionResetError("closed as soon as it was opened")
        self._opened += 1
        return upstream

    def expire(self, now_s: float) -> None:
        for upstream, since_s in list(self.idle.items()):
            if now_s - since_s > MAX_IDLE_S:
                upstream.close()

    def close(self) -> None:
        self._keep_none_until_s = math.inf
        for upstream in list(self.idle):
            upstream.close()
