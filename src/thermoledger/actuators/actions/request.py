"""Sends an HTTP request on a rung, and optionally another at recovery."""

from typing import Literal

from thermoledger.actuators.actions.base import Attempt
from thermoledger.actuators.actions.http_base import Body, HttpAction, check_url
from thermoledger.control.guard.ladder import Rung
from thermoledger.net.urls import redact

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]


class Request(HttpAction, frozen=True, kw_only=True, tag="http"):
    on: Rung
    method: Method = "POST"
    body: Body | None = None
    undo_url: str | None = None
    undo_method: Method | None = None
    undo_body: Body | None = None

    def __post_init__(self) -> None:
        HttpAction.__post_init__(self)
        check_url("undo_url", self.undo_url)
        if self.on == "recovery" and self.has_undo:
            raise ValueError("an action on recovery cannot have an `undo_url` or `undo_body`")

    @property
    def has_undo(self) -> bool:
        return (self.undo_url, self.undo_method, self.undo_body) != (None, None, None)

    @property
    def remote_target(self) -> str:
        return self.url

    def describe(self, *, undo: bool = False) -> str:
        method, url, _ = self._parts(undo)
        return f"{method} {redact(url)}"

    def apply(self, attempt: Attempt) -> None:
        self._send(*self._parts(undo=False))

    def undo(self, attempt: Attempt) -> None:
        self._send(*self._parts(undo=True))

    def _parts(self, undo: bool) -> tuple[str, str, Body | None]:
        if undo:
            return self.undo_method or self.method, self.undo_url or self.url, self.undo_body
        return self.method, self.url, self.body
