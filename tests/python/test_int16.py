"""compile --precision int16."""

import numpy as np
import pytest
import tensorflow as tf
from native import as_functions, compile_whole, everywhere, l2
from stock import dense, graph_file, normal, run, v1


def weights(*shape):
    return normal(*shape) / np.prod(shape[:-1]) ** 0.5


def in_int16(cli, folder, build, **shapes):
    ours, theirs = compile_whole(cli, folder, build, "--precision=int16", **shapes)
    return ours, theirs
