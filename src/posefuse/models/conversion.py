"""An ordinary network, converted to the fused kernels for training.

The conversion traces `forward` and joins neighbouring layers into one operation, as the fusers of `torch.ao` do. The
operations use the layers' own weights, and the network itself stays as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from posefuse.kernels import fused
from posefuse.kernels.fused import CHANNEL_COUNTS, Features
from posefuse.models.outputs import Outputs
from posefuse.models.tracing import Trace, Unrecognised

Results = dict[fx.Node, Features]
Operation = Callable[[Results], Features]


@dataclass
class Pointwise:
    """One kernel: conv(relu(norm(source))) + skip + upsample(coarse)."""

    source: fx.Node
    conv: nn.Conv2d
    has_idle_bias: bool
    norm: nn.BatchNorm2d | None = None
    tracks: bool = True  # whether it updates the norm's running statistics
    skip: fx.Node | None = None
    coarse: fx.Node | None = None
    # A readout also adds remap(head(…)) of the same features.
    head: nn.Conv2d | None = None
    remap: nn.Conv2d | None = None

    def __call__(self, results: Results) -> Features:
        weight, bias = self._weights()
        if bias is not None and self.has_idle_bias:
            bias = bias.detach()  # which saves a pass over the maps
        skip = results[self.skip] if self.skip else None
        coarse = results[self.coarse] if self.coarse else None
        return fused.pointwise(results[self.source], weight, bias, self.norm, skip, coarse, self.tracks)

    def _weights(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = self.conv.weight.flatten(1), self.conv.bias
        if self.head is None or self.remap is None:
            return weight, bias
        assert bias is not None
        assert self.head.bias is not None
        # Both terms are linear in the same features, so they are one convolution. Its weights stay in fp32.
        remap = self.remap.weight.flatten(1)
        with torch.autocast("cuda" if weight.is_cuda else "cpu", enabled=False):
            return torch.addmm(weight, remap, self.head.weight.flatten(1)), torch.addmv(bias, remap, self.head.bias)

    def fits_kernels(self) -> bool:
        """Fewer output channels are padded, unless something is added to them."""
        if self.skip or self.coarse:
            return {self.conv.in_channels, self.conv.out_channels} <= set(CHANNEL_COUNTS)
        return self.conv.in_channels in CHANNEL_COUNTS and self.conv.out_channels <= max(CHANNEL_COUNTS)


def _tensors(arguments: Any, results: Results) -> Any:
    """A node's arguments, with each earlier node replaced by its maps."""
    return fx.map_arg(arguments, lambda source: results[source].values)


