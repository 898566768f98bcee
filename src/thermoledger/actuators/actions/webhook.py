"""Posts a JSON notice on a rung."""

from thermoledger.actuators.actions.base import Attempt
from thermoledger.actuators.actions.http_base import HttpAction
from thermoledger.control.guard.ladder import Rung
from thermoledger.net.urls import redact


class Webhook(HttpAction, frozen=True, kw_only=True, tag="webhook"):
    is_notice = True

    on: Rung | None = None  # None is every rung

    def describe(self, *, undo: bool = False) -> str:
        return f"notify {redact(self.url).split('/')[2]}"  # The path is often the secret.

    def apply(self, attempt: Attempt) -> None:
        step, host = attempt.trigger.step, attempt.trigger.host
        notice = {
            "text": f"thermoledger on {host}, {step.rung}: {step.reason}",
            "host": host,
            "time_s": attempt.trigger.time_s,
            "rung": step.rung,
            "code": step.code,
            "reason": step.reason,
            "device_ids": step.device_ids,
            "numbers": step.numbers,
        }
        self._send("POST", self.url, notice)
