"""The keyword arguments of the commands. Each is the flag of the same name: see docs/reference/commands.md."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

Path: TypeAlias = str | PathLike[str]
Names: TypeAlias = str | Sequence[str]
# An .npz file, or arrays by input key or tensor name.
Sample: TypeAlias = Path | Mapping[str, Any]
NarrowType: TypeAlias = Literal["float16", "bfloat16"]
# Takes the original's outputs, the result's outputs and the inputs, as arrays by key. Gives the error, or None to leave
# the sample to the built-in metric.
OwnMetric: TypeAlias = Callable[[dict[str, Any], dict[str, Any], dict[str, Any]], float | None]


class SourceOptions(TypedDict, total=False):
    # Names, or sizes by name with None for a free one.
    inputs: Names | Mapping[str, Sequence[int | str | None]]
    outputs: Names
    signature: Names
    set: Mapping[str, Any]
    tags: Names
    skip_invalid_edges: bool
    op_library: Path | Sequence[Path]
    report: Path


class CheckOptions(SourceOptions, total=False):
    samples: Sample | Sequence[Sample]
    max_error: float
    metric: Literal["max", "l2", "top1"] | OwnMetric
    setup: Names
    run_timeout: float


class RewriteOptions(CheckOptions, total=False):
    format: Literal["savedmodel", "graphdef"]
    force: bool
    verify: bool
    html: Path


class OptimizeOptions(RewriteOptions, total=False):
    passes: Names
    enable: Names
    disable: Names
    dump_dir: Path
    verify_each: bool
    bisect: bool


class NarrowingOptions(OptimizeOptions, total=False):
    weights_only: bool
    keep_float32: Names
    allow: Names
    search_runs: int
    search_seconds: float


class PrecisionOptions(NarrowingOptions, total=False):
    device: Literal["cpu", "gpu"]


class BackendOptions(TypedDict, total=False):
    backend: Literal["auto", "native", "openvino", "xla", "neuron"]
    compiler: Path
    compiler_args: str
    min_cluster_size: int
    exclude: Names
    force_offload: Names
    supported_ops: Names


class CompileOptions(NarrowingOptions, BackendOptions, total=False):
    device: Literal["auto", "cpu", "cuda", "gpu"]
    batch_size: int | Sequence[int]
    tune: Literal["latency", "throughput"]
    tune_seconds: float
    plan: Path
    jobs: int
    timeout: float
    workdir: Path
    must_compile: bool
    precision: NarrowType | Literal["tf32", "int16", "int8", "int4", "auto"]
    strip: bool
    for_: Literal["serving", "standalone"]


class PartitionOptions(RewriteOptions, total=False):
    strategy: Literal["star", "balanced"]
    memory_limit: int | str
    worker: int
    fuse: bool
    distinct_ids: Literal["auto", "always", "never"]
    compile: bool
    emit_subgraphs: Path
    bisect: bool


class RestoreOptions(RewriteOptions, total=False):
    all: bool
    original: Path


class InspectOptions(SourceOptions, BackendOptions, total=False):
    html: Path


class VerifyOptions(CheckOptions, total=False):
    cluster: Path
    target: str
    standalone: bool
