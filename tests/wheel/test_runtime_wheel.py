"""The wheel of tfgraft_runtime in dist/, tried outside the checkout. `./run test-runtime-wheel` runs these."""

import re
import shutil
import sys

import pytest
from hosts import ROOT, output_of
from wheels import binaries_in, glibc_minor_needed_by, install

TRIAL = """
import sys, numpy as np, tfgraft_runtime
assert tfgraft_runtime.__file__.startswith(sys.prefix)
trial, model = np.load("trial.npz"), tfgraft_runtime.load("model")
for answer in (model.serve(trial["x"]), model.signatures["serving_default"](x=trial["x"])):
    np.testing.assert_allclose(answer["y"], trial["y"], rtol=0, atol=float(sys.argv[1]) * np.abs(trial["y"]).max())
try:
    model.serve(trial["x"][:, 1:])
except tfgraft_runtime.InvalidArgumentError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def wheel():
    (wheel,) = ROOT.glob("dist/tfgraft_runtime-*.whl")
    return wheel


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("environment"), wheel)


@pytest.fixture(scope="module")
def package(programs):
    (package,) = programs.parent.glob("lib/*/site-packages/tfgraft_runtime")
    return package


def test_it_is_small_and_brings_only_numpy(wheel, programs):
    assert wheel.stat().st_size < 5e6
    installed = re.findall(r"^[\w-]+", output_of(programs / "pip", "freeze"), re.MULTILINE)
    assert sorted(name.replace("-", "_") for name in installed) == ["numpy", "tfgraft_runtime"]


def test_its_two_binaries_are_stripped_and_need_no_more_than_glibc_2_28(wheel, package):
    assert "manylinux_2_28_x86_64" in wheel.name
    binaries = binaries_in(package)
    assert sorted(path.name.partition(".")[0] for path in binaries) == ["_native", "libtfgraft_runtime"]
    for path in binaries:
        assert glibc_minor_needed_by(path) <= 28, path
        assert ".symtab" not in output_of("readelf", "--sections", path), path
        assert "libstdc++" not in output_of("readelf", "--dynamic", path), path


def test_each_library_inside_has_its_licence(package):
    licences = {path.stem for path in (package / "licenses").iterdir()}
    assert {"tfgraft", "nanobind", "xxhash", "farmhash", "pcre2", "libjpeg-turbo", "libpng", "zlib"} <= licences


@pytest.mark.parametrize(("name", "tolerance"), [("3", 1e-4), ("3-int8", 5e-3)])
def test_a_stored_model_gives_its_answers(programs, tmp_path, name, tolerance):
    folder = shutil.copytree(ROOT / "tests/stored" / name, tmp_path / name)
    assert "but must be [?,8,8,16]" in output_of(programs / "python", "-I", "-c", TRIAL, tolerance, cwd=folder)


def test_a_type_checker_knows_the_package(programs, tmp_path):
    (tmp_path / "caller.py").write_text(
        "import tfgraft_runtime\n"
        "reveal_type(tfgraft_runtime.load('model', threads=1).signatures['serving_default'].inputs)\n"
    )
    flags = ["--strict", "--python-executable", programs / "python"]
    assert "TensorSpec" in output_of(sys.executable, "-m", "mypy", *flags, "caller.py", cwd=tmp_path)


def test_a_c_program_builds_against_the_installed_package(package, tmp_path):
    environment = {"PKG_CONFIG_PATH": package / "lib/pkgconfig"}
    flags = output_of(shutil.which("pkg-config"), "--cflags", "--libs", "tfgraft_runtime", env=environment).split()
    (tmp_path / "open.c").write_text("""
        #include <tfgraft_runtime.h>
        int main(int argc, char** argv) { tfgraft_model* model; return tfgraft_open(argv[1], NULL, &model); }""")
    output_of("cc", "open.c", "-o", "open", *flags, f"-Wl,-rpath,{package}/lib", cwd=tmp_path)
    output_of(tmp_path / "open", ROOT / "tests/stored/3/model")
