"""What the sources that call a server share: credentials, and the meaning of a failure."""

import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.access import ANONYMOUS
from thermoledger.net.http import Access, HttpError, request
from thermoledger.net.listen import is_loopback
from thermoledger.net.urls import checked_url, redact, without_login
from thermoledger.sources.base import SourceError
from thermoledger.sources.settings import SourcesSettings

if TYPE_CHECKING:  # The guard reads remote sources too, and has no event loop.
    from thermoledger.net.fetch import Fetcher

MAX_SECRET_BYTES = 16 << 10


class Remote:
    """One server, and the settings that apply to it."""

    def __init__(self, url: str, settings: SourcesSettings) -> None:
        hostname = checked_url(url).hostname or ""
        self.url = url
        self.shown_url = redact(url)
        self.timeout_s = settings.timeout_s
        covering = [endpoint for endpoint in settings.endpoints if _covers(endpoint.url, url)]
        self._endpoint = max(covering, key=lambda endpoint: len(endpoint.url), default=None)
        self.configured_host = self._endpoint.host if self._endpoint else None
        self.address_host = settings.local_host() if is_loopback(hostname) else hostname
        # A missing secret or certificate is a mistake in the settings, so it is refused at once.
        access = self.access()
        if urlsplit(url).scheme == "https":
            access.tls_context()

    def get(self) -> bytes:
        """Returns the body at `url`, or raises SourceError."""
        try:
            return request(self.url, access=self.access(), timeout_s=self.timeout_s)
        except HttpError as error:
            raise source_error(error) from None

    async def fetch(self, fetcher: "Fetcher") -> bytes:
        """The same as `get`, on an event loop."""
        try:
            return await fetcher.get(self.url, access=self.access(), timeout_s=self.timeout_s)
        except HttpError as error:
            raise source_error(error) from None

    def access(self) -> Access:
        """Reads the secret afresh, since tokens are rotated under running processes."""
        endpoint = self._endpoint
        if endpoint is None:
            return ANONYMOUS
        return Access(
            token=_secret(endpoint.token_file, endpoint.token_env),
            username=endpoint.username,
            password=_secret(endpoint.password_file, endpoint.password_env),
            ca_file=endpoint.ca_file and os.path.expanduser(endpoint.ca_file),
            verify=endpoint.verify_tls,
            headers=endpoint.headers,
        )


def source_error(error: HttpError) -> SourceError:
    reason = str(error)
    if error.status in (401, 403):
        return SourceError("forbidden", reason, "Give its credentials in [[sources.endpoints]]")
    if error.kind == "tls":
        return SourceError("failed", reason, "Set its ca_file in [[sources.endpoints]]")
    if error.kind == "timeout":
        return SourceError("hung", reason, "Check the server, or raise [sources] timeout_s")
    if error.kind == "unreachable" or error.status == 404:
        return SourceError("absent", reason, "Check the URL, and that the server is running")
    return SourceError("failed", reason)


def _covers(pattern: str, url: str) -> bool:
    """Compares part by part: as a plain prefix, https://bmc1 would cover https://bmc1.example."""
    wanted, given = urlsplit(pattern), urlsplit(without_login(url))
    address = wanted.netloc.lower().replace("[", "[[]")
    without_port = given.netloc.rpartition(":")[0] if given.port else given.netloc
    with_port = f"{without_port}:{given.port or (443 if given.scheme == 'https' else 80)}"
    return (
        wanted.scheme == given.scheme
        and any(fnmatchcase(netloc.lower(), address) for netloc in (with_port, without_port))
        and (given.path + "/").startswith(wanted.path.rstrip("/") + "/")
    )


def _secret(file: str | None, variable: str | None) -> str | None:
    if file:
        try:
            with Path(file).expanduser().open(encoding="utf-8-sig", errors="replace") as stream:
                secret = stream.read(MAX_SECRET_BYTES).strip("\r\n")
        except OSError as error:
            raise ThermoledgerError(f"[sources]: {file}: {error.strerror}") from None
    elif variable:
        secret = os.environ.get(variable, "").strip("\r\n")
    else:
        return None
    if not secret or not secret.isprintable():
        raise ThermoledgerError(f"[sources]: {file or f'${variable}'} must hold a one-line secret")
    return secret
