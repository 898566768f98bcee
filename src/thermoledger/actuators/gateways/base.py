"""What the reconciler needs of a gateway."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

import msgspec

from thermoledger.control.cluster.workers import Hold, Worker
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net import http

T = TypeVar("T")


class Untouched(ThermoledgerError):
    """A `put` failed, and has certainly changed nothing."""


class Gateway(Protocol):
    """Each call raises ThermoledgerError if it fails. `put` and `lift` may be repeated."""

    name: ClassVar[str]  # of its mark, in events' codes
    title: ClassVar[str]  # as its makers write it
    removes: ClassVar[bool]
    problems: dict[str, str]  # why each worker was missing from the last survey

    def survey(self, urls: Collection[str], holds: Mapping[str, Hold]) -> list[Worker]:
        """These workers and those that are held, as far as they can be seen, and any others."""

    def put(self, hold: Hold) -> bool:
        """Returns True if the mark is in place, and False if only a later survey can tell."""

    def lift(self, hold: Hold) -> bool:
        """Returns True if the mark is gone, and False if only a later survey can tell."""


@dataclass(frozen=True)
class Client:
    access_to: Callable[[str], http.Access]  # by URL
    timeout_s: float

    def call(self, url: str, method: str = "GET", body: object = None) -> bytes:
        return http.request(
            url,
            method=method,
            body=None if body is None else msgspec.json.encode(body),
            headers=None if body is None else {"Content-Type": "application/json"},
            access=self.access_to(url),
            timeout_s=self.timeout_s,
        )

    def get(self, url: str, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.call(url), type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            cause = f"the answer is not a gateway's ({error})"
            raise http.HttpError("malformed", url, cause) from None
