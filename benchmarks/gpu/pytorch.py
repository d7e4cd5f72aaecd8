"""PyTorch's contenders: its own kernels or those of torch.compile, each replayed from a CUDA graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from gpu import networks
from gpu.networks import EPSILON, Layer, Network

Call = Callable[[Sequence[Any]], Any]
BY_NAME = {"add": torch.add, "relu": functional.relu, "relu6": functional.relu6, "gelu": functional.gelu}


def on_images(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """PyTorch names the channels first. These permutations move nothing, and give it its layout `channels_last`."""
    return lambda x: function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def attend(heads: int, x: Any) -> Any:
    query, key, value = x.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()
    return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def lstm_module(layer: networks.Lstm) -> Any:
    module = torch.nn.LSTM(layer.kernel.shape[1], layer.recurrent.shape[1], batch_first=True)
    weights = {
        "weight_ih": layer.kernel,
        "weight_hh": layer.recurrent,
        "bias_ih": layer.bias,
        "bias_hh": 0 * layer.bias,
    }
    module.load_state_dict({f"{name}_l0": torch.from_numpy(each) for name, each in weights.items()})
    return module.eval()


def function_of(layer: Layer, device: str, dtype: Any) -> Callable[..., Any]:
    def held(*arrays: Any) -> list[Any]:
        return [torch.from_numpy(each.copy()).to(device, dtype) for each in arrays]

    match layer:
        case networks.Convolution(kernel, bias, stride, is_depthwise):
            channels_last, offsets = held(kernel.transpose(3, 0, 1, 2), bias)
            taps, margin, groups = channels_last.permute(0, 3, 1, 2), layer.margin, len(bias) if is_depthwise else 1
            # PyTorch adds a bias in a kernel of its own.
            offsets = offsets if bias.any() else None
            return on_images(lambda x: functional.conv2d(x, taps, offsets, stride, margin, groups=groups))
        case networks.Dense(kernel, bias):
            weights = held(kernel.T, bias)
            return lambda x: functional.linear(x, *weights)
        case networks.LayerNorm(scale, offset):
            weights = held(scale, offset)
            return lambda x: functional.layer_norm(x, x.shape[-1:], *weights, EPSILON)
        case networks.Embedding(table):
            weights = held(table)
            return lambda ids: functional.embedding(ids, *weights)
        case networks.Attention(heads):
            return lambda x: attend(heads, x)
        case networks.Lstm():
            module = lstm_module(layer).to(device, dtype)
            return lambda x: module(x)[0][:, -1]
        case networks.MaxPool(side):
            margin = layer.margin
            return on_images(lambda x: functional.max_pool2d(x, side, 2, margin))
        case networks.Mean(axes):
            return lambda x: x.mean(axes)
        case networks.Reshape(sizes):
            return lambda x: x.reshape(-1, *sizes)
        case networks.Join(axis):
            return lambda *parts: torch.cat(parts, axis)
        case networks.Upsample(side):
            return on_images(lambda x: functional.interpolate(x, (side, side)))
        case networks.PairProducts(_, places):
            indices = torch.from_numpy(places).to(device)
            return lambda x: (x @ x.transpose(1, 2)).flatten(1).index_select(1, indices)
        case _:
            by_name: Callable[..., Any] = BY_NAME[layer]
            return by_name


def model_of(network: Network, precision: str, device: str, compiles: bool) -> Call:
    """A function of tensors on the device."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = getattr(torch, "float32" if precision == "tf32" else precision)
    run = network.build(lambda layer: function_of(layer, device, dtype))

    def model(inputs: Sequence[Any]) -> Any:
        return run([x.to(dtype) if x.is_floating_point() else x for x in inputs]).float().contiguous()

    compiled: Call = torch.compile(model, dynamic=False) if compiles else model
    return compiled


def eager(model: Call, device: str) -> Call:
    return lambda inputs: model([torch.from_numpy(x).to(device) for x in inputs]).cpu().numpy()


def captured(work: Callable[[], Any]) -> tuple[Any, Any]:
    """The graph, and the tensor that each replay fills."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # Tuning and compiling must be over before the capture.
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        result = work()
    return graph, result


def replayed(model: Call, example: Sequence[Any], is_pinned: bool) -> Call:
    """For inputs of the example's sizes. With `is_pinned`, the graph also copies from and to pinned memory."""
    slots = [torch.from_numpy(x).pin_memory() if is_pinned else torch.from_numpy(x).cuda() for x in example]
    landing = torch.from_numpy(eager(model, "cuda")(example)).pin_memory()

    def work() -> Any:
        answer = model([x.cuda(non_blocking=True) for x in slots])
        return landing.copy_(answer, non_blocking=True) if is_pinned else answer

    graph, result = captured(work)
    stream = torch.cuda.current_stream()

    def call(inputs: Sequence[Any]) -> Any:
        for slot, x in zip(slots, inputs, strict=True):
            slot.copy_(torch.from_numpy(x), non_blocking=True)
        graph.replay()
        if not is_pinned:
            return result.cpu().numpy()
        stream.synchronize()
        return result.numpy().copy()

    return call
