"""AlexNet with two outputs for each joint, read as its coordinates."""

from pydantic import Field
from torch import Tensor, nn

from posefuse.models.codecs import Coordinates
from posefuse.models.fusion import Fusion
from posefuse.models.network import Architecture, Network
from posefuse.plumbing.errors import UserError

# Channels, kernel, stride, and whether overlapping pooling follows.
CONVOLUTIONS = ((64, 11, 4, True), (192, 5, 1, True), (384, 3, 1, False), (256, 3, 1, False), (256, 3, 1, True))
HIDDEN = 4096


class AlexNetArchitecture(Architecture):
    input_size: int = Field(ge=64, le=1024)
    # Channels, as a part of the original's.
    width: float = Field(ge=1 / 32, le=2)
    # Before each hidden linear layer.
    dropout: float = Field(ge=0, lt=1)

    def build(self, fusion: Fusion) -> Network:
        if fusion.site:
            raise UserError("AlexNet has no fusion sites")
        return AlexNet(self)


class AlexNet(Network):
    def __init__(self, architecture: AlexNetArchitecture) -> None:
        super().__init__()
        self.codec = Coordinates(architecture.input_size, architecture.skeleton)
        layers: list[nn.Module] = []
        source, side = 3, architecture.input_size
        for channels, kernel, stride, pooled in CONVOLUTIONS:
            width, padding = round(channels * architecture.width), min(kernel // 2, 2)
            layers += [nn.Conv2d(source, width, kernel, stride, padding), nn.ReLU(True)]
            source, side = width, (side + 2 * padding - kernel) // stride + 1
            if pooled:
                layers.append(nn.MaxPool2d(3, 2))
                side = (side - 3) // 2 + 1
        layers.append(nn.Flatten())
        source, hidden = source * side**2, round(HIDDEN * architecture.width)
        for inputs in (source, hidden):
            layers += [nn.Dropout(architecture.dropout), nn.Linear(inputs, hidden), nn.ReLU(True)]
        self.features = nn.Sequential(*layers)
        self.coordinates = nn.Linear(hidden, 2 * len(architecture.skeleton))
        for layer in layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                # PyTorch's default shrinks the signal at each layer until every photo gives the same pose.
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.normal_(self.coordinates.weight, std=0.001)

    def forward(self, images: Tensor, activity: Tensor) -> list[Tensor]:
        return [self.coordinates(self.features(images - 0.5)).unflatten(1, (-1, 2))]
