"""Who may ask what: tokens, and the defences that loopback needs against a user's own browser."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from thermoledger.net.listen import has_bearer_token, is_loopback

MAX_BODY_BYTES = 1 << 20
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
# All else is the same for everyone: pages, scripts, and whether the server is up.
_DATA_PREFIXES = ("/api/", "/metrics")


@dataclass(frozen=True)
class Tokens:
    write: str | None = None
    read: str | None = None


class AccessControl:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            scope.setdefault("state", {})["may_change"] = may_change(headers, self._tokens)
            if found := refusal(scope["method"], scope["path"], headers, self._tokens):
                status, detail = found
                challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
                answer = JSONResponse({"detail": detail}, status, challenge)
        await answer(scope, receive, send)


def may_change(headers: Headers, tokens: Tokens) -> bool:
    is_open = not (tokens.write or tokens.read)
    return is_open or has_bearer_token(headers.get("authorization"), tokens.write)


def refusal(method: str, path: str, headers: Headers, tokens: Tokens) -> tuple[int, str] | None:
    changes = method not in _SAFE_METHODS
    if not (tokens.write or tokens.read):
        # A page that has pointed its own name at 127.0.0.1 still sends that name.
        if not is_loopback(_host_name(headers.get("host", "localhost"))):
            return 403, "without a token, this server answers only to localhost and 127.0.0.1"
    elif changes or path.startswith(_DATA_PREFIXES):
        may_write = may_change(headers, tokens)
        if not may_write and not has_bearer_token(headers.get("authorization"), tokens.read):
            return 401, "send the token as Authorization: Bearer TOKEN"
        if changes and not may_write:
            return 403, "this token can only read"
    return _refusal_of_change(headers) if changes else None


def _refusal_of_change(headers: Headers) -> tuple[int, str] | None:
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site is not None:
        foreign = site not in ("same-origin", "none")
    else:
        foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
    if foreign:
        return 403, "changes from another site's page are refused"
    if "transfer-encoding" in headers:
        return 411, "send a Content-Length"
    if int(headers.get("content-length", "0")) > MAX_BODY_BYTES:
        return 413, f"a body may be {MAX_BODY_BYTES} bytes at most"
    return None


def _host_name(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""
