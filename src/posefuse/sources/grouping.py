"""Who belongs together: the same person, the same photo, the same video. No group may span two splits."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from posefuse.data.geometry import Array, box_side
from posefuse.data.names import FILM_SUFFIXES, UNKNOWN, label_name, loose_name
from posefuse.data.photos import PHOTO_SUFFIXES, UPLOAD_NAME
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import Person
from posefuse.sources.stated import SPLIT_FOLDER

SAME_POSE = 0.01  # of the person's size, so that rounding in either file does not matter
# Roboflow's name for a copy of photo.jpg is photo_jpg.rf.<digest>.jpg. The others are common augmenters' habits.
COPY_MARKS = re.compile(
    r"(_(jpe?g|png|bmp|webp))*\.rf\.[0-9a-f]+|[ _.-]+(aug(mented)?|flip(ped)?|mirror(ed)?|rot(ated)?|copy)[ _-]?\d*$"
    r"|^aug(mented)?[ _-](\d+[ _-])?"
)
# `posefuse labels` marks the frames of a stack of pages or an animation with `frames`.
VIDEO_TYPES = "|".join([*(suffix[1:] for suffix in FILM_SUFFIXES if not suffix[1:].isdigit()), "frames"])
CLIP_SUFFIX = re.compile(rf"\.({VIDEO_TYPES})$")
# Roboflow's name for frame 12 of walk.mp4 starts with walk_mp4-0012.
FRAME_NAME = re.compile(rf"(?:.*[\\/])?(?P<stem>[^\\/]+)[_.](?P<type>{VIDEO_TYPES})-\d+[_.]", re.IGNORECASE)
VIDEO_FOLDERS = ("video", "videos", "clips")
TOOLS_FOLDERS = ("images", "default")  # CVAT's, which say nothing of a photo
ClipKey = tuple[str, ...]


class Groups(NamedTuple):
    indices: Array  # of each person, into the names
    names: list[str]


def same_person(first: Person, second: Person) -> float:
    """For two records in one photo: how far apart their joints are, if they are one person, or else infinity."""
    gaps = np.abs(first.joints - second.joints)
    gap = float(np.nanmean(gaps)) if np.isfinite(gaps).any() else np.inf
    return gap if gap < SAME_POSE * box_side(second.box) else np.inf


def find_listed(people: Sequence[Person], listed: Iterable[Person]) -> dict[int, Person]:
    """Those of `people` who are in `listed`, by their position, each with their record there."""
    by_image = defaultdict(list)
    for index, person in enumerate(people):
        by_image[PurePosixPath(loose_name(person.image)).name].append(index)
    found: dict[int, Person] = {}
    for wanted in listed:
        others = by_image[PurePosixPath(loose_name(wanted.image)).name]
        gaps = {index: same_person(people[index], wanted) for index in others if index not in found}
        if gaps and min(gaps.values()) < np.inf:
            found[min(gaps, key=gaps.__getitem__)] = wanted
    return found


def clip_named_in(photo: str) -> str:
    """The video that a frame's name gives, or nothing."""
    found = FRAME_NAME.match(photo) if "-" in photo else None
    return f"{found['stem']}.{found['type']}" if found else ""


def state_clips_by_name(people: Sequence[Person]) -> None:
    """For the people of one file, where it states no clip.

    Label Studio puts eight random hex digits before each name. A date looks the same, but never has a letter.
    """
    unplaced = [person for person in people if not person.video]
    names = [person.original or person.image for person in unplaced]
    uploads = [UPLOAD_NAME.fullmatch(name) for name in names]
    are_uploads = any(upload and not upload["prefix"].isdigit() for upload in uploads)
    for person, name, upload in zip(unplaced, names, uploads, strict=True):
        person.video = clip_named_in(upload["name"] if upload and are_uploads else name)


def _clip_endings(name: str) -> list[ClipKey]:
    """The words and numbers of a video's path: of the whole, and then without each further folder."""
    bare = CLIP_SUFFIX.sub("", loose_name(name).strip()).removesuffix(".0")
    *folders, last = bare.split("/")
    parts = [*(folder for folder in folders if folder not in VIDEO_FOLDERS), last]
    words = [[word.lstrip("0") for word in re.findall(r"\d+|[^\W\d_]+", part)] for part in parts]
    return [tuple(chain.from_iterable(words[start:])) or (bare,) for start in range(len(parts))]


def clip_key(name: str) -> ClipKey:
    """The same for `Clip 01.MP4`, `clip_1` and `videos/clip-1`, and for a spreadsheet's `7.0` and `7`."""
    return _clip_endings(name)[0]


def recorded_key(name: str) -> ClipKey:
    """The same for any spelling of a clip, or of a photo that is in none, in a study's split file."""
    loose = loose_name(name)
    return (loose,) if loose.endswith(PHOTO_SUFFIXES) else clip_key(name)


def _clip_keys(names: set[str]) -> dict[str, ClipKey]:
    """`cam1` is `day2/cam1` if no other path ends so. `day1/cam1` and `day2/cam1` are always two videos."""
    endings = {name: _clip_endings(name) for name in names}
    every_ending = {ending for own in endings.values() for ending in own[1:] if ending != own[0]}
    longer: dict[ClipKey, set[ClipKey]] = defaultdict(set)
    for whole, *shorter in endings.values():
        if whole not in every_ending:
            for ending in shorter:
                longer[ending].add(whole)
    wholes = {name: own[0] for name, own in endings.items()}
    return {name: min(longer[key]) if len(longer[key]) == 1 else key for name, key in wholes.items()}


