"""Taints on NVIDIA Dynamo's workers, set through each worker's system port.

The call replaces all of a worker's taints but Dynamo's own, so it must repeat the operator's.
Only a worker that uses Kubernetes for discovery shows them. For any other, the settings must.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import msgspec

from thermoledger.actuators.gateways.base import Client
from thermoledger.control.cluster.workers import HOT, WARM, Hold, Worker
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.http import HttpError

PREFIX = "thermoledger/"
RESERVED_PREFIX = "dynamo.topology/"
SURVEYS_AT_ONCE = 16


class _Config(msgspec.Struct):
    taints: list[str] | None = None


class _Card(msgspec.Struct):
    runtime_config: _Config = msgspec.field(default_factory=_Config)


class _Model(msgspec.Struct):
    namespace: str
    component: str
    card_json: _Card
    model_suffix: str | None = None  # a LoRA adapter's name


class _Metadata(msgspec.Struct):
    model_cards: dict[str, _Model] | None


class Dynamo:
    name: ClassVar = "dynamo_taint"
    title: ClassVar = "Dynamo"
    removes: ClassVar = False

    def __init__(self, keep_taints: Mapping[str, Sequence[str]] | None, client: Client) -> None:
        self.problems: dict[str, str] = {}
        self._keep_taints = keep_taints
        self._client = client

    def survey(self, urls: Collection[str], holds: Mapping[str, Hold]) -> list[Worker]:
        with ThreadPoolExecutor(SURVEYS_AT_ONCE) as pool:
            looks = {url: pool.submit(self._look, url, holds.get(url)) for url in {*urls, *holds}}
        found, self.problems = [], {}
        for url, look in sorted(looks.items()):
            try:
                found.append(look.result())
            except ThermoledgerError as error:
                self.problems[url] = str(error)
        return found

    def put(self, hold: Hold) -> bool:
        self._replace(hold, [PREFIX + hold.mark])
        return True

    def lift(self, hold: Hold) -> bool:
        self._replace(hold, [])
        return True

    def _replace(self, hold: Hold, own: list[str]) -> None:
        # The survey may be seconds old, and a taint that was added since must survive too.
        others = json.loads(self._look(hold.worker_url, hold).registration)
        url = f"{hold.worker_url}/engine/update/model_taints"
        self._client.call(url, "POST", {"taints": others + own})

    def _look(self, url: str, hold: Hold | None) -> Worker:
        try:
            models = self._client.get(f"{url}/metadata", _Metadata).model_cards or {}
        except HttpError as error:
            if error.status != 404:
                raise
            return self._assumed(url, hold)
        base = next((model for model in models.values() if not model.model_suffix), None)
        if base is None:
            raise ThermoledgerError(f"{url}: it has registered no model yet")
        taints = base.card_json.runtime_config.taints or []
        return Worker(
            url=url,
            pool=f"{base.namespace}.{base.component}",
            mark=next((mark for mark in (HOT, WARM) if PREFIX + mark in taints), None),
            registration=_operator_taints(taints),
        )

    def _assumed(self, url: str, hold: Hold | None) -> Worker:
        if self._keep_taints is not None:
            others = _operator_taints(self._keep_taints.get(url, ()))
        elif hold:
            others = hold.registration
        else:
            return Worker(url=url, obstacle="It does not show its taints, so set `keep_taints`")
        mark = hold.mark if hold and hold.state != "putting" else None
        return Worker(url=url, mark=mark, is_mark_assumed=True, registration=others)


def _operator_taints(taints: Iterable[str]) -> str:
    return json.dumps(sorted(t for t in taints if not t.startswith((PREFIX, RESERVED_PREFIX))))
