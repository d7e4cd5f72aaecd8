"""usage: demo.py [MODEL [FLAG...]]

Compiles a model, by default a Keras MobileNetV2 export, and times it beside the original.
The flags are those that describe a model: --inputs, --outputs, --signature and --samples.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
TFGRAFT = str(Path(sys.executable).with_name("tfgraft"))


def export_mobilenet(folder: Path) -> None:
    """Random weights, so that nothing is downloaded. Batch norms take the statistics of one batch, as if trained."""
    import keras

    keras.utils.set_random_seed(0)
    network = keras.applications.MobileNetV2(weights=None)
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    network(keras.random.uniform((4, 224, 224, 3)), training=True)
    network.export(str(folder), verbose=False)


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        model, flags = Path(sys.argv[1] if len(sys.argv) > 1 else f"{scratch}/mobilenet_v2"), sys.argv[2:]
        if len(sys.argv) == 1:
            print("Exporting MobileNetV2 from Keras", flush=True)
            export_mobilenet(model)
        compiled = Path(scratch, "compiled" + ("" if model.is_dir() or model.stem == "saved_model" else ".pb"))
        report, timings = Path(scratch, "report.json"), Path(scratch, "timings.json")
        for words in (
            ["compile", str(model), "-o", str(compiled), "--report", str(report)],
            ["bench", str(model), str(compiled), "--report", str(timings)],
        ):
            print(f"\n$ tfgraft {' '.join(words[:-2] + flags)}", flush=True)
            if status := subprocess.run([TFGRAFT, *words, *flags]).returncode:
                return status
        check = json.loads(report.read_text())["check"]
        speed_up = json.loads(timings.read_text())["models"][1]["latency_ratio"]
    answers = f"the same answers to within {check['error']:.1g}" if check["status"] == "passed" else "unchecked answers"
    print(f"\n{speed_up:.2f}x the speed of stock TensorFlow, with {answers}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
