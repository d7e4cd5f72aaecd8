"""usage: first_answer.py alone|session MODEL REQUEST.npz    Runs one model for standalone.py.

It prints a line as soon as it has the first answer, and after a few more, its memory in JSON.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def alone(model: str, request: dict[str, Any]) -> Callable[[], Any]:
    import tfgraft_runtime

    signature = tfgraft_runtime.load(model).signatures["serving_default"]
    return lambda: signature(**request)


def in_session(model: str, request: dict[str, Any]) -> Callable[[], Any]:
    import tensorflow as tf

    import tfgraft  # noqa: F401

    session = tf.compat.v1.Session(graph=tf.Graph())
    signature = tf.compat.v1.saved_model.load(session, ["serve"], model).signature_def["serving_default"]
    feeds = {signature.inputs[key].name: value for key, value in request.items()}
    fetches = [output.name for output in signature.outputs.values()]
    return lambda: session.run(fetches, feeds)


def bytes_of(field: str) -> int:
    with open("/proc/self/status") as lines:
        return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def main(host: str, model: str, request: str) -> None:
    call = (alone if host == "alone" else in_session)(model, dict(np.load(request)))
    call()
    print("answered", flush=True)
    for _ in range(5):
        call()
    packed = sys.modules["tfgraft_runtime"].packed_bytes() if host == "alone" else None
    print(json.dumps({"resident": bytes_of("VmRSS"), "peak": bytes_of("VmHWM"), "packed": packed}))


if __name__ == "__main__":
    main(*sys.argv[1:])
