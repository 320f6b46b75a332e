"""A data set's files, once they are found."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from posefuse.data.photos import PHOTO_SUFFIXES, names_under
from posefuse.plumbing.content import remembered_digests
from posefuse.plumbing.files import value_digest
from posefuse.sources.hrnet import GROUND_TRUTH_NAMES

MOST_FILES_NAMED = 10
NUMBERED_ROUND = re.compile(r"round[ _-]?(\d{4}-\d\d-\d\d|\d+)", re.IGNORECASE)


def is_named_as_round(folder_name: str) -> bool:
    """Such a folder needs no photos of its own."""
    return folder_name.lower().startswith("round")


def round_number(folder_name: str) -> int:
    """2 for round2 and for `Round 2 copy`, and 20261103 for round_2026-11-03. Any other folder counts as round 1."""
    found = NUMBERED_ROUND.match(folder_name)
    return int(found[1].replace("-", "")) if found else 1


def is_later_round(folder_name: str, other_name: str) -> bool:
    """Only a higher number in its own name says so. A folder without one might as well be a backup."""
    return bool(NUMBERED_ROUND.match(folder_name)) and round_number(folder_name) > round_number(other_name)


def _listed(paths: list[Path]) -> str:
    more = len(paths) - MOST_FILES_NAMED
    return ", ".join(map(str, paths[:MOST_FILES_NAMED])) + (f" and {more:,} more" if more > 0 else "")


@dataclass(frozen=True)
class Source:
    """One round of labelling. The first also holds the later ones."""

    annotations: list[Path]
    photos: Path
    passed_over: list[Path] = field(default_factory=list)
    # Other files that a reader opens, such as Ultralytics' label files.
    companions: list[Path] = field(default_factory=list)
    # Of the round's folder.
    name: str = ""
    later_rounds: list["Source"] = field(default_factory=list)
    mirror_file: Path | None = None

    @property
    def rounds(self) -> list["Source"]:
        return [self, *self.later_rounds]

    def __str__(self) -> str:
        lines = []
        for one in self.rounds:
            unread = f" Not read: {_listed(one.passed_over)}." if one.passed_over else ""
            lines.append(f"Annotations: {_listed(one.annotations)}. Photos: {one.photos}.{unread}")
        return "\n".join(lines)

    def digest(self) -> str:
        """Of the content, wherever it lies and whenever it was written."""
        photo_names = names_under(self.photos, PHOTO_SUFFIXES)
        photos = [self.photos / name for name in photo_names]
        others = [*self.companions, *filter(None, [self.mirror_file])]
        # A folder's name may be a video's or a split's, but the data set's own name decides nothing.
        folder_names = [path.parent.name for path in self.annotations if len(self.annotations) > 1]
        names = [photo_names, folder_names, [path.name for path in others]]
        later = [[one.name, one.digest()] for one in self.later_rounds]
        return value_digest([annotations_digest(self.annotations), names, remembered_digests(photos + others), later])


def annotations_digest(files: list[Path]) -> str:
    """With any file of head rectangles beside them."""
    lists = [path for path in files if path.suffix.lower() == ".json"]
    beside = [lists[0].with_name(name) for name in GROUND_TRUTH_NAMES] if lists else []
    heads = [path for path in beside if path.exists()]
    return value_digest([[path.name for path in files], remembered_digests([*files, *heads])])
