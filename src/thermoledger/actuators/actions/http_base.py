"""What the actions that send HTTP share. `net.http` loads TLS, so it is imported only on use."""

import os
from typing import Any

import msgspec

from thermoledger.actuators.actions.base import Action
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import check_headers
from thermoledger.net.urls import checked_url, redact

MAX_ANSWER_BYTES = 1 << 20

Body = dict[str, Any] | list[Any] | str


def check_url(key: str, url: str | None) -> None:
    if url is None:
        return
    try:
        checked_url(url)
    except ThermoledgerError as error:
        raise ValueError(f"`{key}`: {error}") from None


class HttpAction(Action, frozen=True, kw_only=True):
    url: str
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    token_env: str | None = None

    def __post_init__(self) -> None:
        check_url("url", self.url)
        check_headers(self.headers)

    def check(self) -> None:
        """The server may come up later, so it is not called."""
        if self.token_env and not os.environ.get(self.token_env):
            raise ThermoledgerError(f"`token_env` names ${self.token_env}, which is not set")

    def _send(self, method: str, url: str, body: Body | None) -> None:
        from thermoledger.net import http

        headers = dict(self.headers)
        content = None
        if body is not None:
            # TOML has no null, so text is sent as it stands.
            content = body.encode() if isinstance(body, str) else msgspec.json.encode(body)
            if "content-type" not in map(str.lower, headers):
                headers["Content-Type"] = "application/json"
        try:
            http.request(
                url,
                method=method,
                body=content,
                headers=headers,
                access=http.Access(token=self.token_env and os.environ.get(self.token_env)),
                timeout_s=self.timeout_s,
                max_bytes=MAX_ANSWER_BYTES,
            )
        except http.HttpError as error:
            raise ThermoledgerError(str(error).removeprefix(f"{redact(url)}: ")) from None
