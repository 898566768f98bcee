"""The [serve] section."""

from thermoledger.model.settings import Section
from thermoledger.notices.settings import HEARTBEAT_S, Addresses, HeartbeatPeriod, check_heartbeat

MIN_INTERVAL_S = 0.01
MAX_INTERVAL_S = 3600


class ServeSettings(Section, frozen=True):
    listen: str = "127.0.0.1:9470"
    sources: list[str] | None = None
    guards: tuple[str, ...] = ()
    interval_s: float = 5.0
    local_interval_s: float = 0.1
    tls_cert: str | None = None
    tls_key: str | None = None
    notify: Addresses = ()
    heartbeat: str | None = None
    heartbeat_s: HeartbeatPeriod = HEARTBEAT_S
    silent_after_s: float = 60.0

    def __post_init__(self) -> None:
        for key in ("interval_s", "local_interval_s", "silent_after_s"):
            if not MIN_INTERVAL_S <= getattr(self, key) <= MAX_INTERVAL_S:
                raise ValueError(f"`{key}` must be from {MIN_INTERVAL_S} to {MAX_INTERVAL_S}")
        check_heartbeat(self.heartbeat)
        if self.tls_key and not self.tls_cert:
            raise ValueError("`tls_key` needs `tls_cert`")
