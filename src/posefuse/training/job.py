"""Everything that decides what one training produces, apart from the store and the code."""

from typing import Any

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.store import Store
from posefuse.models.fusion import Fusion, FusionSettings
from posefuse.models.saved import Card
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.settings import Settings
from posefuse.training.distortion import AugmentSettings
from posefuse.training.identity import run_name
from posefuse.training.recipe import Recipe


class Selection(Settings):
    """Whom a network trains on, and how it sees them. Everyone in the test split is scored regardless."""

    # Only the first person in each photo.
    first_person_only: bool = False
    # Only people with no joint occluded or unlabelled.
    fully_visible_only: bool = False
    # Pad a view that leaves the photo, or else cut and stretch it.
    padded: bool = True

    def rows(self, store: Store, split: str, fold: int) -> Array:
        rows = store.rows(split, fold)
        if self.first_person_only:
            rows = np.intersect1d(rows, np.unique(store.image, return_index=True)[1])
        if self.fully_visible_only:
            rows = rows[store.visible[rows].all(axis=1)]
        if not len(rows):
            raise UserError(f"no person in the {split} split is left by first_person_only and fully_visible_only")
        return rows


class Job(Settings):
    variant: str
    # The network's name, and its pinned settings.
    network: str
    architecture: dict[str, Any]
    # Where the fusion block is, if anywhere, and whether it is told the activity.
    site: str | None
    is_contextual: bool
    # Settings that this variant ignores have their defaults, so that changing them retrains nothing.
    fusion: FusionSettings
    recipe: Recipe
    augmentation: AugmentSettings
    # Each loss's weight, by its name.
    losses: dict[str, float]
    selection: Selection
    # The digest of a pinned model to start from.
    start_from: str | None
    seed: int
    # By how many places the ten folds' roles are rotated.
    fold: int

    @property
    def run_name(self) -> str:
        return run_name(self.variant, self.seed, self.fold)

    def card(self, store: Store) -> Card:
        activities = store.names[self.fusion.labels] if self.is_contextual else []
        return Card(
            network=self.network,
            architecture=self.architecture,
            variant=self.variant,
            fusion=Fusion(**self.fusion.model_dump(), site=self.site, activities=tuple(activities)),
            skeleton=store.skeleton,
            framing=store.framing,
            padded=self.selection.padded,
        )
