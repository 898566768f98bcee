"""Groups notices into messages, and paces and retries them. Times are Unix seconds."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import msgspec

from thermoledger.model.words import duration

Level = Literal["info", "clear", "warning", "critical"]
_LEVELS: tuple[Level, ...] = ("info", "clear", "warning", "critical")

GROUP_S = 2.0
# A burst of messages, and after it one in each period. Critical ones have a second burst.
BURST = 6
PERIOD_S = 300.0
FIRST_RETRY_S = 2.0
LONGEST_RETRY_S = 300.0
MAX_WAITING = 200
MAX_AGE_S = 86_400.0
# Discord takes the shortest messages: 2,000 characters.
MAX_LINES, MAX_CHARACTERS = 12, 1700
LATE_S = 60.0


class Notice(msgspec.Struct, frozen=True):
    time_s: float
    level: Level
    title: str
    text: str
    alarm: str | None = None  # the key of the alarm that it raises


class Message(NamedTuple):
    level: Level
    title: str
    body: str


class Outbox(msgspec.Struct):
    """What waits for one address. It is stored, so a restart loses nothing and resets no limit."""

    waiting: list[Notice] = []
    dropped: int = 0
    allowance: float = BURST  # messages that may be sent, as of `counted_s`
    counted_s: float = 0.0
    failures: int = 0
    retry_at_s: float = 0.0

    def add(self, notice: Notice) -> None:
        self.waiting.append(notice)
        if len(self.waiting) > MAX_WAITING:
            self.waiting.remove(min(self.waiting, key=_importance))
            self.dropped += 1

    def wait_s(self, now_s: float) -> float | None:
        """The time until the next message is due, or None if nothing waits."""
        if not self.waiting:
            return None
        is_critical = any(notice.level == "critical" for notice in self.waiting)
        lacking = 1 - (BURST if is_critical else 0) - self._allowance(now_s)
        grouping_s = self.waiting[0].time_s + GROUP_S - now_s
        retry_s = self.retry_at_s - now_s
        # A wait that is longer than it can be means that the clock has stepped back.
        return max(
            grouping_s if grouping_s <= GROUP_S + 1 else 0.0,
            retry_s if retry_s <= LONGEST_RETRY_S + 1 else 0.0,
            lacking * PERIOD_S,
            0.0,
        )

    def sent(self, notices: Sequence[Notice], now_s: float) -> None:
        self.waiting = [notice for notice in self.waiting if notice not in notices]
        self.allowance, self.counted_s = self._allowance(now_s) - 1, now_s
        self.dropped, self.failures, self.retry_at_s = 0, 0, 0.0

    def failed(self, now_s: float) -> None:
        self.retry_at_s = now_s + min(FIRST_RETRY_S * 2 ** min(self.failures, 16), LONGEST_RETRY_S)
        self.failures += 1
        self.waiting = [notice for notice in self.waiting if now_s - notice.time_s < MAX_AGE_S]

    def _allowance(self, now_s: float) -> float:
        return min(BURST, self.allowance + abs(now_s - self.counted_s) / PERIOD_S)


def message_of(
    notices: Sequence[Notice], open_alarms: Collection[str], now_s: float, dropped: int = 0
) -> Message:
    """The title is that of the worst thing that still stands. `clear` means that nothing does."""
    standing = [each for each in notices if each.alarm is None or each.alarm in open_alarms]
    lead = max(standing or notices, key=_importance)
    level = lead.level if standing else "clear"
    if level in ("info", "clear"):
        level = "info" if open_alarms else "clear"
    peers = sum(notice.level == lead.level and notice.title != lead.title for notice in standing)
    title = f"{lead.title} (and {peers} more)" if peers else lead.title
    shown: list[Notice] = []
    characters = 0
    for notice in sorted(notices, key=lambda each: (each is lead, _importance(each)), reverse=True):
        characters += len(notice.text) + len("23 h ago: ")
        if shown and (len(shown) == MAX_LINES or characters > MAX_CHARACTERS):
            break
        shown.append(notice)
    lines = [_line(notice, now_s) for notice in notices if notice in shown]
    if unshown := len(notices) - len(shown) + dropped:
        lines.append(f"And {unshown} more.")
    return Message(level, title, "\n".join(lines))


def _importance(notice: Notice) -> tuple[int, float]:
    return _LEVELS.index(notice.level), notice.time_s


def _line(notice: Notice, now_s: float) -> str:
    age_s, text = now_s - notice.time_s, notice.text[:MAX_CHARACTERS]
    return f"{duration(age_s)} ago: {text}" if age_s >= LATE_S else text
