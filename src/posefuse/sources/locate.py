"""Finding the annotations and photos in the layouts that people have.

A round is one batch of labelling, in a subfolder of its own. MPII is a single round, and goes through `locate`,
`_source_at`, `_in_folder` and `_one_round`.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from posefuse.data.mirror import MIRROR_FILE
from posefuse.data.photos import PHOTO_SUFFIXES, PhotoNames, files_under
from posefuse.plumbing.errors import UserError
from posefuse.sources import deeplabcut, sleap, ultralytics
from posefuse.sources.archives import unpack
from posefuse.sources.candidates import (
    PHOTO_FOLDER,
    UNLISTED_FOLDERS,
    YAML_SUFFIXES,
    annotation_files,
    entries_under,
    holds_keypoints,
    nearest,
)
from posefuse.sources.readers import read_annotations
from posefuse.sources.source import Source, is_named_as_round, round_number
from posefuse.sources.stated import SPLIT_WORD

ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz")
MPII_PHOTO_ARCHIVE = "mpii_human_pose*.t[ag]*[rz]"  # .tar, .tar.gz or .tgz
MPII_ANNOTATION_ARCHIVE = "mpii_human_pose*.zip"
MOST_STRAY_PICTURES = 20
# These are parts of one data set or of a tool's project, whatever they hold.
NO_ROUNDS = (*UNLISTED_FOLDERS, "annot", "annotations", "labels", "models", "predictions", "training-datasets")
EXPECTED = "mpii_human_pose_v1_u12_1.mat (or its zip), annotations.csv, annotations.json, or a labelling tool's export"


def _tools_own_layout(files: list[Path], unpack_into: Path) -> Source | None:
    """DeepLabCut, Ultralytics and SLEAP each say where the photos are."""
    first = files[0]
    frames = first.with_name(deeplabcut.FRAMES_FOLDER)
    if first.name in (deeplabcut.FRAMES_FOLDER, deeplabcut.CONFIG) and frames.is_dir():
        tables, others = deeplabcut.project_files(first.parent)
        if not tables:
            raise UserError(f"{frames} has no CollectedData CSV in any of its folders")
        config = first.with_name(deeplabcut.CONFIG)
        return Source(tables, frames, others, [config] if config.is_file() else [])
    if first.name.startswith("CollectedData") and frames.is_dir():  # one table for all videos
        return Source(files, frames)
    if first.suffix.lower() in YAML_SUFFIXES:
        layout = ultralytics.Layout(first)
        return Source([first], layout.root, companions=layout.lists + layout.label_files())
    if first.suffix.lower() == ".slp":
        return Source(files, sleap.unpack_frames(files, unpack_into))
    return None


def _photos_near(annotations: list[Path]) -> Path:
    folders = {path.parent for path in annotations}
    if annotations[0].name == "_annotations.coco.json" or len(folders) > 1:  # each file lies with its photos
        return Path(os.path.commonpath(list(folders)))
    for folder in annotations[0].parents[:2]:
        if (folder / PHOTO_FOLDER).is_dir():
            return folder / PHOTO_FOLDER
    return annotations[0].parent


def _photos_in(folder: Path) -> Path:
    return nearest(entries_under(folder), PHOTO_FOLDER, what="photos") or folder


def _photos_for(files: list[Path], root: Path, entries: list[Path], unpack_into: Path) -> Path:
    near = _photos_near(files)
    is_usual = near.name == PHOTO_FOLDER or SPLIT_WORD.fullmatch(files[0].parent.name)
    if is_usual and near.is_relative_to(root):
        return near
    if folder := nearest(entries, PHOTO_FOLDER, what="photos"):
        return folder
    if archive := nearest(entries, MPII_PHOTO_ARCHIVE, what="photos"):
        return _photos_in(unpack(archive, unpack_into))
    return root


def _one_round(entries: list[Path], root: Path, unpack_into: Path, photos: Path | None = None) -> Source:
    """One round, from what lies under `root`."""
    files, passed_over = annotation_files(root, entries)
    if not files and (archive := nearest(entries, MPII_ANNOTATION_ARCHIVE, what="annotations")):
        folder = unpack(archive, unpack_into)
        files, _ = annotation_files(folder, entries_under(folder))
    if not files:
        raise UserError(f"{root} holds no annotations; expected {EXPECTED}")
    if source := _tools_own_layout(files, unpack_into):
        return replace(source, passed_over=source.passed_over + passed_over)
    return Source(files, photos or _photos_for(files, root, entries, unpack_into), passed_over)


def _has_photos(entries: list[Path]) -> bool:
    """SLEAP's files hold or name their own."""
    if any(entry.name.lower().endswith((*PHOTO_SUFFIXES, ".slp")) for entry in entries):
        return True
    photo_folders = [entry for entry in entries if entry.name.lower() in UNLISTED_FOLDERS and entry.is_dir()]
    return any(any(folder.iterdir()) for folder in photo_folders)


def _has_only_stray_pictures(folder: Path, entries: list[Path]) -> bool:
    """Such as previews beside an export, whose photos lie elsewhere: a few pictures that its labels do not name."""
    pictures = [entry for entry in entries if entry.name.lower().endswith(PHOTO_SUFFIXES)]
    others = [entry for entry in entries if not entry.name.lower().endswith(PHOTO_SUFFIXES)]
    if len(pictures) > MOST_STRAY_PICTURES or _has_photos(others):
        return False
    files, _ = annotation_files(folder, _labels_and_photo_folders(others))
    if not files:
        return False
    try:
        people = read_annotations(files).people
    except UserError:  # it may only have nobody in it yet. Any real fault is reported when all rounds are read
        return False
    own_photos = PhotoNames(picture.relative_to(folder).as_posix() for picture in pictures)
    return not any(own_photos.matches(person.image) for person in people)


