"""A request head that the parser has accepted, so that its repeats need no parsing.

On one connection a client nearly always sends the same head, but for the digits of its length.
"""

import re
from dataclasses import dataclass

_LENGTH = re.compile(rb"\r\ncontent-length: (\d{1,10})\r\n", re.IGNORECASE)
_MAX_DIGITS = 10


@dataclass(frozen=True, slots=True)
class KnownHead:
    before_length: bytes
    after_length: bytes

    def match(self, data: bytes) -> tuple[int, int] | None:
        """Where the body starts and how long it is, if `data` begins with this head."""
        if not data.startswith(self.before_length):
            return None
        start, after = len(self.before_length), self.after_length
        end = data.find(after, start, start + _MAX_DIGITS + len(after))
        if end < 0 or not (digits := data[start:end]).isdigit():
            return None
        return end + len(after), int(digits)


def known_head(accepted: bytes) -> KnownHead | None:
    """`accepted` begins with a request that the parser took; None if its head is not all there."""
    end = accepted.find(b"\r\n\r\n") + 4
    found = _LENGTH.search(accepted, 0, end)
    return found and KnownHead(accepted[: found.start(1)], accepted[found.end(1) : end])
