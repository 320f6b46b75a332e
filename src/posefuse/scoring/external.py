"""Anyone's predictions and ground truth, as `posefuse score` and `posefuse compare` take them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.skeleton import MPII
from posefuse.data.store import Store
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json
from posefuse.scoring.matching import CocoIds, match, names_its_photo
from posefuse.scoring.pckh import Errors, Normaliser, Truth, measure
from posefuse.scoring.predictions import Predictions
from posefuse.scoring.records import joint_names, record_joints, usual_joints
from posefuse.scoring.scored import require_same_store
from posefuse.sources.annotations import box_or_span, require_small_enough
from posefuse.sources.grouping import group_videos
from posefuse.sources.matlab import mat_variables, read_mat
from posefuse.sources.mpii import read_ground_truth
from posefuse.sources.readers import read_annotations


@dataclass
class Answers:
    """Predictions in the order of their truth."""

    joints: Array  # (seeds, people, joints, 2 or 3)
    truth: Truth
    notes: list[str] = field(default_factory=list)
    seeds: list[int] = field(default_factory=lambda: [0])
    normaliser: Normaliser = "head-box"
    # Someone else's model has no seed that could pair with one of ours.
    has_seeds: bool = True

    def errors(self, normaliser: Normaliser | None = None) -> tuple[Errors, list[str]]:
        """With notes on everyone who was not scored as asked."""
        asked = normaliser or self.normaliser
        errors, notes = measure(self.joints, self.truth, asked), list(self.notes)
        if self.truth.fitting(asked) != asked:
            notes.append(f"The truth has no head rectangles, so this is {errors.metric}, and not PCKh.")
        if left_out := int(np.sum(~errors.scored_people & self.truth.labelled.any(axis=1))):
            notes.append(
                f"{left_out:,} of {len(errors.counted):,} people are not scored: they lack {errors.metric.needs}."
            )
        return errors, notes

    def on_joints(self, names: Sequence[str]) -> Self:
        """Only these of the truth's joints, in this order."""
        columns = self.truth.skeleton.positions(names)
        return replace(self, joints=self.joints[:, :, columns], truth=self.truth.only(names))


