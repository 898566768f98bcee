"""Makes text from outside safe to print."""

import re

# Controls, changes of direction, and the stand-ins for bytes of a file name that is not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub("?", text)
