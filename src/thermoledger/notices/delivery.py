"""Checks addresses and sends one message, each in a short-lived process."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence

from thermoledger.control.notices.outbox import Message
from thermoledger.model.errors import ThermoledgerError

TIMEOUT_S = 60.0


def address_name(url: str) -> str:
    """Any part of a notice address but its scheme may be the secret."""
    scheme = re.match(r"[A-Za-z0-9]{1,20}://", url)
    return f"{scheme[0]}…" if scheme else "an address without a scheme"


def check_addresses(urls: Sequence[str]) -> None:
    """Sends nothing."""
    if urls:
        _run(urls, None)


def send(url: str, message: Message) -> None:
    _run([url], message)


def _run(urls: Sequence[str], message: Message | None) -> None:
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "thermoledger.notices.apprise_child"],
            input=json.dumps({"urls": urls, "message": message}),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_S,
            start_new_session=True,  # Ctrl-C must not end the last notice.
        )
    except subprocess.TimeoutExpired:
        place, cause = 0, f"no answer within {TIMEOUT_S:g} s"
    except OSError as error:
        place, cause = 0, f"no process can be started: {error.strerror}"
    else:
        if done.returncode == 0:
            return
        said = re.search(r"^(\d+) (.+)\n\Z", done.stdout, re.MULTILINE)
        place, cause = (int(said[1]), said[2]) if said else (0, "Apprise failed")
    raise ThermoledgerError(f"notices to {address_name(urls[place])}: {cause}")
