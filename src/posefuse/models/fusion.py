"""The block that tells a network the photo's activity."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from posefuse.models.catalogue import Catalogue
from posefuse.plumbing.settings import Settings

UNKNOWN_ACTIVITY = 0
EMBEDDING_WIDTH = 32


class FusionSettings(Settings):
    """A profile's `fusion` section."""

    # Which of the store's two levels of names the network is told.
    labels: Literal["category", "activity"] = "category"
    # How the label enters: `bias`, `film`, or the name of a file in the study's networks folder.
    form: str = "bias"
    # Whether the block starts by doing nothing.
    start: Literal["identity", "random"] = "identity"
    # The share of training labels that become "unknown".
    dropout: float = Field(default=0, ge=0, lt=1)


class Fusion(FusionSettings):
    """What one network is to fuse, and where. No `site` is the baseline; no `activities`, an ablative twin."""

    site: str | None = None
    activities: tuple[str, ...] = ()


class Form(nn.Module):
    """How a label changes features. `is_identity` asks it to start by changing nothing."""

    def __init__(self, activities: int, width: int, is_identity: bool) -> None:
        super().__init__()

    def forward(self, features: Tensor, activity: Tensor) -> Tensor:
        """(N, width, H, W) and (N,) to (N, width, H, W)."""
        raise NotImplementedError


class Bias(Form):
    """A one-hot plane through a 1 x 1 convolution is exactly a bias per activity."""

    def __init__(self, activities: int, width: int, is_identity: bool) -> None:
        super().__init__(activities, width, is_identity)
        bound = 0 if is_identity else width**-0.5
        self.table = nn.Parameter(torch.empty(activities, width).uniform_(-bound, bound))

    def forward(self, features: Tensor, activity: Tensor) -> Tensor:
        # Unlike indexing, an embedding adds its gradients in a fixed order on a GPU.
        return features + functional.embedding(activity, self.table).to(features.dtype)[..., None, None]


class Film(Form):
    """A learned embedding that scales and shifts each channel (Perez et al. 2018). It starts by doing nothing."""

    def __init__(self, activities: int, width: int, is_identity: bool) -> None:
        super().__init__(activities, width, is_identity)
        self.table = nn.Parameter(torch.randn(activities, EMBEDDING_WIDTH))
        self.project = nn.Linear(EMBEDDING_WIDTH, 2 * width, bias=False)
        nn.init.zeros_(self.project.weight)

    def forward(self, features: Tensor, activity: Tensor) -> Tensor:
        both = self.project(functional.embedding(activity, self.table)).to(features.dtype)
        scale, shift = both[..., None, None].chunk(2, dim=1)
        return features + features * scale + shift


FORMS = Catalogue(Form, "fusion form", {"bias": Bias, "film": Film})


class FusionBlock(nn.Module):
    """It acts only when it is called with its own `site`, so a network may call it at all three or at that alone."""

    def __init__(self, fusion: Fusion, widths: dict[str, int]) -> None:
        super().__init__()
        self.site = fusion.site
        self.context: Form | None = None
        if fusion.site is None:
            return
        width, is_identity = widths[fusion.site], fusion.start == "identity"
        # The rest of the network must draw the same numbers in every variant, so that differences are paired.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(torch.randint(2**62, (), device="cpu")))
            self.mix = nn.Conv2d(width, width, 1)
            if fusion.activities:
                self.context = FORMS[fusion.form](len(fusion.activities), width, is_identity)
        if is_identity:
            assert self.mix.bias is not None
            nn.init.dirac_(self.mix.weight)
            nn.init.zeros_(self.mix.bias)

    def forward(self, site: str, features: Tensor, activity: Tensor) -> Tensor:
        if site != self.site:
            return features
        mixed: Tensor = self.mix(features)
        if self.context is None:
            return mixed
        # A form that returned fp32 would make all later layers fp32, and the fused kernels too large to launch.
        return self.context(mixed, activity).to(mixed.dtype)
