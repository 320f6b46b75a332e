"""The file in which a study records each clip's split, so that new labels move no clip to another."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from posefuse.data.store import SPLITS, TEST_FOLD, VALIDATION_FOLD, split_of
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.spreadsheets import as_typed, write_csv
from posefuse.sources.division import TRAINING_FOLD, DataSettings, Division, split_name
from posefuse.sources.grouping import ClipKey, recorded_key
from posefuse.sources.sheets import read_sheet
from posefuse.sources.stated import split_named_in

FOLDER = "splits"
COLUMNS = ("clip", "split", "fold")
FOLD_OF_SPLIT = {"train": TRAINING_FOLD, "validation": VALIDATION_FOLD, "test": TEST_FOLD}
# What follows the data set's name, where the split is not the default one.
SETTINGS_MARK = re.compile(r"(\.by-image)?(\.seed\d+)?\.csv$")


def split_file_name(mpii_dir: Path, settings: DataSettings) -> str:
    """Another unit or another seed asks for another split, which then has a file of its own."""
    name = mpii_dir.name if mpii_dir.is_dir() else mpii_dir.stem
    unit = ".by-image" if settings.split_by == "image" else ""
    seed = f".seed{settings.split_seed}" if settings.split_seed else ""
    return f"{FOLDER}/{name}{unit}{seed}.csv"


def _fold(row: dict[str, str]) -> int:
    """The split is what users edit, so a fold counts only if it is one of that split's."""
    split = split_named_in(row["split"])
    if not split:
        raise ValueError(f"the split is {row['split']!r}; write train, validation or test")
    with suppress(ValueError):
        fold = float(row.get("fold", "").replace(",", "."))
        if split == "train" and fold in range(VALIDATION_FOLD):
            return int(fold)
    return FOLD_OF_SPLIT[split]


@dataclass
class SplitFile:
    path: Path
    folds: dict[str, int] = field(default_factory=dict)
    # As the user left them, with any columns of their own.
    columns: list[str] = field(default_factory=lambda: list(COLUMNS))
    rows: list[list[str]] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls(path)
        sheet = read_sheet(path, lambda names: {"clip", "split"} <= set(names))
        if sheet is None:
            raise UserError(f"{path} has no header row with the columns clip and split")
        folds: dict[str, int] = {}
        splits: dict[ClipKey, str] = {}
        for line, row in sheet.named_rows().items():
            try:
                name, fold = as_typed(row["clip"]), _fold(row)
                if not name:
                    raise ValueError("the clip has no name")
                folds[name] = fold
                if splits.setdefault(recorded_key(name), split_name(fold)) != split_name(fold):
                    raise ValueError(f"{name} has another split in an earlier line")
            except ValueError as error:
                raise UserError(f"{path}, line {line}: {error}") from error
        return cls(path, folds, sheet.names, list(sheet.rows.values()))

    def add(self, folds: Mapping[str, int]) -> None:
        """Rows are only ever added, so a clip that leaves the data and returns has the split that it had."""
        known = set(map(recorded_key, self.folds))
        new = {name: fold for name, fold in folds.items() if recorded_key(name) not in known}
        if not new:
            return
        if "fold" not in self.columns:
            self.rows = [[*row, *[""] * (len(self.columns) + 1 - len(row))] for row in self.rows]
            self.columns.append("fold")
        for name, fold in new.items():
            cells = {"clip": name, "split": split_name(fold), "fold": str(fold)}
            self.rows.append([cells.get(column, "") for column in self.columns])
        write_csv(self.path, self.columns, self.rows)
        print(f"New clips or photos in {self.path}: {len(new):,}. Commit it, so that they keep their splits.")


def _inherited(path: Path, clips: set[str]) -> dict[str, int]:
    """For a data set with no file yet: the folds in that of the same data under an earlier name, if there is one."""

    def settings_of(file: Path) -> list[tuple[str, str]]:
        return SETTINGS_MARK.findall(file.name)

    best: dict[str, int] = {}
    for other in sorted(path.parent.glob("*.csv")):
        folds = SplitFile.read(other).folds if settings_of(other) == settings_of(path) else {}
        shared = {name: fold for name, fold in folds.items() if name in clips}
        has_all_splits = set(map(split_name, shared.values())) == set(map(split_name, folds.values()))
        if has_all_splits and len(shared) > max(len(best), len(folds) / 2):
            best = shared
    return best


def _report_overridden(file: SplitFile, division: Division) -> None:
    recorded = {recorded_key(name): split_name(fold) for name, fold in file.folds.items()}
    videos = division.labels["video"]
    actual: dict[str, set[str]] = defaultdict(set)  # a photo's namesakes may be stated to lie in several splits
    for video, split in zip(videos.indices.tolist(), split_of(division.folds).tolist(), strict=True):
        actual[videos.names[video]].add(SPLITS[split])
    known = [name for name in actual if recorded_key(name) in recorded]
    moved = [name for name in known if recorded[recorded_key(name)] not in actual[name]]
    if moved:
        print(
            f"The annotations state another split than {file.path} for {len(moved):,} clips or photos, such as "
            f"{min(moved)}. What they state counts, so scores may not be comparable with earlier ones."
        )


def record_splits(path: Path, divide: Callable[[Mapping[str, int]], Division]) -> dict[str, int]:
    """Add the data's new clips to the file. Returns the folds of all clips whose split the annotations leave open."""
    file = SplitFile.read(path)
    division = divide(file.folds)
    if not path.exists() and (inherited := _inherited(path, set(division.chosen))):
        division = divide(inherited)
    present = set(split_of(division.folds).tolist())
    for index, split in enumerate(SPLITS):
        if index not in present and path.exists():
            raise UserError(f"{path} leaves nobody in {split}; give one of the data's clips that split there")
    file.add(division.chosen)
    _report_overridden(file, division)
    return division.chosen
