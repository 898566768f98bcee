"""A vLLM scheduler that holds prefill while it is hot, for vLLM 0.11 and later.

vllm serve MODEL --scheduler-cls thermoledger.gate.vllm.HeatScheduler
"""

import importlib.util
import inspect
import logging
import re
import sys
from typing import Any

from thermoledger.gate import metrics
from thermoledger.gate.errors import HeatConfigError
from thermoledger.gate.heat_gate import HeatGate
from thermoledger.gate.polling import GATE_OFF, interface_refusal, warn_untested
from thermoledger.gate.vllm_hold import Hold

__all__ = ["HeatScheduler"]

OLDEST_RELEASE = (0, 11)
NEWEST_RELEASE = (0, 36)
CHECKED_RELEASES = "{}.{} to {}.{}".format(*OLDEST_RELEASE, *NEWEST_RELEASE)
# The private parts of vLLM's scheduler that every hold rests on.
SCHEDULER_PARTS = (
    "add_request",
    "get_num_unfinished_requests",
    "max_num_scheduled_tokens",
    "running",
    "update_from_output",
)

log = logging.getLogger("thermoledger.gate")


def plugin() -> None:
    """vLLM calls this in each of its processes, and first in the one that starts the others."""
    import vllm

    words = [word.rpartition("=")[2] for word in sys.argv]
    is_chosen = f"{__name__}.{HeatScheduler.__name__}" in words
    if is_chosen and "--async-scheduling" in words and re.match(r"0\.11\.0\b", vllm.__version__):
        raise HeatConfigError(
            "vLLM 0.11.0 drops --scheduler-cls, and so the heat gate, when it is given "
            "--async-scheduling; leave that out"
        )
    metrics.expose()


class HeatScheduler:
    """Builds vLLM's own scheduler, asynchronous or not as configured, with the hold added."""

    def __new__(cls, vllm_config: Any, *args: Any, **options: Any) -> Any:
        import vllm

        parallel = vllm_config.parallel_config
        gate = HeatGate.from_env()
        stock = _stock_scheduler(vllm.__version__, vllm_config)
        if gate.enabled:
            _check_one_scheduler(parallel)
            scheduler = type(cls.__name__, (_Holding, stock), {})(vllm_config, *args, **options)
            _check_interface(vllm.__version__, scheduler)
            throttles = _has_throttle(stock, scheduler)
            scheduler.heat = Hold(scheduler, gate, throttles, parallel)
            decodes = "decodes go on" if throttles else "decodes wait with them"
            log.warning(
                "heat gate live: in vLLM %s, prompts wait while it is hot, and %s",
                vllm.__version__,
                decodes,
            )
        else:
            log.warning(GATE_OFF)
            scheduler = stock(vllm_config, *args, **options)
        scheduler.heat_gate = gate  # Its metrics are published for as long as it lives.
        # Data-parallel engines of a dense model all have rank 0, and differ only in this index.
        metrics.publish(gate, getattr(parallel, "data_parallel_index", parallel.data_parallel_rank))
        return scheduler


def _refusal(version: str, difference: str) -> HeatConfigError:
    remedy = f"Use vLLM {CHECKED_RELEASES}, or leave out --scheduler-cls"
    return interface_refusal(f"vLLM {version}", difference, remedy)


def _stock_scheduler(version: str, vllm_config: Any) -> type:
    try:
        from vllm.v1.core.sched.async_scheduler import AsyncScheduler
        from vllm.v1.core.sched.scheduler import Scheduler

        stock: type = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    except (ImportError, AttributeError) as error:
        raise _refusal(version, str(error)) from None
    is_diffusion = getattr(vllm_config, "diffusion_config", None) is not None
    if is_diffusion and importlib.util.find_spec("vllm.v1.core.sched.diffusion_scheduler"):
        raise HeatConfigError(
            "a diffusion model needs vLLM's own scheduler for it, which the heat gate would "
            "replace; leave out --scheduler-cls"
        )
    return stock


def _check_one_scheduler(parallel_config: Any) -> None:
    launched_outside = parallel_config.distributed_executor_backend == "external_launcher"
    if launched_outside and parallel_config.world_size > 1:
        raise HeatConfigError(
            "the heat gate needs one scheduler for all ranks, and external_launcher runs one on "
            "each; use the mp or ray executor"
        )


def _check_interface(version: str, scheduler: Any) -> None:
    if absent := [f"Scheduler.{name}" for name in SCHEDULER_PARTS if not hasattr(scheduler, name)]:
        raise _refusal(version, f"it has no {', '.join(absent)}")
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if not OLDEST_RELEASE <= release <= NEWEST_RELEASE:
        warn_untested(f"vLLM {version}", CHECKED_RELEASES)


def _has_throttle(stock: Any, scheduler: Any) -> bool:
    """Whether vLLM can put off prefill alone. Under --enable-prefill-hold, it ignores the wish."""
    return (
        list(inspect.signature(stock.schedule).parameters)[1:2] == ["throttle_prefills"]
        and hasattr(scheduler, "prefill_capacity_bound")
        and getattr(scheduler, "prefill_hold", None) is None
    )


class _Holding:
    """Goes in front of vLLM's scheduler class, which cannot be named before vLLM is imported."""

    heat: Hold

    def add_request(self, request: Any) -> None:
        self.heat.note_arrival(request.request_id)
        super().add_request(request)  # type: ignore[misc]

    def schedule(self, *args: Any, **options: Any) -> Any:
        with self.heat.step() as throttled:
            if throttled:
                args = (True, *args[1:])
                options.pop("throttle_prefills", None)
            output = super().schedule(*args, **options)  # type: ignore[misc]
        self.heat.note_scheduled(output, throttled)
        return output

    def update_from_output(self, scheduler_output: Any, *args: Any, **options: Any) -> Any:
        self.heat.note_executed(scheduler_output)
        return super().update_from_output(scheduler_output, *args, **options)  # type: ignore[misc]
