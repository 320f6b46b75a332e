"""Choosing how the step runs: the fastest way that this device is seen to get right.

From the fastest down, the paths are `fused` (the network converted to Triton kernels), `compiled` (its blocks through
torch.compile) and `plain`. On a GPU, each is tried as a recorded graph before any is tried without one.
`backend_timing.py` may put `compiled` first.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from posefuse.models.network import Forward, Network
from posefuse.models.outputs import Outputs
from posefuse.models.tracing import Unrecognised
from posefuse.plumbing.errors import UserError, blame_of, first_line
from posefuse.plumbing.graphs import NotRecordable, record_graph
from posefuse.plumbing.hardware import is_out_of_memory, release_gpu_memory
from posefuse.plumbing.torch_private import hooked_modules
from posefuse.training.backend_timing import DEFAULT_ORDER, measure_step_seconds, sort_backends_by_speed
from posefuse.training.checks import GradientCheck, Mismatch, record_and_check
from posefuse.training.step import Step

COMPILED_SHAPES = 64  # one block runs at many resolutions
VALIDATION_BYTES_PER_PIXEL = 400  # a few of the full-size stem's maps
SMALLEST_PART = 2  # batch normalisation needs two samples


def _compilable_blocks(module: nn.Module, kinds: tuple[type[nn.Module], ...]) -> Iterator[nn.Module]:
    """The outermost. Blocks of a kind share their compiled code, which would skip a hook that only one of them has."""
    if isinstance(module, kinds) and not hooked_modules(module):
        yield module
    else:
        for child in module.children():
            yield from _compilable_blocks(child, kinds)


def compiled(network: Network) -> Forward | None:
    """The network with its repeated blocks compiled. Between calls it is as it was."""
    blocks = list(_compilable_blocks(network, network.repeated_blocks))
    if not blocks:
        return None
    torch.compiler.config.recompile_limit = COMPILED_SHAPES
    options: dict[str, Any] = {"deterministic": True}
    forwards = {block: torch.compile(block.forward, dynamic=False, options=options) for block in blocks}

    def forward(images: Tensor, activity: Tensor) -> Outputs:
        try:
            for block, fast in forwards.items():
                block.forward = fast
            return network(images, activity)
        finally:
            for block in forwards:
                del block.forward

    return forward


def _say(line: str) -> None:
    print(line, flush=True)


@contextmanager
def _leaving_no_trace(step: Step) -> Iterator[None]:
    before = step.state()
    try:
        yield
    finally:
        try:
            step.restore(before)
        except RuntimeError as error:  # after a bad address, CUDA refuses all further work in this process
            raise UserError(
                f"trying a fast path left the GPU unusable ({first_line(error)}).\n"
                "Run again with POSEFUSE_KERNELS=plain; if it recurs, add POSEFUSE_COMPILE=off or POSEFUSE_GRAPHS=off."
            ) from error


@contextmanager
def _giving_way(path: str) -> Iterator[None]:
    """A failure inside ends the block with one line that says why. Only a lack of memory is passed on."""
    try:
        yield
    except Unrecognised as reason:
        _say(f"Not taking the {path} path: {reason}.")
    except Mismatch as reason:
        _say(f"Not taking the {path} path, which is wrong here: {reason}.")
    except Exception as error:  # compilers and drivers fail in many ways
        if is_out_of_memory(error):
            raise
        _say(f"Not taking the {path} path, which fails here: {first_line(error)}.")


def _checked_forward(step: Step, path: str) -> Forward | None:
    """The network on this path. None if it has no such path, or if that does not compute what the plain one does."""
    if path == "plain":
        return step.network
    forward = None
    with _giving_way(path):
        forward = step.network.fused() if path == "fused" else compiled(step.network)
    if forward is None:
        return None
    with _leaving_no_trace(step):
        check = GradientCheck(step)  # a failure of the plain path is the network's own, and ends the run
        with _giving_way(path):
            check.require_match(forward)
            return forward
    return None


@contextmanager
def _room_for_validation(step: Step) -> Iterator[Tensor]:
    """Memory that is held back while the step is tried out, since a graph keeps all that it takes."""
    pixels = step.rank_batch_size // step.parts * step.input_size**2
    room = step.crops.pixels.new_empty(VALIDATION_BYTES_PER_PIXEL * pixels)
    yield room


def _try_to_record(step: Step) -> list[str]:
    """Returns the loss or augmentation that stands in the way, if it is one of those."""
    with _leaving_no_trace(step), _room_for_validation(step):
        try:
            step.phases = record_and_check(step, record_graph)
            step.is_recorded = True
        except (NotRecordable, Mismatch) as reason:
            _say(f"Not taking the {step.path} path as a CUDA graph: {reason}.")
            return blame_of(reason.__cause__)
    return []


def _run_once(step: Step) -> None:
    """To see that it fits in memory."""
    with _leaving_no_trace(step), _room_for_validation(step):
        for phase in step.phases:
            phase()


def _take_best(step: Step, paths: list[str], may_record: bool) -> bool:
    """Take the first of the paths that is right and can be recorded, or else the first that is right, if any is."""
    unrecorded: list[tuple[str, Forward]] = []
    for path in paths:
        forward = _checked_forward(step, path)
        if forward is None:
            continue
        unrecorded.append((path, forward))
        if not may_record:
            break
        step.path, step.forward = path, forward
        culprits = _try_to_record(step)
        if step.is_recorded:
            return True
        if culprits:  # they would stand in the way of any other path too
            break
    if not unrecorded:
        return False
    step.path, step.forward = unrecorded[0]
    if step.hardware.is_gpu:
        _run_once(step)
    return True


def _take_best_with_microbatches(step: Step, paths: list[str], may_record: bool) -> bool:
    """Call `_take_best`, doubling `step.parts` for as long as it runs out of the GPU's memory."""
    while True:
        try:
            return _take_best(step, paths, may_record)
        except RuntimeError as error:
            can_halve = step.rank_batch_size // (2 * step.parts) >= SMALLEST_PART
            if not (is_out_of_memory(error) and can_halve):
                raise
        step.parts *= 2
        release_gpu_memory()


