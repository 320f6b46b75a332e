"""Updates of flat weights. Rates and state are tensors that stay in place, so that a CUDA graph can replay them."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from posefuse.training.weights import Group

EPSILON = 1e-8
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": EPSILON, "amsgrad": False, "maximize": False}
RMSPROP_DECAY = 0.99
SGD_MOMENTUM = 0.9
MUON_MOMENTUM, NEWTON_SCHULZ, ROUNDS = 0.95, (3.4445, -4.775, 2.0315), 5  # Jordan et al., "Muon", 2024
ADAM_SIZE = 0.2  # Liu et al. 2025: scale Muon's update to Adam's, so that they share a rate and a decay


def orthogonalise(matrices: Tensor) -> Tensor:
    """(count, rows, columns), with all singular values brought near to one."""
    a, b, c = NEWTON_SCHULZ
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices  # so that the Gram matrix is the smaller one
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-20)
    for _ in range(ROUNDS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x.mT if is_tall else x


class _Update:
    """How one group moves. `state` is all that it remembers from step to step."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.moment = torch.zeros_like(group.values)
        self.state = [self.moment]

    def __call__(self, rate: Tensor) -> None:
        """It may overwrite the gradient."""
        raise NotImplementedError


class _AdamW(_Update):
    """Through torch.optim's function, since its class takes two seconds to load."""

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        self.squares = torch.zeros_like(group.values)
        self.count = group.values.new_zeros(())
        self.state += [self.squares, self.count]

    def __call__(self, rate: Tensor) -> None:
        adamw(
            params=[self.group.values],
            grads=[self.group.gradient],
            exp_avgs=[self.moment],
            exp_avg_sqs=[self.squares],
            max_exp_avg_sqs=[],
            state_steps=[self.count],
            fused=True,
            lr=rate,
            weight_decay=self.group.rule.decay,
            **ADAM,
        )


class _Muon(_Update):
    def __init__(self, group: Group, dtype: torch.dtype) -> None:
        super().__init__(group)
        self.dtype = dtype

    def __call__(self, rate: Tensor) -> None:
        group = self.group
        self.moment.lerp_(group.gradient, 1 - MUON_MOMENTUM)
        nesterov = group.gradient.lerp_(self.moment, MUON_MOMENTUM)
        update = orthogonalise(group.matrices(nesterov).to(self.dtype))
        # An orthogonal matrix's entries have a root mean square of one over the root of its longer side.
        size = ADAM_SIZE * max(group.rule.matrix) ** 0.5
        group.values.mul_(1 - rate * group.rule.decay)
        group.matrices(group.values).addcmul_(update, rate, value=-size)


class _RMSprop(_Update):
    def __call__(self, rate: Tensor) -> None:
        group = self.group
        gradient = group.gradient.add_(group.values, alpha=group.rule.decay)
        self.moment.mul_(RMSPROP_DECAY).addcmul_(gradient, gradient, value=1 - RMSPROP_DECAY)
        gradient.div_(self.moment.sqrt().add_(EPSILON))
        group.values.addcmul_(gradient, rate, value=-1)


class _SGD(_Update):
    def __call__(self, rate: Tensor) -> None:
        group = self.group
        self.moment.mul_(SGD_MOMENTUM).add_(group.gradient).add_(group.values, alpha=group.rule.decay)
        group.values.addcmul_(self.moment, rate, value=-1)


# For the weights that Muon does not take.
UPDATES: dict[str, type[_Update]] = {"adam": _AdamW, "muon": _AdamW, "rmsprop": _RMSprop, "sgd": _SGD}


class Optimiser:
    def __init__(self, kind: str, groups: list[Group], matrix_dtype: torch.dtype) -> None:
        self._updates = [_Muon(group, matrix_dtype) if group.rule.matrix else UPDATES[kind](group) for group in groups]
        self._rate_factors = groups[0].values.new_tensor([group.rule.rate_factor for group in groups])
        self.state = [tensor for update in self._updates for tensor in update.state]

    def step(self, rate: Tensor) -> None:
        """It may overwrite the gradients."""
        for update, group_rate in zip(self._updates, self._rate_factors * rate, strict=True):
            update(group_rate)
