"""Another host's hottest sensor, from its guard. The engine never waits on the network."""

import threading
import time
import weakref

from thermoledger.gate.background import repeat_while_alive
from thermoledger.gate.errors import HeatConfigError, PartlyRead
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net import http
from thermoledger.net.guard_status import MAX_ANSWER_BYTES, NotAGuardStatus, read_status, status_url
from thermoledger.net.listen import READ_TOKEN_VARIABLE, any_token
from thermoledger.net.urls import checked_url, redact, without_login

REFRESH_S = 0.25
TIMEOUT_S = 2.0
TOKEN_REFUSALS = (401, 403)
NOT_FOUND = 404


class GuardReader:
    def __init__(self, url: str) -> None:
        """Refuses a guard that will never be read. One that is not up yet is tried again."""
        try:
            checked_url(url)
        except ThermoledgerError:
            raise HeatConfigError(
                "a guard's address must look like guard:http://HOST:9471"
            ) from None
        self._url = status_url(without_login(url))
        self.name = f"the guard at {redact(self._url).partition('//')[2]}"
        self._thread: threading.Thread | None = None
        self._problem = "its readings are stale"
        # Hottest °C, whether some sensor is missing, and until when both hold: replaced whole.
        self._latest: tuple[float | None, bool, float] = (None, False, -float("inf"))
        if not self.refresh():
            raise HeatConfigError(f"the heat gate cannot use {self.name}: {self._problem}")

    def __call__(self) -> float:
        # Engines fork their workers, and a thread does not survive a fork.
        if not (self._thread and self._thread.is_alive()):
            arguments = (weakref.ref(self), GuardReader.refresh, REFRESH_S)
            self._thread = threading.Thread(target=repeat_while_alive, args=arguments, daemon=True)
            self._thread.start()
        hottest_c, blind, fresh_until_s = self._latest
        if time.monotonic() > fresh_until_s:
            raise PartlyRead(self._problem, None)
        if blind or hottest_c is None:
            raise PartlyRead("it has lost a sensor", hottest_c)
        return hottest_c

    def refresh(self) -> bool:
        """Returns False if the answer shows a wrong setting, which waiting does not mend."""
        access = http.Access(token=any_token())
        try:
            status = read_status(
                http.request(
                    self._url, access=access, timeout_s=TIMEOUT_S, max_bytes=MAX_ANSWER_BYTES
                )
            )
        except http.HttpError as error:
            mistake = _mistake(error, access)
            self._problem = mistake or error.cause
            return not mistake
        except NotAGuardStatus as error:
            self._problem = f"it is not a guard: {error}"
            return False
        if status.fresh_for_s >= 0:
            fresh_until_s = time.monotonic() + status.fresh_for_s + 2 * REFRESH_S
            self._latest = (status.hottest_c, status.state == "blind", fresh_until_s)
        self._problem = "its readings are stale"
        return True


def _mistake(error: http.HttpError, access: http.Access) -> str:
    """The wrong setting that the error shows, or "" if the guard may only be away."""
    if error.status in TOKEN_REFUSALS:
        refusal = "it refuses the token" if access.token else "it needs a token"
        return f"{refusal}; start the engine with the guard's token in {READ_TOKEN_VARIABLE}"
    if error.status == NOT_FOUND:
        return f"it is not a guard: it {error.cause}"
    # A port forwarder with nothing behind it yet ends the handshake with an EOF.
    return error.cause if error.kind == "tls" and "EOF" not in error.cause else ""
