"""What `bench` returns."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnxwright._results.base import Result


@dataclass(frozen=True, kw_only=True)
class NodeTime(Result):
    """A node of the user's file, with those that run in the same kernels."""

    node: str
    """Of the main graph."""
    ms: float
    inner: str | None = None
    """The node that it is about, if that lies in a subgraph or a function of `node`."""
    operator: str = ""
    fused: list[str] = field(default_factory=list)
    kernel: str = ""
    """As the runtime calls it."""
    module: str | None = None
    multiply_adds: int | None = None
    """None if they depend on data, or there is no formula."""


@dataclass(frozen=True, kw_only=True)
class Measurement(Result):
    """One model on one runtime. Comparisons are with the first measurement, and None for that."""

    model: str
    runtime: str
    median_ms: float
    p99_ms: float
    calls: int
    calls_per_second: float
    load_ms: float
    peak_mb: float
    """Of its process, with Python and the runtime."""
    bytes: int
    speedup: float | None = None
    within_noise: bool | None = None
    error: float | None = None
    """The largest `|a - b| / |a|` of any output, or for integers the share that differ."""
    prompt_tokens_per_second: float | None = None
    generated_tokens_per_second: float | None = None
    nodes: list[NodeTime] = field(default_factory=list)
    """In the order in which they run."""
    modules: dict[str, float] = field(default_factory=dict)
    """The milliseconds of each PyTorch module, with those of the modules in it."""


@dataclass(frozen=True, kw_only=True)
class BenchResult(Result):
    results: list[Measurement]
    shapes: dict[str, list[int]]
    """Of the inputs of the call that was timed."""
    threads: int | None
    notes: list[str]
