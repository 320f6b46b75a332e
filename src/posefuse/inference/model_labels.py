"""A `predict` run as COCO keypoints with its frames as photos, for correcting in a labelling tool."""

import filecmp
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from posefuse.data.geometry import Array, box_area
from posefuse.data.names import loose_name
from posefuse.data.photos import photo_size, write_photo
from posefuse.inference.doubt import most_doubtful
from posefuse.inference.past_run import Guess, Picture, read_run, with_pixels
from posefuse.inference.pose import seen_joints
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import scratch_beside, write_json
from posefuse.plumbing.progress import progress
from posefuse.sources.coco import UNLABELLED, VISIBLE, Record, with_digest
from posefuse.sources.grouping import clip_named_in
from posefuse.sources.labels import coco_annotation, coco_category, coco_image, require_unedited
from posefuse.sources.stated import LEAST_LABEL_SCORE

DESCRIPTION = "Model-labelled by posefuse: these are predictions, which nobody has checked"
PHOTO_FOLDER = "images"
JPEG_SUFFIXES = (".jpg", ".jpeg")


def _stem(file: Path, folders: int) -> str:
    """Its name without the suffix, after the last so many folders of its path."""
    names = [*file.parent.parts[1:], file.stem]
    return "_".join(names[-1 - folders :])


def _stems(files: set[Path]) -> dict[Path, str]:
    """For each file, the shortest stem that no other has."""
    stems: dict[Path, str] = {}
    for folders in range(max(len(file.parts) for file in files)):
        tried = {file: _stem(file, folders) for file in files - set(stems)}
        uses = Counter(map(loose_name, [*stems.values(), *tried.values()]))
        stems |= {file: stem for file, stem in tried.items() if uses[loose_name(stem)] == 1}
    # Those that are left differ only in their suffix or in case.
    for number, file in enumerate(sorted(files - set(stems)), start=1):
        stems[file] = f"{file.stem}_{number}_of_its_name"
    return stems


def _photo_name(picture: Picture, stem: str) -> str:
    suffix = picture.file.suffix.lower()
    if picture.frame is not None:
        # A labelling tool exports nothing of a frame's origin but its name, from which conversion reads the clip.
        name = f"{stem}_{suffix[1:]}-{picture.frame:06}.jpg"
        return name if clip_named_in(name) else f"{stem}_frames-{picture.frame:06}.jpg"
    return stem + (picture.file.suffix if suffix in (*JPEG_SUFFIXES, ".png") else ".jpg")


def _annotation(index: int, photo_index: int, guess: Guess, size: Array) -> Record:
    """A joint that the model is unsure of is unlabelled. Its guess stays, for the user to switch on and move."""
    is_sure = seen_joints(guess.keypoints, size) & (guess.keypoints[:, 2] >= LEAST_LABEL_SCORE)
    joints = guess.keypoints[:, :2].clip(0, size - 1)
    annotation = coco_annotation(index, photo_index, joints, np.where(is_sure, VISIBLE, UNLABELLED), guess.box)
    annotation |= {"area": round(float(box_area(guess.box)), 2), "segmentation": [], "labelled_by": "model"}
    if guess.activity:
        annotation["activity"] = guess.activity
    return annotation


def _write_photos(pictures: Sequence[Picture], stems: dict[Path, str], folder: Path) -> Record:
    """Returns the `images` and `annotations` of the COCO file."""
    images: list[Record] = []
    annotations: list[Record] = []
    folder.mkdir()
    with progress("Writing the photos", len(pictures), "photo") as bar:
        for picture, pixels in with_pixels(pictures):
            name, size = _photo_name(picture, stems[picture.file]), photo_size(pixels)
            if picture.frame is None and picture.file.suffix.lower() in JPEG_SUFFIXES:
                shutil.copyfile(picture.file, folder / name)
            else:
                write_photo(folder / name, pixels)
            for guess in picture.guesses:
                annotations.append(_annotation(len(annotations), len(images), guess, size))
            images.append(coco_image(len(images), name, size))
            bar.update()
    return {"images": images, "annotations": annotations}


def _move_photos(source: Path, folder: Path) -> None:
    """All or none, and never over another photo."""
    photos = sorted(source.iterdir())
    for photo in photos:
        target = folder / photo.name
        if target.exists() and not filecmp.cmp(photo, target, shallow=False):
            raise UserError(f"{target} exists and is another picture; it was left alone. Choose another folder.")
    folder.mkdir(exist_ok=True)
    for photo in photos:
        if not (folder / photo.name).exists():
            photo.rename(folder / photo.name)


def _renamed_clips(pictures: Sequence[Picture], stems: dict[Path, str]) -> str:
    """Under another name than in earlier rounds, a clip could go to another split."""
    videos = sorted({picture.file for picture in pictures if picture.frame is not None})
    renamed = [f"{file} as {stems[file]}" for file in videos if stems[file] != file.stem]
    if not renamed:
        return ""
    return f"\nVideos share a name, so their frames name {', '.join(renamed)}. Earlier rounds must name them alike."


def write_model_labels(run: Path, file: Path, doubtful: int | None, category: str) -> str:
    """The photos go into a folder beside the file. Returns what was written, in words."""
    require_unedited(file)
    pictures = read_run(run)
    stems = _stems({picture.file for picture in pictures})
    chosen = most_doubtful(pictures, doubtful) if doubtful else pictures
    folder = file.parent / PHOTO_FOLDER
    with scratch_beside(folder.absolute()) as scratch:
        content = _write_photos(chosen, stems, scratch)
        _move_photos(scratch, folder)
    # A run's listing has the joints' names alone, and pairs that follow from names must not pass for stated ones.
    skeleton = chosen[0].skeleton.model_copy(update={"mirror": None})
    write_json(file, with_digest({"categories": [coco_category(skeleton, category)], **content}, DESCRIPTION))
    people = content["annotations"]
    unsure = sum(len(skeleton) - person["num_keypoints"] for person in people)
    return (
        f"Wrote {len(people):,} model-labelled people to {file}, and {len(chosen):,} photos to {folder}. "
        f"{unsure:,} joints that the model is unsure of are left unlabelled.{_renamed_clips(chosen, stems)}"
    )
