"""A real model on the CPU, with zones written to disk."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.docs.manual import blocks
from tests.gate.gloo_rank import CHUNK_TOKENS, OPTIONS, load
from tests.gate.rig import Box, Heater
from tests.support.components import ROOT, require_module
from tests.support.models import model_dir
from thermoledger.gate import HeatCancelled, HeatGate
from thermoledger.gate.transformers import generate

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def folder():
    require_module("torch")
    require_module("transformers")
    return model_dir()


@pytest.fixture(scope="module")
def loaded(folder):
    return load(folder)


@pytest.fixture
def heater(loaded, tmp_path):
    heater = Heater(tmp_path)
    embeddings = loaded[0].get_input_embeddings()
    with embeddings.register_forward_hook(lambda _, ids, __: heater.ran(ids[0].shape[1])):
        yield heater


@pytest.fixture(scope="module")
def expected(loaded):
    """From transformers alone, with the prompt in one piece."""
    model, inputs = loaded
    return model.generate(**inputs, **OPTIONS | {"prefill_chunk_size": None}).tolist()


def test_it_holds_at_95_runs_at_80_and_gives_the_same_tokens(loaded, expected, heater):
    model, inputs = loaded
    output, heat_wait_s = generate(model, heater.gate(), **inputs, **OPTIONS)
    assert heater.steps == [*[CHUNK_TOKENS] * 2, *["wait"] * 3, CHUNK_TOKENS, 3, 1, 1]
    assert heat_wait_s >= 3 * heater.POLL_S
    assert output.tolist() == expected
    ungated = generate(model, HeatGate.from_env(), **inputs, **OPTIONS)
    assert (ungated.output.tolist(), ungated.heat_wait_s) == (expected, 0)


def test_decoding_is_not_held(loaded, expected, heater):
    model, inputs = loaded
    heater.hot_after_chunks = 4
    assert generate(model, heater.gate(), **inputs, **OPTIONS).heat_wait_s == 0


def test_a_cancel_stops_the_prompt_and_leaves_the_model_as_it_was(loaded, heater):
    model, inputs = loaded
    before = set(vars(model))
    with pytest.raises(HeatCancelled):
        generate(
            model, heater.gate(), cancelled=lambda: "wait" in heater.steps, **inputs, **OPTIONS
        )
    assert heater.steps == [CHUNK_TOKENS, CHUNK_TOKENS, "wait"]
    assert set(vars(model)) == before


def test_threads_sharing_a_model_wait_only_at_their_own_gate(loaded, expected):
    model, inputs = loaded
    holding, cooled = threading.Event(), threading.Event()

    def sleep(_):
        holding.set()
        cooled.wait()

    hot = HeatGate(92, 88, read=lambda: 80 if cooled.is_set() else 95, sleep=sleep)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(generate, model, hot, **inputs, **OPTIONS)
        try:
            assert holding.wait(60)
            free = generate(model, HeatGate(92, 88, read=lambda: 80), **inputs, **OPTIONS)
        finally:
            cooled.set()
    assert free.heat_wait_s == 0 < held.result().heat_wait_s
    assert free.output.tolist() == held.result().output.tolist() == expected


@pytest.mark.parametrize(
    ("way", "chunks"),
    [("keywords", 3), ("config", 3), ("beams", 3), ("no cache", 1), ("embeddings", 1)],
)
def test_a_long_prompt_is_chunked_by_default_where_transformers_can(folder, way, chunks):
    import torch
    from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=10, num_hidden_layers=1, **sizes))
    ids = torch.full((1, 1100), 5)
    plain = {"input_ids": ids, "max_new_tokens": 2}
    options = {
        "keywords": plain,
        "config": {"input_ids": ids, "generation_config": GenerationConfig(max_new_tokens=2)},
        "beams": plain | {"num_beams": 2},
        "no cache": plain | {"use_cache": False},
        "embeddings": {"inputs_embeds": model.get_input_embeddings()(ids), "max_new_tokens": 2},
    }[way]
    box = Box({0: 95})
    assert generate(model, box.gate(max_wait_s=1), **options).heat_wait_s == chunks


def test_three_gloo_ranks(folder, expected, tmp_path):
    command = [sys.executable, "-m", "tests.gate.gloo_rank", str(folder), str(tmp_path)]
    options = {"cwd": ROOT, "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "text": True}
    ranks = [
        subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE, **options)
        for rank in range(3)
    ]
    try:
        reports = [json.loads(rank.communicate(timeout=800)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    for report in reports:
        assert report["mismatched"] == report["unconfigured"] == "HeatConfigError"
        assert report["cancelled"] == "HeatCancelled"
        for scenario in ("one_hot", "lost_sensor"):
            assert report[scenario]["tokens"] == expected
            assert report[scenario]["heat_wait_s"] > 0
            steps = report[scenario]["steps"]
            assert [step for step in steps if step != "wait"] == [8, 8, 8, 3, 1, 1]
            assert steps[:3] == [8, 8, "wait"] and "wait" not in steps[-4:]


def test_the_manuals_example_waits(folder):
    import torch
    import transformers

    sizes = {"vocab_size": 16, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=None, **sizes)
    names = {
        "model": transformers.GPT2LMHeadModel(config),
        "inputs": {"input_ids": torch.ones(1, 4).long()},
        "gate": HeatGate(92, 88, read=lambda: 95, max_wait_s=0.05),
    }
    (example,) = (code for code in blocks("docs/gate.md", "python") if "gate.transformers" in code)
    exec(example, names)
    assert names["output"].shape == (1, 204)
    assert names["heat_wait_s"] >= 0.05
