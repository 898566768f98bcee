"""The keys about notices that `[guard]` and `[serve]` share."""

from typing import Annotated

import msgspec

from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.urls import checked_url

Addresses = Annotated[tuple[str, ...], msgspec.Meta(max_length=16)]
HeartbeatPeriod = Annotated[float, msgspec.Meta(ge=0.1, le=86_400)]
HEARTBEAT_S = 60.0


def check_heartbeat(url: str | None) -> None:
    try:
        if url is not None:
            checked_url(url)
    except ThermoledgerError:
        raise ValueError("`heartbeat` must be a URL such as https://HOST/PATH") from None
