"""Which of a folder's files are its annotations."""

import csv
import filecmp
import fnmatch
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import LARGEST_FILE
from posefuse.sources.deeplabcut import FRAMES_FOLDER
from posefuse.sources.sheets import find_header
from posefuse.sources.stated import SPLIT_WORD
from posefuse.sources.table import is_table_header

PHOTO_FOLDER = "images"
SEARCH_DEPTH = 2
UNLISTED_FOLDERS = (PHOTO_FOLDER, FRAMES_FOLDER)
YAML_SUFFIXES = (".yaml", ".yml")
# In order of preference, among those that lie equally near. SPLIT stands for train, valid and so on.
USUAL_NAMES = (
    *("mpii_human_pose*.mat", "annotations.mat", "annotations.csv", "annotations.json", "annotations.xml"),
    *("SPLIT.json", "mpii_SPLIT.json", "person_keypoints_*.json", "_annotations.coco.json"),
)
ANNOTATION_NAMES = (
    *USUAL_NAMES,
    *("result.json", "data.yaml", "*.yaml", "*.yml", "collecteddata*.csv", FRAMES_FOLDER),
    *("*SPLIT*.json", "*SPLIT*.csv", "*SPLIT*.slp", "*.slp"),
)
OTHER_NAMES = ("*.json", "*.csv", "*.xml")  # only if there is none of those
HEADER_BYTES = 1 << 20


def entries_under(root: Path) -> list[Path]:
    """What lies in and a little below `root`, nearest first, without listing the photos."""
    found: list[Path] = []
    level = [root]
    for _ in range(SEARCH_DEPTH + 1):
        entries = [entry for folder in level for entry in sorted(folder.iterdir())]
        entries = [entry for entry in entries if not entry.name.startswith((".", "__"))]
        found += entries
        level = [entry for entry in entries if entry.name.lower() not in UNLISTED_FOLDERS and entry.is_dir()]
    return found


def holds_keypoints(path: Path) -> bool:
    """Whether, at a glance, it is labels, and not notes, settings or predictions.

    A file with a usual name counts whatever it holds, so that a damaged one is an error and is not passed over.
    """
    suffix = path.suffix.lower()
    if path.name == FRAMES_FOLDER or suffix == ".slp":
        return True
    if suffix not in (".json", ".csv", ".xml", ".mat", *YAML_SUFFIXES) or not path.is_file():
        return False
    name = _general_name(path)
    if any(fnmatch.fnmatchcase(name, pattern) for pattern in (*USUAL_NAMES, "collecteddata*.csv")):
        return True
    try:
        return _looks_like_keypoints(path, suffix)
    except (OSError, csv.Error):  # one of the user's other files
        return False


def _looks_like_keypoints(path: Path, suffix: str) -> bool:
    with path.open("rb") as file:
        content = file.read(LARGEST_FILE if suffix == ".json" else HEADER_BYTES)
    if suffix == ".json":
        return b'"annotations"' in content and b'"keypoint' in content
    if suffix == ".xml":  # CVAT's
        return b"<annotations" in content and (b"<skeleton" in content or b"<points" in content)
    if suffix == ".csv":
        lines = content.replace(b"\0", b"").decode("utf-8-sig", errors="ignore").splitlines()
        return find_header(lines, _names_joints) is not None
    is_network = b"backbone:" in content
    return suffix in YAML_SUFFIXES and b"kpt_shape" in content and not is_network


def _names_joints(names: list[str]) -> bool:
    return is_table_header(names) and any(name.endswith("_x") for name in names)


def _are_the_same(first: list[Path], second: list[Path]) -> bool:
    if len(first) != len(second):
        return False
    return all(filecmp.cmp(one, other, shallow=False) for one, other in zip(first, second, strict=True))


def _only_one(candidates: list[list[Path]], what: str) -> list[Path]:
    first, *others = candidates
    for other in others:
        if not _are_the_same(first, other):
            raise UserError(f"both {first[0]} and {other[0]} could be the {what}; name one, or move the other away")
    return first


def nearest(entries: list[Path], pattern: str, what: str) -> Path | None:
    found = [entry for entry in entries if fnmatch.fnmatchcase(entry.name.lower(), pattern)]
    if not found:
        return None
    equally_near = [[path] for path in found if len(path.parts) == len(found[0].parts)]
    return _only_one(equally_near, what)[0]


def _general_name(path: Path) -> str:
    """The same for the files that hold the splits of one data set."""
    name = re.sub(r"^(person_keypoints_).*(\.json)", r"\1\2", path.name.lower())
    return SPLIT_WORD.sub("SPLIT", name)


def _families(root: Path, entries: list[Path], patterns: Sequence[str]) -> dict[tuple[int, int], list[list[Path]]]:
    """Sets of files that would be read together, by their depth and the rank of their name."""
    suffixes = {Path(pattern).suffix for pattern in patterns}
    ranked: dict[tuple[int, int], dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in (entry for entry in entries if entry.suffix.lower() in suffixes):
        name = _general_name(path)
        ranks = [rank for rank, pattern in enumerate(patterns) if fnmatch.fnmatchcase(name, pattern)]
        has_many_uses = path.suffix.lower() in (*YAML_SUFFIXES, ".xml")
        if not ranks or (has_many_uses and not holds_keypoints(path)):
            continue
        is_in_split_folder = path.parent != root and SPLIT_WORD.fullmatch(path.parent.name)
        folder = path.parent.with_name("SPLIT") if is_in_split_folder else path.parent
        ranked[len(path.parts), ranks[0]][folder / name].append(path)
    return {rank: list(families.values()) for rank, families in ranked.items()}


def annotation_files(root: Path, entries: list[Path]) -> tuple[list[Path], list[Path]]:
    """The files to read together, and the other candidates. DeepLabCut's labeled-data stands for its files."""
    ranked = _families(root, entries, ANNOTATION_NAMES) or _families(root, entries, OTHER_NAMES)
    if not ranked:
        return [], []
    chosen = _only_one(ranked[min(ranked)], "annotations")
    candidates = [path for families in ranked.values() for family in families for path in family]
    unusually_named = [path for path in entries if path not in candidates and holds_keypoints(path)]
    return chosen, [path for path in (*candidates, *unusually_named) if path not in chosen]
