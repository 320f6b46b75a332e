"""How each of a network's weights is updated. That follows from what a layer is and does, and never from its name."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from posefuse.models.fusion import Form
from posefuse.models.network import Network
from posefuse.models.outputs import POSE, by_name
from posefuse.training.recipe import Recipe

MATRIX_LAYERS = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
FEWEST_MUON_CHANNELS = 8  # which leaves out a layer that reads colours


class Rule(NamedTuple):
    # Rows and columns if Muon updates the weight, or else empty.
    matrix: tuple[int, ...]
    rate_factor: float
    decay: float


def _reached(layers: list[nn.Module], outputs: list[Tensor]) -> set[nn.Module]:
    """Those whose weights get a gradient from these outputs."""
    sums = [output.sum() for output in outputs if output.requires_grad]
    if not sums:
        return set()
    weights = [layer.get_parameter("weight") for layer in layers]
    gradients = torch.autograd.grad(torch.stack(sums).sum(), weights, allow_unused=True, retain_graph=True)
    return {layer for layer, gradient in zip(layers, gradients, strict=True) if gradient is not None}


def _joint_layers(network: Network, layers: list[nn.Module], images: Tensor, activity: Tensor) -> set[nn.Module]:
    """Those of `layers` that write or read the pose, or that end a further head, as trial passes show."""
    inputs: list[tuple[nn.Module, Tensor]] = []

    def cut_off(layer: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        inputs.extend((layer, argument) for argument in arguments[:1])
        return tuple(one.detach() if isinstance(one, Tensor) else one for one in arguments)

    network.eval()  # which leaves the running statistics alone
    handles = [layer.register_forward_pre_hook(cut_off) for layer in layers]
    outputs = by_name(network(images, activity))
    for handle in handles:
        handle.remove()

    readers = {layer for layer, given in inputs if any(given is output for output in outputs[POSE])}
    # With each layer cut off from those before it, a gradient reaches only the last ones.
    found = readers | _reached(layers, outputs[POSE])
    if others := outputs.besides_pose():
        # Another output may be a map of features. The layers behind the pose are updated as they are without it.
        behind_pose = _reached(layers, by_name(network(images, activity))[POSE])
        found |= _reached(layers, others) - behind_pose
    network.train()
    return found


def _hidden_matrices(network: Network, images: Tensor, activity: Tensor) -> set[Tensor]:
    """Muon suits hidden layers (Jordan et al. 2024): not those that read colours, or that read or write joints."""
    layers: list[nn.Module] = [
        layer
        for layer in network.modules()
        if isinstance(layer, MATRIX_LAYERS)
        and isinstance(layer.weight, nn.Parameter)  # a weight that is computed from others is not
        and layer.weight.requires_grad
    ]
    joint_layers = _joint_layers(network, layers, images, activity) if layers else set()
    weights = {layer.get_parameter("weight") for layer in layers if layer not in joint_layers}
    return {weight for weight in weights if min(weight.shape[:2]) >= FEWEST_MUON_CHANNELS}


def _rate_factors(network: Network, recipe: Recipe) -> dict[Tensor, float]:
    """For the weights of a pretrained backbone."""
    factors: dict[Tensor, float] = {}
    top_factor = (recipe.backbone_rate or recipe.learning_rate) / recipe.learning_rate
    for depth, layer in enumerate(reversed(network.backbone_layers())):
        for weight in layer.parameters():
            factors[weight] = top_factor * recipe.layer_decay**depth
    return factors


def update_rules(network: Network, recipe: Recipe, images: Tensor, activity: Tensor) -> dict[Tensor, Rule]:
    """A rule for each trained weight. The images and activities are any that the network can run on."""
    forms = [module for module in network.modules() if isinstance(module, Form)]
    label_weights = {weight for form in forms for weight in form.parameters()}
    factors = _rate_factors(network, recipe) | dict.fromkeys(label_weights, recipe.label_rate_factor)
    matrices: set[Tensor] = set()
    if recipe.optimiser == "muon":
        matrices = _hidden_matrices(network, images, activity) - label_weights

    rules: dict[Tensor, Rule] = {}
    for weight in network.parameters():
        if weight.requires_grad:
            matrix = (len(weight), weight[0].numel()) if weight in matrices else ()
            is_decayed = weight.dim() > 1 or recipe.decay_norms_and_biases
            rules[weight] = Rule(matrix, factors.get(weight, 1.0), recipe.weight_decay if is_decayed else 0.0)
    return rules
