"""Annotation files of any supported form, read together as one data set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from posefuse.data.skeleton import Skeleton
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json
from posefuse.sources.annotations import Annotations, Person, Round, require_few_enough, require_small_enough
from posefuse.sources.coco import mend_two_valued_flags, parse_coco
from posefuse.sources.cvat import read_cvat
from posefuse.sources.deeplabcut import FRAMES_FOLDER, read_deeplabcut
from posefuse.sources.grouping import state_clips_by_name
from posefuse.sources.hrnet import parse_hrnet
from posefuse.sources.label_studio import is_label_studios_coco, parse_label_studio, parse_label_studios_coco
from posefuse.sources.mpii import read_mpii
from posefuse.sources.sleap import read_sleap
from posefuse.sources.source import Source
from posefuse.sources.stated import SPLIT_FOLDER, SPLIT_WORD, read_mirror_file, split_named_in
from posefuse.sources.table import read_table
from posefuse.sources.ultralytics import read_ultralytics

HELD_OUT = {"validation", "test"}


def _read_json(path: Path) -> Annotations:
    content = read_json(path)
    if isinstance(content, dict):
        parse = parse_label_studios_coco if is_label_studios_coco(content) else parse_coco
        annotations = parse(content, path)
        mend_two_valued_flags(annotations)
        return annotations
    if not isinstance(content, list):
        raise UserError(f"{path} is not a COCO file, an HRNet list or a Label Studio export")
    first = content[0] if content and isinstance(content[0], dict) else {}
    if "data" in first:
        return parse_label_studio(content, path)
    if "keypoints" in first:
        raise UserError(
            f"{path} holds predictions, which are no labels. "
            "`posefuse labels` turns the folder of a predict run into a file to correct and train on."
        )
    return parse_hrnet(content, path)


def _read_csv(path: Path) -> Annotations:
    return read_deeplabcut(path) or read_table(path)


READERS = {
    ".mat": read_mpii,
    ".json": _read_json,
    ".xml": read_cvat,
    ".slp": read_sleap,
    **dict.fromkeys((".csv", ".tsv", ".txt"), _read_csv),
    **dict.fromkeys((".yaml", ".yml"), read_ultralytics),
}


def _read_file(path: Path) -> Annotations:
    suffix = path.suffix.lower()
    if suffix not in READERS:
        raise UserError(f"{path}: annotations must be one of {', '.join(READERS)}")
    if suffix != ".slp":  # it may hold its frames, which are read one by one
        require_small_enough(path)
    annotations = READERS[suffix](path)
    for person in annotations.people:
        person.file = path
    if not annotations.is_mpii:
        state_clips_by_name(annotations.people)
    return annotations


def _split_named_by(path: Path) -> str:
    if path.parent.parent.name == FRAMES_FOLDER:  # there the names are a video's and a scorer's
        return ""
    is_in_split_folder = SPLIT_WORD.fullmatch(path.parent.name)
    return split_named_in(path.name) or (split_named_in(path.parent.name) if is_in_split_folder else "")


def _state_splits(files: dict[Path, Annotations], named: dict[Path, str]) -> None:
    """What a file says of a person wins over what a name says of the file."""
    for path, split in named.items():
        for person in files[path].people:
            person.split = person.split or split


def _read_round(paths: Sequence[Path]) -> dict[Path, Annotations]:
    """A file's name states a split only among several files, of which one is named as held out."""
    files = {path: _read_file(path) for path in paths}
    named = {path: _split_named_by(path) for path in paths}
    if len(files) > 1 and HELD_OUT & set(named.values()):
        _state_splits(files, named)
    return files


def _splits_of_rounds(source: Source) -> dict[Path, str]:
    """Folders such as train_set and test_set state splits, if there are both kinds."""
    rounds = [one for one in source.rounds if SPLIT_FOLDER.fullmatch(one.name)]
    named = {path: split_named_in(one.name) for one in rounds for path in one.annotations}
    has_both = "train" in named.values() and HELD_OUT & set(named.values())
    return named if has_both else {}


def _rearrange(people: list[Person], own: Skeleton, wanted: Skeleton) -> None:
    """Put the joints in the order of `wanted`. Those that `own` lacks are unlabelled."""
    if own.joints == wanted.joints:
        return
    places = wanted.positions(own.joints)
    for person in people:
        joints, visible = np.full((len(wanted), 2), np.nan), np.zeros(len(wanted), bool)
        joints[places], visible[places] = person.joints, person.visible
        person.joints, person.visible = joints, visible


def _add_file(merged: Annotations, found: Annotations) -> None:
    merged.entries += found.entries
    merged.people += found.people
    merged.skipped += found.skipped
    merged.skipped_photos |= found.skipped_photos
    merged.notes += [note for note in found.notes if note not in merged.notes]
    if not found.people:
        return
    path = found.people[0].file
    if found.is_mpii != merged.is_mpii:
        raise UserError(f"{path} cannot be read with the other files: MPII's form does not mix with any other")
    if unknown := [joint for joint in found.skeleton.joints if joint not in merged.skeleton.joints]:
        raise UserError(f"{path} names other joints than {merged.dataset}, such as {unknown[0]}")
    _rearrange(found.people, found.skeleton, merged.skeleton)
    for joint, partner in found.partners.items():
        if merged.partners.setdefault(joint, partner) != partner:
            raise UserError(f"{path} gives {joint} another mirror partner than an earlier file does")


def _merge(files: dict[Path, Annotations]) -> Annotations:
    """The skeleton is the first with most joints: a tool may leave out those that nobody drew in a file."""
    main = max(files.values(), key=lambda found: len(found.skeleton) if found.people else 0)
    merged = Annotations(main.dataset, main.skeleton, main.is_mpii, category_joints=main.category_joints)
    for found in files.values():
        _add_file(merged, found)
    require_few_enough(len(merged.people))
    if not merged.people:
        raise UserError(f"{next(iter(files))} has no usable person (skipped: {dict(merged.skipped)})")
    merged.skeleton = merged.skeleton.with_partners(merged.partners)
    return merged


def read_annotations(paths: Sequence[Path]) -> Annotations:
    """The files of one round."""
    return _merge(_read_round(paths))


def read_source(source: Source) -> Annotations:
    """All rounds, earliest first, with the mirror pairs that the user states beside them."""
    files = {}
    for number, one in enumerate(source.rounds):
        for path, found in _read_round(one.annotations).items():
            files[path] = found
            for person in found.people:
                person.round_index = number
    _state_splits(files, _splits_of_rounds(source))
    annotations = _merge(files)
    annotations.first_round_name = source.name
    annotations.later_rounds = [Round(one.name, one.photos) for one in source.later_rounds]
    if source.mirror_file:
        stated = read_mirror_file(source.mirror_file, annotations.skeleton.joints)
        # The user's own file wins, so a pair of the annotations stays only if it names neither joint.
        kept = {one: other for one, other in annotations.partners.items() if one not in stated and other not in stated}
        annotations.skeleton = annotations.skeleton.with_partners({**kept, **stated})
    return annotations
