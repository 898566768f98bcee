"""Bytes from a client in, whole requests out. No I/O.

The router frames each request afresh, with one Content-Length, so a backend can never disagree
with it about where a request ends.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import httptools

from thermoledger.router.proxy.refusals import Refusal
from thermoledger.router.wire.headers import (
    HOP_BY_HOP,
    MAX_HEAD_BYTES,
    USUAL_CONNECTION_VALUES,
    without_named,
)
from thermoledger.router.wire.known_head import KnownHead, known_head

CREDENTIALS = (b"authorization", b"x-api-key")
_HELD_BACK = HOP_BY_HOP | {b"host", b"content-length", b"expect", *CREDENTIALS}
_NOTED = _HELD_BACK | {b"content-type", b"content-encoding", b"x-thermoledger-priority"}
_SINGLE = frozenset({b"host", b"content-type", *CREDENTIALS})


@dataclass(slots=True)
class Request:
    method: bytes
    target: bytes
    header_lines: bytes  # those that pass to the backend as they are
    noted: Mapping[bytes, bytes]  # those that the router reads; requests may share it
    http11: bool
    keep_alive: bool
    body: bytes | bytearray = b""

    def with_same_head(self) -> "Request":
        return Request(
            self.method, self.target, self.header_lines, self.noted, self.http11, self.keep_alive
        )


class RequestReader:
    """`feed` it, then take from `ready`. After `refusal` is set it reads nothing more."""

    def __init__(self, max_body_bytes: int) -> None:
        self.ready: deque[Request] = deque()
        self.refusal: Refusal | None = None
        self.target = b""
        self.unfinished: Request | None = None  # its head is read, and its body is not
        self.body = bytearray()
        self._max_body_bytes = max_body_bytes
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._lines: list[bytes] = []
        self._noted: dict[bytes, bytes] = {}
        self._head_bytes = 0
        self._bytes_without_progress = 0
        self._in_message = False
        self._fed_from_start = b""  # while the parser is at the first head in these bytes
        self._known: tuple[KnownHead, Request] | None = None
        self._body_left = 0  # of a request whose head was known, which the parser does not see

    def feed(self, data: bytes) -> None:
        if self._known and not self._in_message:
            data = self._read_known(data, *self._known)
        if data:
            self._parse(data)

    def _read_known(self, data: bytes, head: KnownHead, like: Request) -> bytes:
        """Returns the bytes that are left for the parser."""
        start, request = 0, self.unfinished
        if request is None:
            found = head.match(data)
            if not found or found[1] > self._max_body_bytes:
                return data
            start, self._body_left = found
            request = like.with_same_head()
            if len(data) - start == self._body_left:
                request.body = data[start:]
                self.ready.append(request)
                return b""
            self.unfinished, self.target = request, request.target
        piece = data[start : start + self._body_left]
        self.body += piece
        self._body_left -= len(piece)
        if not self._body_left:
            self._deliver(request)
        return data[start + len(piece) :]

    def _parse(self, data: bytes) -> None:
        self._fed_from_start = b"" if self._in_message else data
        while data and self._parser:
            self._bytes_without_progress += len(data)
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                cause = error.__context__
                self.refuse(cause if isinstance(cause, Refusal) else _malformed(str(error)))
        self._fed_from_start = b""
        # The parser keeps a header to itself until it ends, so an endless one is caught here.
        if self._bytes_without_progress > 2 * MAX_HEAD_BYTES and self._parser:
            self.refuse(_head_too_large())

    def refuse(self, refusal: Refusal) -> None:
        self.refusal = refusal
        self.close()

    def close(self) -> None:
        """The parser refers back to the reader; dropping it frees both at once."""
        self._parser = self.unfinished = self._known = None
        self.body = bytearray()

    def _decline_upgrade(self) -> bytes:
        """The head again, without its offer, for a new parser.

        Java's client offers HTTP/2 on every request, and the parser stops before the body.
        """
        request = self.unfinished
        assert request is not None
        if request.method == b"CONNECT":
            self.refuse(_malformed("CONNECT is not supported"))
            return b""
        kept = (b"host", b"content-length", b"transfer-encoding", b"expect", *CREDENTIALS)
        lines = [b"%b: %b\r\n" % item for item in request.noted.items() if item[0] in kept]
        lines.append(b"Connection: %b\r\n" % (b"keep-alive" if request.keep_alive else b"close"))
        self._parser, self.unfinished, self.target = httptools.HttpRequestParser(self), None, b""
        self._head_bytes = 0
        start = b"%b %b HTTP/1.%d\r\n" % (request.method, request.target, request.http11)
        return b"".join((start, request.header_lines, *lines, b"\r\n"))

    def on_message_begin(self) -> None:
        self._in_message = True

    def on_url(self, piece: bytes) -> None:
        self.target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value) + 4
        if self._head_bytes > MAX_HEAD_BYTES:
            raise _head_too_large()
        if self.unfinished:
            return  # A trailer must not become a header.
        key = name.lower()
        if key in _NOTED:
            if key not in self._noted:
                self._noted[key] = value.rstrip()
            elif key in _SINGLE:
                raise _malformed(f"more than one {key.decode()} header")
            else:
                self._noted[key] += b"," + value
            if key in _HELD_BACK:
                return
        self._lines.append(b"%b: %b\r\n" % (name, value))

    def on_headers_complete(self) -> None:
        parser, noted, lines = self._parser, self._noted, self._lines
        assert parser is not None
        version = parser.get_http_version()
        self._check_head(version)
        if (connection := noted.get(b"connection", b"")) not in USUAL_CONNECTION_VALUES:
            lines = without_named(lines, connection)
        self.unfinished = Request(
            parser.get_method(),
            self.target,
            b"".join(lines),
            noted,
            version == "1.1",
            parser.should_keep_alive(),
        )
        self._lines, self._noted = [], {}
        head = known_head(self._fed_from_start)
        repeatable = self.unfinished.keep_alive and not parser.should_upgrade()
        self._known = (head, self.unfinished.with_same_head()) if head and repeatable else None
        self._fed_from_start = b""

    def _check_head(self, version: str) -> None:
        noted = self._noted
        if self._head_bytes + len(self.target) > MAX_HEAD_BYTES:
            raise _head_too_large()
        if version != "1.1" and version != "1.0":
            raise _malformed("only HTTP/1.1 and HTTP/1.0 are supported")
        if version == "1.1" and b"host" not in noted:
            raise _malformed("no Host header")
        coding = noted.get(b"transfer-encoding")
        if coding is not None and (
            coding.lower() != b"chunked" or version == "1.0" or b"content-length" in noted
        ):
            raise _malformed("Transfer-Encoding must be chunked alone, with no Content-Length")
        # The parser has checked that this is a 64-bit number, but it may have any leading zeros.
        if int(noted.get(b"content-length", b"0")[-20:]) > self._max_body_bytes:
            raise self._body_too_large()

    def on_body(self, piece: bytes) -> None:
        if len(self.body) + len(piece) > self._max_body_bytes:
            raise self._body_too_large()
        self.body += piece
        self._bytes_without_progress = 0

    def on_message_complete(self) -> None:
        request = self.unfinished
        assert request is not None and self._parser is not None
        self._bytes_without_progress = 0
        if self._parser.should_upgrade():
            return
        self._in_message = False
        self._deliver(request)

    def _deliver(self, request: Request) -> None:
        request.body, self.body = self.body, bytearray()  # handed over, as it may be large
        self.ready.append(request)
        self.unfinished, self.target, self._head_bytes = None, b"", 0

    def _body_too_large(self) -> Refusal:
        message = f"The request body is over the limit of {self._max_body_bytes} bytes."
        return Refusal(413, "body_too_large", message)


def _malformed(cause: str) -> Refusal:
    return Refusal(400, "malformed_request", f"Malformed HTTP request: {cause[:200]}.")


def _head_too_large() -> Refusal:
    return Refusal(431, "head_too_large", f"The headers are over {MAX_HEAD_BYTES} bytes.")
