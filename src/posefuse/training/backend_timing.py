"""Choosing between the fused and the compiled backend by timing both, once for a study and GPU model.

The tiles of the pointer kernels cannot be tuned for every GPU, so there `torch.compile` may be faster. Backends round
differently, so the timings are saved, and all variants, seeds and folds take the same one.
"""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from posefuse.plumbing.content import cache_folder
from posefuse.plumbing.files import read_json, value_digest, write_json
from posefuse.training.step import Step

# A shorter training cannot recover the time that compiling the second backend takes. This is a number of samples,
# and not of operations, so that all variants of a study fall on the same side of it.
MIN_SAMPLE_COUNT = 50_000
WARMUP_STEP_COUNT, TIMED_STEP_COUNT = 3, 9
DEFAULT_ORDER = ("fused", "compiled")

# Returns a backend's seconds per step, or None if it fails on this GPU.
BackendTimer = Callable[[str], float | None]


def measure_step_seconds(step: Step) -> float:
    """Return the median duration of `step`, without any exchange between ranks. The caller restores its state."""
    durations = []
    for _ in range(WARMUP_STEP_COUNT + TIMED_STEP_COUNT):
        start_time = time.perf_counter()
        for phase in step.phases:
            phase()
        step.loss_sum.item()  # waits for the device
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[WARMUP_STEP_COUNT:])


def _has_backend_choice(step: Step) -> bool:
    """Return whether the network can run on this GPU both in the pointer kernels and through `torch.compile`."""
    hardware = step.hardware
    if not (hardware.is_gpu and hardware.fuses and hardware.can_compile) or hardware.runtime.kernels == "fused":
        return False
    try:
        from posefuse.kernels.tiles import uses_tensor_descriptors  # it needs Triton

        return not uses_tensor_descriptors() and step.network.fused() is not None
    except Exception:  # the attempt to use the fused backend reports the cause
        return False


def _save_timings(timings_file: Path, key: dict[str, Any], time_backend: BackendTimer) -> None:
    """Time the backends, unless another process does. A failure is saved too, so that all runs avoid that backend."""
    timings_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(timings_file.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Waiting for another training to time the fused and the compiled path.", flush=True)
        lock.acquire()
    try:
        if not timings_file.exists():
            print("Timing the fused and the compiled path, once for this study and GPU model.", flush=True)
            step_seconds = {backend: time_backend(backend) for backend in DEFAULT_ORDER}
            write_json(timings_file, {**key, "step_seconds": step_seconds})
    finally:
        lock.release()


def sort_backends_by_speed(
    step: Step, total_steps: int, architecture: dict[str, Any], time_backend: BackendTimer
) -> list[str]:
    """Return "fused" and "compiled", in the order in which to try them.

    Args:
        step: Gives the GPU model and the batch size that the timings are saved under.
        total_steps: The training's length. A short training uses saved timings, but makes none.
        architecture: The network's name and settings, which the timings are also saved under.
        time_backend: Checks and times one backend.
    """
    if not _has_backend_choice(step):
        return list(DEFAULT_ORDER)
    hardware = step.hardware
    key = {
        "gpu": hardware.name,
        "architecture": architecture,
        "batch_size": step.rank_batch_size,
        "graphs": hardware.graphs,
    }
    timings_file = cache_folder() / "backends" / f"{value_digest(key)[:16]}.json"
    if not timings_file.exists():
        if total_steps * step.recipe.batch_size < MIN_SAMPLE_COUNT:
            return list(DEFAULT_ORDER)
        _save_timings(timings_file, key, time_backend)

    step_seconds = read_json(timings_file)["step_seconds"]
    backends = sorted(DEFAULT_ORDER, key=lambda backend: step_seconds[backend] or math.inf)
    summary = ", ".join(f"{backend} {_format_timing(step_seconds[backend])}" for backend in backends)
    print(f"Time per step on {hardware.name}: {summary} (saved in {timings_file}).", flush=True)
    return backends


def _format_timing(seconds: float | None) -> str:
    return "failed" if seconds is None else f"{1000 * seconds:.1f} ms"