def _shared(skeletons: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
    """The joints that all have, in the first one's order, and a note that names them if any is left out."""
    shared = [name for name in skeletons[0] if all(name in other for other in skeletons)]
    if not shared:
        starts = "; ".join(", ".join(names[:3]) for names in skeletons)
        raise UserError(f"the skeletons share no joint's name. They start with: {starts}")
    left_out = dict.fromkeys(name for names in skeletons for name in names if name not in shared)
    if not left_out:
        return shared, []
    return shared, [
        f"The skeletons differ, so only the {len(shared)} joints that they share are scored: {', '.join(shared)}. "
        f"Left out: {', '.join(left_out)}."
    ]


def on_shared_joints(*answers: Answers) -> list[Answers]:
    """Each cut down to the joints that all have, in one order. If any is left out, their notes say so."""
    shared, notes = _shared([one.truth.skeleton.joints for one in answers])
    cut = [one if list(one.truth.skeleton.joints) == shared else one.on_joints(shared) for one in answers]
    return [replace(one, notes=one.notes + notes) for one in cut]


@dataclass
class _TruthFile:
    truth: Truth
    base: int = 0  # the number from which the file counts pixels
    ids: CocoIds | None = None
    notes: list[str] = field(default_factory=list)


def _read_truth(path: Path) -> _TruthFile:
    if path.is_dir():
        store = Store(path)
        return _TruthFile(Truth.of_store(store, store.rows("test")))
    if path.suffix.lower() == ".mat" and "RELEASE" not in mat_variables(path):
        joints, head_sizes = read_ground_truth(path)
        boxes, count = np.array([box_or_span(None, pose - 1) for pose in joints]), len(joints)
        unknown = np.full(count, np.nan), np.full(count, ""), np.arange(count)
        return _TruthFile(Truth(MPII, joints - 1, np.isfinite(joints[..., 0]), head_sizes, boxes, *unknown), base=1)
    found = read_annotations([path])
    people = found.people
    ids = None if people[0].image_id is None else CocoIds.of(found)
    notes = [f"{count:,} entries of the truth are not scored: {reason}." for reason, count in found.skipped.items()]
    truth = Truth.of_people(found.skeleton, people, group_videos(people, {}).indices)
    return _TruthFile(truth, int(found.is_mpii), ids, notes)


def _on_own_joints(truth: Truth, predicted: Sequence[str], is_named: bool) -> tuple[Truth, list[str]]:
    """The truth, cut down to the joints that are predicted."""
    shared, notes = _shared([truth.skeleton.joints, predicted])
    if notes and not is_named:
        whose = "MPII" if tuple(predicted) == MPII.joints else "COCO"
        notes.insert(0, f"The predictions name no joints, so their {len(predicted)} are taken as those of {whose}.")
    return truth if len(shared) == len(truth.skeleton) else truth.only(shared), notes


def _array_answers(array: Array, truth: Truth, path: Path) -> Answers:
    """Its axes may come in any usual order."""
    views = [array.transpose(axes) for axes in ((0, 1, 2), (2, 0, 1), (2, 1, 0))] if array.ndim == 3 else []
    views = [view for view in views if view.shape[2] in (2, 3)]
    fitting = [view for view in views if view.shape[1] == len(truth.skeleton)]
    fitting += [view for view in views if len(view) == len(truth.joints) and usual_joints(view.shape[1], truth)]
    if not fitting:
        raise UserError(f"{path} has the shape {array.shape}; expected people x {len(truth.skeleton)} x 2")
    view = next((view for view in fitting if len(view) == len(truth.joints)), fitting[0])
    names = usual_joints(view.shape[1], truth)
    truth, notes = _on_own_joints(truth, names, is_named=False)
    return Answers(view[None, :, [names.index(joint) for joint in truth.skeleton.joints], :2], truth, notes)


def _record_answers(records: list[Any], file: _TruthFile, path: Path) -> Answers:
    truth, ids = file.truth, file.ids
    notes: list[str] = []
    if ids:
        records, notes = ids.of_scored_categories(records, path)
    names = [joint_names(record, truth, ids.category_joints if ids else {}) for record in records]
    every_name = list(dict.fromkeys(name for own in dict.fromkeys(names) for name in own))
    is_named = any(isinstance(record.get("joints"), dict) for record in records)
    if every_name:
        truth, on_joints = _on_own_joints(truth, every_name, is_named)
        notes += on_joints
    if any(map(names_its_photo, records)):
        if not truth.image[0]:
            raise UserError(f"{path} names its photos and the truth does not; give valid.json as the truth")
        joints, on_people = match(records, truth, ids, path, names)
        return Answers(joints[None], truth, notes + on_people)
    poses = [record_joints(record, own, truth) for record, own in zip(records, names, strict=True)]
    return Answers(np.array(poses).reshape(1, len(poses), len(truth.skeleton), 2), truth, notes)


def _read_predictions(path: Path, file: _TruthFile) -> Answers:
    require_small_enough(path)
    suffix = path.suffix.lower()
    try:
        if suffix == ".mat":
            return _array_answers(np.array(read_mat(path, "preds", squeeze=False)["preds"], float), file.truth, path)
        if suffix == ".npy":
            return _array_answers(np.array(np.load(path, allow_pickle=False), float), file.truth, path)
        if suffix == ".json":
            return _record_answers(list(read_json(path)), file, path)
    except (ValueError, TypeError, KeyError, EOFError, AttributeError) as error:
        raise UserError(f"{path} does not hold a plain array or list of keypoints") from error
    raise UserError(f"{path}: predictions must be .mat, .npy, .json or posefuse's .npz")


def _own_answers(path: Path, truth_path: Path | None) -> Answers:
    found = Predictions.load(path)
    truth = found.truth
    if truth_path or not truth:
        if not truth_path or not truth_path.is_dir():
            raise UserError(f"{path} names rows of a store, so --truth must be that store")
        require_same_store(found, store := Store(truth_path))
        truth = Truth.of_store(store, found.test_rows)
    return Answers(found.keypoints["test"], truth, [], found.about["seeds"], found.about["evaluation"]["normaliser"])


def read_answers(path: Path, truth_path: Path | None, base: int | None = None) -> Answers:
    if path.suffix.lower() == ".npz":
        return _own_answers(path, truth_path)
    if not truth_path:
        raise UserError(f"{path} holds no truth, so --truth is needed")
    file = _read_truth(truth_path)
    answers = _read_predictions(path, file)
    if base is None:
        base = {".mat": 1, ".json": 0}.get(path.suffix.lower(), file.base)
    return replace(answers, joints=answers.joints - base, notes=file.notes + answers.notes, has_seeds=False)
