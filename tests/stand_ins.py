"""What stands in for a GPU: recorded steps, bf16 in Triton's interpreter, and kernels with planted faults."""

import importlib.util

import numpy as np
import torch
from harness import REPO
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from posefuse.plumbing.graphs import WAITS, unrecordable_if_it_fails

# A file of the kernels, a piece of its text, and a wrong one.
KERNEL_FAULTS = [
    ("pointwise", "y = tl.where((m < M)[:, None], y, 0.0)", "pass"),
    ("pointwise", "whole = tl.where((m < M)[:, None], whole, 0.0)", "pass"),
    ("pointwise", "slope *= 2", "slope *= 1"),
    ("pointwise", "+ m % width // 2", "+ m % (width // 2)"),
    ("pointwise", "dx += _load_tile(LATER", "dx -= _load_tile(LATER"),
    ("streaming", "variance * M / (M - 1)", "variance"),
    ("streaming", "choice == index", "choice == 3 - index"),
    ("streaming", "dy * scale, m < M", "dy, m < M"),
]
# Faults in code that the kernels with tensor descriptors do not run.
POINTER_FAULTS = [
    ("pointwise", "tl.load(X + offsets, mask, 0.0)", "tl.load(X + offsets, mask, 1.0)"),
    ("pointwise", "tl.store(X + offsets, tile, mask)", "tl.store(X + offsets, -tile, mask)"),
]


def plant_fault(monkeypatch, folder, file, right, wrong):
    from posefuse.kernels import fused, launches

    source = (REPO / f"src/posefuse/kernels/{file}.py").read_text()
    assert source.count(right) == 1
    (folder / "broken.py").write_text(source.replace(right, wrong))
    spec = importlib.util.spec_from_file_location("broken", folder / "broken.py")
    spec.loader.exec_module(broken := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(launches, file, broken)
    if file == "streaming":
        monkeypatch.setattr(fused, file, broken)


def teach_the_interpreter_bf16(monkeypatch):
    """It keeps bf16 as 16-bit integers, which it would multiply as such, and it truncates where a GPU rounds."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    cast, dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot

    def widened(handle):
        if handle.dtype.scalar != tl.bfloat16:
            return handle
        return TensorHandle((handle.data.view(np.uint16).astype(np.uint32) << 16).view(np.float32), tl.float32)

    def cast_as_a_gpu_does(builder, source, target):
        if target.scalar != tl.bfloat16:
            return cast(builder, widened(source), target)
        rounded = torch.from_numpy(widened(source).data.astype(np.float32)).bfloat16()
        return TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)

    monkeypatch.setattr(InterpreterBuilder, "cast_impl", cast_as_a_gpu_does)
    monkeypatch.setattr(
        InterpreterBuilder, "create_dot", lambda builder, a, b, *rest: dot(builder, widened(a), widened(b), *rest)
    )


class Recording(TorchDispatchMode):
    """As a CUDA graph does, this replays the operations on the same memory, and cannot ask for a value."""

    def __init__(self, work):
        super().__init__()
        self.operations = []
        with unrecordable_if_it_fails(WAITS), self:
            work()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if any(name in str(operation) for name in ("_local_scalar", "nonzero", "lift_fresh")):
            raise RuntimeError(str(operation))
        self.operations.append((operation, arguments, options or {}, result := operation(*arguments, **options or {})))
        return result

    @torch.no_grad()
    def __call__(self):
        for operation, arguments, options, result in self.operations:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*arguments, **options)), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
