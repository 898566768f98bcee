"""Which alarms stand, so that each is told once and is followed by one all-clear."""

from collections.abc import Iterable

from thermoledger.control.notices.outbox import Level, Notice


class Alarms:
    """Each call returns the notices that it gives rise to."""

    def __init__(self, titles: dict[str, str]) -> None:
        self.titles = titles  # of the open alarms, by key

    def open(self, now_s: float, key: str, level: Level, title: str, text: str) -> list[Notice]:
        if key in self.titles:
            return []
        self.titles[key] = title
        return [Notice(now_s, level, title, text, key)]

    def clear(self, now_s: float, keys: Iterable[str], title: str, text: str) -> list[Notice]:
        """One all-clear for these, if any of them is open."""
        return [Notice(now_s, "clear", title, text)] if self.drop(keys) else []

    def drop(self, keys: Iterable[str]) -> bool:
        """Closes them without a notice."""
        return bool([self.titles.pop(key) for key in list(keys) if key in self.titles])

    def starting(self, prefix: str) -> list[str]:
        return [key for key in self.titles if key.startswith(prefix)]
