"""Each person's fold: as the annotations state it, or else as a study has recorded it, or else ours."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from posefuse.data.crops import Framing
from posefuse.data.geometry import Array
from posefuse.data.splits import FEWEST_GROUPS, UNPLACED, assign_folds
from posefuse.data.store import LISTED, TEST_FOLD, VALIDATION_FOLD
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.settings import Settings
from posefuse.sources.annotations import Person
from posefuse.sources.grouping import Groups, find_listed, group_activities, group_photos, group_videos, recorded_key

# The higher, the more held out.
UNSTATED, TRAIN, VALIDATION, TEST = range(4)
HELD_OUT_LEVELS = {"": UNSTATED, "train": TRAIN, "validation": VALIDATION, "test": TEST}
TRAINING_FOLD = 0  # for people who must be trained on, and have no fold yet


class DataSettings(Settings):
    framing: Framing
    # What must stay within one split. `anew` is `video`, without regard to the splits that the annotations state.
    split_by: Literal["video", "image", "anew"]
    # Breaks ties in the split.
    split_seed: int = Field(ge=0)


@dataclass(frozen=True)
class Division:
    folds: Array
    # Category, activity and video.
    labels: dict[str, Groups]
    # The fold of each clip or photo that the annotations leave open, by its name. TEST_FOLD always means test here.
    chosen: dict[str, int]


def split_name(fold: int) -> str:
    """Of a fold that a study has recorded."""
    return {VALIDATION_FOLD: "validation", TEST_FOLD: "test"}.get(fold, "train")


def hold_out(people: list[Person], listed: list[Person], settings: DataSettings) -> list[str]:
    """Make the listed people the test set. With no list and no test set, the stated validation set is that.

    Returns what the user should know.
    """
    if settings.split_by == "anew":
        for person in people:
            person.split = ""
    if listed:
        _hold_out_listed(people, listed)
        return []
    stated = {person.split for person in people}
    if "test" in stated or "validation" not in stated:
        return []
    for person in people:
        if person.split == "validation":
            person.split = "test"
    return ["The annotations state no test set, so their validation set is tested on, and a part of train validates."]


def _hold_out_listed(people: list[Person], listed: list[Person]) -> None:
    found = find_listed(people, listed)
    if not found:
        raise UserError("none of the people in validation_list is in the annotations, with a photo")
    for index, person in enumerate(people):
        if index in found:
            person.split = "test"
            person.head_size = found[index].head_size if np.isnan(person.head_size) else person.head_size
        else:
            person.split = "validation" if HELD_OUT_LEVELS[person.split] > TRAIN else "train"


def _videos(people: list[Person], twins: dict[str, str]) -> Groups:
    """Files with the same bytes join their videos, unless that leaves nothing to split.

    Then the summary counts the photos that splits share, and a study refuses the store.
    """
    joined = group_videos(people, twins)
    return joined if len(joined.names) >= FEWEST_GROUPS or not twins else group_videos(people, {})


def _require_whole_clips(people: list[Person], videos: Groups) -> None:
    splits = defaultdict(set)
    for person, video in zip(people, videos.indices.tolist(), strict=True):
        if person.video and person.split:
            splits[video].add(person.split)
    if cut := [video for video in splits if len(splits[video]) > 1]:
        its_splits = " and ".join(sorted(splits[cut[0]], key=HELD_OUT_LEVELS.__getitem__))
        raise UserError(
            f"the stated splits cut through {len(cut):,} of {len(splits):,} clips: {videos.names[cut[0]]} has frames "
            f"in {its_splits}, which would inflate every score.\n"
            "To split anew by clip, set data.split_by: anew (--split-by anew), without a validation_list. "
            "To keep the stated splits, set data.split_by: image (--split-by image)."
        )


def _stated_levels(people: list[Person], units: Groups) -> Array:
    """A person whose split is not stated follows the others of their clip or photo."""
    levels = np.array([HELD_OUT_LEVELS[person.split] for person in people])
    of_units = np.zeros(len(units.names), int)
    np.maximum.at(of_units, units.indices, levels)
    return np.where(levels == UNSTATED, of_units[units.indices], levels)


def _recorded_folds(people: list[Person], units: Groups, recorded: Mapping[str, int], by_video: bool) -> Array:
    """For each person. A clip whose photos were recorded one by one is trained on if any of them was."""
    folds = np.full(len(units.names), UNPLACED)
    if not recorded:
        return folds[units.indices]
    by_key = {recorded_key(name): fold for name, fold in recorded.items()}
    photo_folds: dict[int, set[int]] = defaultdict(set)
    clip_names: dict[int, set[str]] = defaultdict(set)
    for person, unit in zip(people, units.indices.tolist(), strict=True):
        photo_folds[unit].add(by_key.get(recorded_key(person.image), UNPLACED))
        if by_video and person.video:
            clip_names[unit].add(person.video)
    for unit in photo_folds:
        keys = {name: recorded_key(name) for name in sorted(clip_names[unit])}
        clip_folds = {name: by_key[key] for name, key in keys.items() if key in by_key}
        splits = {split_name(fold): name for name, fold in clip_folds.items()}
        if len(splits) > 1:
            both = " and ".join(f"{name} ({split})" for split, name in splits.items())
            raise UserError(f"{both} share a photo, so they are one clip; give them one split in the split file")
        folds[unit] = min(clip_folds.values() or photo_folds[unit] - {UNPLACED}, default=UNPLACED)
    return folds[units.indices]


def _placed_folds(levels: Array, recorded: Array, units: Groups) -> Array:
    """The folds that are settled, with UNPLACED for the rest. What is stated overrides what is recorded."""
    is_train, is_validation, is_test = levels == TRAIN, levels == VALIDATION, levels == TEST
    folds = recorded.copy()

    # Those stated to be in train may give up a part for validation, but only if nobody else can.
    others_fill_splits = not is_test.any() and len(np.unique(units.indices[~is_train])) >= FEWEST_GROUPS
    if is_validation.any() or others_fill_splits:
        has_training_fold = (recorded >= 0) & (recorded < VALIDATION_FOLD)
        folds[is_train & ~has_training_fold] = TRAINING_FOLD

    # A stated test set is LISTED, with the clips recorded as test. TEST_FOLD is then one more fold to train on.
    if is_test.any():
        folds[is_train & (folds == TEST_FOLD)] = TRAINING_FOLD
        folds[is_test | (folds == TEST_FOLD)] = LISTED

    # With a stated validation set, there is nothing left to choose.
    if is_validation.any():
        folds[folds == UNPLACED] = TRAINING_FOLD
        folds[is_validation] = VALIDATION_FOLD
    return folds


def _chosen(folds: Array, is_open: Array, units: Groups) -> dict[str, int]:
    if (folds == LISTED).any():
        folds = np.select([folds == LISTED, folds == TEST_FOLD], [TEST_FOLD, TRAINING_FOLD], folds)
    by_unit = dict(zip(units.indices[is_open].tolist(), folds[is_open].tolist(), strict=True))
    return {units.names[unit]: by_unit[unit] for unit in sorted(by_unit)}


def divide(
    people: list[Person], twins: dict[str, str], settings: DataSettings, recorded: Mapping[str, int], is_mpii: bool
) -> Division:
    """Give each person a fold. A unit is what must stay in one split: a clip, or a photo with its copies."""
    by_video = settings.split_by != "image"
    videos, activities = _videos(people, twins), group_activities(people)
    units = videos if by_video else group_photos(people, twins)
    if by_video and not is_mpii:  # its standard validation list cuts through videos, and everyone uses it so
        _require_whole_clips(people, videos)

    levels = _stated_levels(people, units)
    if (levels > TRAIN).all():
        raise UserError("the annotations leave nobody to train on: every person is stated to be in validation or test")
    recorded_folds = _recorded_folds(people, units, recorded, by_video)
    folds = _placed_folds(levels, recorded_folds, units)
    if (folds == UNPLACED).any():
        rows = folds != LISTED
        category, activity = activities["category"].indices[rows], activities["activity"].indices[rows]
        unit = "video" if by_video else "image"
        folds[rows] = assign_folds(units.indices[rows], category, activity, settings.split_seed, unit, folds[rows])
    # Those stated to be in train may be moved to validation, unless a validation set is stated.
    highest_open = UNSTATED if (levels == VALIDATION).any() else TRAIN
    is_open = levels <= highest_open
    return Division(folds.astype(np.int8), {**activities, "video": videos}, _chosen(folds, is_open, units))
