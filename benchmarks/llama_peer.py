"""Runs a GPT-2 of transformers in llama.cpp, through the C API that llama-cpp-python builds for this CPU."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

CORES = len(os.sched_getaffinity(0))
FILE_TYPES = {
    "float32": llama_cpp.LLAMA_FTYPE_ALL_F32,
    "int8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0,
    "int4": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
}


def write_gguf(network: Any, file: Path) -> None:
    """llama.cpp's own converter would need PyTorch. The file has no vocabulary, since tokens are given by id."""
    config, body = network.config, network.transformer
    writer = gguf.GGUFWriter(file, "gpt2")
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(4 * config.n_embd)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_tensor("token_embd.weight", body.wte.embeddings.numpy())
    writer.add_tensor("position_embd.weight", body.wpe.embeddings.numpy())
    layers = {"output_norm": body.ln_f}
    for number, block in enumerate(body.h):
        own = {"attn_norm": block.ln_1, "attn_qkv": block.attn.c_attn, "attn_output": block.attn.c_proj}
        own |= {"ffn_norm": block.ln_2, "ffn_up": block.mlp.c_fc, "ffn_down": block.mlp.c_proj}
        layers |= {f"blk.{number}.{name}": layer for name, layer in own.items()}
    for name, layer in layers.items():
        weight, bias = layer.get_weights()
        writer.add_tensor(f"{name}.weight", np.ascontiguousarray(weight.T))
        writer.add_tensor(f"{name}.bias", bias.ravel())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def in_llama(original: Path, kind: str, prompt: list[int], new_tokens: int) -> Callable[[], list[int]]:
    """Greedy decoding, with every matrix in this type."""
    file, rounding = original.with_name(f"{kind}.gguf"), llama_cpp.llama_model_quantize_default_params()
    rounding.ftype, rounding.pure = FILE_TYPES[kind], True
    assert llama_cpp.llama_model_quantize(bytes(original), bytes(file), ctypes.byref(rounding)) == 0
    model = llama_cpp.llama_model_load_from_file(bytes(file), llama_cpp.llama_model_default_params())
    options = llama_cpp.llama_context_default_params()
    options.n_threads = options.n_threads_batch = CORES
    context = llama_cpp.llama_init_from_model(model, options)
    vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def next_after(tokens: list[int]) -> int:
        ids = (llama_cpp.llama_token * len(tokens))(*tokens)
        assert llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(ids, len(tokens))) == 0
        return int(np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), [vocabulary]).argmax())

    def generate() -> list[int]:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
        tokens = [next_after(prompt)]
        while len(tokens) < new_tokens:
            tokens.append(next_after(tokens[-1:]))
        return tokens

    return generate
