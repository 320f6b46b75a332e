"""The Triton code that torch.compile writes for a GPU, without one: `python benchmarks/codegen.py [CAPABILITY]`.

So that any build of torch will do, graphs are traced and split on fake CPU tensors, under the CPU's autocast, and then
moved to fake CUDA ones for Inductor. Nothing is built or launched. Written for torch 2.16.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import harness  # noqa: F401 (it finds the source)
import torch
import triton
from torch import Tensor
from torch._dynamo.device_interface import CudaInterface
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._inductor import compile_fx, config
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only
from torch.utils._triton import has_triton
from triton.backends.compiler import GPUTarget

from posefuse.models.fusion import Fusion
from posefuse.models.hourglass import HourglassArchitecture
from posefuse.models.network import Network
from posefuse.models.outputs import by_name
from posefuse.plumbing.hardware import repeatable_algorithms
from posefuse.training.fast_paths import compiled

CUDA = torch.device("cuda:0")
CARD = {
    "name": "imaginary",
    "gcnArchName": "",
    "warp_size": 32,
    "multi_processor_count": 68,
    "max_threads_per_multi_processor": 1536,
}


@dataclass
class Code:
    block: str
    is_backward: bool
    source: str
    bytes_moved: int  # in one call, by Inductor's estimate
    calls: int = 0


def _moved(tree: Any, device: torch.device | str) -> Any:
    return tree_map_only(Tensor, lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device), tree)


@contextmanager
def imaginary_card(capability: int = 86) -> Iterator[list[Code]]:
    """Inside, new tensors are fake, and whatever torch.compile compiles is added to the list as code for this card."""
    card = SimpleNamespace(major=capability // 10, minor=capability % 10, regs_per_multiprocessor=2**16, **CARD)
    queries: Any = {"current_device": int, "device_count": lambda: 1, "get_device_properties": lambda _: card}
    driver = SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", capability, 32))
    compile_graph, codes = compile_fx.fx_codegen_and_compile, list[Code]()

    def on_cuda(module: torch.fx.GraphModule, inputs: Any, *rest: Any, **options: Any) -> Any:
        with torch._guards.detect_fake_mode(inputs) or FakeTensorMode():
            inputs = _moved(inputs, CUDA)
            for node in module.graph.nodes:
                node.meta["val"] = _moved(node.meta.get("val"), CUDA)
                node.args, node.kwargs = tree_map_only(torch.device, lambda _: CUDA, (node.args, dict(node.kwargs)))
        module.recompile()
        return compile_graph(module, inputs, *rest, **options)

    def write_only(graph: Any) -> SimpleNamespace:
        frame = InstructionTranslator.current_tx()
        block = type(frame.f_locals["self"]).__name__ if "self" in frame.f_locals else frame.f_code.co_name
        codes.append(code := Code(block, graph.is_backward, graph.codegen()[0].value, graph.count_bytes()[0]))
        outputs = [node and node.meta["val"] for node in graph.graph.output_node().args[0]]

        def call(_: list[Tensor]) -> list[Tensor | None]:
            code.calls += 1
            return _moved(outputs, "cpu")

        return SimpleNamespace(call=call)

    changes: list[Any] = [
        patch.object(compile_fx, "fx_codegen_and_compile", on_cuda),
        patch("torch._inductor.graph.GraphLowering.compile_to_module", write_only),
        patch.multiple(torch.cuda, **queries),
        patch.multiple(CudaInterface, is_available=lambda: True, is_bf16_supported=lambda **_: True, **queries),
        patch.object(triton.runtime.driver, "_active", driver),
        patch("torch._inductor.decomposition.is_gpu", lambda _: True),  # a bias's gradient leaves the convolution
        patch("torch._C._conv_determine_backend_memory_format", lambda *_: torch.channels_last),  # as cuDNN's
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True, enable_autograd_cache=False),
        config.patch(compile_threads=1, fx_graph_cache=False),
        FakeTensorMode(),
    ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(change)
        stack.callback(torch.compiler.reset)
        has_triton.cache_clear()  # it remembers whether there was a card when it was first asked
        stack.callback(has_triton.cache_clear)
        yield codes


def generate(build: Callable[[], Network], size: int, batch: int, capability: int = 86) -> list[Code]:
    """The code of one forward and backward pass on the compiled path, in bf16."""
    with imaginary_card(capability) as codes, repeatable_algorithms():
        network = build()
        for weight in network.parameters():
            if weight.dim() == 4:  # as `move_network` does, whose `to` cannot take fake weights
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        forward = compiled(network)
        assert forward
        images = torch.empty(batch, size, size, 3).permute(0, 3, 1, 2)
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
            heatmaps = forward(images, torch.zeros(batch, dtype=torch.long))
        torch.stack(by_name(heatmaps).tensors()).sum().backward()
    return codes


if __name__ == "__main__":
    full_size = HourglassArchitecture(input_size=256, stacks=8, width=256, depth=4, sigma=1)
    found = generate(lambda: full_size.build(Fusion()), 256, 32, *map(int, sys.argv[1:]))
    print("block     calls  atomic adds  MB forward  MB backward")
    for ahead, back in zip(found[::2], found[1::2], strict=True):
        megabytes = f"{ahead.bytes_moved / 1e6:11.1f} {back.bytes_moved / 1e6:12.1f}"
        print(f"{back.block:9} {back.calls:5} {back.source.count('tl.atomic_add'):12} {megabytes}")
    print(f"A batch of 32 moves {sum(code.bytes_moved * code.calls for code in found) / 1e9:.1f} GB in these blocks.")
