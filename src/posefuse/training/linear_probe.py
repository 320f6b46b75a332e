"""Fitting a linear classifier to frozen features: logistic regression, with its penalty chosen on validation."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# From the strongest down, so that each fit starts near its answer.
PENALTIES = (1.0, 0.1, 0.01, 0.001, 0.0001)
MOST_ITERATIONS = 100
LEAST_DEVIATION = 1e-6


class Examples(NamedTuple):
    features: Tensor  # (people, features)
    labels: Tensor  # (people,)


class Probe(NamedTuple):
    layer: nn.Linear
    penalty: float
    validation_accuracy: float  # in per cent
    validation_loss: float


def _fit(layer: nn.Linear, train: Examples, penalty: float) -> None:
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=MOST_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        misfit = functional.cross_entropy(layer(train.features), train.labels)
        value = misfit + penalty * layer.weight.square().sum() / 2
        value.backward()
        return value

    optimiser.step(loss)


@torch.no_grad()
def _for_raw_features(layer: nn.Linear, mean: Tensor, deviation: Tensor) -> nn.Linear:
    """A copy that takes in the standardising of its input."""
    copy = nn.Linear(layer.in_features, layer.out_features, device=mean.device)
    copy.weight.copy_(layer.weight / deviation)
    copy.bias.copy_(layer.bias - copy.weight @ mean)
    return copy.requires_grad_(False)


def fit_probe(train: Examples, validation: Examples, label_count: int) -> Probe:
    """Only `train` shapes the weights. Of equally accurate fits, that with the lowest loss on validation is kept."""
    mean = train.features.mean(dim=0)
    deviation = train.features.std(dim=0).clamp_min(LEAST_DEVIATION)
    standardised = Examples((train.features - mean) / deviation, train.labels)
    layer = nn.Linear(len(mean), label_count, device=mean.device)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)

    probes = []
    for penalty in PENALTIES:
        _fit(layer, standardised, penalty)
        fitted = _for_raw_features(layer, mean, deviation)
        scores = fitted(validation.features)
        accuracy = 100 * (scores.argmax(dim=1) == validation.labels).double().mean().item()
        loss = functional.cross_entropy(scores, validation.labels).item()
        probes.append(Probe(fitted, penalty, accuracy, loss))
    return max(probes, key=lambda probe: (probe.validation_accuracy, -probe.validation_loss))
