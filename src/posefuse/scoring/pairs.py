"""One set of predictions against another, on the same test people."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from posefuse.data.geometry import Array
from posefuse.plumbing.errors import UserError
from posefuse.scoring.external import Answers, on_shared_joints
from posefuse.scoring.intervals import Interval, difference_interval
from posefuse.scoring.pckh import Normaliser, Truth
from posefuse.scoring.scored import bounds

ONE_SEED_NOTE = "With one seed, an interval is about the two models at hand, and leaves out the luck of training."


def _identities(truth: Truth) -> list[tuple[str, bytes]]:
    poses = np.where(truth.labelled[..., None], truth.joints, 0).round(2) + 0.0  # adding zero turns -0.0 into 0.0
    return [(name, pose.tobytes()) for name, pose in zip(truth.image.tolist(), poses, strict=True)]


def _in_order_of(first: Truth, second: Truth, both: str) -> Array:
    """For each person of the first, their place in the second."""
    ours, theirs = _identities(first), _identities(second)
    if sorted(ours) != sorted(theirs):
        raise UserError(
            f"{both} were tested on different people: {len(ours):,} and {len(theirs):,}, "
            f"with {len(set(ours) & set(theirs)):,} in common"
        )
    order = np.empty(len(ours), int)
    order[sorted(range(len(ours)), key=ours.__getitem__)] = sorted(range(len(theirs)), key=theirs.__getitem__)
    return order


def on_common_truth(answers: Mapping[str, Answers], normaliser: Normaliser | None) -> dict[str, Answers]:
    """All on the joints that they share and in the order of the first one's people, to be scored on its truth."""
    answers = dict(zip(answers, on_shared_joints(*answers.values()), strict=True))
    first_name, first = next(iter(answers.items()))
    aligned = {}
    for name, one in answers.items():
        joints = one.joints[:, _in_order_of(first.truth, one.truth, f"{first_name} and {name}")]
        aligned[name] = replace(one, joints=joints, truth=first.truth, normaliser=normaliser or first.normaliser)
    return aligned


def _with_seeds(answers: Answers, seeds: list[int]) -> Answers:
    places = [answers.seeds.index(seed) for seed in seeds]
    return replace(answers, joints=answers.joints[places], seeds=seeds)


def _paired(first: Answers, second: Answers) -> tuple[Answers, Answers]:
    """With the seeds that both have, or else with as many of each as there are. One without seeds meets them all."""
    if not first.has_seeds:
        return _with_seeds(first, first.seeds * len(second.seeds)), second
    if not second.has_seeds:
        return first, _with_seeds(second, second.seeds * len(first.seeds))
    count = min(len(first.seeds), len(second.seeds))
    shared = [seed for seed in first.seeds if seed in second.seeds]
    if len(shared) == count:
        return _with_seeds(first, shared), _with_seeds(second, shared)
    return _with_seeds(first, first.seeds[:count]), _with_seeds(second, second.seeds[:count])


class Pair:
    """Two answers on a common truth, seed by seed."""

    def __init__(self, first: Answers, second: Answers) -> None:
        first, second = _paired(first, second)
        self.seeds, self._videos = len(first.seeds), first.truth.video
        self.before, first_notes = first.errors()
        self.after, second_notes = second.errors()
        self.notes = list(dict.fromkeys(first_notes + second_notes))

    def gain(self, group: str) -> Interval:
        """The second minus the first."""
        hits_before, counts = self.before.tally(group)
        hits_after, _ = self.after.tally(group)
        return difference_interval(hits_after, hits_before, counts, self._videos)


def compare_pair(answers: Mapping[str, Answers], normaliser: Normaliser | None) -> tuple[dict[str, Any], list[str]]:
    """The second of the two minus the first, in `total` and by joint, and notes."""
    pair = Pair(*on_common_truth(answers, normaliser).values())
    before, after = pair.before.table(), pair.after.table()
    by_group = {
        group: {**bounds(pair.gain(group), "delta"), "a": before[group], "b": after[group]}
        for group in before
        if before[group] is not None
    }
    about = {"metric": str(pair.before.metric), "people": int(pair.before.scored_people.sum()), "seeds": pair.seeds}
    notes = [*pair.notes, ONE_SEED_NOTE] if pair.seeds == 1 else pair.notes
    return {**by_group["total"], **about, "joints": by_group}, notes
