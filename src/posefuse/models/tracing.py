"""A network's `forward` as a graph of its layers, and exact tests of what each node is.

A subclass of a layer may compute anything, so types are compared exactly.
"""

import operator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import fx, nn

from posefuse.models.chance import host_draws
from posefuse.models.fusion import Bias, FusionBlock
from posefuse.models.network import upsample
from posefuse.plumbing.errors import first_line
from posefuse.plumbing.torch_private import hooked_modules


class Unrecognised(Exception):
    """The network has something that the fused kernels would not compute exactly. The message says what."""


def _modes() -> tuple[object, ...]:
    """What a `with` block can change about the layers inside it. A trace does not keep that."""
    autocasts = [(torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda")]
    return torch.is_grad_enabled(), autocasts


class _Tracer(fx.Tracer):
    def __init__(self) -> None:
        super().__init__()
        self._modes = _modes()

    def create_node(self, *arguments: Any, **options: Any) -> fx.Node:
        if _modes() != self._modes:
            raise Unrecognised("its forward switches gradients or autocast on the way")
        return super().create_node(*arguments, **options)

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        # The fusion block runs as it is written, so it can have any form.
        return isinstance(module, FusionBlock) or super().is_leaf_module(module, name)


def _trace(network: nn.Module) -> fx.Graph:
    """Tracing runs `forward` once, so whatever its Python does besides calling layers would not happen again."""
    attributes = {module: dict(vars(module)) for module in network.modules()}
    draws = host_draws()
    try:
        # Under autocast, as in training, so that a block which turns it off shows.
        with torch.autocast("cpu", torch.bfloat16), _cuda_autocast_flag():
            graph = _Tracer().trace(network)
    except Unrecognised:
        raise
    except Exception as error:  # `forward` is the user's code, and can fail on a stand-in for a tensor in any way
        raise Unrecognised(f"its forward cannot be traced ({first_line(error)})") from error
    finally:
        changed = _restore_attributes(attributes)
    if changed:
        raise Unrecognised(f"its forward sets the attribute {changed[0]}")
    if host_draws() != draws:
        raise Unrecognised("its forward draws random numbers")
    return graph


def _cuda_autocast_flag() -> AbstractContextManager[object]:
    return torch.autocast("cuda") if torch.cuda.is_available() else nullcontext()


def _restore_attributes(attributes: dict[nn.Module, dict[str, Any]]) -> list[str]:
    """Returns the names of those that had changed."""
    changed = []
    for module, before in attributes.items():
        changed += [name for name, value in vars(module).items() if name not in before or before[name] is not value]
        vars(module).clear()
        vars(module).update(before)
    return changed


def _is_pointwise(layer: nn.Module | None) -> bool:
    if type(layer) is not nn.Conv2d:
        return False
    return (layer.kernel_size, layer.stride, layer.padding, layer.groups) == ((1, 1), (1, 1), (0, 0), 1)


class Trace:
    def __init__(self, network: nn.Module) -> None:
        if hooked := hooked_modules(network):
            raise Unrecognised(f"{hooked[0] or 'the network'} has a hook")
        graph = _trace(network)
        self.network = network
        for node in list(graph.nodes):
            if type(self.layer(node)) is nn.Identity:
                node.replace_all_uses_with(node.all_input_nodes[0])
                graph.erase_node(node)
        self.nodes = list(graph.nodes)
        self._shiftable = self._find_shiftable()

    def layer(self, node: fx.Node) -> Any:
        """The module that the node calls, if it calls one."""
        return self.network.get_submodule(str(node.target)) if node.op == "call_module" else None

    def describe(self, node: fx.Node) -> str:
        if (layer := self.layer(node)) is not None:
            return f"{node.target}, a {type(layer).__name__}({layer.extra_repr()})"
        return f"the operation {node.name}"

    def is_pointwise(self, node: fx.Node) -> bool:
        """A 1 x 1 convolution."""
        return _is_pointwise(self.layer(node))

    def is_norm(self, node: fx.Node) -> bool:
        """Batch normalisation by the batch's own statistics."""
        layer = self.layer(node)
        if type(layer) is not nn.BatchNorm2d:
            return False
        return layer.training and layer.affine and layer.track_running_stats and layer.momentum is not None

    def is_norm_relu(self, node: fx.Node) -> bool:
        """A ReLU that is the only reader of a batch normalisation."""
        if type(self.layer(node)) is not nn.ReLU:
            return False
        (source,) = node.all_input_nodes
        return self.is_norm(source) and len(source.users) == 1

    def is_pool(self, node: fx.Node) -> bool:
        layer = self.layer(node)
        if type(layer) is not nn.MaxPool2d:
            return False
        halves = (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (2, 2, 0, 1)
        return halves and not layer.return_indices

    def is_sum(self, node: fx.Node) -> bool:
        """Of two different maps."""
        return node.target is operator.add and len(node.all_input_nodes) == 2

    def is_upsampling(self, node: fx.Node) -> bool:
        return node.target is upsample

    def runs_as_written(self, node: fx.Node) -> bool:
        """What the fused path leaves to PyTorch: larger convolutions, the fusion block, and centring the colours."""
        if node.target is operator.sub:
            return all(source.op == "placeholder" for source in node.all_input_nodes)
        return type(self.layer(node)) in (nn.Conv2d, FusionBlock)

    def has_idle_bias(self, node: fx.Node) -> bool:
        """Whether later normalisations cancel this convolution's bias, so that its gradient is zero."""
        return node in self._shiftable

    def _passes_on_a_shift(self, node: fx.Node) -> bool:
        """Whether adding a constant to each channel of its input only adds one to each channel of its output."""
        layer = self.layer(node)
        if type(layer) is FusionBlock:
            only_adds = layer.context is None or type(layer.context) is Bias
            return layer.site is None or (only_adds and _is_pointwise(layer.mix))
        return self.is_sum(node) or self.is_pool(node) or self.is_upsampling(node) or self.is_pointwise(node)

    def _find_shiftable(self) -> set[fx.Node]:
        """The nodes to whose channels a constant can be added without changing the network's outputs."""
        shiftable: set[fx.Node] = set()
        absorbing: set[fx.Node] = set()  # the same for a node's input
        for node in reversed(self.nodes):
            if absorbing.issuperset(node.users):
                shiftable.add(node)
            if self.is_norm(node) or (node in shiftable and self._passes_on_a_shift(node)):
                absorbing.add(node)
        return shiftable
