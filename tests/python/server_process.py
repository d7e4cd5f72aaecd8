"""Starts `tfgraft serve` on free ports of the loopback interface, and calls it as TensorFlow Serving's clients do."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import tensorflow as tf
import tfgraft_launcher
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

# TFGRAFT_SERVER names another build of the executable, such as one with a sanitizer.
OTHER_BUILD = os.environ.get("TFGRAFT_SERVER")
COMMAND = [OTHER_BUILD] if OTHER_BUILD else [sys.executable, tfgraft_launcher.__file__, "serve"]
CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


def predict_request(inputs, signature="", **spec):
    tensors = {key: tf.make_tensor_proto(value) for key, value in inputs.items()}
    return predict_pb2.PredictRequest(model_spec={"name": "m", "signature_name": signature, **spec}, inputs=tensors)


def outputs_of(reply):
    return {key: tf.make_ndarray(tensor) for key, tensor in reply.outputs.items()}


def refusal_of(call, *arguments):
    """The code and the message of a gRPC call that must fail."""
    try:
        call(*arguments)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    raise AssertionError("the call succeeded")


class Server:
    def __init__(self, process, log_file, grpc_port, rest_port):
        self.process, self.log_file, self.grpc_port, self.rest_port = process, log_file, grpc_port, rest_port

    def log(self):
        return self.log_file.read_text()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=60)

    def http(self, path, body=None, method=None, headers=None):
        with contextlib.closing(self.connect()) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read(), reply.headers

    def rest(self, path="", body=None, model="m"):
        """The status and the JSON of a reply."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        status, text, _ = self.http(f"/v1/models/{model}{path}", data)
        return status, json.loads(text)

    def states(self, model="m"):
        listed = self.rest(model=model)[1].get("model_version_status", [])
        return {int(each["version"]): each["state"] for each in listed}

    def channel(self):
        return grpc.insecure_channel(f"127.0.0.1:{self.grpc_port}", CHANNEL_OPTIONS)

    def prediction(self):
        return prediction_service_pb2_grpc.PredictionServiceStub(self.channel())

    def management(self):
        return model_service_pb2_grpc.ModelServiceStub(self.channel())

    def has_loaded_tensorflow(self):
        return "libtensorflow" in Path(f"/proc/{self.process.pid}/maps").read_text()

    def resident_mib(self, field="VmRSS"):
        return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024


@contextlib.contextmanager
def serving(*flags, base_path=None, command=COMMAND, environment=None):
    """Ends the server with SIGTERM, which it must survive with the status 0. The model at `base_path` is "m"."""
    grpc_port, rest_port = free_ports(2)
    words = [*command, f"--port={grpc_port}", f"--rest_api_port={rest_port}", *map(str, flags)]
    words += ["--model_name=m", f"--model_base_path={base_path}"] if base_path else []
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(words, stderr=log, env=os.environ | (environment or {})) as process,
    ):
        server = Server(process, Path(log.name), grpc_port, rest_port)
        try:
            wait_until(lambda: "serving REST" in server.log() or process.poll() is not None)
            assert process.poll() is None, server.log()
            yield server
            process.terminate()
            assert process.wait(60) == 0, server.log()
        finally:
            process.kill()
            print(server.log()[-20_000:], file=sys.stderr)
