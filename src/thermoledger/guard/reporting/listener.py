"""Answers `GET /api/v1/guard`, `/metrics` and `/healthz` from the latest snapshot."""

import contextlib
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from thermoledger.guard.reporting.status import Snapshot, as_metrics, as_status
from thermoledger.net.guard_status import PATH, STALE_INTERVALS, status_document
from thermoledger.net.listen import (
    Address,
    has_bearer_token,
    listen_error,
    parse_listen,
    read_token,
    write_token,
)
from thermoledger.net.metric_format import CONTENT_TYPE

MAX_CONNECTIONS = 32
IDLE_TIMEOUT_S = 5.0
LONGEST_WAIT_S = 5.0


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, listen: str, latest: Callable[[], Snapshot]) -> None:
        self.latest = latest
        self.tokens = [token for token in (write_token(), read_token()) if token]
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self._thread = threading.Thread(target=self._accept, name="listener", daemon=True)
        self._closed = False
        self._polled = threading.Condition()
        address = parse_listen(listen, has_token=bool(self.tokens))
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            super().__init__((address.host, address.port), _Handler)
        except OSError as error:
            raise listen_error(address, error) from None
        self.address = Address(address.host, self.server_address[1])

    def start(self) -> None:
        self._thread.start()

    def wake_peers(self) -> None:
        with self._polled:
            self._polled.notify_all()

    def await_change(self, query: str) -> None:
        """Holds a peer's request, so that it learns of heat at once without asking often."""
        fields = dict(parse_qsl(query))
        with contextlib.suppress(KeyError, ValueError), self._polled:
            wait_s = min(LONGEST_WAIT_S, float(fields["wait_s"]))
            self._polled.wait_for(lambda: self.latest().group.stage != fields["unless"], wait_s)

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # This ends the wait for a connection.
        if self._thread.is_alive():
            self._thread.join(IDLE_TIMEOUT_S)
        self.socket.close()

    def _accept(self) -> None:
        # Not `serve_forever`, which wakes twice a second for nothing.
        while not self._closed:
            self.handle_request()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            self._places.release()


class _Handler(BaseHTTPRequestHandler):
    server: Listener
    timeout = IDLE_TIMEOUT_S

    def do_GET(self) -> None:
        (path, _, query), tokens = self.path.partition("?"), self.server.tokens
        snapshot, now_s = self.server.latest(), time.monotonic()
        if path == "/healthz":
            is_fresh = now_s - snapshot.polled_s <= STALE_INTERVALS * max(snapshot.interval_s, 1)
            self._answer(HTTPStatus.OK if is_fresh else HTTPStatus.SERVICE_UNAVAILABLE)
        elif tokens and not any(
            has_bearer_token(self.headers["Authorization"], token) for token in tokens
        ):
            self._answer(HTTPStatus.UNAUTHORIZED)
        elif path == PATH:
            self.server.await_change(query)
            status = as_status(self.server.latest(), time.monotonic())
            document = msgspec.json.encode(status_document(status))
            self._answer(HTTPStatus.OK, document, "application/json")
        elif path == "/metrics":
            metrics = as_metrics(snapshot, now_s).encode(errors="replace")
            self._answer(HTTPStatus.OK, metrics, CONTENT_TYPE)
        else:
            self._answer(HTTPStatus.NOT_FOUND)

    def _answer(self, status: HTTPStatus, body: bytes = b"", kind: str = "text/plain") -> None:
        body = body or f"{status.phrase}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        if status is HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        self.wfile.write(body)

    def version_string(self) -> str:
        return "thermoledger"

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each poll of each router would bury the guard's own log."""
