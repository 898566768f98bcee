"""Takes the place of the model's forward pass. It invents tokens, and writes down each step."""

import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

STEP_S = 0.01


def register():
    scheduler = "sglang.srt.managers.scheduler.Scheduler"
    HookRegistry.register(f"{scheduler}.init_tp_model_worker", take_own_sensors, HookType.AFTER)
    runner = "sglang.srt.model_executor.model_runner.ModelRunner"
    HookRegistry.register(f"{runner}.forward", forward, HookType.REPLACE)


def own_folder():
    return Path(os.environ["STAND_IN_FOLDER"], f"rank{dist.get_rank()}")


def take_own_sensors(*_):
    """As if each rank had a host of its own."""
    os.environ["THERMOLEDGER_HEAT_ROOT"] = str(own_folder())
    os.environ.update(json.loads((own_folder() / "environment").read_text()))
    (own_folder() / "pid").write_text(str(os.getpid()))


def forward(runner, batch, *_, **__):
    from sglang.srt.layers.logits_processor import LogitsProcessorOutput
    from sglang.srt.model_executor.model_runner import ModelRunnerOutput

    names = batch.rids or []
    counts = batch.extend_seq_lens_cpu if batch.forward_mode.is_extend() else [1] * len(names)
    with (own_folder() / "steps").open("a") as steps:
        print(json.dumps(dict(zip(names, counts, strict=True))), file=steps)
    time.sleep(STEP_S)
    # The token depends on the position, so a chunk that is lost or run twice changes the reply.
    vocabulary = runner.model_config.vocab_size
    logits = torch.nn.functional.one_hot(batch.seq_lens.long() % vocabulary, vocabulary).float()
    return ModelRunnerOutput(LogitsProcessorOutput(logits), can_run_graph=False)
