"""The device and precision that this process computes with."""

import ctypes
import gc
import os
import platform
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

import psutil
import torch
from filelock import BaseFileLock, FileLock, Timeout

from posefuse.plumbing.errors import UserError, first_line
from posefuse.plumbing.runtime import Runtime

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
MOST_SHARERS = 16  # of one GPU, up to which they are counted
VOLTA, AMPERE = 7, 8  # major compute capabilities
# Samples times pixels times weights. At full size, this is about an hour on two cores.
CPU_WORK_WORTH_COMPILING = 1.5e16
# cuDNN and cuBLAS report a lack of memory as a plain RuntimeError with one of these. The last has other causes too.
MEMORY_SIGNS = ("out of memory", "ALLOC_FAILED", "unable to find an engine")


def claim_free_slot(names: list[str], folder: Path) -> tuple[int, BaseFileLock | None]:
    """The first slot that no other process has claimed, with the lock that keeps it; the first one if all are."""
    for index, name in enumerate(names):
        # Another user's lock file could never be taken, even after their run had ended.
        lock = FileLock(folder / f"posefuse-{psutil.Process().username()}-{name}.lock")
        with suppress(Timeout, PermissionError):
            lock.acquire(blocking=False)
            return index, lock
    return 0, None


@cache  # also keeps the lock alive
def _own_gpu() -> tuple[int, BaseFileLock | None]:
    """Workers and runs that start side by side each take their own GPU, and share them evenly if they are more."""
    if "LOCAL_RANK" in os.environ:
        return int(os.environ["LOCAL_RANK"]), None
    cards = [torch.cuda.get_device_properties(index).uuid for index in range(torch.cuda.device_count())]
    slots = [f"{card}-{turn}" for turn in range(MOST_SHARERS) for card in cards]
    slot, lock = claim_free_slot(slots, Path(tempfile.gettempdir()))
    return slot % len(cards), lock


def _installed_card() -> str | None:
    """The first NVIDIA card and its driver, unless the user has hidden all cards."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, check=False)
    if "mismatch" in done.stdout:
        return "an NVIDIA card whose driver was updated without a restart"
    return done.stdout.splitlines()[0].replace(", ", ", driver ") if done.stdout and not done.returncode else None


def _unusable(card: str) -> UserError:
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "a CPU build"
    return UserError(
        f"this machine has a GPU ({card}) that PyTorch {torch.__version__}, {build}, cannot use.\n"
        "Install a build for the CUDA version that `nvidia-smi` shows, or an older one: pytorch.org/get-started gives "
        "the `pip install torch` command, to which you add --force-reinstall. For the CPU, set POSEFUSE_DEVICE=cpu."
    )


def _triton_lacks() -> str | None:
    """Triton builds a small C module when it first runs."""
    if not find_spec("triton"):
        return "the triton package"
    if not any(map(shutil.which, filter(None, (os.environ.get("CC"), "gcc", "clang")))):
        return "a C compiler"
    return None if _has_python_headers() else "Python.h (the python3-dev package)"


def _has_python_headers() -> bool:
    return Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists()


def _can_build_for_cpu() -> bool:
    """torch.compile writes C++ for a CPU."""
    return bool(shutil.which(os.environ.get("CXX", "g++"))) and _has_python_headers()


def _choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if card := _installed_card():
            raise _unusable(card)
        if name == "auto":
            return torch.device("cpu")
        raise UserError(f"POSEFUSE_DEVICE is {name}, but this PyTorch finds no GPU")
    index = int(name.partition(":")[2] or _own_gpu()[0])
    if index >= torch.cuda.device_count():
        raise UserError(f"there is no GPU {index}; PyTorch finds {torch.cuda.device_count()}")
    device = torch.device("cuda", index)
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if "no kernel image" in str(error):  # a build that has dropped this generation of cards
            raise _unusable(torch.cuda.get_device_name(device)) from error
        raise
    return device


def _best_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= AMPERE else "fp16"
    # Without these instructions bf16 is emulated, and slower than fp32.
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so each step would fault all its activations in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


class Hardware:
    def __init__(self, runtime: Runtime | None = None) -> None:
        self.runtime = runtime = runtime or Runtime.from_environment()
        is_interpreted = runtime.kernels == "interpreted"
        self.device = _choose_device("cpu" if is_interpreted else runtime.device)
        self.is_gpu = self.device.type == "cuda"
        best = "fp32" if is_interpreted else _best_precision(self.device)  # Triton's interpreter has no bf16
        self.precision = best if runtime.precision == "auto" else runtime.precision
        self.dtype = DTYPES[self.precision]
        self.graphs = self.is_gpu and runtime.graphs == "on"
        self.generation = torch.cuda.get_device_capability(self.device)[0] if self.is_gpu else 0
        runtime.set_up_triton()
        if self.is_gpu:
            torch.cuda.set_device(self.device)
            # Timing would choose other kernels from run to run. Repeating to the bit costs under 1%.
            torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
        else:
            _keep_freed_memory()

    @cached_property
    def _runs_triton(self) -> bool:
        if self.generation < VOLTA:
            return False
        if lacking := _triton_lacks():
            print(f"Triton needs {lacking}, so this training takes the plain path, which is much slower.", flush=True)
        return not lacking

    @property
    def fuses(self) -> bool:
        """Whether the fused kernels may run. They need bf16 tensor cores."""
        if self.runtime.kernels == "interpreted":
            return True
        fits = self.generation >= AMPERE and self.precision == "bf16"
        return self.runtime.kernels != "plain" and fits and self._runs_triton

    @property
    def can_compile(self) -> bool:
        if self.runtime.compile != "auto":
            return self.runtime.compile == "on"
        return self._runs_triton if self.is_gpu else _can_build_for_cpu()

    def should_compile(self, work: float) -> bool:
        """On a CPU, compiling takes over a minute and saves about an eighth, so only a long training gains."""
        return self.can_compile and (self.is_gpu or self.runtime.compile == "on" or work > CPU_WORK_WORTH_COMPILING)

    @property
    def name(self) -> str:
        """A CPU's sums depend on its number of threads, so that is part of its name."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        threads = torch.get_num_threads()
        return f"CPU ({threads} {'thread' if threads == 1 else 'threads'})"

    def __str__(self) -> str:
        return f"{self.name}, {self.precision}"

    def autocast(self, precision: str | None = None) -> torch.autocast:
        dtype = DTYPES[precision or self.precision]
        # CUDA graphs cannot replay autocast's cache.
        return torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)

    def can_hold(self, size: int) -> bool:
        """Whether crops of this many bytes leave room enough for training."""
        if self.runtime.store != "auto":
            return self.runtime.store == "hold"
        free = torch.cuda.mem_get_info(self.device)[0] if self.is_gpu else psutil.virtual_memory().available
        return bool(size < free / 3)


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """None leaves the count as it is."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def repeatable_algorithms() -> Iterator[None]:
    """Inside, PyTorch and its compiler add in a fixed order. An operation that cannot gives a warning."""
    was_on, only_warned = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]  # it costs a pass a tensor
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)


def release_gpu_memory() -> None:
    """Return unreferenced memory to the driver, including activations and graphs that only a reference cycle holds."""
    gc.collect()
    torch.cuda.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in MEMORY_SIGNS)


@contextmanager
def explaining_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"the GPU seems to be out of memory ({first_line(error)}).\n{advice}") from error
