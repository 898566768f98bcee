"""Where a process listens, and the rule that any address beyond loopback needs a token."""

import hmac
import ipaddress
import os
from dataclasses import dataclass

from thermoledger.model.errors import ThermoledgerError

TOKEN_VARIABLE = "THERMOLEDGER_TOKEN"
READ_TOKEN_VARIABLE = "THERMOLEDGER_READ_TOKEN"


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def parse_listen(text: str, *, has_token: bool) -> Address:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) <= 65535):
        raise ThermoledgerError(f"--listen {text!r} is not HOST:PORT, such as 127.0.0.1:9470")
    address = Address(host.strip("[]") or "127.0.0.1", int(port))
    if not has_token and not is_loopback(address.host):
        raise ThermoledgerError(
            f"listening on {address} is beyond loopback, so it needs a token: set {TOKEN_VARIABLE}"
        )
    return address


def write_token() -> str | None:
    """Tokens come from the environment, since any user can see a command line."""
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def read_token() -> str | None:
    return os.environ.get(READ_TOKEN_VARIABLE, "").strip() or None


def any_token() -> str | None:
    """The token to send when reading: the weaker one, if both are set."""
    return read_token() or write_token()


def has_bearer_token(authorization: str | None, token: str | None) -> bool:
    """Whether an Authorization header carries this token."""
    scheme, _, given = (authorization or "").partition(" ")
    if not token or scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(given.strip().encode(), token.encode())


def listen_error(address: Address, error: OSError) -> ThermoledgerError:
    return ThermoledgerError(f"cannot listen on {address}: {error.strerror}")
