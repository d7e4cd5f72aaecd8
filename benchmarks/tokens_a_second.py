"""distilgpt2's greedy `generate`, without TensorFlow, beside CTranslate2 and llama.cpp on the same weights.

It needs what generation.py does, and `pip install ctranslate2 gguf llama-cpp-python`.
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import ctranslate2
import numpy as np
import tfgraft_runtime
from common import tfgraft
from generation import export_generate, load_network, request_for
from llama_peer import in_llama, write_gguf

NEW_TOKENS, TURNS = 64, 7
Generate = Callable[[], list[int]]


def write_for_ctranslate2(network: Any, folder: Path) -> None:
    """Its own converter would need PyTorch. Each token is named by its id."""
    config, body, specs = network.config, network.transformer, ctranslate2.specs
    model = specs.TransformerDecoderModelSpec.from_config(
        config.n_layer, config.n_head, activation=specs.Activation.GELUTanh
    )
    decoder = model.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = decoder.projection.weight = body.wte.embeddings.numpy()
    decoder.position_encodings.encodings = body.wpe.embeddings.numpy()
    norms = [(decoder.layer_norm, body.ln_f)]
    products: list[tuple[Any, Any]] = []
    for layer, block in zip(decoder.layer, body.h, strict=True):
        norms += [(layer.self_attention.layer_norm, block.ln_1), (layer.ffn.layer_norm, block.ln_2)]
        products += zip(layer.self_attention.linear, (block.attn.c_attn, block.attn.c_proj), strict=True)
        products += [(layer.ffn.linear_0, block.mlp.c_fc), (layer.ffn.linear_1, block.mlp.c_proj)]
    for spec, norm in norms:
        spec.gamma, spec.beta = norm.get_weights()
    for spec, product in products:
        weight, bias = product.get_weights()
        spec.weight, spec.bias = np.ascontiguousarray(weight.T), bias.ravel()
    model.register_vocabulary(list(map(str, range(config.vocab_size))))
    model.config.unk_token = model.config.bos_token = model.config.eos_token = str(config.eos_token_id)
    model.validate()
    model.optimize()
    folder.mkdir()
    model.save(str(folder))


def in_ctranslate2(folder: Path, kind: str, x: Any) -> Generate:
    generator = ctranslate2.Generator(str(folder), compute_type=kind, intra_threads=len(os.sched_getaffinity(0)))
    options = {"max_length": NEW_TOKENS, "min_length": NEW_TOKENS, "include_prompt_in_result": False}
    return lambda: generator.generate_batch([list(map(str, x[0]))], **options)[0].sequences_ids[0]


def alone(folder: Path, kind: str, x: Any) -> Generate:
    flags = [] if kind == "float32" else [f"--precision={kind}", "--weights-only"]
    tfgraft("compile", folder / "original", "-o", folder / kind, "--for=standalone", "--no-verify", *flags)
    signature = tfgraft_runtime.load(folder / kind).signatures["serving_default"]
    return lambda: signature(x=x)["y"][0, x.size :].tolist()


def tokens_a_second(generate: Generate) -> float:
    time.sleep(0.3)  # Lets the last one's threads stop spinning.
    start = time.perf_counter()
    assert len(generate()) == NEW_TOKENS
    return NEW_TOKENS / (time.perf_counter() - start)


def main(folder: Path) -> None:
    network, x = load_network("distilgpt2"), request_for("distilgpt2")
    # Every run takes the same number of steps, whatever it says.
    export_generate(network, x, folder / "original", max_new_tokens=NEW_TOKENS, min_length=x.size + NEW_TOKENS)
    write_for_ctranslate2(network, folder / "peer")
    write_gguf(network, folder / "original.gguf")
    print("| Weights | CTranslate2 | llama.cpp | tfgraft alone | Over the best peer |")
    for kind in ("float32", "int8", "int4"):
        contenders = {"llama.cpp": in_llama(folder / "original.gguf", kind, x[0].tolist(), NEW_TOKENS)}
        if kind != "int4":
            contenders["CTranslate2"] = in_ctranslate2(folder / "peer", kind, x)
        contenders["tfgraft"] = alone(folder, kind, x)
        answers = {name: tuple(generate()) for name, generate in contenders.items()}
        assert kind != "float32" or len(set(answers.values())) == 1, answers
        turns = [{name: tokens_a_second(generate) for name, generate in contenders.items()} for _ in range(TURNS)]
        speeds = {name: median(turn[name] for turn in turns) for name in contenders}
        cells = [f"{speeds[name]:.0f}" if name in speeds else "" for name in ("CTranslate2", "llama.cpp", "tfgraft")]
        own = speeds.pop("tfgraft")
        print(f"| {kind} | {' | '.join(cells)} | {own / max(speeds.values()):.2f}x |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
