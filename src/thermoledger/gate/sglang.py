"""An SGLang plugin that holds prefill while it is hot. Decodes, aborts and health checks go on.

SGLang finds `register` by its entry point, so the engine needs no flag.

Every rank runs a scheduler of its own, and all must build the same batches. So whether to ask the
gate depends only on the queue and on counts of steps, never on a rank's clock or sensors.
"""

import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from thermoledger.gate import metrics
from thermoledger.gate.errors import HeatConfigError
from thermoledger.gate.heat_gate import HeatGate
from thermoledger.gate.polling import GATE_OFF, Polling, interface_refusal, warn_untested
from thermoledger.gate.ranks import UNEVEN_BANDS, Gather
from thermoledger.gate.settings import variable
from thermoledger.gate.torch_distributed import max_over_ranks

__all__ = ["register"]

TESTED_RELEASE = "1.0"
SCHEDULER = "sglang.srt.managers.scheduler.Scheduler"
# The private parts of SGLang's scheduler that the hold rests on.
SCHEDULER_PARTS = (
    "_ack_waiting_health_checks",
    "_get_new_batch_prefill_raw",
    "chunked_req",
    "dllm_config",
    "grammar_manager",
    "on_idle",
    "waiting_queue",
)
RANKS_JOIN_S = 120.0
# Asking costs an exchange between ranks, so beside decodes an answer serves for this many steps.
STEPS_PER_ANSWER = 8
NEAR_HIGH_LASTS_CHUNKS = 60

log = logging.getLogger("thermoledger.gate")


def register() -> None:
    """SGLang only logs an error raised here, so all that may refuse waits for the scheduler."""
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(f"{SCHEDULER}.__init__", _start, HookType.AFTER)
    # Not _should_defer_prefill, which a disaggregated prefill server never calls.
    HookRegistry.register(f"{SCHEDULER}._get_new_batch_prefill_raw", _prefill, HookType.AROUND)
    HookRegistry.register(f"{SCHEDULER}.on_idle", _idle, HookType.AFTER)


def _start(_: None, scheduler: Any, *_args: Any, **_options: Any) -> None:
    import sglang

    has_bands = bool(variable("HIGH")[1] or variable("LOW")[1])
    try:
        from sglang.srt.runtime_context import get_parallel

        parallel = get_parallel()
        groups = _groups_in_step(parallel)
        engine = parallel.attn_dp_rank if parallel.attn_dp_enabled else parallel.dp_rank
        is_first = not (parallel.pp_rank or any(group.rank() for group in groups))
        _check_every_rank_has_bands(groups, has_bands)
    except (ImportError, AttributeError) as error:
        if has_bands:
            raise _refusal(str(error)) from None
        return
    if has_bands:
        _check_scheduler(scheduler, parallel)
    gate = HeatGate.from_env(gather=_gather(groups)) if has_bands else HeatGate()
    scheduler.heat_gate = gate  # Its metrics last as long as it does.
    if gate.enabled:
        scheduler.heat_hold = _Hold(scheduler, gate)
        log.warning("heat gate live: SGLang %s holds prefill while it is hot", sglang.__version__)
    else:
        log.warning(GATE_OFF)
    if is_first:
        metrics.publish(gate, engine=engine or 0)


def _prefill(original: Callable[..., Any], scheduler: Any, *args: Any, **options: Any) -> Any:
    hold: _Hold | None = getattr(scheduler, "heat_hold", None)
    if hold is None:
        return original(scheduler, *args, **options)
    if hold.defers_prefill():
        return None, options["running_batch"] if "running_batch" in options else args[-1]
    batch, running_batch = original(scheduler, *args, **options)
    if batch is not None:
        hold.note_chunk()
    return batch, running_batch


def _idle(_: None, scheduler: Any) -> None:
    if hold := getattr(scheduler, "heat_hold", None):
        hold.rest()


def _refusal(difference: str) -> HeatConfigError:
    import sglang

    remedy = f"Use SGLang {TESTED_RELEASE}, or unset THERMOLEDGER_HEAT_HIGH and _LOW"
    return interface_refusal(f"SGLang {sglang.__version__}", difference, remedy)


