"""A store's labels, written out as COCO keypoints JSON."""

from pathlib import Path

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.skeleton import Skeleton
from posefuse.data.store import SPLITS, Store
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json
from posefuse.sources.coco import OCCLUDED, UNLABELLED, VISIBLE, Record, is_unedited, with_digest

CATEGORY_ID = 1


def coco_image(index: int, name: str, size: Array) -> Record:
    width, height = size.tolist()
    return {"id": index + 1, "file_name": name, "width": width, "height": height}


def coco_annotation(index: int, photo_index: int, joints: Array, states: Array, box: Array) -> Record:
    """Ids start at 1, since pycocotools takes 0 for "unmatched". `states` has COCO's flag for each joint."""
    points = zip(joints.round(3).tolist(), states.tolist(), strict=True)
    corner, sides = box[:2], box[2:] - box[:2]
    return {
        "id": index + 1,
        "image_id": photo_index + 1,
        "category_id": CATEGORY_ID,
        "keypoints": [value for (x, y), state in points for value in (x, y, state)],
        "num_keypoints": int(np.count_nonzero(states != UNLABELLED)),
        "bbox": np.concatenate([corner, sides]).round(3).tolist(),
        "iscrowd": 0,
    }


def coco_category(skeleton: Skeleton, name: str) -> Record:
    limbs = [[start + 1, end + 1] for start, end in skeleton.limbs]
    mirror = {"flip_idx": skeleton.mirrored} if skeleton.mirrored else {}
    return {"id": CATEGORY_ID, "name": name, "keypoints": list(skeleton.joints), "skeleton": limbs, **mirror}


def _beyond_coco(store: Store, row: int) -> Record:
    """What a store holds of a person besides their joints and box."""
    head_size, area, video = float(store.head_size[row]), float(store.area[row]), store.name("video", row)
    fields = {
        "head_size": None if np.isnan(head_size) else round(head_size, 3),
        "split": SPLITS[store.split[row]],
        "fold": int(store.fold[row]),
        "category": store.name("category", row),
        "activity": store.name("activity", row),
        "video": video,
    }
    return fields if np.isnan(area) else {**fields, "area": area}


def store_as_coco(store: Store, category: str = "person") -> Record:
    names, first_rows, photo_of_row = np.unique(store.image, return_index=True, return_inverse=True)
    images = [coco_image(index, str(store.image[row]), store.photo_size[row]) for index, row in enumerate(first_rows)]
    states = np.where(store.labelled, np.where(store.visible, VISIBLE, OCCLUDED), UNLABELLED)
    photos, annotations = set(names), []
    for row, photo in enumerate(photo_of_row.tolist()):
        annotation = coco_annotation(row, photo, store.joints[row], states[row], store.box[row])
        annotation |= _beyond_coco(store, row)
        if annotation["video"] in photos:  # a photo of no known video stands for one in the store
            annotation["video"] = ""
        annotations.append(annotation)
    content = {"categories": [coco_category(store.skeleton, category)], "images": images, "annotations": annotations}
    return with_digest(content, "Labels of a posefuse store")


def _is_as_written(path: Path) -> bool:
    try:
        return is_unedited(read_json(path))
    except (UserError, OSError):
        return False


def require_unedited(path: Path) -> None:
    """People edit these files, so an earlier one is replaced only if it is unchanged."""
    if path.exists() and not _is_as_written(path):
        raise UserError(f"{path} exists and is not as this command wrote it; it was left alone. Choose another name.")


def write_labels(store: Store, path: Path, category: str = "person") -> None:
    require_unedited(path)
    write_json(path, store_as_coco(store, category))
