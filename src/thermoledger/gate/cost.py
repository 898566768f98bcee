"""The ledger's heat cost for this engine's GPUs, fetched in the background for gateways to read."""

import logging
import math
import threading
import time
import weakref
from typing import NamedTuple

from thermoledger.gate.background import repeat_while_alive
from thermoledger.gate.own_gpus import own_gpu_names
from thermoledger.gate.settings import PREFIX, ledger_url
from thermoledger.net import http
from thermoledger.net.heat_cost import ask_heat

REFRESH_S = 2.0
TIMEOUT_S = 2.0
FRESH_FOR_S = 10.0

log = logging.getLogger("thermoledger.gate")


class Cost(NamedTuple):
    cost: float
    gpus: int  # how many of the engine's GPUs the ledger knows


NEUTRAL = Cost(0.0, 0)


class HeatCost:
    def __init__(self) -> None:
        # The answer and until when it holds, replaced whole.
        self._latest = (NEUTRAL, -math.inf)
        self._problem = ""
        if url := ledger_url():
            arguments = (weakref.ref(self), url)
            threading.Thread(target=_follow, args=arguments, name="heat cost", daemon=True).start()

    def current(self) -> Cost:
        cost, fresh_until_s = self._latest
        return cost if time.monotonic() <= fresh_until_s else NEUTRAL

    def refresh(self, url: str, names: list[str]) -> None:
        try:
            heat = ask_heat(url, names, TIMEOUT_S) if names else None
        except http.HttpError as error:
            self._report(f"the ledger gives none: {error.cause}")
            return
        cost = Cost(heat.cost, len(heat.device_ids)) if heat else NEUTRAL
        self._latest = (cost, time.monotonic() + FRESH_FOR_S)
        tried = ", ".join(names) or "none was found"
        unknown = f"the ledger knows none of this engine's GPUs ({tried}); set {PREFIX}GPUS"
        self._report("" if cost.gpus else unknown)

    def _report(self, problem: str) -> None:
        if problem and problem != self._problem:
            log.warning("heat gate no_cost: the heat cost becomes neutral, since %s", problem)
        self._problem = problem


def _follow(reference: weakref.ref[HeatCost], url: str) -> None:
    names = own_gpu_names()  # Not on the engine's thread: NVML can hang.
    repeat_while_alive(reference, lambda cost: cost.refresh(url, names), REFRESH_S)
