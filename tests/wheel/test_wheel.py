"""The wheel in dist/ and a source install, each tried outside the checkout. `./run test-wheel` runs these."""

import re
import zipfile

import numpy as np
import pytest
from hosts import ROOT, build_linked_host, output_of
from server_process import predict_request, serving
from wheels import binaries_in, glibc_minor_needed_by, install

OLDEST, NEWEST = (
    re.search(r"tensorflow-cpu==(\S+)", (ROOT / f"requirements-{name}.txt").read_text())[1]
    for name in ("oldest", "dev")
)
# Compiles for each backend, checks the result, and calls it as Keras says to.
TRIAL = """
import keras, numpy as np, tensorflow as tf, tfgraft, tfgraft_runtime
model = keras.Sequential([keras.Input([64], name="x"), keras.layers.Dense(64, "relu"), keras.layers.Dense(8)])
x = np.random.default_rng(0).normal(size=[3, 64]).astype("float32")
for backend in ("native", "openvino"):
    report = tfgraft.compile(model, backend, backend=backend, must_compile=True)
    assert report["offload"]["clusters"] and report["check"]["status"] == "passed"
    np.testing.assert_allclose(tf.saved_model.load(backend).serve(x), model(x), atol=1e-4)
np.testing.assert_allclose(tfgraft_runtime.load("native").serve(x), model(x), atol=1e-4)
"""


@pytest.fixture(scope="module")
def wheel():
    (wheel,) = ROOT.glob("dist/tfgraft-*.whl")
    return wheel


@pytest.fixture(scope="module")
def unpacked(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    zipfile.ZipFile(wheel).extractall(folder)
    return folder


def test_no_symbol_needs_more_than_glibc_2_28(wheel, unpacked):
    assert "manylinux_2_28_x86_64" in wheel.name
    binaries = binaries_in(unpacked)
    names = {"tfgraft", "tfgraft-openvino", "tfgraft-serve"}
    names |= {"libtfgraft_plugin.so", "libtfgraft_preload.so", "libtfgraft_runtime.so.1"}
    assert names <= {path.name for path in binaries}
    for path in binaries:
        assert glibc_minor_needed_by(path) <= 28, path


def test_each_bundled_library_has_its_licence(unpacked):
    licences = {path.stem.replace("-", "") for path in (unpacked / "tfgraft/licenses").iterdir()}
    bundled = {re.match(r"lib([a-z]+)", path.name)[1] for path in (unpacked / "tfgraft.libs").iterdir()}
    assert bundled
    assert bundled | {"protobuf", "abseil", "leveldb", "eigen", "dagre", "grpc", "openssl", "tfgraft"} <= licences


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
@pytest.mark.parametrize("package", ["tensorflow", "tensorflow-cpu"])
def test_it_works_beside_the_tensorflow_that_is_there(wheel, tmp_path, package, version):
    programs = install(tmp_path, f"{package}=={version}", wheel)
    assert re.findall(
        r"^tensorflow(?:.cpu)?==\S+", output_of(programs / "pip", "freeze").replace("_", "-"), re.MULTILINE
    ) == [f"{package}=={version}"]
    output_of(programs / "python", "-c", TRIAL, cwd=tmp_path)
    for backend, needs_tensorflow in (("native", False), ("openvino", True)):
        (tmp_path / f"{backend}-versions").mkdir()
        (tmp_path / backend).rename(tmp_path / f"{backend}-versions/1")
        with serving(base_path=tmp_path / f"{backend}-versions", command=[programs / "tfgraft", "serve"]) as server:
            assert np.shape(server.rest(":predict", {"instances": [[0] * 64]})[1]["predictions"]) == (1, 8)
            assert server.prediction().Predict(predict_request({"x": np.zeros([1, 64], "float32")})).outputs
            assert server.has_loaded_tensorflow() == needs_tensorflow


def test_without_tensorflow_it_compiles_for_libtensorflow(wheel, tmp_path):
    programs = install(tmp_path, wheel)
    (tmp_path / "in.pbtxt").write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "shape" value { shape { dim { size: -1 } dim { size: 64 } } } } }
        node { name: "w" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "value" value {
               tensor { dtype: DT_FLOAT tensor_shape { dim { size: 64 } dim { size: 64 } } float_val: [1, 0.5] } } } }
        node { name: "y" op: "MatMul" input: ["x", "w"] attr { key: "T" value { type: DT_FLOAT } } }""")
    summary = output_of(programs / "tfgraft", "compile", "in.pbtxt", "-o", "fast", "--format=savedmodel", cwd=tmp_path)
    assert "Offloaded to native" in summary
    assert "tfgraft[cpu]" in summary
    output_of(programs / "tfgraft", "runtime", "-o", "runtime", cwd=tmp_path)
    conda = tmp_path / "conda"
    output_of(
        "micromamba",
        "create",
        "--yes",
        "--prefix",
        conda,
        "--override-channels",
        "--channel=conda-forge",
        "libtensorflow",
    )
    host = build_linked_host(
        tmp_path / "serve", conda / "include", conda / "lib/libtensorflow.so", conda / "lib/libtensorflow_framework.so"
    )
    preload = tmp_path / "runtime/tfgraft/lib/libtfgraft_preload.so"
    printed = output_of(host, tmp_path / "fast", "x", "y", 64, env={"LD_PRELOAD": preload})
    np.testing.assert_array_equal(np.array(printed.split(), float), [32.5] + [32] * 63)


def test_it_installs_from_git(tmp_path):
    programs = install(tmp_path, f"git+{ROOT.as_uri()}#egg=tfgraft[cpu]")
    output_of(programs / "python", "-c", TRIAL, cwd=tmp_path)
