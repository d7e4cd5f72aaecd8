"""`tfgraft serve`, through TensorFlow Serving's own client. tests/server has the rules of JSON and versions."""

import contextlib
import functools
import gzip
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import json_format
from hosts import ROOT
from server_process import CHANNEL_OPTIONS, free_ports, outputs_of, predict_request, refusal_of, serving, wait_until
from stock import assert_close, normal
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    prediction_log_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

WEIGHTS, TABLE = normal(8, 4), normal(10, 4)
ROWS = tf.TensorSpec([None, 8], name="x")
EXAMPLES = tf.TensorSpec([None], tf.string, name="inputs")
TYPES = "float16 bfloat16 float32 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool complex64 complex128"


def save(folder, module=None, **signatures):
    """Each signature is a function and the specs of its inputs."""
    traced = {name: tf.function(each[0]).get_concrete_function(*each[1:]) for name, each in signatures.items()}
    tf.saved_model.save(module or tf.Module(), str(folder), traced)
    return folder


def text_file(path, text):
    """As Windows saves it."""
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


def feature_sum(inputs):
    features = tf.io.parse_example(
        inputs, {"a": tf.io.FixedLenFeature([1], "float32"), "b": tf.io.FixedLenFeature([1], "int64", [0])}
    )
    return features["a"] + tf.cast(features["b"], "float32")


def classes(inputs):
    scores = feature_sum(inputs) * [[1.0, -1.0]]
    return {"scores": scores, "classes": tf.broadcast_to([["up", "down"]], tf.shape(scores))}


