"""The replies that the router writes itself, in the shape that each client expects."""

from http import HTTPStatus

import msgspec

JSON = b"application/json"
ANTHROPIC_OVERLOADED = 529
_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    502: "api_error",
    503: "overloaded_error",
}


class Refusal(Exception):
    """A request that the router will not, or could not, pass on."""

    def __init__(self, status: int, code: str, message: str, headers: bytes = b"") -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers


def overloaded(code: str, message: str, retry_after_s: int = 2) -> Refusal:
    return Refusal(503, code, message, b"Retry-After: %d\r\n" % retry_after_s)


def own_reply(
    status: int, body: bytes, content_type: bytes = JSON, headers: bytes = b""
) -> tuple[bytes, bytes]:
    """A head, without its closing blank line, and the body."""
    phrase = "Overloaded" if status == ANTHROPIC_OVERLOADED else HTTPStatus(status).phrase
    head = b"HTTP/1.1 %d %b\r\nContent-Type: %b\r\nContent-Length: %d\r\n%b"
    return head % (status, phrase.encode(), content_type, len(body), headers), body


def refusal_reply(refusal: Refusal, target: bytes) -> tuple[bytes, bytes]:
    anthropic = _is_anthropic(target)
    status = ANTHROPIC_OVERLOADED if anthropic and refusal.status == 503 else refusal.status
    headers = b"X-Thermoledger-Reason: %b\r\n%b" % (refusal.code.encode(), refusal.headers)
    return own_reply(status, _error_json(refusal, anthropic), JSON, headers)


def error_event(refusal: Refusal, target: bytes) -> bytes:
    """The server-sent event on which the official clients raise in the middle of a stream."""
    anthropic = _is_anthropic(target)
    return b"%bdata: %b\n\n" % (b"event: error\n" * anthropic, _error_json(refusal, anthropic))


def _is_anthropic(target: bytes) -> bool:
    return target.startswith(b"/v1/messages")


def _error_json(refusal: Refusal, anthropic: bool) -> bytes:
    kind = _ERROR_TYPES.get(refusal.status, "invalid_request_error")
    error = {"type": kind, "message": str(refusal)}
    if anthropic:
        return msgspec.json.encode({"type": "error", "error": error})
    return msgspec.json.encode({"error": error | {"param": None, "code": refusal.code}})
