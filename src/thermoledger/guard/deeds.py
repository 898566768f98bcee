"""How each kind of deed is checked, named, done and undone."""

import logging
import os
import shlex
import threading
from dataclasses import dataclass
from pathlib import Path

import msgspec

from thermoledger.actuators.system.processes import require_program, run_command, split_command
from thermoledger.actuators.system.systemctl import Unit
from thermoledger.control.guard.ladder import Step
from thermoledger.guard.action_settings import Body, Command, Deed, Request, StopUnit, Webhook
from thermoledger.logs.options import printable
from thermoledger.model.errors import ThermoledgerError

MAX_ANSWER_BYTES = 1 << 20

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Occasion:
    step: Step
    host: str
    time_s: float


def name(deed: Deed, *, undo: bool = False) -> str:
    """For logs. It leaves out arguments, logins and a webhook's path, which may hold secrets."""
    if isinstance(deed, Command):
        return f"run {shlex.quote(_words(deed, undo)[0])}"
    if isinstance(deed, StopUnit):
        return f"{'start' if undo else 'stop'} {deed.unit}"
    from thermoledger.net.urls import redact

    if isinstance(deed, Webhook):
        return f"notify {redact(deed.url).split('/')[2]}"
    method, url, _ = _request_parts(deed, undo)
    return f"{method} {redact(url)}"


def has_undo(deed: Deed) -> bool:
    if isinstance(deed, Command):
        return deed.undo is not None
    return deed.has_undo if isinstance(deed, Request) else isinstance(deed, StopUnit)


def check(deed: Deed) -> None:
    """Raises for what would fail in an emergency. A server may come up later, so none is called."""
    try:
        if isinstance(deed, Command):
            require_program(_words(deed, undo=False)[0])
            require_program(_words(deed, undo=has_undo(deed))[0])
        elif isinstance(deed, StopUnit):
            _unit(deed).check()
            if not deed.user and os.geteuid():
                log.warning("Stopping %s will fail unless polkit lets this user do it", deed.unit)
        elif deed.token_env and not os.environ.get(deed.token_env):
            raise ThermoledgerError(f"`token_env` names ${deed.token_env}, which is not set")
    except ThermoledgerError as error:
        raise ThermoledgerError(f"[guard]: on {deed.on}, cannot {name(deed)}: {error}") from None


def is_needed(deed: Deed) -> bool:
    """A unit that is not running is left alone, so that recovery does not start it."""
    return _unit(deed).is_running() if isinstance(deed, StopUnit) else True


def perform(
    deed: Deed,
    occasion: Occasion,
    abort: threading.Event,
    *,
    undo: bool = False,
    receipt: Path | None = None,
) -> None:
    """One attempt. Raises ThermoledgerError."""
    step = occasion.step
    if isinstance(deed, Command):
        # A sensor's name may hold a NUL, and the locale may lack a °. Neither may stop a command.
        reason = os.fsdecode(printable(step.reason).encode(errors="replace"))
        variables = {"THERMOLEDGER_RUNG": step.rung or "", "THERMOLEDGER_REASON": reason}
        words = _words(deed, undo)
        run_command(
            words, timeout_s=deed.timeout_s, abort=abort, variables=variables, receipt=receipt
        )
    elif isinstance(deed, StopUnit):
        (_unit(deed).start if undo else _unit(deed).stop)()
    elif isinstance(deed, Request):
        _send(deed, *_request_parts(deed, undo))
    else:
        notice = {
            "text": f"thermoledger on {occasion.host}, {step.rung}: {step.reason}",
            "host": occasion.host,
            "time_s": occasion.time_s,
            "rung": step.rung,
            "code": step.code,
            "reason": step.reason,
            "device_ids": step.device_ids,
            "numbers": step.numbers,
        }
        _send(deed, "POST", deed.url, notice)


def _words(command: Command, undo: bool) -> list[str]:
    return split_command(command.undo if undo and command.undo else command.run)


def _unit(deed: StopUnit) -> Unit:
    return Unit(deed.unit, user=deed.user, timeout_s=deed.timeout_s)


def _request_parts(request: Request, undo: bool) -> tuple[str, str, Body | None]:
    if not undo:
        return request.method, request.url, request.body
    return request.undo_method or request.method, request.undo_url or request.url, request.undo_body


def _send(deed: Request | Webhook, method: str, url: str, body: Body | None) -> None:
    from thermoledger.net import http
    from thermoledger.net.urls import redact

    headers = dict(deed.headers)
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
            access=http.Access(token=deed.token_env and os.environ.get(deed.token_env)),
            timeout_s=deed.timeout_s,
            max_bytes=MAX_ANSWER_BYTES,
        )
    except http.HttpError as error:
        raise ThermoledgerError(str(error).removeprefix(f"{redact(url)}: ")) from None
