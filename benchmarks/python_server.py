"""The peer of serving.py: the server that a user would write, with FastAPI around TensorFlow or around the engine."""

import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response


def load(folder: str, runtime: str) -> Callable[[Any], Any]:
    if runtime == "engine":
        import tfgraft_runtime

        return tfgraft_runtime.load(folder).serve
    import tensorflow as tf

    model = tf.saved_model.load(folder)
    return lambda x: model.serve(x).numpy()


async def predict(request: Request) -> Response:
    x = np.asarray(json.loads(await request.body())["instances"], "float32")
    return Response(json.dumps({"predictions": run(x).tolist()}), media_type="application/json")


run = load(os.environ["MODEL"], os.environ["RUNTIME"])
app = FastAPI()
app.add_api_route("/v1/models/m:predict", predict, methods=["POST"])
