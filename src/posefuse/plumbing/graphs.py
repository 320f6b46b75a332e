"""CUDA graphs: GPU work that is recorded once and replayed without Python."""

import gc
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from posefuse.plumbing.errors import first_line
from posefuse.plumbing.hardware import is_out_of_memory

WAITS = "it cannot be recorded, since it reads a value back from the GPU or copies one to it"

TensorFunction = Callable[..., tuple[Tensor, ...]]


class NotRecordable(Exception):
    """The work runs, but not as a graph. The message says why."""


@contextmanager
def unrecordable_if_it_fails(reason: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise NotRecordable(f"{reason} ({first_line(error)})") from error


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Inside, an operation that makes the host wait for the GPU, as reading a value does, is an error."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _capture(work: Callable[[], object], graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream) -> None:
    # A recording that breaks off can leave PyTorch's CUDA state damaged, so its usual cause is found first.
    with unrecordable_if_it_fails(WAITS), _refusing_to_wait():
        work()
    with unrecordable_if_it_fails("it cannot be recorded"):
        gc.collect()  # an old graph that was freed while recording would spoil this one
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        with torch.cuda.graph(graph, stream=stream):
            work()


def record_graph(work: Callable[[], object]) -> Callable[[], None]:
    """`work` must read and write tensors that stay in place. It runs a few times, so the caller undoes its effects."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            work()  # libraries choose and compile their kernels on first use, which they cannot do while recording
            _capture(work, graph, stream)
    finally:
        torch.cuda.synchronize()  # whatever comes next runs on another stream
    return graph.replay


def _capture_function(function: TensorFunction, inputs: tuple[Tensor, ...]) -> TensorFunction:
    """Return `function` as a CUDA graph, for tensors with the shapes of `inputs`."""
    static_inputs = [tensor.clone() for tensor in inputs]
    static_outputs: list[Tensor] = []

    def compute_outputs() -> None:
        static_outputs[:] = function(*static_inputs)

    # The warm-up calls must not advance the generator, or a result would depend on when its graph was captured.
    with torch.random.fork_rng(devices=[inputs[0].device] if inputs[0].is_cuda else []):
        replay_graph = record_graph(compute_outputs)

    def replay_function(*tensors: Tensor) -> tuple[Tensor, ...]:
        for static_input, tensor in zip(static_inputs, tensors, strict=True):
            static_input.copy_(tensor)
        replay_graph()
        return tuple(output.clone() for output in static_outputs)  # the next replay overwrites them

    return replay_function


class GraphedFunction:
    """A function of tensors without gradients, replayed as one CUDA graph for each combination of input shapes.

    If `is_enabled` is false, or a capture has failed, the function is called directly. `function` should not be a
    method of this object's owner: that reference cycle would keep the graphs' memory until a garbage collection.
    """

    def __init__(self, function: TensorFunction, is_enabled: bool) -> None:
        self.function, self.is_enabled = function, is_enabled
        self._graphs: dict[tuple[torch.Size, ...], TensorFunction] = {}

    @torch.no_grad()
    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if self.is_enabled and shapes not in self._graphs:
            try:
                self._graphs[shapes] = _capture_function(self.function, inputs)
            except NotRecordable as error:
                print(f"Running inference without a CUDA graph: {error}.", file=sys.stderr)
                self.is_enabled = False
        return self._graphs.get(shapes, self.function)(*inputs)

    def clear_graphs(self) -> None:
        """Drop all graphs, each of which holds the memory of its activations."""
        self._graphs.clear()
