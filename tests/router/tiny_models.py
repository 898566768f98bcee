"""Random models, a few megabytes each, with the kinds of memory that llama.cpp cannot rewind."""

import gguf
import numpy as np

from tests.support.models import _add_tokenizer, _load_json, model_dir

WIDTH = 32
STATE, KERNEL, RANK = 8, 4, 4
WINDOW_TOKENS = 16


def _recurrent(writer):
    writer.add_feed_forward_length(0)
    writer.add_head_count(0)
    writer.add_ssm_conv_kernel(KERNEL)
    writer.add_ssm_inner_size(2 * WIDTH)
    writer.add_ssm_state_size(STATE)
    writer.add_ssm_time_step_rank(RANK)
    return {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (4 * WIDTH, WIDTH),
        "ssm_conv1d.weight": (2 * WIDTH, KERNEL),
        "ssm_conv1d.bias": (2 * WIDTH,),
        "ssm_x.weight": (RANK + 2 * STATE, 2 * WIDTH),
        "ssm_dt.weight": (2 * WIDTH, RANK),
        "ssm_dt.bias": (2 * WIDTH,),
        "ssm_a": (2 * WIDTH, STATE),
        "ssm_d": (2 * WIDTH,),
        "ssm_out.weight": (WIDTH, 2 * WIDTH),
    }


def _sliding_window(writer):
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_sliding_window(WINDOW_TOKENS)
    norms = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    return {f"{name}.weight": (WIDTH,) for name in norms} | {
        f"{name}.weight": (WIDTH, WIDTH) for name in matrices
    }


LAYERS = {"mamba": _recurrent, "gemma2": _sliding_window}


def write_model(path, architecture):
    config, chance = _load_json(model_dir() / "config.json"), np.random.default_rng(1)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(2)
    writer.add_context_length(65536)
    writer.add_embedding_length(WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    layer = LAYERS[architecture](writer)
    _add_tokenizer(writer, model_dir(), config)
    shapes = {"token_embd.weight": (config["vocab_size"], WIDTH), "output_norm.weight": (WIDTH,)}
    shapes |= {f"blk.{block}.{name}": shape for block in (0, 1) for name, shape in layer.items()}
    for name, shape in shapes.items():
        # Small embeddings leave the next token to the layers, and so to the whole prompt.
        weights = chance.normal(0, 0.01 if "embd" in name else 0.5, shape).astype(np.float32)
        writer.add_tensor(name, -abs(weights) / 10 if name.endswith("ssm_a") else weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
