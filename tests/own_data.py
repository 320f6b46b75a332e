"""Small data sets as users have them, made in the working directory."""

from pathlib import Path

import cv2
import numpy as np
from helpers import SETTINGS

from posefuse.data.photos import write_photo
from posefuse.data.store import SPLITS, Store
from posefuse.plumbing.files import write_json, write_text
from posefuse.sources.convert import convert
from posefuse.sources.locate import locate
from posefuse.sources.readers import read_source

WIDTH, HEIGHT = 160, 120
BODY = ["left_hand", "right_hand", "left_foot", "right_foot"]
SMALL = SETTINGS.model_copy(update={"framing": SETTINGS.framing.model_copy(update={"resolution": 16})})


def scene(number):
    return cv2.resize(np.random.default_rng(number).integers(30, 220, (6, 8, 3), np.uint8), (WIDTH, HEIGHT))


def pose(number, count=4):
    return np.random.default_rng(number).uniform((30, 20), (130, 100), (count, 2)).round()


def numbered(count, form="p{:02}.png"):
    return [form.format(number) for number in range(count)]


def write_scenes(folder, names, first=0):
    for number, name in enumerate(names, first):
        write_photo(Path(folder, name), scene(number))
    return names


def keypoints(points, third=2):
    return np.c_[points, np.full(len(points), third)].ravel().tolist()


def coco(names, first=0, joints=BODY, **of_images):
    """One person in each photo. Each further argument has a value for each image."""
    ids = range(first, first + len(names))
    columns = {"id": ids, "file_name": names, **of_images}
    return {
        "categories": [{"id": 1, "name": "person", "keypoints": list(joints)}],
        "images": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        "annotations": [
            {"id": one, "image_id": one, "category_id": 1, "keypoints": keypoints(pose(one, len(joints)))}
            for one in ids
        ],
    }


def write_coco(folder, names, first=0, joints=BODY, file="annotations.json", **of_images):
    content = coco(write_scenes(f"{folder}/images", names, first), first, joints, **of_images)
    write_json(Path(folder, file), content)
    return content


def write_clips(folder, frames, first=0):
    """`frames` has each clip's number of frames. A frame shows the same whatever the other clips are."""
    content = coco([])
    for clip, count in frames.items():
        start = 1000 * int(clip[-1]) + first
        names = write_scenes(f"{folder}/images", [f"{clip}_{first + frame}.png" for frame in range(count)], start)
        part = coco(names, start, video=[f"{clip}.mp4"] * count)
        content["images"] += part["images"]
        content["annotations"] += part["annotations"]
    write_json(Path(folder, "annotations.json"), content)


def write_rows(path, rows, delimiter=","):
    write_text(Path(path), "".join(delimiter.join(map(str, row)) + "\n" for row in rows))


def read(path="in"):
    return read_source(locate(Path(path), Path("unpacked")))


def converted(path="in", split_by="video", **options):
    source = locate(Path(path), Path("unpacked"))
    settings = SMALL.model_copy(update={"split_by": split_by})
    convert(read_source(source), source.photos, Path("s.zarr"), settings, workers=1, **options)
    return Store("s.zarr")


def photo_splits(store):
    return {name: SPLITS[split] for name, split in zip(store.image.tolist(), store.split, strict=True)}


def clip_splits(store):
    """Fails if a clip is in two splits."""
    pairs = {(store.name("video", row), SPLITS[store.split[row]]) for row in range(len(store))}
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)
