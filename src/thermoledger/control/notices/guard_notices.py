"""Turns a guard's events into notices."""

from thermoledger.control.guard.ladder import STILL_CRITICAL, Step
from thermoledger.control.notices.alarms import Alarms
from thermoledger.control.notices.outbox import Level, Notice

# By event: the kind of alarm that it opens, its level, and what the title says of the host.
_ALARMS: dict[str, tuple[str, Level, str]] = {
    "warning": ("episode warning", "warning", "is getting hot"),
    "critical": ("episode critical", "critical", "is too hot"),
    STILL_CRITICAL: ("episode still critical", "critical", "is still too hot"),
    "peer_critical": ("episode peer", "critical", "stops for a hot peer"),
    "blind": ("episode blind", "critical", "cannot read its temperature"),
    "action_failed": ("failed", "warning", "has an action that failed"),
    "action_owed": ("owed", "critical", "has not been put back to work"),
    "peer_lost": ("peer", "warning", "has lost a peer"),
    "unguarded": ("unguarded", "critical", "is no longer guarded"),
    "reload_refused": ("reload", "warning", "refused its new settings"),
}
# By event: the kinds of alarm that it closes for its subject, and the all-clear's title.
_ALL_CLEARS = {
    "action_paid": (("owed", "failed"), "is back at work"),
    "action_works": (("failed",), "can act again"),
    "action_done": (("failed",), "can act again"),
    "action_undone": (("failed",), "can act again"),
    "sight_restored": (("episode blind",), "reads its temperature again"),
    "peer_back": (("peer",), "has its peer back"),
    "reloaded": (("reload",), "took its new settings"),
}
# Told as they happen, with no all-clear.
_NEWS: dict[str, tuple[Level, str]] = {
    "unclean_shutdown": ("critical", "had an unclean shutdown"),
    "engine_stopped": ("info", "stopped its engine"),
    "engine_started": ("info", "started its engine"),
    "engine_gone": ("warning", "has lost its engine"),
}


class GuardNotices:
    def __init__(self, host: str, alarms: Alarms) -> None:
        self._host = host
        self._alarms = alarms
        # An earlier run's alarms. Those that this run does not raise again are over.
        self._inherited = set(alarms.titles)
        self._has_named_lever = False

    @property
    def has_inherited(self) -> bool:
        return bool(self._inherited)

    def of_step(self, now_s: float, step: Step) -> list[Notice]:
        alarms, code = self._alarms, step.code
        if code in _ALARMS:
            kind, level, words = _ALARMS[code]
            self._inherited.discard(key := _key(kind, step))
            return alarms.open(now_s, key, level, self._title(words), step.reason)
        if code in _ALL_CLEARS:
            kinds, words = _ALL_CLEARS[code]
            keys = [_key(kind, step) for kind in kinds]
            return alarms.clear(now_s, keys, self._title(words), step.reason)
        if code == "recovery":
            # The reason names what failed. What is still wrong will fail, and be told, again.
            alarms.drop(alarms.starting("failed"))
            title = self._title("is back to normal")
            return alarms.clear(now_s, alarms.starting("episode"), title, step.reason)
        if code == "wrong_lever" and not self._has_named_lever:
            self._has_named_lever = True
            return [Notice(now_s, "warning", self._title("is not heated by its GPU"), step.reason)]
        if code in _NEWS:
            level, words = _NEWS[code]
            if code.startswith("engine"):
                alarms.drop([_key("failed", step)])
            return [Notice(now_s, level, self._title(words), step.reason)]
        return []

    def of_start(self, now_s: float) -> list[Notice]:
        keys = self._alarms.starting("unguarded")
        return self._alarms.clear(now_s, keys, self._title("is guarded again"), "The guard runs.")

    def of_calm(self, now_s: float) -> list[Notice]:
        """Call it once this run has been normal for long enough to have found any old trouble."""
        keys, self._inherited = self._inherited, set()
        text = "The guard has restarted, and finds nothing wrong."
        return self._alarms.clear(now_s, keys, self._title("is back to normal"), text)

    def _title(self, words: str) -> str:
        return f"{self._host} {words}"


def _key(kind: str, step: Step) -> str:
    return f"{kind}: {step.subject or ''}"
