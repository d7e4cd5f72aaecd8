"""usage: generation.py [NAME...]    transformers' own `generate`, exported whole and run without TensorFlow.

It needs `pip install 'transformers==4.49.*' && pip install --no-deps tf-keras`, and downloads three trained models.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import tensorflow as tf
import tfgraft_runtime
import transformers
from common import tfgraft

NEW_TOKENS = 32
MODELS = {
    "distilgpt2": ("distilbert/distilgpt2", "TFAutoModelForCausalLM"),
    "t5-small": ("google-t5/t5-small", "TFAutoModelForSeq2SeqLM"),
    "whisper-tiny": ("openai/whisper-tiny", "TFAutoModelForSpeechSeq2Seq"),
}


def load_network(name: str) -> Any:
    repository, kind = MODELS[name]
    return getattr(transformers, kind).from_pretrained(repository)


def request_for(name: str, text: str = "The old house at the end of the street had been empty for years, until") -> Any:
    if name == "whisper-tiny":
        seconds = np.arange(48_000) / 16_000
        sound = np.sin(2 * np.pi * 220 * seconds * (1 + seconds))
        extractor = transformers.AutoFeatureExtractor.from_pretrained(MODELS[name][0])
        return extractor(sound, sampling_rate=16_000).input_features.astype("float32")
    task = "translate English to German: " if name == "t5-small" else ""
    return np.array([transformers.AutoTokenizer.from_pretrained(MODELS[name][0]).encode(task + text)], "int32")


def export_generate(network: Any, x: Any, folder: Path, **options: int) -> None:
    """transformers can trace `generate` only for inputs of a fixed shape."""

    @tf.function(input_signature=[tf.TensorSpec(x.shape, x.dtype, "x")])  # type: ignore[untyped-decorator]
    def generate(x: Any) -> dict[str, Any]:
        return {"y": network.generate(x, do_sample=False, **options)}

    module = tf.Module()
    module.weights = list(network.variables)
    tf.saved_model.save(module, str(folder), generate)


def median_seconds(call: Callable[[], object]) -> float:
    moments = [time.perf_counter()]
    for _ in range(3):
        call()
        moments.append(time.perf_counter())
    return float(median(np.diff(moments)))


def print_row(name: str, network: Any, beams: int, folder: Path) -> None:
    x = request_for(name)
    export_generate(network, x, folder / "original", num_beams=beams, max_new_tokens=NEW_TOKENS)
    np.savez(folder / "x.npz", x=x)
    start = time.perf_counter()
    tfgraft("compile", folder / "original", "-o", folder / "fast", "--for=standalone", "--samples", folder / "x.npz")
    compiling = time.perf_counter() - start
    loaded = tf.saved_model.load(str(folder / "original"))
    stock = loaded.signatures["serving_default"]
    alone = tfgraft_runtime.load(folder / "fast").signatures["serving_default"]
    np.testing.assert_array_equal(alone(x=x)["y"], stock(x=tf.constant(x))["y"])
    slow, fast = median_seconds(lambda: stock(x=tf.constant(x))), median_seconds(lambda: alone(x=x))
    cells = f"{compiling:.0f} s | {1e3 * slow:.0f} | {1e3 * fast:.0f} | {slow / fast:.1f}x"
    print(f"| {name} | {beams} | {cells} |", flush=True)


def main() -> None:
    print("| Model | Beams | Compiled in | TensorFlow, ms | tfgraft alone, ms | Over TensorFlow |")
    for name in sys.argv[1:] or MODELS:
        network = load_network(name)
        for beams in (1, 4):
            with tempfile.TemporaryDirectory() as scratch:
                print_row(name, network, beams, Path(scratch))


if __name__ == "__main__":
    main()
