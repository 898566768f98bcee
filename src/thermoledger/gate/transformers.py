"""Chunked prefill through the gate, for Hugging Face transformers 5."""

import contextlib
import copy
import functools
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from thermoledger.gate.heat_gate import Cancelled, HeatGate, HeatRequest

__all__ = ["Generation", "generate"]

DEFAULT_CHUNK_TOKENS = 512
# transformers has no chunk callback. It calls this public method before every chunk, with
# is_first_iteration set, and unlike a forward hook it lies outside compiled graphs.
HOOKED = "prepare_inputs_for_generation"

log = logging.getLogger("thermoledger.gate")


class Generation(NamedTuple):
    output: Any  # what model.generate returned
    heat_wait_s: float


def generate(
    model: Any, gate: HeatGate, /, *args: Any, cancelled: Cancelled = None, **options: Any
) -> Generation:
    """`model.generate(*args, **options)`, waiting at the gate before each chunk of the prompt."""
    # Chunks are the same with the gate off, so that the output is too.
    options = _with_chunks(model, options)
    if not gate.enabled:
        return Generation(model.generate(*args, **options), 0.0)
    with gate.request(cancelled) as request, _gating(_unwrapped(model), request):
        output = model.generate(*args, **options)
    return Generation(output, request.heat_wait_s)


def _with_chunks(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    own_config = options.get("generation_config")
    config = own_config or model.generation_config
    chosen = "prefill_chunk_size" in options or config.prefill_chunk_size is not None
    cannot_be_chunked = (
        model.config.is_encoder_decoder
        or options.get("inputs_embeds") is not None
        or options.get("use_cache", config.use_cache) is False
    )
    if chosen or cannot_be_chunked:
        return options
    if own_config is None:
        return options | {"prefill_chunk_size": DEFAULT_CHUNK_TOKENS}
    config = copy.copy(own_config)  # transformers deprecates settings beside a config.
    config.prefill_chunk_size = DEFAULT_CHUNK_TOKENS
    return options | {"generation_config": config}


def _unwrapped(model: Any) -> Any:
    """The model whose own generate runs, inside PEFT's and torch.compile's wrappers."""
    if hasattr(model, "get_base_model"):
        model = model.get_base_model()
    return getattr(model.generate, "__self__", model)


class _Hook:
    """Replaces one model's method while any thread is generating with it."""

    def __init__(self, model: Any) -> None:
        self.before_chunk: dict[int, Callable[[], None]] = {}
        self._model = model
        self._own_method = vars(model).get(HOOKED)
        method = getattr(model, HOOKED)

        @functools.wraps(method)  # transformers checks arguments against the signature.
        def hooked(*args: Any, **options: Any) -> Any:
            before_chunk = self.before_chunk.get(threading.get_ident())
            if before_chunk and options.get("is_first_iteration"):
                before_chunk()
            return method(*args, **options)

        setattr(model, HOOKED, hooked)

    def remove(self) -> None:
        if self._own_method is None:
            delattr(self._model, HOOKED)
        else:
            setattr(self._model, HOOKED, self._own_method)


_hooks: dict[int, _Hook] = {}
_hooks_lock = threading.Lock()


@contextlib.contextmanager
def _gating(model: Any, request: HeatRequest) -> Iterator[None]:
    chunks = 0

    def before_chunk() -> None:
        nonlocal chunks
        chunks += 1
        _finish_queued_work(model.device)
        request.wait()

    with _hooks_lock:
        hook = _hooks[id(model)] = _hooks.get(id(model)) or _Hook(model)
        hook.before_chunk[threading.get_ident()] = before_chunk
    try:
        yield
    finally:
        with _hooks_lock:
            del hook.before_chunk[threading.get_ident()]
            if not hook.before_chunk:
                _hooks.pop(id(model)).remove()
    if not chunks:
        log.warning("heat gate ungated: %s showed no prefill chunk", type(model).__name__)


def _finish_queued_work(device: Any) -> None:
    """Waits for queued GPU kernels. Until they end, a pause would cool nothing."""
    import torch

    if device.type not in ("cpu", "meta"):
        torch.accelerator.synchronize(device)