def _require_known_clips(photos: Iterable[tuple[str, str, str]], clips: dict[str, ClipKey]) -> None:
    """A frame's name has no folder. Taken for a third video, `cam1` could land in another split than its own clip."""
    names_by_ending: dict[ClipKey, dict[ClipKey, str]] = defaultdict(dict)
    for name, key in clips.items():
        for ending in _clip_endings(name)[1:]:
            if ending != key:
                names_by_ending[ending][key] = name
    for image, original, video in photos:
        meant = sorted(names_by_ending.get(clips.get(video, ()), {}).values())
        if len(meant) > 1 and video == clip_named_in(original or image):
            raise UserError(
                f"{image} is named as a frame of {video}, which could be {meant[0]} or {meant[1]}. "
                "State its `video`, or put the folder and an underscore at the start of its name."
            )


def name_hint(image: str, original: str) -> str:
    """The same for a photo and for what its name suggests are a tool's copies of it. They may be other photos."""
    folder, _, name = loose_name(original or image).rpartition("/")
    if original or ".rf." in name:  # Roboflow keeps no folder of the user's
        folder = ""
    elif folder:
        folder = "/".join(part for part in folder.split("/") if part not in TOOLS_FOLDERS)
    stem = COPY_MARKS.sub("", name.rsplit(".", 1)[0])
    return f"{folder}/{stem}"


def name_across_splits(image: str, original: str) -> str:
    """`name_hint` without folders such as train and test, between which copies may have been dealt out."""
    *folders, stem = name_hint(image, original).split("/")
    kept = [folder for folder in folders if folder and not SPLIT_FOLDER.fullmatch(folder)]
    return "/".join([*kept, stem])


def _components(keys: Sequence[Sequence[Hashable]]) -> Array:
    """A number for each row of keys. Rows that share a key, directly or through others, get the same one."""
    nodes: dict[Hashable, int] = {}
    links = []  # rows are the graph's first nodes, and each distinct key is a further one
    for row, own_keys in enumerate(keys):
        for key in own_keys:
            node = nodes.setdefault(key, len(keys) + len(nodes))
            links.append((row, node))
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), shape=(len(keys) + len(nodes),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][: len(keys)])


def _named(components: Array, names: Sequence[tuple[bool, str]]) -> Groups:
    """Indices into sorted names. A component takes the least of its members' names."""
    least: dict[int, tuple[bool, str]] = {}
    for component, name in zip(components.tolist(), names, strict=True):
        least[component] = min(least.get(component, name), name)
    vocabulary = sorted({name for _, name in least.values()})
    positions = {name: position for position, name in enumerate(vocabulary)}
    return Groups(np.array([positions[least[component][1]] for component in components.tolist()], np.int32), vocabulary)


def _group(people: Sequence[Person], twins: dict[str, str], by_video: bool) -> Groups:
    rows: dict[tuple[str, str, str], int] = {}  # people of one photo are linked once
    row_of_person = [rows.setdefault((one.image, one.original, one.video), len(rows)) for one in people]
    clips = _clip_keys({video for _, _, video in rows if video})
    if by_video:
        _require_known_clips(rows, clips)
    # While splits are stated, train/1.jpg and test/1.jpg must not become one group.
    hint_of = name_hint if any(person.split for person in people) else name_across_splits
    hints = [hint_of(image, original) for image, original, _ in rows]
    clips_of_hint: dict[str, set[ClipKey]] = defaultdict(set)
    for hint, (_, _, video) in zip(hints, rows, strict=True):
        if video:
            clips_of_hint[hint].add(clips[video])

    keys, names = [], []
    for hint, (image, _, video) in zip(hints, rows, strict=True):
        own: list[Hashable] = [("file", twins.get(image, image))]
        if len(clips_of_hint.get(hint, ())) <= 1:  # a name joins no photos that are stated to be of two videos
            own.append(("hint", hint))
        is_in_video = by_video and bool(video)
        if is_in_video:
            own.append(("clip", clips[video]))
        keys.append(own)
        # False sorts first, so a group is named after a video if it has one.
        names.append((not is_in_video, video if is_in_video else image))
    groups = _named(_components(keys), names)
    return Groups(groups.indices[row_of_person], groups.names)


def group_photos(people: Sequence[Person], twins: dict[str, str]) -> Groups:
    """A photo with what may be its copies. `twins` maps files to the first one with the same bytes."""
    return _group(people, twins, by_video=False)


def group_videos(people: Sequence[Person], twins: dict[str, str]) -> Groups:
    """A photo from no known video is, with what may be its copies, a video of its own name."""
    return _group(people, twins, by_video=True)


def _indices(names: list[str]) -> Groups:
    tidy = {name: label_name(name) for name in set(names)}
    vocabulary = [UNKNOWN, *sorted(set(tidy.values()) - {UNKNOWN})]
    index = {name: position for position, name in enumerate(vocabulary)}
    return Groups(np.array([index[tidy[name]] for name in names], np.int32), vocabulary)


def group_activities(people: Sequence[Person]) -> dict[str, Groups]:
    """Indices and their names, at both levels. Users who name only one level get it at both."""
    categories, activities = [person.category for person in people], [person.activity for person in people]
    return {
        "category": _indices(categories if any(categories) else activities),
        "activity": _indices(activities if any(activities) else categories),
    }
