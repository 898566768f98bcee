"""A heat wait between chunks of work, for any engine or training loop. Standard library only.

    gate = HeatGate.from_env()
    for chunk in chunks:
        gate.wait(cancelled=request.is_cancelled)
        run(chunk)

The public adapters are `transformers`, `torch_distributed`, `llama_cpp` and `vllm`.
"""

from thermoledger.gate.errors import HeatCancelled, HeatConfigError, HeatTimeout
from thermoledger.gate.heat_gate import HeatGate, HeatRequest

__all__ = ["HeatCancelled", "HeatConfigError", "HeatGate", "HeatRequest", "HeatTimeout"]