def _check_scheduler(scheduler: Any, parallel: Any) -> None:
    import sglang

    if absent := [name for name in SCHEDULER_PARTS if not hasattr(scheduler, name)]:
        raise _refusal(f"it has no {', '.join(absent)}")
    if parallel.pp_size > 1:
        raise HeatConfigError(
            "the heat gate cannot hold SGLang's pipeline stages, which schedule at different "
            "times; use tensor parallelism"
        )
    if scheduler.dllm_config is not None:
        raise HeatConfigError("the heat gate cannot hold a diffusion language model in SGLang")
    if not sglang.__version__.startswith(f"{TESTED_RELEASE}."):
        warn_untested(f"SGLang {sglang.__version__}", TESTED_RELEASE)


def _groups_in_step(parallel: Any) -> list[Any]:
    """The Gloo groups that together span the ranks with this rank's queue of requests."""
    if parallel.attn_dp_enabled:
        groups = [parallel.attn_tp_group, parallel.attn_cp_group]
    else:
        groups = [parallel.tp_group]
    return [group.cpu_group for group in groups if group.world_size > 1]


def _check_every_rank_has_bands(groups: Sequence[Any], has_bands: bool) -> None:
    """Through the store, since an exchange would hang beside a host that lacks the plugin."""
    import torch.distributed as dist

    for group in groups:
        group.get_group_store().set(f"thermoledger/{group.rank()}", "on" if has_bands else "off")
    for group in groups if has_bands else ():
        store = group.get_group_store()
        keys = [f"thermoledger/{rank}" for rank in range(group.size())]
        try:
            store.wait(keys, timedelta(seconds=RANKS_JOIN_S))
        except dist.DistError:
            raise HeatConfigError(
                "the heat gate was not loaded on every rank; install thermoledger on each host"
            ) from None
        if any(store.get(key) != b"on" for key in keys):
            raise HeatConfigError(UNEVEN_BANDS)


def _gather(groups: Sequence[Any]) -> Gather | None:
    exchanges = [max_over_ranks(group) for group in groups]

    def gather(values: list[float]) -> list[float]:
        for exchange in exchanges:
            values = list(exchange(values))
        return values

    return gather if exchanges else None


class _Hold:
    def __init__(self, scheduler: Any, gate: HeatGate) -> None:
        from sglang.srt.managers.utils import is_health_check_generate_req

        self._is_health_check = is_health_check_generate_req
        self._scheduler = scheduler
        self._gate = gate
        self._polling = Polling(gate)
        self._had_prefill = False
        self._answer_steps_left = 0
        self._near_high_chunks_left = 0
        self._must_see_chunk_end = False

    def defers_prefill(self) -> bool:
        """Call once a step."""
        if self._must_see_chunk_end:
            self._must_see_chunk_end = False
            return True
        if not self._has_prefill():
            if self._polling.holding:
                self._ask_gate(wanted=False)
            if self._had_prefill:
                self._gate._summarise()
            self._had_prefill, self._answer_steps_left = False, 0
            return False
        self._had_prefill = True
        if self._answer_steps_left == 0:
            self._answer_steps_left = STEPS_PER_ANSWER
            self._ask_gate(wanted=True)
        self._answer_steps_left -= 1
        return self._polling.holding

    def note_chunk(self) -> None:
        """SGLang schedules a step ahead, where a reading is a chunk old and a pause cools nothing.

        Near HIGH, one step without prefill lets the chunk end first.
        """
        self._answer_steps_left = 0
        if self._near_high_chunks_left:
            self._near_high_chunks_left -= 1
            self._must_see_chunk_end = True

    def rest(self) -> None:
        """Call after a step that ran nothing. The loop would spin, and that heats a Spark too."""
        if self._polling.holding:
            self._answer_steps_left = 0
            self._polling.sleep()

    def _has_prefill(self) -> bool:
        """A health check is one token, and holding it would have the server restarted."""
        scheduler = self._scheduler
        return (
            scheduler.chunked_req is not None
            or not all(map(self._is_health_check, scheduler.waiting_queue))
            or scheduler.grammar_manager.has_waiting_grammars()
        )

    def _ask_gate(self, *, wanted: bool) -> None:
        self._polling.ask(wanted=wanted)
        if self._polling.is_near_high:
            self._near_high_chunks_left = NEAR_HIGH_LASTS_CHUNKS
        if self._polling.holding:
            self._scheduler._ack_waiting_health_checks()  # One may be queued behind the prompt.
