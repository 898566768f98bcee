"""What the reconciler needs of a gateway."""

from collections.abc import Collection, Mapping
from typing import Protocol, TypeVar

import msgspec

from thermoledger.control.cluster.workers import Hold, Worker
from thermoledger.net import http
from thermoledger.sources.remote import Remote
from thermoledger.sources.settings import SourcesSettings

T = TypeVar("T")


class Gateway(Protocol):
    """Each call raises ThermoledgerError if it fails. `put` and `lift` may be repeated."""

    name: str  # of its mark, in events' codes
    title: str  # of its mark, as a sentence begins
    removes: bool
    problems: dict[str, str]  # why each worker was missing from the last survey

    def survey(self, urls: Collection[str], holds: Mapping[str, Hold]) -> list[Worker]:
        """These workers and those that are held, as far as they can be seen, and any others."""

    def put(self, hold: Hold) -> bool:
        """Returns True if the mark is in place, and False if only a later survey can tell."""

    def lift(self, hold: Hold) -> bool:
        """Returns True if the mark is gone, and False if only a later survey can tell."""


def call(url: str, logins: SourcesSettings, method: str = "GET", body: object = None) -> bytes:
    remote = Remote(url, logins)
    return http.request(
        url,
        method=method,
        body=None if body is None else msgspec.json.encode(body),
        headers=None if body is None else {"Content-Type": "application/json"},
        access=remote.access(),
        timeout_s=remote.timeout_s,
    )


def get(url: str, logins: SourcesSettings, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(call(url, logins), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise http.HttpError("malformed", url, f"the answer is not a gateway's ({error})") from None
