"""What a store holds, in numbers."""

from typing import Any

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.mirror import MIRROR_FILE, doubtful_joints
from posefuse.data.names import UNKNOWN
from posefuse.data.store import FOLDS, SPLITS, Store

MOST_PHOTOS_NAMED = 100


def shared_between_splits(groups: Array, splits: Array) -> int:
    numbers = np.unique(groups, return_inverse=True)[1]
    return int(np.sum(np.bincount(np.unique([numbers, splits], axis=1)[0]) > 1))


def _why_not_mirrored(joints: tuple[str, ...]) -> str:
    doubtful = doubtful_joints(joints)
    cause = f"{' and '.join(doubtful)} may lie on one side of the body" if doubtful else "no joints are known as a pair"
    return (
        f"Nothing is mirrored in training or testing, since {cause}. To state the pairs, put a file {MIRROR_FILE} "
        "beside the annotations, with a line of two names for each pair, and of one name for each joint in the middle."
    )


def caveats(store: Store) -> list[str]:
    """What a reader of this store's results must know."""
    notes, groups = list(store.attributes.get("notes", [])), len(store.names["video"])
    if not store.videos_are_known:
        notes.append(
            "Some photos name no video, so frames of one clip may be in both training and test, which flatters scores."
        )
    if groups < FOLDS and store.attributes["split_by"] != "image":
        notes.append(
            f"With only {groups} videos, validation and test get one each, so their scores describe those two clips "
            "and have no interval. split_by: image would test on all clips, but on frames like those trained on."
        )
    if store.skeleton.mirrored is None:
        notes.append(_why_not_mirrored(store.skeleton.joints))
    return notes


def summarise(store: Store) -> dict[str, Any]:
    view = store.framing.view(store.box)[:, None]
    outside = store.labelled & ((store.joints < view[..., :2]) | (store.joints > view[..., 2:])).any(axis=-1)
    known, skipped_photos = store.videos_are_known, store.attributes.get("skipped_photos", {})

    def counts(rows: Any) -> dict[str, int | str]:
        return {
            "people": len(store.joints[rows]),
            "photos": len(set(store.image[rows])),
            "videos": len(set(store.video[rows])) if known else UNKNOWN,
            "categories": len(set(store.category[rows])),
            "activities": len(set(store.activity[rows])),
            "joints": int(store.labelled[rows].sum()),
        }

    return {
        "dataset": store.dataset,
        "entries": store.attributes["entries"],
        **counts(slice(None)),
        **{split: counts(store.rows(split)) for split in SPLITS},
        "skeleton": " ".join(store.skeleton.joints),
        "skipped": store.attributes["skipped"],
        "skipped_photos": dict(list(skipped_photos.items())[:MOST_PHOTOS_NAMED]),
        "people_without_head_size": int(np.isnan(store.head_size).sum()),
        "videos_shared_between_splits": shared_between_splits(store.video, store.split) if known else UNKNOWN,
        "photos_shared_between_splits": shared_between_splits(store.photo_digest, store.split),
        "percent_of_joints_outside_crop": {
            group: round(100 * int(outside[:, joints].sum()) / max(int(store.labelled[:, joints].sum()), 1), 2)
            for group, joints in store.skeleton.groups.items()
        },
        "caveats": caveats(store),
    }
