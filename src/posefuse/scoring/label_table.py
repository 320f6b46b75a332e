"""The user's own predicted activities: a CSV file with a row for each photo."""

from pathlib import Path

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.names import label_name
from posefuse.data.photos import PhotoNames
from posefuse.data.store import Store
from posefuse.plumbing.errors import UserError, suggestion
from posefuse.plumbing.spreadsheets import as_typed
from posefuse.sources.sheets import read_sheet

MOST_NAMED = 3


def _is_header(columns: list[str]) -> bool:
    return "image" in columns and ("activity" in columns or "category" in columns)


def _label_of(cell: str, names: list[str], kind: str, where: str) -> int:
    if label_name(cell) not in names:
        hint = suggestion(cell, names) or f" It has: {', '.join(names[:25])}."
        raise UserError(f"{where}: the data has no {kind} {cell!r}.{hint}")
    return names.index(label_name(cell))


def read_label_table(path: Path, store: Store, kind: str) -> dict[str, int]:
    """By the store's name for a photo, an index into its names of this kind. Other photos' rows are passed over."""
    name, sheet = path.name, read_sheet(path, _is_header)
    if sheet is None:
        raise UserError(f"{name} has no header row with the columns image and activity")
    column = next(one for one in (kind, "activity", "category") if one in sheet.names)
    for one in ("image", column):
        if sheet.names.count(one) > 1:
            raise UserError(f"{name} has two columns named {one}")
    photos, labels = PhotoNames(store.image.tolist()), dict[str, int]()
    for line, row in sheet.named_rows().items():
        where, matches = f"{name}, line {line}", photos.matches(as_typed(row["image"]))
        if len(matches) > 1:
            raise UserError(f"{where}: the photo {row['image']} could be {matches[0]} or {matches[1]}")
        if not matches or not row[column]:
            continue
        label = _label_of(as_typed(row[column]), store.names[kind], kind, where)
        if labels.setdefault(matches[0], label) != label:
            raise UserError(f"{where}: an earlier row gives {matches[0]} another label")
    return labels


def labels_for_test(labels: dict[str, int], name: str, store: Store, fold: int) -> Array:
    photos = store.image[store.rows("test", fold)].tolist()
    if missing := sorted(set(photos) - set(labels)):
        of_fold = f" of fold {fold}" if fold else ""
        raise UserError(
            f"{name} has no label for {len(missing):,} of the {len(set(photos)):,} test photos{of_fold}, such as "
            f"{', '.join(missing[:MOST_NAMED])}. `posefuse labels {store.path} FILE.json` lists the splits."
        )
    return np.array([labels[photo] for photo in photos])
