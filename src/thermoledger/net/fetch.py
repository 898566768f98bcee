"""The asynchronous HTTP client: GET over connections that are kept open. It follows `policy`.

A large fleet is hundreds of scrapes a second, so this feeds the httptools parser directly
instead of going through a general client. `benchmarks/fetch.py` compares the two.
"""

import asyncio
import ssl
from collections.abc import Mapping
from typing import cast

import httptools

from thermoledger.net.access import ANONYMOUS, Access
from thermoledger.net.policy import MAX_BYTES, TIMEOUT_S, Answer, Call

MAX_HEAD_BYTES = 256 << 10

_Server = tuple[str, int, ssl.SSLContext | None]


class Fetcher:
    """Use it on one event loop. A connection is closed after one to two times `idle_s` unused."""

    def __init__(self, idle_s: float = 15.0) -> None:
        self._idle_s = idle_s
        self._idle: dict[_Server, list[_Connection]] = {}
        self._sweep_timer: asyncio.TimerHandle | None = None

    async def get(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        access: Access = ANONYMOUS,
        timeout_s: float = TIMEOUT_S,
        max_bytes: int = MAX_BYTES,
    ) -> bytes:
        """Returns the body of a 2xx answer, and raises HttpError for anything else."""
        call = Call(url, "GET", headers, access, timeout_s, max_bytes)
        try:
            async with asyncio.timeout(timeout_s):
                while (content := call.finish(await self._exchange(call))) is None:
                    pass
        except (OSError, ValueError) as error:
            raise call.failure(error) from None
        return content

    def close(self) -> None:
        """Closes the idle connections. Cancel the requests that are under way first."""
        if self._sweep_timer:
            self._sweep_timer.cancel()
            self._sweep_timer = None
        for connections in self._idle.values():
            for connection in connections:
                connection.close()
        self._idle.clear()

    async def _exchange(self, call: Call) -> Answer:
        server = (call.target.host, call.target.port, call.tls)
        loop = asyncio.get_running_loop()
        while idle := self._idle.get(server):
            if (connection := idle.pop()).is_open:
                try:
                    return await self._send(call, server, connection)
                except ConnectionError:  # The server closed it just as it was reused.
                    call.connected = False
        _, connection = await loop.create_connection(_Connection, *server[:2], ssl=call.tls)
        return await self._send(call, server, connection)

    async def _send(self, call: Call, server: _Server, connection: "_Connection") -> Answer:
        call.connected = True
        try:
            answer = await connection.send(call)
        except BaseException:
            connection.close()
            raise
        if connection.is_open:
            connection.was_used = True
            self._idle.setdefault(server, []).append(connection)
            self._sweep_later()
        return answer

    def _sweep_later(self) -> None:
        if self._sweep_timer is None:
            self._sweep_timer = asyncio.get_running_loop().call_later(self._idle_s, self._sweep)

    def _sweep(self) -> None:
        """Closes the connections that were not used since the last sweep."""
        self._sweep_timer = None
        for server, connections in list(self._idle.items()):
            for connection in connections:
                if not connection.was_used:
                    connection.close()
                connection.was_used = False
            connections[:] = [connection for connection in connections if connection.is_open]
            if not connections:
                del self._idle[server]
        if self._idle:
            self._sweep_later()


class _Connection(asyncio.Protocol):
    """Carries one request at a time. The `on_` methods are the parser's callbacks."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.is_open = True
        self.was_used = False
        self._parser = httptools.HttpResponseParser(self)
        # As lenient as the blocking client: small embedded servers end lines with a bare LF.
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)
        self._request: tuple[Call, asyncio.Future[Answer]] | None = None
        self._headers: dict[bytes, bytes] = {}
        self._answer: Answer | None = None
        self._head_bytes = 0

    def send(self, call: Call) -> asyncio.Future[Answer]:
        lines = [f"{name}: {value}" for name, value in call.headers.items()]
        if not "".join(lines).isprintable():
            raise ValueError("a header holds a control character")
        head = "\r\n".join((f"GET {call.target.path} HTTP/1.1", *lines, "\r\n")).encode("latin-1")
        done: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._request, self._head_bytes = (call, done), 0
        self._transport.write(head)
        return done

    def close(self) -> None:
        self.is_open = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._request is None:
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
            self._end(ValueError("not HTTP"))
        if self._request and self._answer is None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._end(ValueError("the headers do not end"))

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        if self._answer is None:
            self._end(error or ConnectionResetError())
            return
        # An answer that states no length ends with its connection.
        has_length = b"content-length" in self._headers or b"transfer-encoding" in self._headers
        self._answer.is_complete = not (has_length or error)
        self._end(self._answer)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if self._request is None:
            self.close()
        elif status >= 200:  # A 1xx answer is followed by the real one.
            self._answer = self._request[0].begin(
                status,
                self._headers.get(b"location", b"").decode("latin-1").strip(),
                self._headers.get(b"content-encoding", b"").decode("latin-1").strip(),
            )

    def on_body(self, piece: bytes) -> None:
        if answer := self._answer:
            answer.add(piece)
            if answer.is_full:
                self.close()
                self._end(answer)

    def on_message_complete(self) -> None:
        self._headers = {}
        if answer := self._answer:
            answer.is_complete = True
            if not self._parser.should_keep_alive():
                self.close()
            self._end(answer)

    def _end(self, outcome: Answer | Exception) -> None:
        request, self._request, self._answer = self._request, None, None
        if request is None or (done := request[1]).done():
            return
        if isinstance(outcome, Answer):
            done.set_result(outcome)
        else:
            done.set_exception(outcome)