class FusedNetwork:
    """Called as the network is. Making one raises `Unrecognised` unless every node of `forward` is accounted for."""

    def __init__(self, network: nn.Module) -> None:
        self._trace = trace = Trace(network)
        self._inputs = [node for node in trace.nodes if node.op == "placeholder"]
        self._output = trace.nodes[-1]
        # In the order in which they run, each under the node whose result it gives.
        self._operations: dict[fx.Node, Operation] = {}
        for node in trace.nodes[len(self._inputs) : -1]:
            self._convert(node)
        for operation in self._operations.values():
            if isinstance(operation, Pointwise) and not operation.fits_kernels():
                raise self._too_wide_or_narrow(operation.conv)

    def __call__(self, images: Tensor, activity: Tensor) -> Outputs:
        results = dict(zip(self._inputs, (Features(images), Features(activity)), strict=True))
        for node, operation in self._operations.items():
            results[node] = operation(results)
        return _tensors(self._output.args[0], results)

    def _convert(self, node: fx.Node) -> None:
        trace = self._trace
        if trace.is_norm(node):
            self._check_norm(node)
        elif trace.is_norm_relu(node):
            self._add_norm_relu(node)
        elif trace.is_pointwise(node):
            self._add_pointwise(node)
        elif trace.is_sum(node):
            self._fold_sum(node)
        elif trace.is_upsampling(node):
            self._check_upsampling(node)
        elif trace.is_pool(node):
            (source,) = node.all_input_nodes
            self._operations[node] = lambda results: fused.max_pool(results[source])
        elif trace.runs_as_written(node):
            self._add_as_written(node)
        else:
            raise self._no_kernel(node)

    def _no_kernel(self, node: fx.Node) -> Unrecognised:
        return Unrecognised(f"there is no kernel for {self._trace.describe(node)}")

    def _too_wide_or_narrow(self, layer: nn.Module) -> Unrecognised:
        name = next(name for name, module in self._trace.network.named_modules() if module is layer)
        return Unrecognised(f"the kernels take 16, 32, 64, 128 or 256 channels, and {name} is {layer}")

    def _check_norm(self, node: fx.Node) -> None:
        """It has no operation of its own: its ReLU takes it in."""
        norm = self._trace.layer(node)
        if norm.num_features not in CHANNEL_COUNTS:
            raise self._too_wide_or_narrow(norm)
        for reader in node.users:
            if not self._trace.is_norm_relu(reader):
                raise self._no_kernel(reader)

    def _check_upsampling(self, node: fx.Node) -> None:
        """It has no operation of its own: the sum after it takes it in."""
        if not all(self._trace.is_sum(reader) and reader.args[1] is node for reader in node.users):
            raise self._no_kernel(node)

    def _add_as_written(self, node: fx.Node) -> None:
        function: Any = node.target if node.op == "call_function" else self._trace.layer(node)

        def operation(results: Results) -> Features:
            return Features(function(*_tensors(node.args, results), **_tensors(node.kwargs, results)))

        self._operations[node] = operation

    def _norm_and_source(self, relu: fx.Node) -> tuple[nn.BatchNorm2d, fx.Node]:
        (norm,) = relu.all_input_nodes
        return self._trace.layer(norm), norm.all_input_nodes[0]

    def _is_taken_in(self, node: fx.Node) -> bool:
        """A normalisation and ReLU that only 1 x 1 convolutions read, each of which does them on the way."""
        return self._trace.is_norm_relu(node) and all(map(self._trace.is_pointwise, node.users))

    def _add_norm_relu(self, node: fx.Node) -> None:
        if not self._is_taken_in(node):
            norm, source = self._norm_and_source(node)
            self._operations[node] = lambda results: fused.norm_relu(results[source], norm)

    def _add_pointwise(self, node: fx.Node) -> None:
        (source,) = node.all_input_nodes
        operation = Pointwise(source, self._trace.layer(node), self._trace.has_idle_bias(node))
        if self._is_taken_in(source):
            operation.norm, operation.source = self._norm_and_source(source)
            first_reader = min(source.users)  # nodes compare by their place in the graph
            operation.tracks = node is first_reader
        self._operations[node] = operation

    def _fold_sum(self, node: fx.Node) -> None:
        """The convolution that makes the first term also adds the second."""
        first, second = node.all_input_nodes
        operation = self._operations.pop(first, None)
        if not isinstance(operation, Pointwise) or len(first.users) > 1:
            raise self._no_kernel(node)
        if head := self._remapped_head(first, second):
            operation.head, operation.remap = self._trace.layer(head), self._trace.layer(second)
            del self._operations[second]
        elif self._trace.is_upsampling(second) and not operation.coarse:
            (operation.coarse,) = second.all_input_nodes
        elif not self._trace.is_upsampling(second) and not operation.skip:
            operation.skip = second
        else:
            raise self._no_kernel(node)
        self._operations[node] = operation  # it now runs last, by when both terms are there
        self._delay_heads(operation)

    def _remapped_head(self, first: fx.Node, second: fx.Node) -> fx.Node | None:
        """The head, if the terms are a readout's: conv(features) and remap(head(features))."""
        trace = self._trace
        if not (trace.is_pointwise(first) and trace.is_pointwise(second) and len(second.users) == 1):
            return None
        (head,) = second.all_input_nodes
        if not trace.is_pointwise(head) or head.all_input_nodes != first.all_input_nodes:
            return None
        has_bias = [trace.layer(node).bias is not None for node in (first, head, second)]
        return head if has_bias == [True, True, False] else None

    def _delay_heads(self, readout: Pointwise) -> None:
        """The tiles were tuned for a head that is its features' last reader."""
        for node, operation in list(self._operations.items()):
            if isinstance(operation, Pointwise) and operation.conv is readout.head:
                readers = set(node.users) - {self._output}
                if len(readers) == 1:  # only the remap, which the readout has taken in
                    self._operations[node] = self._operations.pop(node)  # to the end of the order
