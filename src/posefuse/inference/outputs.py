"""What `posefuse predict` leaves in its output folder."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, count, repeat
from pathlib import Path
from typing import Any

from posefuse.data.names import loose_name
from posefuse.data.skeleton import Skeleton
from posefuse.inference.frames import Frame
from posefuse.inference.pose import People, Pose
from posefuse.plumbing.files import is_signed, replacing, require_replaceable
from posefuse.plumbing.spreadsheets import csv_writer

OVERLAY_MARK = ".pose"
OVERLAY_SIGNATURE = "posefuse overlay"
LONGEST_STEM = 200  # bytes, so that a marked and numbered name fits any file system
LISTING, TABLE = OWN_FILES = "predictions.json", "predictions.csv"
NOBODY = "[\n]\n"

Recorder = Callable[[Path, Frame, People], None]


def is_overlay(path: Path) -> bool:
    return path.stem.endswith(OVERLAY_MARK) and is_signed(path, OVERLAY_SIGNATURE.encode())


def overlay_paths(files: list[Path], videos: set[Path], folder: Path) -> dict[Path, Path]:
    """A name gets a number if another input has it, or a file that is not an earlier overlay."""
    inputs, paths = {file.resolve() for file in files}, {}
    present = list(folder.iterdir()) if folder.is_dir() else []
    taken = {loose_name(path.name) for path in present if path.resolve() in inputs or not is_overlay(path)}
    for file in files:
        stem = file.stem.encode(errors="replace")[:LONGEST_STEM].decode(errors="ignore").replace("?", "_")
        suffix = OVERLAY_MARK + (".mp4" if file in videos else ".jpg")
        names = (f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
        paths[file] = folder / next(name for name in names if loose_name(name) not in taken)
        taken.add(loose_name(paths[file].name))
    return paths


def _entry(file: Path, frame: Frame, person: int | str, pose: Pose, overlay: Path) -> dict[str, Any]:
    entry: dict[str, Any] = {"file": str(file)}
    if frame.number is not None:
        entry |= {"frame": frame.number, "time": round(frame.time, 6)}
    entry["person"] = person
    if pose.activity:
        entry["activity"] = pose.activity
    return entry | {
        "overlay": overlay.name,
        "box": pose.box.round(3).tolist(),
        "keypoints": pose.keypoints.round(3).tolist(),
        "seen": pose.seen.tolist(),
        "joints": pose.joints,
    }


def _columns(skeleton: Skeleton) -> list[str]:
    keypoints = [f"{joint}_{part}" for joint in skeleton.joints for part in ("x", "y", "score")]
    return ["file", "frame", "person", *keypoints, "time", "activity", *(f"{joint}_seen" for joint in skeleton.joints)]


def _row(entry: dict[str, Any]) -> list[object]:
    keypoints = [value for keypoint in entry["keypoints"] for value in keypoint]
    where = entry["file"], entry.get("frame"), entry["person"]
    return [*where, *keypoints, entry.get("time"), entry.get("activity"), *map(int, entry["seen"])]


@contextmanager
def recording(folder: Path, overlays: dict[Path, Path], skeleton: Skeleton) -> Iterator[Recorder]:
    """Streams poses to predictions.json and predictions.csv, so that a long video takes no more memory."""
    as_json, as_csv = folder / LISTING, folder / TABLE
    is_empty = as_json.is_file() and as_json.stat().st_size <= len(NOBODY) + 2
    require_replaceable(as_json, b"[" if is_empty else b', "overlay": "')
    require_replaceable(as_csv, b"file,frame,person,")
    with (
        replacing(as_json) as scratch,
        scratch.open("w") as listing,
        csv_writer(as_csv, _columns(skeleton)) as write_row,
    ):
        listing.write("[")
        separators = chain(["\n"], repeat(",\n"))

        def record(file: Path, frame: Frame, people: People) -> None:
            for person, pose in people.items():
                entry = _entry(file, frame, person, pose, overlays[file])
                listing.write(next(separators) + json.dumps(entry))
                write_row(_row(entry))

        yield record
        listing.write("\n]\n")
