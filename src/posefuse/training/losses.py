"""Losses: what one provides, the built-in one, and their weighted sum."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from posefuse.data.skeleton import Skeleton
from posefuse.models.catalogue import Catalogue
from posefuse.models.codecs import Codec
from posefuse.models.outputs import POSE, NamedOutputs
from posefuse.plumbing.errors import UserError, blaming
from posefuse.training.batch import Batch

SQUARED_ERROR = "squared_error"


class Loss(nn.Module):
    """A loss's file defines one subclass. It may keep buffers; weights that are learned belong in the network."""

    # Whether it is given the outputs in fp32, or in the precision that the network ran in.
    needs_fp32 = True

    def __init__(self, codec: Codec, skeleton: Skeleton, activities: Sequence[str]) -> None:
        """`activities` are the names that the batch's labels stand for."""
        super().__init__()
        self.codec, self.skeleton, self.activities = codec, skeleton, activities

    def forward(self, outputs: NamedOutputs, batch: Batch) -> Tensor:
        """A single number: the mean over the batch."""
        raise NotImplementedError


def squared_error(outputs: list[Tensor], codec: Codec, batch: Batch) -> Tensor:
    """The mean of weight * (output - target)², over all supervised outputs."""
    # With joints last, everything follows the outputs' channels-last memory.
    target, cell_weights = (tensor.movedim(1, -1) for tensor in codec.encode(batch.joints, batch.wanted))
    stacked = torch.stack([output.movedim(1, -1) for output in outputs])
    roots = cell_weights.sqrt().contiguous()
    # sqrt(weight) * (output - target), in one pass over the outputs: (stacks, N, size, size, joints).
    error = torch.addcmul(-roots * target.contiguous(), stacked, roots)
    # On a CPU the norm is summed in one long fp32 chain, which drifts.
    total = error.square().sum() if error.is_cpu else torch.linalg.vector_norm(error).square()
    return total / error.numel()


class SquaredError(Loss):
    needs_fp32 = False  # it widens them on the way, which saves a pass over every stack's heatmaps

    def forward(self, outputs: NamedOutputs, batch: Batch) -> Tensor:
        return squared_error(outputs[POSE], self.codec, batch)


LOSSES = Catalogue(Loss, "loss", {SQUARED_ERROR: SquaredError})


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"


class Objective(nn.Module):
    """The weighted sum of a job's losses."""

    def __init__(
        self, factors: Mapping[str, float], codec: Codec, skeleton: Skeleton, activities: Sequence[str]
    ) -> None:
        super().__init__()
        self.factors = dict(sorted(factors.items()))
        self.losses = nn.ModuleList(LOSSES[name](codec, skeleton, activities) for name in self.factors)
        for name, loss in zip(self.factors, self.losses, strict=True):
            if any(weight.requires_grad for weight in loss.parameters()):
                raise UserError(f"the loss {name} has weights, which would not be trained; put them in the network")

    def terms(self, outputs: NamedOutputs, batch: Batch) -> dict[str, Tensor]:
        """Each loss before its factor."""
        terms = {}
        for name, loss in zip(self.factors, self.losses, strict=True):
            with blaming(f"the loss {name}"):
                term = loss(outputs.map(Tensor.float) if loss.needs_fp32 else outputs, batch)
            if not isinstance(term, Tensor) or term.dim() or not term.is_floating_point():
                raise UserError(
                    f"the loss {name} must return a scalar tensor, such as a mean, and returns {_described(term)}"
                )
            terms[name] = term
        return terms

    def forward(self, outputs: NamedOutputs, batch: Batch) -> Tensor:
        terms = self.terms(outputs, batch)
        first, *others = (term * self.factors[name] for name, term in terms.items())
        return sum(others, start=first)
