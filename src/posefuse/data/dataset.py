"""The store as a `torch` data set, for people with their own models."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from posefuse.data.crops import fit_to_network
from posefuse.data.geometry import grid_to_box, invert, transform
from posefuse.data.store import Store
from posefuse.data.views import resample, sampling_affines


class PoseDataset(Dataset[dict[str, Any]]):
    """One split's people, as a network sees them, without augmentation.

    An item has `image` (3 x size x size, 0..1), `joints` (joints x 2, in the image's pixels), `labelled`, `visible`,
    `category`, `activity`, `head_size` (photo pixels), `to_photo` (2 x 3) and its `row` in the store.
    """

    def __init__(self, store: Path | str, split: str = "train", size: int | None = None) -> None:
        self.store = Store(store)
        self.rows = self.store.rows(split)
        self.size = size or self.store.framing.resolution

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        store, row = self.store, int(self.rows[index])
        to_photo = grid_to_box(store.framing.view(store.box[row]), self.size)
        crops = fit_to_network(store.crops(np.array([row])), store.framing, self.size)
        affines = sampling_affines(to_photo, store.to_photo[[row]], store.framing.crop_size)
        return {
            "image": resample(torch.from_numpy(crops), torch.from_numpy(affines).float(), self.size)[0],
            "joints": torch.tensor(transform(invert(to_photo), store.joints[row])).float(),
            "labelled": torch.tensor(store.labelled[row]),
            "visible": torch.tensor(store.visible[row]),
            "category": int(store.category[row]),
            "activity": int(store.activity[row]),
            "head_size": float(store.head_size[row]),
            "to_photo": torch.tensor(to_photo),
            "row": row,
        }
