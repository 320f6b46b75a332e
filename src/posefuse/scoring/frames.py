"""Scores as pandas DataFrames, from which every table is made."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from posefuse.scoring.pckh import Errors, Truth


def score_frame(models: Mapping[str, Errors]) -> pd.DataFrame:
    """A row for each model and a column for each group of joints, in per cent. NaN where none is labelled."""
    rows = {name: {group: errors.score(group) for group in errors.groups} for name, errors in models.items()}
    return pd.DataFrame.from_dict(rows, orient="index", dtype=float).rename_axis("model")


def deviation_frame(models: Mapping[str, Errors]) -> pd.DataFrame:
    """The same for the standard deviation over seeds. NaN for a single seed."""
    rows = {name: {group: errors.seed_deviation(group) for group in errors.groups} for name, errors in models.items()}
    return pd.DataFrame.from_dict(rows, orient="index", dtype=float).rename_axis("model")


def hit_frame(name: str, errors: Errors, seeds: list[int], truth: Truth) -> pd.DataFrame:
    """A row for each seed and each joint that counts. `distance` is in the metric's unit."""
    seed, person, joint = np.nonzero(np.broadcast_to(errors.counted, errors.distances.shape))
    return pd.DataFrame(
        {
            "model": name,
            "seed": np.array(seeds)[seed],
            "person": person,
            "image": np.array(truth.image.tolist())[person],
            "video": truth.video[person],
            "joint": np.array(truth.skeleton.joints)[joint],
            "distance": errors.distances[seed, person, joint],
            "hit": errors.hits()[seed, person, joint],
        }
    )
