"""The engine's memory follows the request. Each case runs in a process of its own, whose peak is then its own."""

import subprocess
import sys

import tensorflow as tf
from native import compile_whole, conv
from stock import normal

PRELUDE = """
import resource
from pathlib import Path
import numpy as np, tensorflow as tf
from stock import load_graph

def mebibytes(field):
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) >> 10

call = load_graph(Path(sys.argv[1])).make_callable("y:0", ["x:0"])
"""


def printed_by(program, model):
    words = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}\n{PRELUDE}{program}", model]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_transposed_convolution_holds_one_phase_at_a_time(cli, tmp_path):
    def build(x):
        return tf.nn.conv2d_transpose(x, normal(16, 16, 1, 256), tf.shape(x) * [1, 16, 16, 0] + [0, 0, 0, 1], 16)

    ours, _ = compile_whole(cli, tmp_path, build, x=[None, None, None, 256])
    program = """
call(np.ones([1, 2, 2, 256], "float32"))
before = mebibytes("VmHWM")
call(np.ones([1, 64, 64, 256], "float32"))
print(mebibytes("VmHWM") - before)
"""
    assert int(printed_by(program, ours)) < 64


def test_a_top_k_never_holds_all_of_a_layers_scores(cli, tmp_path):
    ours, _ = compile_whole(cli, tmp_path, lambda x: tf.math.top_k(x @ normal(4, 500_000), 10).values, x=[None, 4])
    program = """
call(np.ones([1, 4], "float32"))
before = mebibytes("VmHWM")
call(np.ones([1000, 4], "float32"))
print(mebibytes("VmHWM") - before)
"""
    assert int(printed_by(program, ours)) < 100


def test_the_memory_of_a_large_request_is_given_back_and_a_vast_one_is_refused(cli, tmp_path):
    def build(x):
        return tf.reduce_max(tf.reverse(conv(x, 1, 512), [1]), [1, 2])

    ours, _ = compile_whole(cli, tmp_path, build, x=[None, None, None, 1])
    program = """
call(np.ones([1, 4, 4, 1], "float32"))
before = mebibytes("VmRSS")
call(np.ones([1, 300, 300, 1], "float32"))
assert mebibytes("VmHWM") > before + 150
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
while mebibytes("VmRSS") > before + 50:
    call(np.ones([1, 4, 4, 1], "float32"))
resource.setrlimit(resource.RLIMIT_AS, ((mebibytes("VmSize") + 1024) << 20,) * 2)
try:
    call(np.ones([1, 2000, 2000, 1], "float32"))
except tf.errors.ResourceExhaustedError:
    print(call(np.ones([1, 4, 4, 1], "float32")).shape)
"""
    assert printed_by(program, ours) == "(1, 512)"
