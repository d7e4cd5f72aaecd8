"""XLA's contender, through JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gpu import networks
from gpu.networks import EPSILON, Layer, Network

BY_NAME = {"add": jnp.add, "relu": jax.nn.relu, "relu6": jax.nn.relu6, "gelu": lambda x: jax.nn.gelu(x, False)}


def convolve(layer: networks.Convolution, x: Any) -> Any:
    groups = x.shape[3] if layer.is_depthwise else 1
    kernel, margins = layer.kernel.astype(x.dtype), [(layer.margin, layer.margin)] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, kernel, [layer.stride] * 2, margins, None, None, layout, groups)
    return y + layer.bias.astype(x.dtype)


def attend(layer: networks.Attention, x: Any) -> Any:
    query, key, value = (each.reshape(len(x), layer.length, layer.heads, -1) for each in jnp.split(x, 3, 2))
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[3] ** -0.5
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), value).reshape(len(x), layer.length, -1)


def recur(layer: networks.Lstm, x: Any) -> Any:
    kernel, recurrent, bias = (each.astype(x.dtype) for each in (layer.kernel.T, layer.recurrent.T, layer.bias))

    def step(states: Any, from_x: Any) -> Any:
        h, c = states
        entering, forget, candidate, leaving = jnp.split(from_x + h @ recurrent, 4, 1)
        c = jax.nn.sigmoid(forget) * c + jax.nn.sigmoid(entering) * jnp.tanh(candidate)
        return (jax.nn.sigmoid(leaving) * jnp.tanh(c), c), None

    first = jnp.zeros((len(x), len(recurrent)), x.dtype)
    (last_h, _), _ = jax.lax.scan(step, (first, first), x.swapaxes(0, 1) @ kernel + bias)
    return last_h


def apply(layer: Layer, dtype: Any, x: Any, *others: Any) -> Any:
    match layer:
        case networks.Convolution():
            return convolve(layer, x)
        case networks.Dense(kernel, bias):
            return x @ kernel.astype(dtype) + bias.astype(dtype)
        case networks.LayerNorm(scale, offset):
            centred = x - x.mean(-1, keepdims=True)
            normal = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + EPSILON)
            return normal * scale.astype(dtype) + offset.astype(dtype)
        case networks.Embedding(table):
            return jnp.asarray(table.astype(dtype))[x]
        case networks.Attention():
            return attend(layer, x)
        case networks.Lstm():
            return recur(layer, x)
        case networks.MaxPool(side):
            margins = [(0, 0), *[(layer.margin, layer.margin)] * 2, (0, 0)]
            return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, side, side, 1), (1, 2, 2, 1), margins)
        case networks.Mean(axes):
            return x.mean(axes)
        case networks.Reshape(sizes):
            return x.reshape(-1, *sizes)
        case networks.Join(axis):
            return jnp.concatenate([x, *others], axis)
        case networks.Upsample():
            return x.repeat(2, 1).repeat(2, 2)
        case networks.PairProducts(_, places):
            return (x @ x.swapaxes(1, 2)).reshape(len(x), -1)[:, places]
        case _:
            return BY_NAME[layer](x, *others)


def jitted(network: Network, precision: str, device: str) -> Callable[[Sequence[Any]], Any]:
    jax.config.update("jax_platforms", device)
    jax.config.update("jax_default_matmul_precision", "highest" if precision == "float32" else "default")
    dtype = jnp.dtype("float32" if precision == "tf32" else precision)
    run = network.build(lambda layer: lambda *inputs: apply(layer, dtype, *inputs))
    model = jax.jit(
        lambda inputs: run([x.astype(dtype) if x.dtype == "float32" else x for x in inputs]).astype("float32")
    )
    return lambda inputs: np.asarray(model(inputs))
