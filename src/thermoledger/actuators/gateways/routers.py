"""Removing a worker from SMG or vllm-router, and adding it again as it was registered.

Both list a data-parallel worker once for each rank, as URL@RANK, and add it by its plain URL.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec

from thermoledger.actuators.gateways.base import Client, Untouched
from thermoledger.control.cluster.workers import REMOVED, Hold, Worker
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.http import HttpError

# The rest of a worker's listing is its registration, whatever a release adds to that.
_NOT_REGISTERED = (
    *("id", "is_healthy", "status", "load", "job_status"),
    *("dp_base_url", "dp_rank", "dp_size", "api_key"),
)


# After another status, or none, the gateway may have acted all the same.
_REFUSALS = (*range(400, 500), 501)


class _Rank(msgspec.Struct):
    url: str
    is_healthy: bool
    id: str = ""
    model_id: str | None = None
    worker_type: str = "regular"
    status: str | None = None


class _Listing(msgspec.Struct):
    workers: list[dict[str, Any]]


class _Router:
    removes: ClassVar = True

    def __init__(self, url: str, client: Client) -> None:
        self.problems: dict[str, str] = {}
        self._workers_url = f"{url}/workers"
        self._client = client

    def survey(self, urls: Collection[str], holds: Mapping[str, Hold]) -> list[Worker]:
        found = {
            url: Worker(url=url, pool=hold.pool, mark=REMOVED, registration=hold.registration)
            for url, hold in holds.items()
        }
        for url, ranks in self._listed().items():
            first, fields = ranks[0]
            if url not in holds or first.status != "draining":
                registered = {k: v for k, v in fields.items() if k not in _NOT_REGISTERED}
                found[url] = Worker(
                    url=url,
                    pool=f"{first.model_id} {first.worker_type}",
                    is_healthy=all(rank.is_healthy for rank, _ in ranks),
                    registration=json.dumps(registered | {"url": _plain(first.url)}),
                    obstacle=self._obstacle(first),
                )
        return list(found.values())

    def _obstacle(self, rank: _Rank) -> str | None:
        return "Somebody else is removing it" if rank.status == "draining" else None

    def _listed(self) -> dict[str, list[tuple[_Rank, dict[str, Any]]]]:
        found: dict[str, list[tuple[_Rank, dict[str, Any]]]] = {}
        for fields in self._client.get(self._workers_url, _Listing).workers:
            try:
                rank = msgspec.convert(fields, _Rank)
            except msgspec.ValidationError as error:
                raise HttpError("malformed", self._workers_url, f"a worker: {error}") from None
            found.setdefault(_plain(rank.url).rstrip("/"), []).append((rank, fields))
        return found

    def _remove(self, names: Iterable[str]) -> None:
        for done, name in enumerate(names):
            try:
                self._client.call(f"{self._workers_url}/{quote(name, safe='')}", "DELETE")
            except HttpError as error:
                is_refusal = not error.connected or error.status in _REFUSALS
                raise Untouched(str(error)) if is_refusal and not done else error from None

    def _add(self, url: str, registration: dict[str, Any]) -> None:
        try:
            self._client.call(self._workers_url, "POST", registration)
        except HttpError:
            if url not in self._listed():  # else it is still draining, or is back already
                raise


class Smg(_Router):
    """It answers 202, and acts later."""

    name: ClassVar = "smg_removal"
    title: ClassVar = "SMG"

    def put(self, hold: Hold) -> bool:
        try:
            _secrets(hold)  # a worker that could not be added again is not removed
            ranks = self._listed().get(hold.worker_url, ())
        except ThermoledgerError as error:
            raise Untouched(str(error)) from None
        self._remove(rank.id for rank, _ in ranks)
        return False

    def lift(self, hold: Hold) -> bool:
        self._add(hold.worker_url, json.loads(hold.registration) | _secrets(hold))
        return False


class VllmRouter(_Router):
    name: ClassVar = "vllm_router_removal"
    title: ClassVar = "vllm-router"

    def put(self, hold: Hold) -> bool:
        self._remove([json.loads(hold.registration)["url"]])
        return False

    def lift(self, hold: Hold) -> bool:
        registration = json.loads(hold.registration)
        self._add(hold.worker_url, registration | {"labels": registration.get("metadata", {})})
        return False

    def _obstacle(self, rank: _Rank) -> str | None:
        is_regular = rank.worker_type == "regular"
        return None if is_regular else "A prefill or decode worker could not be added again"


def _plain(url: str) -> str:
    return re.sub(r"@\d+\Z", "", url)


def _secrets(hold: Hold) -> dict[str, str]:
    """SMG never lists a worker's key, and the journal must not hold it."""
    return {"api_key": worker_key(hold.api_key_env)} if hold.api_key_env else {}


def worker_key(variable: str) -> str:
    if key := os.environ.get(variable, "").strip():
        return key
    raise ThermoledgerError(f"[[gateways.smg]]: `api_key_env` names {variable}, which is not set")
