"""usage: contender.py KIND FOLDER    Runs one model for peers.py: a turn of timing for each line on stdin."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Container
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

TURN_SECONDS = 0.2
REWRITTEN = {"tfgraft": "compiled", "optimize": "optimized", "optimize+oneDNN": "optimized"}


def read_frozen(folder: Path) -> Any:
    import tensorflow as tf

    return tf.compat.v1.GraphDef.FromString((folder / "frozen.pb").read_bytes())


def in_openvino(folder: Path, x: Any) -> Callable[[], Any]:
    # The model converter, which the package imports if it can, sends telemetry.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(folder / "frozen.pb")
    model.reshape(x.shape)
    request = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def in_onnx_runtime(folder: Path, x: Any) -> Callable[[], Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import tf2onnx

    model, _ = tf2onnx.convert.from_graph_def(
        read_frozen(folder), input_names=["x:0"], output_names=["Identity:0"], opset=17
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x:0": x})[0]


def in_xla(folder: Path, x: Any) -> Callable[[], Any]:
    import tensorflow as tf

    graph_def = read_frozen(folder)
    # XLA refuses a Placeholder even if nothing reads it, so the input is mapped in its place.
    graph_def.node.remove(next(node for node in graph_def.node if node.name == "x"))
    imported = tf.compat.v1.wrap_function(
        lambda x: tf.import_graph_def(graph_def, {"x:0": x}, ["Identity:0"])[0], [tf.TensorSpec(x.shape, x.dtype)]
    )
    compiled = tf.function(imported, jit_compile=True, autograph=False)
    tensor = tf.constant(x)
    return lambda: compiled(tensor).numpy()


def prepared_call(session: Any, feeds: dict[str, Any], fetches: list[str]) -> Callable[[], Any]:
    """As a server makes it: the Python in Session.run costs as much as a small model. It gives the first fetch."""
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    call = session._make_callable_from_options(CallableOptions(feed=list(feeds), fetch=fetches))
    return lambda: call(*feeds.values())[0]


def frozen_in_session(folder: Path, x: Any) -> Callable[[], Any]:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(read_frozen(folder), name="")
    return prepared_call(tf.compat.v1.Session(graph=graph), {"x:0": x}, ["Identity:0"])


def main_output(keys: Container[str]) -> str:
    """An application's is called y, and a bare network's as Keras names it."""
    return "y" if "y" in keys else "output_0"


def in_session(model: Path, request: dict[str, Any]) -> Callable[[], Any]:
    import tensorflow as tf

    import tfgraft  # noqa: F401

    session = tf.compat.v1.Session(graph=tf.Graph())
    signature = tf.compat.v1.saved_model.load(session, ["serve"], str(model)).signature_def["serving_default"]
    keys = sorted(signature.outputs, key=lambda key: key != main_output(signature.outputs))
    feeds = {signature.inputs[key].name: value for key, value in request.items()}
    return prepared_call(session, feeds, [signature.outputs[key].name for key in keys])


def alone(folder: Path, request: dict[str, Any]) -> Callable[[], Any]:
    import tfgraft_runtime

    signature = tfgraft_runtime.load(folder / "standalone").signatures["serving_default"]
    key = main_output(signature.outputs)
    return lambda: signature(**request)[key]


def alone_by_method(folder: Path, x: Any) -> Callable[[], Any]:
    import tfgraft_runtime

    model = tfgraft_runtime.load(folder / "standalone")
    return lambda: model.serve(x)


def main(kind: str, folder: Path) -> None:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1" if kind.endswith("oneDNN") else "0"
    pickled = folder / "request.pickle"
    request = pickle.loads(pickled.read_bytes()) if pickled.exists() else dict(np.load(folder / "x.npz"))
    starters = {
        "OpenVINO": in_openvino,
        "ONNX Runtime": in_onnx_runtime,
        "XLA": in_xla,
        "frozen+oneDNN": frozen_in_session,
        "tfgraft alone, by method": alone_by_method,
    }
    if kind in starters:
        call = starters[kind](folder, request["x"])
    elif kind == "tfgraft alone":
        call = alone(folder, request)
    elif kind.startswith("tfgraft in "):
        call = in_session(folder / kind.removeprefix("tfgraft in "), request)
    else:
        call = in_session(folder / REWRITTEN.get(kind, "original"), request)
    np.save(folder / f"{kind}.npy", call())
    print("ready", flush=True)
    for _ in sys.stdin:
        moments = [time.perf_counter()]
        while moments[-1] - moments[0] < TURN_SECONDS:
            call()
            moments.append(time.perf_counter())
        print(median(np.diff(moments)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