def _time_backend(step: Step, may_record: bool, path: str) -> float | None:
    """Return the seconds per step on this path, or None if it fails its checks or does not fit in memory."""
    try:
        if not _take_best_with_microbatches(step, [path], may_record):
            return None
        with _leaving_no_trace(step):
            return measure_step_seconds(step)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        _say(f"Not timing the {path} path, which runs out of memory: {first_line(error)}.")
        return None
    finally:
        step.reset_backend()
        release_gpu_memory()  # only one backend's graph exists at a time


def speed_up(step: Step, total_steps: int, architecture: dict[str, Any], kept: str | None = None) -> None:
    """Set the step's path, parts and graph, and leave its weights as they were. A resumed run tries `kept` first.

    `architecture` is the network's name and settings, which all variants of a study have in common.
    """
    hardware = step.hardware
    hooked = hooked_modules(step.network)
    if hardware.graphs and hooked:
        _say(f"Not recording a CUDA graph, which would skip the hook on {hooked[0] or 'the network'}.")
    may_record = hardware.graphs and not hooked

    is_possible = {"fused": hardware.fuses, "compiled": hardware.can_compile, "plain": True}
    if kept and is_possible[kept] and _take_best_with_microbatches(step, [kept], may_record):
        return
    # A rough count of the whole training's multiplications.
    work = total_steps * step.rank_batch_size * step.input_size**2 * len(step.weights.gradient)
    is_wanted = is_possible | {"compiled": hardware.should_compile(work)}
    fast_paths = list(DEFAULT_ORDER)
    if not kept:
        fast_paths = sort_backends_by_speed(step, total_steps, architecture, partial(_time_backend, step, may_record))
    paths = [path for path in [*fast_paths, "plain"] if is_wanted[path] and path != kept]
    _take_best_with_microbatches(step, paths, may_record)
