"""The rules that both HTTP clients follow. There is no I/O here.

- One deadline covers connecting, every redirect and the whole answer.
- The size limit counts bytes after decompression, and a partial answer is refused.
- Only a GET follows redirects, and only within its own server, so credentials stay there.
- No proxy is used, since sensors and their credentials are on the operator's own network.
- Every failure is an HttpError, whose message holds no secret.
"""

import functools
import os
import ssl
import zlib
from collections.abc import Mapping
from http.client import responses
from typing import Literal, NamedTuple
from urllib.parse import quote, urljoin

from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.access import Access
from thermoledger.net.listen import is_loopback
from thermoledger.net.urls import checked_url, redact

TIMEOUT_S = 5.0
MAX_BYTES = 16 << 20
MAX_ERROR_BYTES = 4096
MAX_REDIRECTS = 3
REDIRECTS = (301, 302, 303, 307, 308)

Kind = Literal["unreachable", "timeout", "tls", "status", "malformed"]


class HttpError(ThermoledgerError):
    def __init__(
        self, kind: Kind, url: str, cause: str, status: int | None = None, body: bytes = b""
    ) -> None:
        super().__init__(f"{redact(url)}: {cause}")
        self.kind: Kind = kind
        self.cause = cause
        self.status = status
        self.body = body
        self.connected = True  # False if no connection was ever made


class Target(NamedTuple):
    """A URL, split into what a request needs."""

    is_tls: bool
    host: str
    port: int
    path: str
    headers: Mapping[str, str]

    @property
    def origin(self) -> tuple[bool, str, int]:
        return self.is_tls, self.host, self.port


@functools.lru_cache(maxsize=16_384)  # A scraper asks for the same URLs every few seconds.
def _target(url: str) -> Target:
    parts = checked_url(url)
    is_tls, host = parts.scheme == "https", (parts.hostname or "").encode("idna").decode()
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    usual_port = 443 if is_tls else 80
    port = parts.port or usual_port
    headers = {
        "Host": (f"[{host}]" if ":" in host else host) + (f":{port}" if port != usual_port else ""),
        "User-Agent": "thermoledger",
        # Within one machine, compressing costs more than it saves.
        "Accept-Encoding": "identity" if is_loopback(host) else "gzip",
    }
    return Target(is_tls, host, port, quote(path, safe="%/?&=:;,+@$!*'()[]~"), headers)


class Answer:
    """Collects one answer's body, up to a limit."""

    def __init__(self, status: int, location: str, encoding: str, limit_bytes: int) -> None:
        self.status = status
        self.location = location
        self.is_full = False  # past the limit: stop reading
        self.is_complete = False  # set by the client once the body has ended properly
        self._room_bytes = limit_bytes
        self._pieces: list[bytes] = []
        self._inflater = zlib.decompressobj(wbits=31) if encoding.lower() == "gzip" else None

    def add(self, piece: bytes) -> None:
        if self.is_full:
            return
        if self._inflater:
            try:
                piece = self._inflater.decompress(piece, self._room_bytes + 1)
            except zlib.error:
                raise ValueError("not gzip") from None
        self._pieces.append(piece)
        self._room_bytes -= len(piece)
        self.is_full = self._room_bytes < 0

    def is_whole(self) -> bool:
        return self.is_complete and not (self._inflater and self._pieces and not self._inflater.eof)

    def content(self) -> bytes:
        return b"".join(self._pieces)


class Call:
    """One request, through its redirects. A client sends it until `finish` gives the body."""

    def __init__(
        self,
        url: str,
        method: str,
        headers: Mapping[str, str] | None,
        access: Access,
        timeout_s: float,
        max_bytes: int,
    ) -> None:
        self.method = method
        self.target = _target(url)
        self.headers = {**self.target.headers, **access.request_headers(url), **(headers or {})}
        self.tls = access.tls_context() if self.target.is_tls else None
        self.connected = False
        self._url = url
        self._timeout_s = timeout_s
        self._max_bytes = max_bytes
        self._redirects = 0

    def begin(self, status: int, location: str, encoding: str) -> Answer:
        limit_bytes = self._max_bytes if status < 300 else MAX_ERROR_BYTES
        return Answer(status, location, encoding, limit_bytes)

    def finish(self, answer: Answer) -> bytes | None:
        """Returns the body, or None after moving `target` to where a redirect points."""
        status = answer.status
        if status in REDIRECTS and answer.location:
            self._redirect(answer)
            return None
        if not 200 <= status < 300:
            cause = f"answered {status} {responses.get(status, '')}".strip()
            raise HttpError("status", self._url, cause, status, answer.content()[:MAX_ERROR_BYTES])
        if answer.is_full:
            cause = f"the answer is larger than {self._max_bytes:,} bytes"
            raise HttpError("malformed", self._url, cause, 413)
        if not answer.is_whole():
            raise HttpError("malformed", self._url, "the answer was cut short")
        return answer.content()

    def failure(self, error: Exception) -> HttpError:
        """Names what a socket or a parser raised."""
        kind, cause = _kind_and_cause(error, self._timeout_s)
        failure = HttpError(kind, self._url, cause)
        failure.connected = self.connected
        return failure

    def _redirect(self, answer: Answer) -> None:
        url = urljoin(self._url, answer.location.replace(" ", "%20"))
        try:
            target = _target(url)
        except ThermoledgerError:
            target = None
        if self.method != "GET" or not target or target.origin != self.target.origin:
            cause = f"redirects to {redact(url)!r}; use that"
            raise HttpError("status", self._url, cause, answer.status)
        if self._redirects == MAX_REDIRECTS:
            raise HttpError("status", self._url, "redirects in a loop", answer.status)
        self._url, self.target = url, target
        self._redirects += 1


def _kind_and_cause(error: Exception, timeout_s: float) -> tuple[Kind, str]:
    if isinstance(error, TimeoutError):
        return "timeout", f"no whole answer within {timeout_s:g} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "tls", f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return "tls", f"TLS failed ({error.reason})"
    if isinstance(error, ConnectionResetError | BrokenPipeError):
        return "unreachable", "the connection was closed"
    if isinstance(error, OSError):
        # asyncio words its own errors differently, so the number decides.
        known = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        return "unreachable", known or "no address of it accepts a connection"
    # The error's own text may quote a header, and so a secret.
    return "malformed", "not a valid HTTP exchange"