def spin(steps):
    return {"y": tf.while_loop(lambda i: i < steps, lambda i: [i + 1], [tf.constant(0, "int64")])[0]}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A base path with a model that can be wholly native."""
    return save(
        tmp_path_factory.mktemp("original") / "1",
        serving_default=(lambda x: {"y": x @ WEIGHTS}, ROWS),
        centred=(lambda x: {"y": (x - tf.reduce_mean(x, 0)) @ WEIGHTS}, ROWS),
        lookup=(lambda ids: {"y": tf.gather(TABLE, ids) @ WEIGHTS.T}, tf.TensorSpec([None], "int32", name="ids")),
        shout=(
            lambda text, x: {"text": tf.strings.join([text, "!"]), "y": x @ WEIGHTS},
            tf.TensorSpec([None], "string", name="text"),
            ROWS,
        ),
    ).parent


@pytest.fixture(scope="module")
def native(cli, original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    cli("compile", original / "1", "-o", folder / "1", "--for=standalone", "--no-verify")
    return folder


@pytest.fixture(scope="module")
def stock_model(tmp_path_factory):
    module = tf.Module()
    module.last = tf.Variable(["none"], shape=[None])
    echoes = {
        name: (lambda x: {"y": tf.identity(x)}, tf.TensorSpec(None, name, name="x"))
        for name in [*TYPES.split(), "string"]
    }
    return save(
        tmp_path_factory.mktemp("stock") / "00000123",
        module,
        **echoes,
        both=(lambda x: {"y": x @ WEIGHTS, "z": -x}, ROWS),
        remember=(lambda text: {"y": module.last.assign(text)}, tf.TensorSpec([None], "string", name="text")),
        recall=(lambda: {"y": module.last.read_value()},),
        classes=(classes, EXAMPLES),
        value=(lambda inputs: {"outputs": feature_sum(inputs)}, EXAMPLES),
        spin=(spin, tf.TensorSpec([], "int64", name="steps")),
    )


@pytest.fixture(scope="module")
def stock(stock_model, tmp_path_factory):
    """A server with a model that was never compiled."""
    monitoring = text_file(tmp_path_factory.mktemp("config") / "monitoring", "prometheus_config {\n enable: true\n}")
    flags = f"--monitoring_config_file={monitoring}", "--rest_api_timeout_in_ms=5000"
    with serving(*flags, base_path=stock_model.parent) as server:
        yield server


def test_a_native_model_is_served_without_tensorflow(native):
    x = normal(2, 8)
    with serving("--enable_serialization_as_tensor_content", base_path=native) as server:
        reply = server.prediction().Predict(predict_request({"x": x, "text": [b"\xff", b""]}, "shout"))
        assert reply.outputs["y"].tensor_content
        assert_close(outputs_of(reply), {"text": np.array([b"\xff!", b"!"], object), "y": x @ WEIGHTS})
        assert_close(np.float32(server.rest(":predict", {"instances": x.tolist()})[1]["predictions"]), x @ WEIGHTS)
        assert outputs_of(server.prediction().Predict(predict_request({"x": x[:0]})))["y"].shape == (0, 4)
        status, reply = server.rest(":predict", {"instances": [[1.0] * 7]})
        assert (status, reply["error"]) == (400, "the input 'x' has the shape [1,7], but must be [?,8]")
        assert not server.has_loaded_tensorflow()
        assert f"serving REST on 127.0.0.1:{server.rest_port}" in server.log()


def test_other_compiled_models_run_in_tensorflow(cli, native, tmp_path):
    partly = save(
        tmp_path / "original", serving_default=(lambda x: {"y": tf.linalg.svd(x @ WEIGHTS, compute_uv=False)}, ROWS)
    )
    (tmp_path / "m").mkdir()
    cli("compile", partly, "-o", tmp_path / "m/1", "--backend=native", "--no-verify")
    x = normal(5, 8)
    with serving(base_path=tmp_path / "m") as server:
        answer = lambda: outputs_of(server.prediction().Predict(predict_request({"x": x})))["y"]  # noqa: E731
        assert_close(answer(), np.linalg.svd(x @ WEIGHTS, compute_uv=False))
        # Saving over a compiled model leaves its index, which must not be believed.
        save(shutil.copytree(native / "1", tmp_path / "next"), serving_default=(lambda x: {"y": -x}, ROWS)).rename(
            tmp_path / "m/2"
        )
        wait_until(lambda: server.states().get(1) == "END")
        assert_close(answer(), -x)


def test_a_missing_tensorflow_is_named(cli, original, monkeypatch):
    monkeypatch.setenv("TFGRAFT_TENSORFLOW_LIBS", "/nonexistent")
    error = cli.error("serve", f"--port={free_ports(1)[0]}", f"--model_base_path={original}", status=1)
    assert "pip install tensorflow-cpu" in error


@pytest.mark.parametrize("name", TYPES.split())
def test_every_type_goes_both_ways(stock, name):
    x = tf.cast([[3, 0, 1], [100, 1, 0]], name).numpy()
    x = x * x.dtype.type(1j if "complex" in name else -1 if name.startswith(("int", "float")) else 1)
    stub = stock.prediction()
    reply = stub.Predict(predict_request({"x": x}, name))
    assert not reply.outputs["y"].tensor_content
    np.testing.assert_array_equal(outputs_of(reply)["y"], x, strict=True)
    # The reply has its values in the typed field, which can go back as it is, or with the last value to be repeated.
    request = predict_request({}, name)
    request.inputs["x"].CopyFrom(reply.outputs["y"])
    request.inputs["x"].tensor_shape.dim[0].size = 3
    np.testing.assert_array_equal(outputs_of(stub.Predict(request))["y"], [*x, [x[-1, -1]] * 3])


def test_a_variable_keeps_the_strings_of_a_request(stock):
    stock.rest(":predict", {"signature_name": "remember", "inputs": ["x" * 100, "y"]})
    assert stock.rest(":predict", {"signature_name": "recall", "inputs": {}})[1] == {"outputs": ["x" * 100, "y"]}


def test_predict_names_its_version_and_filters_its_outputs(stock):
    request = predict_request({"x": normal(1, 8)}, "both", version={"value": 123})
    request.output_filter.append("z")
    reply = stock.prediction().Predict(request)
    assert_close(outputs_of(reply), {"z": -normal(1, 8)})
    assert reply.model_spec == request.model_spec


def test_bad_predictions_have_servings_codes(stock):
    def refusal(change):
        request = predict_request({"x": normal(1, 8)}, "both")
        change(request)
        return " ".join(refusal_of(stock.prediction().Predict, request))

    def resize(request, size, clears=False):
        request.inputs["x"].tensor_shape.dim[0].size = size
        if clears:
            request.inputs["x"].ClearField("tensor_content")

    for pattern, change in [
        ("NOT_FOUND there is no model", lambda r: setattr(r.model_spec, "name", "other")),
        ("NOT_FOUND .* version 1 ", lambda r: setattr(r.model_spec.version, "value", 1)),
        ("INVALID_ARGUMENT .* no label", lambda r: setattr(r.model_spec, "version_label", "none")),
        (
            "FAILED_PRECONDITION .* no signature",
            lambda r: setattr(r.model_spec, "signature_name", "__saved_model_init_op"),
        ),
        ("INVALID_ARGUMENT .* lacks the input 'x'", lambda r: r.inputs.clear()),
        ("INVALID_ARGUMENT .* no input 'w'", lambda r: r.inputs["w"].CopyFrom(r.inputs["x"])),
        ("INVALID_ARGUMENT .* must be float32, but is int32", lambda r: setattr(r.inputs["x"], "dtype", "DT_INT32")),
        ("INVALID_ARGUMENT .* cannot be fed", lambda r: setattr(r.inputs["x"], "dtype", "DT_RESOURCE")),
        ("INVALID_ARGUMENT .* twice", lambda r: r.output_filter.extend("zz")),
        ("INVALID_ARGUMENT .* its shape needs 64", lambda r: resize(r, 2)),
        ("INVALID_ARGUMENT .* negative or too large", lambda r: resize(r, 2**62)),
        ("INVALID_ARGUMENT .* limit of 256 MiB", lambda r: resize(r, 2**28, clears=True)),
    ]:
        assert re.match(pattern, refusal(change))
    raw = stock.channel().unary_unary("/tensorflow.serving.PredictionService/Predict")
    assert refusal_of(raw, b"\xff") == ("INVALID_ARGUMENT", "the request is malformed")


def test_examples_are_classified_and_regressed(stock):
    body = {"context": {"b": 10}, "examples": [{"a": 1.0}, {"a": [2.5]}]}
    assert stock.rest(":regress", {"signature_name": "value", **body})[1] == {"results": [11, 12.5]}
    assert stock.rest(":classify", {"signature_name": "classes", **body})[1]["results"][1] == [
        ["up", 12.5],
        ["down", -12.5],
    ]
    assert stock.rest(":classify", {"signature_name": "value", **body})[0] == 400

    example = {"features": {"feature": {"a": {"float_list": {"value": [2]}}}}}
    context = {"features": {"feature": {"b": {"int64_list": {"value": [1]}}}}}
    given = {"example_list_with_context": {"examples": [example], "context": context}}
    specs = {name: {"name": "m", "signature_name": name} for name in ("classes", "value")}
    stub = stock.prediction()
    classified = stub.Classify(
        classification_pb2.ClassificationRequest(model_spec=specs["classes"], input=given)
    ).result
    assert [(each.label, each.score) for each in classified.classifications[0].classes] == [("up", 3), ("down", -3)]
    regressed = stub.Regress(regression_pb2.RegressionRequest(model_spec=specs["value"], input=given)).result
    assert [each.value for each in regressed.regressions] == [3]
    tasks = [
        {"model_spec": specs["classes"], "method_name": "tensorflow/serving/classify"},
        {"model_spec": specs["value"], "method_name": "tensorflow/serving/regress"},
    ]
    first, second = stub.MultiInference(inference_pb2.MultiInferenceRequest(tasks=tasks, input=given)).results
    assert (first.classification_result, second.regression_result) == (classified, regressed)


def test_status_metadata_and_health(stock, stock_model):
    saved = SavedModel.FromString((stock_model / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def
    expected = get_model_metadata_pb2.SignatureDefMap(signature_def=saved)
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "m"}, metadata_field=["signature_def"])
    unpacked = get_model_metadata_pb2.SignatureDefMap()
    assert stock.prediction().GetModelMetadata(request).metadata["signature_def"].Unpack(unpacked)
    assert unpacked == expected
    as_json = json_format.MessageToDict(
        expected, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    assert stock.rest("/metadata")[1] == {
        "model_spec": {"name": "m", "signature_name": "", "version": "123"},
        "metadata": {"signature_def": as_json},
    }
    (status,) = (
        stock.management()
        .GetModelStatus(get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m"}))
        .model_version_status
    )
    assert (status.version, status.state, status.status.error_code) == (123, status.AVAILABLE, 0)
    # An empty HealthCheckRequest is about the whole server, and this reply is SERVING.
    assert stock.channel().unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
    assert stock.http("/health")[0] == 200


def test_metrics_have_servings_names(stock):
    stock.rest(":predict", {"signature_name": "float32", "inputs": 1})
    stock.prediction().Predict(predict_request({"x": 1.0}, "float32"))
    stock.rest(":predict", b"{")
    text = stock.http("/monitoring/prometheus/metrics")[1].decode()
    for series in [
        'request_count{model_name="m",status="OK"}',
        'request_count{model_name="m",status="INVALID_ARGUMENT"}',
        'request_latency_bucket{model_name="m",API="predict",entrypoint="REST",le="32.4"}',
        'request_latency_count{model_name="m",API="Predict",entrypoint="GRPC"}',
        'runtime_latency_sum{model_name="m",API="Predict",runtime="TensorFlow"}',
    ]:
        assert f"\n:tensorflow:serving:{series} " in text


def test_a_run_ends_at_its_deadline(stock):
    assert (
        refusal_of(stock.prediction().Predict, predict_request({"steps": np.int64(2**60)}, "spin"), 0.2)[0]
        == "DEADLINE_EXCEEDED"
    )
    wait_until(lambda: b'status="DEADLINE_EXCEEDED"' in stock.http("/monitoring/prometheus/metrics")[1])


def test_a_full_queue_refuses_at_once(stock_model):
    flags = "--rest_api_num_threads=1", "--max_queued_requests=0", "--rest_api_timeout_in_ms=1500"
    endless = {"signature_name": "spin", "inputs": 2**60}
    with serving(*flags, base_path=stock_model.parent) as server, ThreadPoolExecutor(2) as callers:
        assert sorted(callers.map(lambda _: server.rest(":predict", endless)[0], range(2))) == [503, 504]


def test_only_independent_rows_are_batched_and_a_bad_request_fails_alone(native, tmp_path):
    # A batch waits until it is full, so every one has four requests.
    batching = text_file(tmp_path / "batching", "max_batch_size { value: 4 }\nbatch_timeout_micros { value: 20000000 }")
    monitoring = text_file(tmp_path / "monitoring", 'prometheus_config { enable: true path: "/metrics" }')
    flags = "--enable_batching", f"--batching_parameters_file={batching}", f"--monitoring_config_file={monitoring}"
    with serving(*flags, base_path=native) as server, ThreadPoolExecutor(4) as callers:

        def send_together(signature, requests):
            return list(
                callers.map(
                    lambda each: server.rest(":predict", {"signature_name": signature, "inputs": each}), requests
                )
            )

        x = normal(4, 1, 8)
        replies = send_together("shout", [{"x": x[i].tolist(), "text": [str(i)]} for i in range(4)])
        assert [reply["outputs"]["text"] for _, reply in replies] == [["0!"], ["1!"], ["2!"], ["3!"]]
        assert_close(np.float32([reply["outputs"]["y"] for _, reply in replies]), x @ WEIGHTS)
        x = normal(4, 2, 8)
        replies = send_together("centred", x.tolist())
        assert_close(np.float32([reply["outputs"] for _, reply in replies]), (x - x.mean(1, keepdims=True)) @ WEIGHTS)
        replies = send_together("lookup", [[1], [99], [2], [3]])
        assert [status for status, _ in replies] == [200, 400, 200, 200]
        assert_close(np.float32(replies[3][1]["outputs"]), TABLE[[3]] @ WEIGHTS.T)
        assert b"wrapped_run_count{} 2\n" in server.http("/metrics")[1]
        assert re.search(r"requests for 'centred' run singly: .*\(Mean\)", server.log())


def test_in_tensorflow_requests_of_another_rank_are_not_mixed(tmp_path):
    save(tmp_path / "m/1", serving_default=(lambda x: {"y": tf.nn.softmax(x)}, tf.TensorSpec([None, 2], name="x")))
    batching = text_file(tmp_path / "batching", "max_batch_size { value: 4 }\nbatch_timeout_micros { value: 20000000 }")
    flags = "--enable_batching", f"--batching_parameters_file={batching}"
    with serving(*flags, base_path=tmp_path / "m") as server, ThreadPoolExecutor(2) as callers:
        replies = callers.map(lambda x: server.rest(":predict", {"inputs": x})[1], [[0, 0], [5, 5]])
        assert list(replies) == 2 * [{"outputs": [0.5, 0.5]}]
        assert "requests for 'serving_default' are batched" in server.log()
        assert "cannot run on the engine alone" in server.log()


def test_a_clusters_loop_inside_tensorflow_ends_at_the_longest_timeout(cli, tmp_path):
    def spin_and_multiply(x, steps):
        y = tf.while_loop(lambda i, _: i < steps, lambda i, x: [i + 1, tf.tanh(x @ WEIGHTS @ WEIGHTS.T)], [0, x])[1]
        return {"y": tf.linalg.svd(y, compute_uv=False)}

    save(tmp_path / "in", serving_default=(spin_and_multiply, ROWS, tf.TensorSpec([], "int32", name="steps")))
    (tmp_path / "m").mkdir()
    cli("compile", tmp_path / "in", "-o", tmp_path / "m/1", "--backend=native", "--no-verify")
    with serving("--rest_api_timeout_in_ms=1000", "--grpc_timeout_in_ms=1000", base_path=tmp_path / "m") as server:
        assert server.rest(":predict", {"inputs": {"x": normal(64, 8).tolist(), "steps": 2**31 - 1}})[0] == 504
        assert server.has_loaded_tensorflow()


@pytest.mark.parametrize("flags", [[], ["--grpc_accept_compression"]])
def test_compressed_messages_are_inflated_only_with_a_flag(native, flags):
    with serving(*flags, "--max_request_bytes=1000000", base_path=native) as server:
        predict = functools.partial(server.prediction().Predict, compression=grpc.Compression.Gzip)
        if flags:
            assert outputs_of(predict(predict_request({"x": np.zeros([99, 8], "float32")})))["y"].shape == (99, 4)
            return
        assert refusal_of(predict, predict_request({"x": np.zeros([2**22, 8], "float32")}))[0] == "UNIMPLEMENTED"
        assert server.resident_mib("VmHWM") < 100


def test_a_watch_on_the_health_does_not_hold_up_the_end(native):
    with serving(base_path=native) as server:
        watch = server.channel().unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(watch) == b"\x08\x01"
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_models_labels_and_policies_follow_the_config(native, tmp_path):
    for number in "123":
        shutil.copytree(native / "1", tmp_path / "models" / number)

    def config(name, more=""):
        return f'config {{ name: "{name}" base_path: "{tmp_path}/models" model_platform: "tensorflow"\n{more} }}'

    def write_config(*configs):
        return text_file(tmp_path / "config", f"model_config_list {{ {' '.join(configs)} }}")

    def labelled(number):
        label = f'version_labels {{ key: "stable" value: {number} }}'
        return config("m", "model_version_policy { specific { versions: [1, 2] } } " + label)

    flags = (
        "--model_config_file_poll_wait_seconds=1",
        "--allow_version_labels_for_unavailable_models",
        "--allow_config_reload",
    )
    with serving(f"--model_config_file={write_config(labelled(1), config('other'))}", *flags) as server:
        stable = predict_request({"x": normal(1, 8)}, version_label="stable")
        assert (server.states(), server.states("other")) == ({1: "AVAILABLE", 2: "AVAILABLE"}, {3: "AVAILABLE"})
        assert server.prediction().Predict(stable).model_spec.version.value == 1
        text_file(tmp_path / "config", "")
        wait_until(lambda: "stays as it was" in server.log())
        write_config(labelled(2))
        wait_until(lambda: not server.states("other"))
        assert server.prediction().Predict(stable).model_spec.version.value == 2

        def reload(**model):
            request = model_management_pb2.ReloadConfigRequest(config={"model_config_list": {"config": [model]}})
            return server.management().HandleReloadConfigRequest(request)

        assert (
            reload(name="a\nb", base_path=f"{tmp_path}/models", model_version_policy={"all": {}}).status.error_code == 0
        )
        assert (server.states(), len(server.states("a%0Ab"))) == ({}, 3)
        assert "model 'a\\x0ab' version 3 is available" in server.log()
        assert refusal_of(lambda: reload(name="m", base_path=f"{tmp_path}/none"))[0] == "NOT_FOUND"


def test_no_client_changes_the_config_by_default(stock):
    request = model_management_pb2.ReloadConfigRequest(config={"model_config_list": {}})
    code, message = refusal_of(stock.management().HandleReloadConfigRequest, request)
    assert (code, "--allow_config_reload" in message, stock.states()) == ("PERMISSION_DENIED", True, {123: "AVAILABLE"})


def test_a_version_whose_warm_up_fails_is_passed_over(native, tmp_path):
    def publish(number, width, options=None):
        folder = shutil.copytree(native / "1", tmp_path / "next")
        log = prediction_log_pb2.PredictionLog(predict_log={"request": predict_request({"x": normal(1, width)})})
        with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests"), options) as writer:
            writer.write(log.SerializeToString())
        folder.rename(tmp_path / str(number))

    publish(1, 8)
    with serving("--max_num_load_retries=0", base_path=tmp_path) as server:
        assert "has run 1 warm-up requests" in server.log()
        for number, width, options, cause in [
            (2, 7, None, "request 1: the input 'x'"),
            (3, 8, "GZIP", "not an uncompressed"),
        ]:
            publish(number, width, options)
            wait_until(lambda number=number: server.states().get(number) == "END")
            assert cause in server.rest(f"/versions/{number}")[1]["model_version_status"][0]["status"]["error_message"]
        assert server.rest(":predict", {"instances": [[0] * 8]})[0] == 200


def test_an_unloaded_version_gives_its_memory_back(cli, native, tmp_path):
    large = np.random.default_rng(0).random([8, 2_000_000], "float32")
    save(tmp_path / "large", serving_default=(lambda x: {"y": tf.reduce_max(x @ large, 1)}, ROWS))
    cli("compile", tmp_path / "large", "-o", tmp_path / "2", "--for=standalone", "--no-verify")
    with serving(base_path=tmp_path) as server:
        assert server.rest(":predict", {"instances": [[0] * 8]})[0] == 200
        before = server.resident_mib()
        shutil.copytree(native / "1", tmp_path / "next").rename(tmp_path / "3")
        wait_until(lambda: server.states().get(2) == "END")
        assert server.resident_mib() < before - 0.9 * large.nbytes / 2**20


def exchange(connection, data):
    connection.sendall(data)
    return b"".join(iter(lambda: connection.recv(65536), b""))


def test_http_has_limits(native):
    flags = "--max_request_bytes=1000", "--rest_api_timeout_in_ms=1000", "--rest_api_enable_cors_support"
    with serving(*flags, base_path=native) as server:
        path, body = "/v1/models/m:predict", json.dumps({"instances": [[0] * 8]}).encode()
        packed = {"Content-Encoding": "gzip"}
        assert server.http(path, gzip.compress(body), headers=packed)[0] == 200
        assert server.http(path, iter([body[:5], body[5:]]))[0] == 200
        assert server.http(path, body, headers=packed)[0] == 400
        assert server.http(path, body.ljust(1000))[0] == 200
        assert server.http(path, body.ljust(1001))[0] == 413
        assert server.http(path, body.ljust(5_000_000))[0] == 413
        assert server.http(path, iter([body.ljust(600)] * 2))[0] == 413
        assert server.http(path, gzip.compress(body.ljust(100_000)), headers=packed)[0] == 413
        assert server.http("/health", headers={"Long": "x" * 40_000})[0] == 431
        assert (
            refusal_of(server.prediction().Predict, predict_request({"x": normal(100, 8)}))[0] == "RESOURCE_EXHAUSTED"
        )
        status, _, headers = server.http(path, method="OPTIONS", headers={"Origin": "https://example.com"})
        assert (status, headers["Access-Control-Allow-Origin"]) == (200, "*")
        for data, statuses in [
            (b"POST /v1/models/m:predict HTTP/1.1\r\nContent-Length: 9\r\n\r\n{", [b"408"]),
            (b"\x16\x03\x01 hello\r\n\r\n", [b"400"]),
            (b"GET /health HTTP/1.1\r\n\r\nGET /none HTTP/1.0\r\n\r\n", [b"200", b"404"]),
        ]:
            with socket.create_connection(("127.0.0.1", server.rest_port)) as connection:
                assert re.findall(rb"HTTP/1.1 (\d+)", exchange(connection, data)) == statuses


def test_connections_have_a_limit(native):
    def is_admitted(port):
        with socket.create_connection(("127.0.0.1", port)) as connection, contextlib.suppress(ConnectionError):
            # gRPC speaks first.
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n" if port == server.rest_port else b"")
            return connection.recv(12) not in (b"", b"HTTP/1.1 503")
        return False

    with serving("--max_connections=2", base_path=native) as server:
        for port in (server.rest_port, server.grpc_port):
            with socket.create_connection(("127.0.0.1", port)), socket.create_connection(("127.0.0.1", port)):
                assert not is_admitted(port)
            wait_until(lambda port=port: is_admitted(port))


def test_sigterm_finishes_what_is_in_flight(native, tmp_path):
    batching = text_file(tmp_path / "batching", "max_batch_size { value: 2 } batch_timeout_micros { value: 20000000 }")
    with serving("--enable_batching", f"--batching_parameters_file={batching}", base_path=native) as server:
        # This call waits in a batch, until the REST request fills it.
        channel = server.channel()
        grpc.channel_ready_future(channel).result()
        waiting = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict.future(
            predict_request({"x": normal(1, 8)})
        )
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"")
        body = json.dumps({"instances": [[0] * 8]}).encode()
        with socket.create_connection(("127.0.0.1", server.rest_port)) as connection:
            connection.sendall(
                b"POST /v1/models/m:predict HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
            )
            assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
            server.process.terminate()
            wait_until(lambda: "finishing" in server.log())
            assert exchange(connection, body).endswith(b'{"predictions":[[0.0,0.0,0.0,0.0]]}\n')
        assert_close(outputs_of(waiting.result())["y"], normal(1, 8) @ WEIGHTS)
        assert server.process.wait(60) == 0


def test_tls_admits_only_known_clients(cli, native, tmp_path):
    def make_identity(name):
        files = tmp_path / f"{name}.key", tmp_path / f"{name}.pem"
        words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        words += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            [*words.split(), "-subj", f"/CN={name}", "-keyout", files[0], "-out", files[1]],
            check=True,
            capture_output=True,
        )
        return [each.read_bytes() for each in files]

    def tls_flag(key):
        fields = {"server_key": key, "server_cert": own[1], "custom_ca": known[1]}
        lines = [f"{name}: {json.dumps(text.decode())}" for name, text in fields.items()]
        return f"--ssl_config_file={text_file(tmp_path / 'tls', ' '.join([*lines, 'client_verify: true']))}"

    own, known, stranger = map(make_identity, ["own", "known", "stranger"])
    request = predict_request({"x": normal(1, 8)})
    with serving(tls_flag(own[0]), base_path=native) as server:

        def call_as(*identity):
            credentials = grpc.ssl_channel_credentials(own[1], *identity)
            channel = grpc.secure_channel(f"127.0.0.1:{server.grpc_port}", credentials, CHANNEL_OPTIONS)
            return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request)

        assert call_as(*known).model_spec.version.value == 1
        assert refusal_of(call_as, *stranger)[0] == refusal_of(call_as)[0] == "UNAVAILABLE"
        assert refusal_of(server.prediction().Predict, request)[0] == "UNAVAILABLE"
    assert "is not the key of server_cert" in cli.error(
        "serve", tls_flag(stranger[0]), f"--port={free_ports(1)[0]}", f"--model_base_path={native}"
    )


def test_a_unix_socket_is_served_and_flags_that_we_lack_are_named(native, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "grpc"
    with serving(
        "--port=0", "--grpc_socket_path", path, "--num_load_threads=4", "--use_alts_credentials=false", base_path=native
    ) as server:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(f"unix:{path}", CHANNEL_OPTIONS))
        assert stub.Predict(predict_request({"x": normal(1, 8)})).model_spec.signature_name == "serving_default"
        assert "warning: Serving's --num_load_threads has no effect" in server.log()


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("--prot=1", None, "there is no flag --prot"),
        ("--use_alts_credentials", None, "--use_alts_credentials is not supported"),
        ("--port=70000", None, "--port: '70000' is not a number from 0 to 65535"),
        ("--model_base_path=gs://bucket/m", None, "is a URL"),
        ("--model_config_file", "model_config_list {\n confog {} }", "file, line 2: "),
        ("--model_config_file", 'model_config_list { config { name: "m" } }', "needs a name and a base_path"),
        ("--batching_parameters_file", "max_batch_size { value: 0 }", "file: max_batch_size must be from 1"),
        ("--batching_parameters_file", "allowed_batch_sizes: [2, 4]", "end at max_batch_size"),
        ("--ssl_config_file", 'server_key: "key.pem"', "server_key must be the text of a PEM file"),
    ],
)
def test_bad_flags_and_files_are_refused(cli, tmp_path, flag, text, cause):
    words = [flag] if text is None else [flag, text_file(tmp_path / "file", text)]
    assert cause in cli.error(
        "serve", f"--port={free_ports(1)[0]}", f"--model_base_path={tmp_path}", "--enable_batching", *words
    )


def test_a_port_that_is_taken_is_refused(cli, stock, tmp_path):
    assert "Address already in use" in cli.error("serve", f"--port={stock.grpc_port}", f"--model_base_path={tmp_path}")


def test_the_dockerfile_starts_the_model_that_its_variables_name(cli, native, tmp_path):
    dockerfile = (ROOT / "packaging/server/Dockerfile").read_text()
    entry_point = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    (tmp_path / "tfgraft").write_text(f'#!/bin/sh\nexec {shlex.join(cli.words())} "$@"')
    (tmp_path / "tfgraft").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.defpath}", "MODEL_BASE_PATH": str(native.parent), "MODEL_NAME": native.name}
    with serving("--host=127.0.0.1", command=entry_point, environment=variables) as server:
        assert server.states(native.name) == {1: "AVAILABLE"}


def test_the_reference_has_every_flag(cli):
    reference = (ROOT / "docs/reference/server.md").read_text()
    flags = re.findall(r"^  (--\w+)=", cli.attempt("serve", "--help").stdout, re.MULTILINE)
    assert flags
    assert [flag for flag in flags if f"`{flag}`" not in reference] == []
