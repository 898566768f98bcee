"""Bytes from a backend in, one reply's head and pieces of its body out. No I/O."""

import httptools

from thermoledger.router.wire.headers import (
    HOP_BY_HOP,
    MAX_HEAD_BYTES,
    USUAL_CONNECTION_VALUES,
    without_named,
)

_HELD_BACK = HOP_BY_HOP | {b"x-thermoledger-backend", b"x-thermoledger-reason"}
_NOTED = _HELD_BACK | {b"content-length", b"content-type", b"content-encoding"}
# By a chunk's whole length, the line with which it starts.
_SIZE_LINES = {len(b"%x" % size) + size + 4: b"%x\r\n" % size for size in range(2, 2048)}


class BadResponse(Exception):
    """What the backend sent is not an HTTP reply that can be passed on."""


class _Surplus(Exception):
    """Bytes follow the end of the reply."""


class ResponseReader:
    """`head` is empty until it is whole, and lacks the closing blank line."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # Spares a Python call for each streamed chunk.
        self._parser = httptools.HttpResponseParser(self)
        self.restart()

    def restart(self) -> None:
        """Get ready for the connection's next reply."""
        self.status = 0
        self.has_length = False
        self.head = b""
        self.noted: dict[bytes, bytes] = {}
        self.complete = False
        self.reusable = False
        self.bytes_before_head = 0
        self._between_chunks = False
        self._phrase = b""
        self._lines: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        """The bytes of the body in `data`, without their framing."""
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not self.complete:
                raise BadResponse(str(error)) from None
            self.reusable = False
        if not self.head:
            self.bytes_before_head += len(data)
            if self.bytes_before_head > MAX_HEAD_BYTES:
                raise BadResponse("its headers are too large")
        if self._between_chunks and not data.endswith(b"\r\n"):
            self._between_chunks = False  # It stops inside the next size line.
        body = b"".join(self._pieces)
        self._pieces.clear()
        return body

    def is_one_chunk(self, data: bytes) -> bool:
        """Whether `data` is exactly one chunk that ends an event. It then need not be fed."""
        return (
            self._between_chunks
            and data.endswith(b"\n\n\r\n")
            and data.startswith(_SIZE_LINES.get(len(data), ()))
        )

    @property
    def ends_at_close(self) -> bool:
        return bool(self.head) and not self.has_length and b"transfer-encoding" not in self.noted

    def close(self) -> None:
        """The parser refers back to the reader; dropping it frees both at once."""
        del self._parser

    def on_message_begin(self) -> None:
        if self.complete:
            raise _Surplus

    def on_status(self, piece: bytes) -> None:
        self._phrase += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        key = name.lower()
        if self.head:
            return  # A trailer must not become a header.
        if key in _NOTED:
            self.noted[key] = value
            if key in _HELD_BACK:
                return
        self._lines.append(b"%b: %b\r\n" % (name, value))

    def on_headers_complete(self) -> None:
        status, lines = self._parser.get_status_code(), self._lines
        if status < 200:  # An interim reply; the real one follows.
            self._phrase, self._lines, self.noted = b"", [], {}
            return
        if (connection := self.noted.get(b"connection", b"")) not in USUAL_CONNECTION_VALUES:
            lines = without_named(lines, connection.lower().replace(b"content-length", b""))
        self.status = status
        self.has_length = b"content-length" in self.noted or status in (204, 304)
        self.head = b"HTTP/1.1 %d %b\r\n%b" % (status, self._phrase, b"".join(lines))

    def on_chunk_header(self) -> None:
        self._between_chunks = False

    def on_chunk_complete(self) -> None:
        self._between_chunks = True

    def on_message_complete(self) -> None:
        if self.head:
            self.complete = True
            self.reusable = self._parser.should_keep_alive()
