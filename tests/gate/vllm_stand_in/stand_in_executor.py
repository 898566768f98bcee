"""Stands in for the GPU: takes time over each step, writes down what it ran, and invents tokens."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import vllm
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import ModelRunnerOutput

STEP_S = 0.02
LAYER = {"block_size": 16, "num_kv_heads": 1, "head_size": 64, "dtype": torch.float16}


class StandInExecutor(Executor):
    def _init_executor(self):
        self.parallel_config.distributed_executor_backend = "uni"  # 0.11 checks it once more.
        self._device = ThreadPoolExecutor(1)
        self._prompt_tokens = {}
        self._seen_tokens = {}
        self._step = None

    @classmethod
    def supports_async_scheduling(cls):
        return True

    @property
    def max_concurrent_batches(self):
        return 2 if self.scheduler_config.async_scheduling else 1

    def check_health(self):
        pass

    def collective_rpc(self, method, *args, **options):
        if method == "get_kv_cache_spec":
            return [{"l.0": specs.FullAttentionSpec(**LAYER)}]
        if method == "get_kv_cache_layer_configs":  # Its successor.
            return [{"l.0": FullAttentionManager.layer_config(specs.AttentionSpec(**LAYER))}]
        answers = {
            "get_supported_kv_cache_layouts": [["LBHNC"]],
            "determine_available_memory": [1 << 27],
            "get_supported_tasks": [("generate",)],
            "compile_or_warm_up_model": [],
        }
        return answers.get(method, [None])

    def execute_model(self, scheduler_output, non_block=False):
        self._step = self._device.submit(self._run, scheduler_output)
        return self._step if non_block else self._step.result()

    def sample_tokens(self, grammar_output, non_block=False):
        return self._step if non_block else self._step.result()

    def _run(self, step):
        began_s = time.time()
        for request in step.scheduled_new_reqs:
            self._prompt_tokens[request.req_id] = len(request.prompt_token_ids)
            self._seen_tokens[request.req_id] = request.num_computed_tokens
        sampled = []
        for request_id, tokens in step.num_scheduled_tokens.items():
            self._seen_tokens[request_id] += tokens
            seen = self._seen_tokens[request_id]
            sampled.append([1000 + seen] if seen >= self._prompt_tokens[request_id] else [])
        if sampled:
            time.sleep(STEP_S)
            with open(os.environ["STAND_IN_STEPS"], "a") as steps:
                row = {"began_s": began_s, "ended_s": time.time()}
                print(json.dumps(row | {"tokens": step.num_scheduled_tokens}), file=steps)
        else:
            with open(os.environ["STAND_IN_STEPS"] + ".empty", "a") as tally:
                tally.write(".")
        return _output(list(step.num_scheduled_tokens), sampled)


def _output(ids, sampled):
    fields = {"req_ids": ids, "sampled_token_ids": sampled}
    if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:
        fields["req_id_to_index"] = {each: index for index, each in enumerate(ids)}
    if vllm.__version__ == "0.11.1":
        fields["sampled_token_ids"] = [np.array(each, int) for each in sampled]
        fields |= {"logprobs": None, "prompt_logprobs_dict": {}, "pooler_output": []}
    return ModelRunnerOutput(**fields)
