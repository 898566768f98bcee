"""The blocking HTTP client. It uses only the standard library, and follows `policy`."""

import http.client
import io
import json
import socket
import time
from collections.abc import Mapping
from typing import Any

from thermoledger.net.access import ANONYMOUS, Access
from thermoledger.net.policy import MAX_BYTES, TIMEOUT_S, Answer, Call, HttpError

__all__ = ["Access", "HttpError", "get_json", "post_json", "request"]

READ_BYTES = 64 << 10


def request(
    url: str,
    *,
    method: str = "GET",
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    access: Access = ANONYMOUS,
    timeout_s: float = TIMEOUT_S,
    max_bytes: int = MAX_BYTES,
) -> bytes:
    """Returns the body of a 2xx answer, and raises HttpError for anything else."""
    call = Call(url, method, headers, access, timeout_s, max_bytes)
    deadline_s = time.monotonic() + timeout_s
    while True:
        try:
            content = call.finish(_exchange(call, body, deadline_s))
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise call.failure(error) from None
        if content is not None:
            return content


def get_json(url: str, **options: Any) -> Any:
    content = request(url, **options)
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        raise HttpError("malformed", url, "the answer is not JSON") from None


def post_json(url: str, document: object, **options: Any) -> bytes:
    headers = {"Content-Type": "application/json", **options.pop("headers", {})}
    body = json.dumps(document).encode()
    return request(url, method="POST", body=body, headers=headers, **options)


def _left_s(deadline_s: float) -> float:
    left_s = deadline_s - time.monotonic()
    if left_s <= 0:
        raise TimeoutError
    return left_s


class _DeadlineStream(io.RawIOBase):
    """Reads a socket until a deadline. A socket's own time-out restarts with every byte."""

    def __init__(self, connected: socket.socket, deadline_s: float) -> None:
        self._socket = connected
        self._deadline_s = deadline_s

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._socket.settimeout(_left_s(self._deadline_s))
        return self._socket.recv_into(buffer)


def _exchange(call: Call, body: bytes | None, deadline_s: float) -> Answer:
    host, port = call.target.host, call.target.port
    connection = (
        http.client.HTTPSConnection(host, port, timeout=_left_s(deadline_s), context=call.tls)
        if call.tls
        else http.client.HTTPConnection(host, port, timeout=_left_s(deadline_s))
    )
    try:
        connection.connect()
        call.connected = True
        connection.sock.settimeout(_left_s(deadline_s))
        connection.request(call.method, call.target.path, body, call.headers)
        stream: Any = _DeadlineStream(connection.sock, deadline_s)
        with http.client.HTTPResponse(stream, method=call.method) as response:
            response.begin()
            answer = call.begin(
                response.status,
                response.getheader("Location", ""),
                response.getheader("Content-Encoding", ""),
            )
            try:
                while not answer.is_full and (piece := response.read1(READ_BYTES)):
                    answer.add(piece)
                answer.is_complete = not response.length
            except http.client.IncompleteRead:
                answer.is_complete = False
            return answer
    finally:
        connection.close()
