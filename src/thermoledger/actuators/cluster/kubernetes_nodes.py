"""A taint, labels and a condition on Kubernetes nodes."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import msgspec

from thermoledger.actuators.cluster.node_marks import one_line
from thermoledger.control.cluster.marks import DEBT, Concern, Node
from thermoledger.net.http import HttpError
from thermoledger.net.kubernetes import KubernetesApi

TAINT = "thermoledger/avoid"
DEBT_LABEL = "thermoledger/debt-hours"
FINDING_LABEL = "thermoledger/finding"
CONDITION = "ThermalAttention"
ATTEMPTS = 5

_NODES = "/api/v1/nodes"
_NOT_FOUND, _CONFLICT = 404, 409


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    resource_version: str
    labels: dict[str, str] = {}


class _Spec(msgspec.Struct):
    taints: list[dict[str, Any]] = []


class _Status(msgspec.Struct):
    conditions: list[dict[str, Any]] = []
    addresses: list[dict[str, str]] = []


class _Node(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status

    @property
    def condition(self) -> dict[str, Any]:
        return next((each for each in self.status.conditions if each["type"] == CONDITION), {})


class KubernetesMarker:
    name = "kubernetes_taint"
    title = "Kubernetes taint"

    def __init__(self, api: KubernetesApi) -> None:
        self._api = api

    def survey(self) -> list[Node]:
        return [
            Node(name=node.metadata.name, aliases=_aliases(node), mark=_mark(node))
            for node in self._api.items(_NODES, _Node)
        ]

    def mark_for(self, concern: Concern) -> str:
        return _words(concern.code, _labels(concern), _reason(concern.code))

    def is_due(self, node: Node, now_s: float) -> bool:
        return False

    def put(self, name: str, concern: Concern, now_s: float) -> bool:
        taint = {"key": TAINT, "value": concern.code, "effect": "PreferNoSchedule"}
        before = self._change(name, [taint], _labels(concern))
        now = datetime.fromtimestamp(now_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        condition = {
            "status": "True",
            "reason": _reason(concern.code),
            "message": one_line(concern.reason),
            "lastHeartbeatTime": now,
            "lastTransitionTime": before.condition.get("lastTransitionTime") or now,
        }
        self._change_condition(name, condition)
        return True

    def lift(self, name: str) -> None:
        try:
            if self._change(name, [], dict.fromkeys((DEBT_LABEL, FINDING_LABEL))).condition:
                self._change_condition(name, {"$patch": "delete"})
        except HttpError as error:
            if error.status != _NOT_FOUND:
                raise

    def _change(self, name: str, own: list[dict[str, str]], labels: dict[str, str | None]) -> _Node:
        """The list of taints is replaced whole, so the patch names the version that it saw."""
        attempts = 0
        while True:
            node = self._api.get(_path(name), _Node)
            taints = [taint for taint in node.spec.taints if taint["key"] != TAINT] + own
            metadata = {"resourceVersion": node.metadata.resource_version, "labels": labels}
            try:
                self._api.patch(_path(name), {"metadata": metadata, "spec": {"taints": taints}})
                return node
            except HttpError as error:
                attempts += 1
                if error.status != _CONFLICT or attempts == ATTEMPTS:
                    raise

    def _change_condition(self, name: str, fields: dict[str, str]) -> None:
        changes = {"status": {"conditions": [{"type": CONDITION, **fields}]}}
        self._api.patch(f"{_path(name)}/status", changes)


def _path(name: str) -> str:
    return f"{_NODES}/{quote(name, safe='')}"


def _aliases(node: _Node) -> tuple[str, ...]:
    host = node.metadata.labels.get("kubernetes.io/hostname")
    return tuple(filter(None, [host, *(each.get("address") for each in node.status.addresses)]))


def _labels(concern: Concern) -> dict[str, str | None]:
    debt_minutes = concern.debt_minutes
    return {
        DEBT_LABEL: None if debt_minutes is None else str(int(debt_minutes // 60)),
        FINDING_LABEL: None if concern.code == DEBT else concern.code,
    }


def _reason(code: str) -> str:
    return code.title().replace("_", "")


def _mark(node: _Node) -> str | None:
    """Any part counts, so that a mark that a crash left half done is finished or lifted."""
    taint = next((each.get("value", "") for each in node.spec.taints if each["key"] == TAINT), None)
    labels = {key: node.metadata.labels.get(key) for key in (DEBT_LABEL, FINDING_LABEL)}
    return (
        _words(taint, labels, node.condition.get("reason", "") if node.condition else None) or None
    )


def _words(taint: str | None, labels: dict[str, str | None], condition: str | None) -> str:
    parts = {TAINT: taint, **labels, CONDITION: condition}
    return " ".join(f"{key}={value}" for key, value in parts.items() if value is not None)
