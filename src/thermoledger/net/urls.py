"""Checks URLs, and removes their secrets for display."""

import re
from urllib.parse import SplitResult, urlsplit

from thermoledger.model.errors import ThermoledgerError


def redact(url: str) -> str:
    """The URL without its login and query, either of which may hold a secret."""
    # A password may hold an unescaped / ? or #, so this cuts at the last @ without parsing.
    scheme = re.match(r"(?:[A-Za-z]+:)*//", url)
    start = scheme.end() if scheme else 0
    return url[:start] + re.split("[?#]", url[start:].rpartition("@")[2])[0]


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def checked_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ThermoledgerError(
            f"{redact(url)!r} is not a URL such as http://HOST:PORT/PATH "
            "(special characters in a password need %-escapes)"
        )
    return parts