def _round_in(folder: Path, unpack_into: Path) -> Source | None:
    """A subfolder is a round if it has labels and their photos, or has labels and is named as a round."""
    if folder.name.lower() in NO_ROUNDS or SPLIT_WORD.fullmatch(folder.name):
        return None
    entries = entries_under(folder)
    may_be_round = _has_photos(entries) or is_named_as_round(folder.name)
    if not may_be_round or not any(map(holds_keypoints, entries)):
        return None
    has_photos = _has_photos(entries) and not _has_only_stray_pictures(folder, entries)
    if not has_photos and not is_named_as_round(folder.name):
        return None
    others_photos = None if has_photos else folder.parent
    source = _one_round(_labels_and_photo_folders(entries), folder, unpack_into, others_photos)
    return replace(source, name=folder.name)


def _labels_and_photo_folders(entries: list[Path]) -> list[Path]:
    return [entry for entry in entries if entry.name.lower() == PHOTO_FOLDER or holds_keypoints(entry)]


def _order_of_rounds(folder: Path) -> tuple[int, list[int | str]]:
    """By their numbers, and then by their names, with day2 before day10."""
    pieces = re.split(r"(\d+)", folder.name.casefold())  # text and numbers in turn
    return round_number(folder.name), [int(piece) if piece.isdecimal() else piece for piece in pieces]


def _rounds_in(root: Path, entries: list[Path], unpack_into: Path) -> list[Source]:
    if any(entry.name.lower().startswith("mpii_human_pose") for entry in entries):
        return []
    subfolders = [entry for entry in entries if entry.parent == root and entry.is_dir()]
    found = [_round_in(folder, unpack_into) for folder in sorted(subfolders, key=_order_of_rounds)]
    return [one for one in found if one]


def _in_folder(root: Path, unpack_into: Path) -> Source:
    """What lies at its top is the first round, and its subfolders' rounds follow."""
    entries = entries_under(root)
    rounds = _rounds_in(root, entries, unpack_into)
    if not rounds:
        return _one_round(entries, root, unpack_into)

    round_names = {one.name for one in rounds}
    rest = [entry for entry in entries if entry.relative_to(root).parts[0] not in round_names]
    other_labels = list(filter(holds_keypoints, rest))
    has_labels_at_top = any(path.parent == root for path in other_labels)
    has_labelled_photos = bool(other_labels) and _has_photos(rest)
    if has_labels_at_top or has_labelled_photos:
        top = _one_round(_labels_and_photo_folders(rest), root, unpack_into)
        return replace(top, later_rounds=rounds)
    first, *later = rounds
    return replace(first, passed_over=first.passed_over + other_labels, later_rounds=later)


def _without_wrapping(folder: Path) -> Path:
    """The archive of a folder holds only that folder."""
    inside = [entry for entry in entries_under(folder) if entry.parent == folder]
    is_wrapped = len(inside) == 1 and inside[0].is_dir() and inside[0].name.lower() not in NO_ROUNDS
    return inside[0] if is_wrapped else folder


def _in_archive(path: Path, unpack_into: Path) -> Source:
    """Whichever of the annotations and the photos it lacks is looked for beside it."""
    unpacked = unpack(path, unpack_into)
    entries = entries_under(unpacked)
    if _has_photos(entries) and any(map(holds_keypoints, entries)):
        return _in_folder(_without_wrapping(unpacked), unpack_into)
    files, _ = annotation_files(unpacked, entries)
    has_photos = bool(files_under(unpacked, PHOTO_SUFFIXES))
    if files and has_photos:
        return _in_folder(unpacked, unpack_into)
    if files:
        return Source(files, _photos_for(files, path.parent, entries_under(path.parent), unpack_into))
    if has_photos:
        return _one_round(entries_under(path.parent), path.parent, unpack_into, _photos_in(unpacked))
    raise UserError(f"{path} holds neither annotations nor photos")


def _source_at(path: Path, unpack_into: Path) -> Source:
    if path.is_file() and path.suffix.lower() in ARCHIVE_SUFFIXES:
        return _in_archive(path, unpack_into)
    if path.is_file() or path.name == deeplabcut.FRAMES_FOLDER:
        return _tools_own_layout([path], unpack_into) or Source([path], _photos_near([path]))
    if path.name.lower() == PHOTO_FOLDER:
        own_annotations, _ = annotation_files(path, sorted(path.iterdir()))
        if not own_annotations:  # they then lie beside it
            return _one_round(entries_under(path.parent), path.parent, unpack_into, path)
    return _in_folder(path, unpack_into)


def _mirror_file(top: Path, source: Source) -> Path | None:
    for folder in (top, *(one.annotations[0].parent for one in source.rounds)):
        if (folder / MIRROR_FILE).is_file():
            return folder / MIRROR_FILE
    return None


def _unread_zips(folder: Path) -> list[Path]:
    """A labelling tool's downloads, which the user may take for rounds."""
    zips = [*folder.glob("*.zip"), *folder.glob("[Rr]ound*/*.zip")]
    return [archive for archive in sorted(zips) if not archive.name.startswith(("mpii_human_pose", "."))]


def locate(path: Path, unpack_into: Path) -> Source:
    """`path` is a folder, its `images` folder, an annotation file or an archive. What it names is what is read."""
    path = path.expanduser().absolute()
    if not path.exists():
        raise UserError(f"{path} does not exist; mpii_dir must name the folder of photos and annotations")
    source = _source_at(path, unpack_into)
    top = path if path.is_dir() else path.parent
    mirror_file = _mirror_file(top, source)
    unread = _unread_zips(path) if path.is_dir() else []
    return replace(source, mirror_file=mirror_file, passed_over=source.passed_over + unread)
