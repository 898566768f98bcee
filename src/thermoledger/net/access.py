"""Credentials for a server, and how to check its certificate."""

import base64
import functools
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from thermoledger.model.errors import ThermoledgerError


@dataclass(frozen=True, slots=True)
class Access:
    token: str | None = field(default=None, repr=False)
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    verify: bool = True
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    context: ssl.SSLContext | None = None  # if given, `ca_file` and `verify` are not used

    def request_headers(self, url: str) -> dict[str, str]:
        """Credentials in the URL win over configured ones."""
        headers = dict(self.headers)
        if "@" in url and (parts := urlsplit(url)).username:
            login = unquote(parts.username), unquote(parts.password or "") or self.password
            headers["Authorization"] = _basic(*login)
        elif self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        elif self.username:
            headers["Authorization"] = _basic(self.username, self.password)
        return headers

    def tls_context(self) -> ssl.SSLContext:
        return self.context or _tls_context(self.ca_file, self.verify)


ANONYMOUS = Access()


def _basic(username: str, password: str | None) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password or ''}".encode()).decode()


@functools.cache
def _tls_context(ca_file: str | None, verify: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "not a PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ThermoledgerError(f"{ca_file}: {cause}") from None
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
