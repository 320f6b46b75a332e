"""The user's annotations as CSV: one row per person."""

import difflib
import re
from pathlib import Path

import numpy as np

from posefuse.data.geometry import Array, head_size
from posefuse.data.skeleton import MPII, Skeleton, named_skeleton
from posefuse.plumbing.errors import UserError, suggestion
from posefuse.sources.annotations import Annotations, Person, box_or_span, without_placeholders
from posefuse.sources.sheets import EMPTY, NUMBER, Numbers, Sheet, read_sheet
from posefuse.sources.stated import (
    ALL_LABEL_KEYS,
    LABEL_KEYS,
    LEAST_LABEL_SCORE,
    SCORE_KEYS,
    UNSURE_PERSON,
    stated_labels,
    without_unsure_joints,
)

CORNERS = ("x0", "y0", "x1", "y1")
# Columns such as centre_x that are no joint.
NOT_JOINTS = ("box", "bbox", "center", "centre", "objpos", "crop", "offset", "scale", "size", "resolution")
TRUTH = {"1": True, "true": True, "yes": True, "y": True, "0": False, "false": False, "no": False, "n": False}
MISSPELT = 0.85  # similarity


def is_table_header(names: list[str]) -> bool:
    return "image" in names and len(set(names)) > 2


def _require_both_axes(names: list[str], coordinates: list[str], path: Path) -> None:
    lacking = [name for name in coordinates if name not in names]
    if lacking:
        name = min(lacking, key=lambda name: name[:-2] not in MPII.joints)
        other_joints = {other[:-2] for other in lacking} - {name[:-2]}
        unpaired = [other for other in names if other[:-2] in other_joints]
        raise UserError(f"{path} has no column {name}.{suggestion(name, unpaired)}")


def _require_unlike(name: str, meant: list[str], names: list[str], path: Path) -> None:
    """Other columns are the user's own, but a misspelt one would silently change the store."""
    absent = [one for one in meant if one not in names]
    if near := difflib.get_close_matches(name, absent, 1, MISSPELT):
        raise UserError(f"{path} has a column {name}; rename it to {near[0]}, or to something less like it")


def _skeleton(names: list[str], path: Path) -> Skeleton:
    """Each pair of columns NAME_x and NAME_y is a joint."""
    joints = list(dict.fromkeys(name[:-2] for name in names if name.endswith(("_x", "_y"))))
    joints = [joint for joint in joints if joint not in NOT_JOINTS]
    coordinates = [f"{joint}_{axis}" for joint in joints for axis in "xy"]
    boxes = [f"{box}_{corner}" for box in ("box", "head") for corner in CORNERS]
    optional = [*LABEL_KEYS, *boxes, *(f"{joint}_visible" for joint in joints)]
    known = {"image", *coordinates, *optional, *ALL_LABEL_KEYS}
    for name in names:
        if name in known and names.count(name) > 1:
            raise UserError(f"{path} has two columns named {name}")
    _require_both_axes(names, coordinates, path)
    for name in names:
        if name not in known:
            _require_unlike(name, optional, names, path)
    if len(set(MPII.joints) - set(joints)) == 1:
        for joint in joints:
            if joint not in MPII.joints:
                _require_unlike(f"{joint}_x", [f"{one}_x" for one in MPII.joints], names, path)
    if not joints:
        raise UserError(f"{path} has no joints: each needs two columns, such as left_wrist_x and left_wrist_y")
    return named_skeleton(joints)


def _is_visible(row: dict[str, str], joint: str) -> bool:
    cell = row.get(f"{joint}_visible", "")
    word = re.sub(r"[.,]0+$", "", cell.casefold())
    if word not in TRUTH and word not in EMPTY:
        raise ValueError(f"{joint}_visible is {cell!r}; write 1, 0 or nothing")
    return TRUTH.get(word, True)


def _unsure_lines(rows: dict[int, dict[str, str]]) -> set[int]:
    """Those with a low score for the whole person. Unless it holds fractions, a column `score` is the user's own."""
    unsure: set[int] = set()
    for key in SCORE_KEYS:
        cells = {line: row[key] for line, row in rows.items() if NUMBER.fullmatch(row.get(key, ""))}
        scores = {line: float(cell.replace(",", ".")) for line, cell in cells.items()}
        if all(0 <= score <= 1 for score in scores.values()) and any(0 < score < 1 for score in scores.values()):
            unsure.update(line for line, score in scores.items() if score < LEAST_LABEL_SCORE)
    return unsure


class _Table:
    def __init__(self, sheet: Sheet, path: Path) -> None:
        self.rows = sheet.named_rows()
        self.annotations = Annotations(path.name, _skeleton(sheet.names, path), entries=len(self.rows))
        self.joints = self.annotations.skeleton.joints
        self.unsure_lines = _unsure_lines(self.rows)
        if self.unsure_lines:
            self.annotations.notes.append(
                f"A column named {' or '.join(key for key in SCORE_KEYS if key in sheet.names)} is read as a model's "
                f"confidence, so {len(self.unsure_lines):,} people are skipped. Rename it if it is something else."
            )
        # Each joint's column of scores, or an empty name.
        self.score_columns = [
            next((f"{joint}_{key}" for key in SCORE_KEYS if f"{joint}_{key}" in sheet.names), "")
            for joint in self.joints
        ]
        numeric = [name for name in sheet.names if name.endswith(("_x", "_y", *CORNERS))]
        numeric += filter(None, self.score_columns)
        self.numbers = Numbers((row[name] for row in self.rows.values() for name in numeric), sheet.delimiter)

    def _read(self, row: dict[str, str], names: list[str]) -> Array:
        return np.array([self.numbers.parse(name, row.get(name, "") if name else "") for name in names])

    def add(self, row: dict[str, str], line: int) -> None:
        if not row["image"]:
            raise ValueError("image is empty")
        joints = self._read(row, [f"{joint}_{axis}" for joint in self.joints for axis in "xy"]).reshape(-1, 2)
        box = self._read(row, [f"box_{corner}" for corner in CORNERS])
        head = self._read(row, [f"head_{corner}" for corner in CORNERS])
        for name, values in (*zip(self.joints, joints, strict=True), ("box", box), ("head", head)):
            if 0 < np.isnan(values).sum() < len(values):
                raise ValueError(f"{name} has only some of its coordinates")
        if line in self.unsure_lines:
            self.annotations.skip(UNSURE_PERSON, row["image"])
            return
        joints = without_placeholders(joints)
        if any(self.score_columns):
            joints = without_unsure_joints(joints, self._read(row, self.score_columns), self.annotations, row["image"])
        box = np.sort(box.reshape(2, 2), axis=0).ravel()  # a box may be dragged from any corner
        visible = np.array([_is_visible(row, joint) for joint in self.joints])
        person = Person(row["image"], joints, visible, box_or_span(box, joints), float(head_size(head)))
        person.entry = f"line {line}"
        labels = {key: row[key] for key in ALL_LABEL_KEYS if row.get(key, "").casefold() not in EMPTY}
        person.set_labels(stated_labels([labels]))
        self.annotations.add(person)


def read_table(path: Path) -> Annotations:
    sheet = read_sheet(path, is_table_header)
    if sheet is None:
        raise UserError(f"{path} has no header row with the columns image, left_wrist_x, left_wrist_y and so on")
    table = _Table(sheet, path)
    for line, row in table.rows.items():
        try:
            table.add(row, line)
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}") from error
    return table.annotations
