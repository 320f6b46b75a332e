"""A variant's predictions for a store's people, over all its seeds and folds."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.skeleton import Skeleton
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import replacing, require_known_format
from posefuse.scoring.pckh import TRUTH_ARRAYS, Truth

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Predictions:
    """`keypoints` maps test, validation and any controls to (seeds, rows, joints, 3), in 0-based photo pixels.

    The file of a model that is selected alone also has the arrays of `inference/label_check.py`.
    """

    about: dict[str, Any]
    test_rows: Array
    validation_rows: Array
    keypoints: dict[str, Array]
    # Of the test people, so that two files can be compared without their stores. Format 1 has none.
    truth: Truth | None

    def save(self, path: Path) -> None:
        assert self.truth
        about = {"format_version": FORMAT_VERSION, **self.about, "skeleton": self.truth.skeleton.model_dump()}
        arrays: dict[str, Any] = {
            "test_rows": self.test_rows,
            "validation_rows": self.validation_rows,
            **self.keypoints,
            **{f"truth_{name}": getattr(self.truth, name) for name in TRUTH_ARRAYS},
            "truth_image": np.array(self.truth.image.tolist()),  # of fixed width, which needs no pickle
        }
        with replacing(path) as scratch:
            np.savez(scratch, about=np.array(json.dumps(about)), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path, allow_pickle=False) as content:
                arrays = dict(content)
            about = json.loads(arrays.pop("about").item())
            version = about.pop("format_version")
            require_known_format(version, FORMAT_VERSION, path)
            truth = None
            if version > 1:
                skeleton = Skeleton.parse(about.pop("skeleton"), f"{path}: skeleton")
                truth = Truth(skeleton, *(arrays.pop(f"truth_{name}") for name in TRUTH_ARRAYS))
            return cls(about, arrays.pop("test_rows"), arrays.pop("validation_rows"), arrays, truth)
        except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is not a file of predictions from posefuse's evaluate stage") from error
