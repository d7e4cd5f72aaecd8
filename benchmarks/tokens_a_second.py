"""distilgpt2's greedy `generate`, without TensorFlow, beside llama.cpp on the same weights.

It needs what generation.py does, `pip install gguf`, and llama-bench and llama-quantize on the PATH.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import gguf
import numpy as np
import tfgraft_runtime
from common import tfgraft
from generation import export_generate, load_network, request_for

NEW_TOKENS, TURNS = 64, 5
# tfgraft's type for the weights, and llama.cpp's nearest.
TYPES = {"float32": "F32", "int8": "Q8_0", "int4": "Q4_0"}


def write_gguf(network: Any, path: Path) -> None:
    """Without a tokeniser, which llama-bench does not use."""
    config, body, writer = network.config, network.transformer, gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(4 * config.n_embd)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    writer.add_tensor("token_embd.weight", body.wte.embeddings.numpy())
    writer.add_tensor("position_embd.weight", body.wpe.embeddings.numpy())
    layers = {"output_norm": body.ln_f}
    for i, block in enumerate(body.h):
        own = {"attn_norm": block.ln_1, "attn_qkv": block.attn.c_attn, "attn_output": block.attn.c_proj}
        own |= {"ffn_norm": block.ln_2, "ffn_up": block.mlp.c_fc, "ffn_down": block.mlp.c_proj}
        layers |= {f"blk.{i}.{name}": layer for name, layer in own.items()}
    for name, layer in layers.items():
        weight, bias = layer.get_weights()
        writer.add_tensor(f"{name}.weight", np.ascontiguousarray(weight.T))
        writer.add_tensor(f"{name}.bias", bias.ravel())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_speed(model: Path, prompt_length: int) -> float:
    """It reads a prompt and takes the steps, but picks no tokens."""
    words = ["llama-bench", "-m", model, "-p", 0, "-n", 0, "-pg", f"{prompt_length},{NEW_TOKENS - 1}", "-r", 1]
    words += ["-t", len(os.sched_getaffinity(0)), "-o", "json"]
    (row,) = json.loads(subprocess.check_output(list(map(str, words)), stderr=subprocess.DEVNULL))
    return float(1e9 * NEW_TOKENS / row["avg_ns"])


def main(folder: Path) -> None:
    network, x = load_network("distilgpt2"), request_for("distilgpt2")
    # Every run takes the same number of steps, whatever it says.
    export_generate(network, x, folder / "original", max_new_tokens=NEW_TOKENS, min_length=x.size + NEW_TOKENS)
    write_gguf(network, folder / "plain.gguf")
    print("| Weights | llama.cpp | tfgraft alone | Over llama.cpp |")
    for ours, theirs in TYPES.items():
        flags = [] if ours == "float32" else [f"--precision={ours}", "--weights-only"]
        tfgraft("compile", folder / "original", "-o", folder / ours, "--for=standalone", "--no-verify", *flags)
        subprocess.run(
            ["llama-quantize", "--pure", "plain.gguf", "peer.gguf", theirs], cwd=folder, check=True, capture_output=True
        )
        generate = tfgraft_runtime.load(folder / ours).signatures["serving_default"]
        generate(x=x)
        turns = []
        for _ in range(TURNS):
            peer = llama_speed(folder / "peer.gguf", x.size)
            start = time.perf_counter()
            generate(x=x)
            turns.append((peer, NEW_TOKENS / (time.perf_counter() - start)))
        peer, own = (median(column) for column in zip(*turns, strict=True))
        print(f"| {ours}, {theirs} | {peer:.0f} | {own:.0f} | {own / peer:.2f}x |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
