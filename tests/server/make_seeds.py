"""usage: make_seeds.py FOLDER    Writes sound requests of each kind, for fuzz.cpp to start from."""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import classification_pb2, get_model_metadata_pb2, inference_pb2, predict_pb2

TYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
TYPES += ["float16", "float32", "float64", "bool", "complex64", "complex128"]


def rest_requests():
    yield from (b"G/v1/models/m/versions/1/metadata", b"G/v1/models/m/labels/a%20b?x")
    bodies = [{"signature_name": name, "instances": np.eye(2, dtype=name).real.tolist()} for name in TYPES]
    bodies += [
        {"inputs": {"x": [float("nan"), -float("inf"), 1e-30]}},
        {"signature_name": "pair", "instances": [{"id": [1], "text": "é\n"}, {"id": [2], "text": {"b64": "/w=="}}]},
        {"signature_name": "binary", "inputs": {"b64": "aGk="}},
    ]
    yield from (b"P" + json.dumps(body).encode() for body in bodies)
    examples = {"signature_name": "measure", "context": {"c": [True]}, "examples": [{"a": [1.5], "b": "x", "n": []}]}
    yield from (reader + json.dumps(examples).encode() for reader in (b"C", b"R"))


def grpc_requests():
    """The first byte is the method's number."""
    tensors = {name: [tf.make_tensor_proto(1 if name != "bool" else True, name, [2, 3])] for name in TYPES}
    for name in TYPES:
        tensors[name].append(tf.make_tensor_proto(np.eye(2, dtype=name)))
    tensors["string"] = [tf.make_tensor_proto([b"a"], shape=[2])]
    for name, forms in tensors.items():
        for tensor in forms:
            spec = {"name": "m", "signature_name": name, "version": {"value": 1}}
            request = predict_pb2.PredictRequest(model_spec=spec, inputs={"x": tensor}, output_filter=["x"])
            yield b"\0" + request.SerializeToString()
    spec = {"name": "m", "signature_name": "measure", "version_label": "a b"}
    example = {"features": {"feature": {"a": {"float_list": {"value": [1.0]}}}}}
    examples = {"example_list_with_context": {"examples": [example], "context": example}}
    request = classification_pb2.ClassificationRequest(model_spec=spec, input=examples)
    yield from (method + request.SerializeToString() for method in (b"\1", b"\2"))
    tasks = [{"model_spec": spec, "method_name": "tensorflow/serving/regress"}]
    yield b"\3" + inference_pb2.MultiInferenceRequest(tasks=tasks, input=examples).SerializeToString()
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
    yield from (method + request.SerializeToString() for method in (b"\4", b"\5"))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    for number, request in enumerate([*rest_requests(), *grpc_requests()]):
        (folder / str(number)).write_bytes(request)
