"""Compile the full-size network's kernels without a GPU, and print what each needs as JSON."""

import argparse
import json
import re
import subprocess
import tempfile
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import harness  # noqa: F401 (it finds the source)
import torch
import triton
from torch.overrides import TorchFunctionMode
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from posefuse.kernels import launches
from posefuse.models.fusion import Fusion
from posefuse.models.hourglass import HourglassArchitecture
from posefuse.models.network import move_network
from posefuse.models.outputs import by_name

COMPILED: dict[str, Any] = {}
BATCH_SIZE = 32
# By compute capability: those of an A100, an RTX 3090, an RTX 4090, an H100 and an RTX 5090.
MULTIPROCESSOR_COUNTS = {80: 108, 86: 82, 89: 128, 90: 132, 120: 170}


class _ConvolveInBf16(TorchFunctionMode):
    """What autocast does to the network's convolutions. The meta device has no autocast."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is torch.conv2d:
            arguments = [value.bfloat16() if isinstance(value, torch.Tensor) else value for value in arguments]
        return function(*arguments, **options or {})


def compile_only(capability: int) -> None:
    """From now on, a launch compiles its kernel and runs nothing."""
    target, run = GPUTarget("cuda", capability, 32), JITFunction.run
    driver = SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
    triton.runtime.driver.set_active(driver)

    def compile_launch(self: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> None:
        kernel = run(self, *arguments, grid=grid, warmup=True, **options)
        COMPILED[kernel.hash] = kernel

    JITFunction.run = compile_launch


def resources(kernel: Any) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        text = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, spill = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", text)[0])
    return {"name": kernel.name, "registers": registers, "spill": spill, "shared": kernel.metadata.shared}


def compile_full_size_step(capability: int) -> None:
    """Compile the kernels of one step of the mpii profile's C. Its tensors are on the meta device, with no memory."""
    compile_only(capability)
    architecture = HourglassArchitecture(input_size=256, stacks=8, width=256, depth=4, sigma=1)
    with torch.device("meta") as device:
        network = architecture.build(Fusion(site="C", activities=("unknown",)))
        images = torch.empty(BATCH_SIZE, 256, 256, 3).permute(0, 3, 1, 2)
        activity = torch.zeros(BATCH_SIZE, dtype=torch.long)
    move_network(network, device)
    forward = network.fused()
    assert forward
    with patch.object(launches, "_processors", return_value=MULTIPROCESSOR_COUNTS[capability]), _ConvolveInBf16():
        outputs = by_name(forward(images, activity))
        torch.stack(outputs.tensors()).float().sum().backward()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capability", type=int, choices=MULTIPROCESSOR_COUNTS, help="the compute capability times ten")
    compile_full_size_step(parser.parse_args().capability)
    print(json.dumps(list(map(resources, COMPILED.values()))))
