"""usage: trained_precisions.py [MODEL...]    Each precision on trained models, within its default budget.

It needs what generation.py does, and `pip install scikit-image` for the photos. It downloads two trained models.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import skimage.data
import tensorflow as tf
import transformers
from common import tfgraft
from peers import race
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

PRECISIONS = ["float16", "bfloat16", "int16", "int8", "auto"]
ROWS, TOKENS = 32, 128
# A network, the rows that the compiler gets, and others that it never sees.
Trained = tuple[Callable[[Any], Any], Any, Any]


def crops_of(*names: str) -> Any:
    """Squares from these photos, as ImageNet's models take them, with channels first."""
    photos = [getattr(skimage.data, name)() / 255 for name in names]
    crops = []
    for row, (top, left) in enumerate(np.random.default_rng(0).uniform(0, 0.4, [ROWS, 2])):
        photo = photos[row % len(photos)]
        crops.append(tf.image.crop_and_resize([photo], [[top, left, top + 0.6, left + 0.6]], [0], [224, 224])[0])
    return ((np.array(crops) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("float32").transpose(0, 3, 1, 2)


def resnet() -> Trained:
    network = transformers.TFAutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return lambda x: network(x).logits, crops_of("astronaut", "chelsea", "rocket"), crops_of("coffee", "retina")


def minilm() -> Trained:
    """The mean of the tokens' embeddings, for passages of Python's manual."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    network, tokenizer = (
        transformers.TFAutoModel.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    encoded = (tokenizer.encode(text, truncation=True, max_length=TOKENS) for text in sorted(set(topics.values())))
    passages = np.array([tokens for tokens in encoded if len(tokens) == TOKENS], "int32")
    return lambda x: tf.reduce_mean(network(x).last_hidden_state, 1), passages[::2][:ROWS], passages[1::2][:ROWS]


MODELS = {"ResNet-50": resnet, "MiniLM": minilm}


def export(network: Callable[[Any], Any], x: Any, folder: Path) -> None:
    spec = tf.TensorSpec([None, *x.shape[1:]], x.dtype, "x")
    traced = tf.function(lambda x: {"y": network(x)}).get_concrete_function(spec)
    module = tf.Module()
    module.weights = list(traced.variables)
    tf.saved_model.save(module, str(folder / "original"), traced)
    frozen = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    (folder / "frozen.pb").write_bytes(frozen.SerializeToString())


def print_rows(name: str, folder: Path) -> None:
    network, seen, unseen = MODELS[name]()
    export(network, seen, folder)
    for file, x in {"seen": seen, "unseen": unseen, "x": unseen[:1]}.items():
        np.savez(folder / file, x=x)
    original, flags = folder / "original", ["--backend=native", "--samples", str(folder / "seen.npz")]
    reports = {"float32": tfgraft("compile", original, "-o", folder / "float32", *flags)}
    for each in PRECISIONS:
        reports[each] = tfgraft("compile", original, "-o", folder / each, f"--precision={each}", *flags)
    # `verify` judges the answers below, so the race needs to catch only nonsense.
    seconds = race(folder, ["TensorFlow", "OpenVINO", *(f"tfgraft in {each}" for each in reports)], tolerance=0.5)
    measuring = ["--samples", str(folder / "unseen.npz"), "--metric=l2", "--max-error=1"]
    for each, report in reports.items():
        error = tfgraft("verify", original, folder / each, *measuring)["check"]["error"]
        own = seconds[f"tfgraft in {each}"]
        ratios = f"{seconds['tfgraft in float32'] / own:.2f}x | {seconds['OpenVINO'] / own:.2f}x"
        size = report["output"]["bytes"] / 1e6
        print(f"| {name} | {each} | {1e3 * own:.3g} | {ratios} | {size:.0f} | {error:.2g} |", flush=True)


if __name__ == "__main__":
    print("| Model | Precision | Median ms | Over float32 | Over OpenVINO in float32 | File, MB | L2 error |")
    for model in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            print_rows(model, Path(scratch))
