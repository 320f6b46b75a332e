"""Ten folds of whole groups, balanced by category and activity."""

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.store import FOLDS, TEST_FOLD, VALIDATION_FOLD, split_of
from posefuse.plumbing.errors import UserError

SPLIT_OF_FOLD = split_of(np.arange(FOLDS))
# How far past its tenth a fold may grow to take in a category that its split lacks.
MOST_OVERFILL = 1.05
FEWEST_GROUPS = 3
UNPLACED = -2  # in place of a fold


def _fold_few(sizes: Array, shuffled: Array) -> Array:
    """Too few groups for ten folds: of those but the largest, the two nearest to a tenth are held out."""
    order = np.lexsort((shuffled, np.abs(sizes - sizes.sum() / FOLDS), np.arange(len(sizes)) == sizes.argmax()))
    folds = np.zeros(len(sizes), np.int8)
    folds[order] = [TEST_FOLD, VALIDATION_FOLD, *range(len(sizes) - 2)]
    return folds


class _Tally:
    """How many people each fold has: in all, and of each category and activity."""

    def __init__(self, sizes: Array, category: Array, activity: Array) -> None:
        self.sizes, self.category, self.activity = sizes, category, activity  # of each group
        self.total = np.zeros(FOLDS)
        self.by_category = np.zeros((category.max() + 1, FOLDS))
        self.by_activity = np.zeros((activity.max() + 1, FOLDS))

    def load(self, group: int) -> Array:
        """For each fold, how much it already has of this group's kind."""
        return self.total + self.by_category[self.category[group]] + self.by_activity[self.activity[group]]

    def add(self, group: int, fold: int) -> None:
        self.total[fold] += self.sizes[group]
        self.by_category[self.category[group], fold] += self.sizes[group]
        self.by_activity[self.activity[group], fold] += self.sizes[group]


def _fold_all(tally: _Tally, shuffled: Array) -> Array:
    """Rare categories and large groups first, each joins the fold with least of its kind."""
    sizes, category, total = tally.sizes, tally.category, tally.total
    order = np.lexsort((shuffled, -sizes, category, np.bincount(category, sizes)[category]))
    room = MOST_OVERFILL * sizes.sum() / FOLDS
    groups_left = np.bincount(category)
    folds = np.zeros(len(sizes), np.int8)
    for position, group in enumerate(order):
        kind, load = category[group], tally.load(group)
        lacking = np.bincount(SPLIT_OF_FOLD, tally.by_category[kind]) == 0
        if len(order) - position <= np.sum(total == 0):  # no fold may stay empty
            load = total
        elif groups_left[kind] <= lacking.sum():  # the last chance for a split to get this category
            wanting = (lacking.argmax() == SPLIT_OF_FOLD) & (total + sizes[group] <= room)
            load = np.where(wanting, load, np.inf) if wanting.any() else load
        folds[group] = load.argmin()
        groups_left[kind] -= 1
        tally.add(group, folds[group])
    return folds


def _fold_the_rest(tally: _Tally, shuffled: Array, placed: Array) -> Array:
    """Groups that have a fold keep it. The others first fill an empty held-out fold, and then even the folds out."""
    folds = placed.astype(np.int8)
    for group in np.flatnonzero(placed != UNPLACED).tolist():
        tally.add(group, folds[group])
    order = np.lexsort((shuffled, -tally.sizes))
    for group in order[placed[order] == UNPLACED]:
        empty = [fold for fold in (TEST_FOLD, VALIDATION_FOLD) if not tally.total[fold]]
        folds[group] = empty[0] if empty else tally.load(group).argmin()
        tally.add(group, folds[group])
    return folds


def assign_folds(
    groups: Array, categories: Array, activities: Array, seed: int, unit: str, placed: Array | None = None
) -> Array:
    """A fold for each person. `placed` has the folds that some people's groups must keep, and UNPLACED for the rest."""
    _, first, group_of, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    tally = _Tally(sizes, categories[first], activities[first])
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    if placed is not None and (placed != UNPLACED).any():
        placed_groups = np.full(len(sizes), UNPLACED)
        np.maximum.at(placed_groups, group_of, placed)
        return _fold_the_rest(tally, shuffled, placed_groups)[group_of]
    if len(sizes) < FEWEST_GROUPS:
        advice = " Set data.split_by: image (--split-by image) to split their frames." if unit == "video" else ""
        raise UserError(f"the data has {len(sizes)} {unit}s to split; three splits need {FEWEST_GROUPS}.{advice}")
    folds = _fold_few(sizes, shuffled) if len(sizes) < FOLDS else _fold_all(tally, shuffled)
    return folds[group_of]
