"""A DeepLabCut project: a folder of frames for each video in labeled-data, each with a CollectedData CSV."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from posefuse.data.names import snake_name
from posefuse.data.skeleton import named_skeleton
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import Annotations, Person, box_or_span, read_yaml, without_placeholders
from posefuse.sources.sheets import Numbers, Sheet, read_sheet
from posefuse.sources.stated import without_unsure_joints

FRAMES_FOLDER, CONFIG = "labeled-data", "config.yaml"
# The individual under which a project of several animals keeps landmarks that belong to none of them.
LANDMARKS = "single"
# The position of each individual's, body part's and coordinate's column.
Columns = dict[str, dict[str, dict[str, int]]]


def is_deeplabcut_header(names: list[str]) -> bool:
    return names[0] == "scorer" and "image" not in names


def _config(project: Path) -> dict[str, Any]:
    return read_yaml(project / CONFIG) if (project / CONFIG).is_file() else {}


def project_files(project: Path) -> tuple[list[Path], list[Path]]:
    """The file to read for each video, and the other tables, such as the model's own machinelabels.csv."""
    folders = [path for path in sorted((project / FRAMES_FOLDER).iterdir()) if path.is_dir()]
    chosen, others = [], []
    for folder in folders:
        tables = sorted(folder.glob("CollectedData*.csv"))
        if len(tables) > 1:
            scorer = _config(project).get("scorer")
            tables = [table for table in tables if table.stem == f"CollectedData_{scorer}"]
            if not tables:
                raise UserError(f"{folder} has the labels of several scorers, and {CONFIG} names none of them")
        if not tables and any(folder.glob("CollectedData*.h5")):
            raise UserError(f"{folder} has its labels only as .h5; save them again in DeepLabCut, which adds the CSV")
        chosen += tables
        others += [table for table in sorted(folder.glob("[!.]*.csv")) if table not in tables]
    return chosen, others


def _columns(sheet: Sheet) -> tuple[Columns, dict[int, list[str]]]:
    """What the header's further rows say, and the rows below them."""
    header = {}
    rows = {}
    for line, cells in sheet.rows.items():
        if cells[0].lower() in ("individuals", "bodyparts", "coords"):
            header[cells[0].lower()] = cells
        else:
            rows[line] = cells
    if not {"bodyparts", "coords"} <= set(header):
        raise ValueError("it lacks the row bodyparts or the row coords")
    columns: Columns = defaultdict(lambda: defaultdict(dict))
    for position, coordinate in enumerate(map(str.lower, header["coords"])):
        if coordinate in ("x", "y", "likelihood"):
            individual = header["individuals"][position] if "individuals" in header else ""
            part = snake_name(header["bodyparts"][position])
            if columns[individual][part].setdefault(coordinate, position) != position:
                raise ValueError(f"it has two columns for the {coordinate} of {part}")
    if not columns:
        raise ValueError("its row coords has no x and y")
    return columns, rows


def _photo(index: list[str], path: Path) -> tuple[str, str]:
    """The video's folder and the frame's name. The path is one cell or three, and may be of Windows."""
    *folders, name = "/".join(filter(None, index)).replace("\\", "/").split("/")
    if name.isdecimal():
        raise ValueError("its rows are a video's frames, so it holds DeepLabCut's predictions, and no labels")
    lies_with_its_frames = path.absolute().parent.parent.name == FRAMES_FOLDER  # the folder may have been renamed
    if lies_with_its_frames or not folders:
        return path.absolute().parent.name, name
    return folders[-1], name


def _limbs(names: list[str], path: Path) -> list[tuple[int, int]]:
    """From the project's settings, if the table lies in a project."""
    frames = path.absolute().parent.parent
    stated = _config(frames.parent).get("skeleton") if frames.name == FRAMES_FOLDER else None
    limbs = []
    for limb in stated or []:
        ends = [snake_name(str(part)) for part in limb] if isinstance(limb, list) else []
        if len(ends) == 2 and set(ends) <= set(names):  # a new project has placeholders here
            limbs.append((names.index(ends[0]), names.index(ends[1])))
    return limbs


def _empty_annotations(columns: Columns, path: Path) -> Annotations:
    animals = [parts for individual, parts in columns.items() if individual != LANDMARKS or len(columns) == 1]
    names = list(dict.fromkeys(part for parts in animals for part in parts))
    return Annotations(path.name, named_skeleton(names, _limbs(names, path)))


def _add_row(annotations: Annotations, cells: list[str], columns: Columns, numbers: Numbers, path: Path) -> None:
    def read(parts: dict[str, dict[str, int]], part: str, coordinate: str) -> float:
        position = parts.get(part, {}).get(coordinate)
        return np.nan if position is None else numbers.parse(f"the {coordinate} of {part}", cells[position])

    first_column = min(min(part.values()) for parts in columns.values() for part in parts.values())
    video, name = _photo(cells[:first_column], path)
    photo = f"{video}/{name}"
    for individual, parts in columns.items():
        is_landmarks = individual == LANDMARKS and len(columns) > 1
        names = list(parts) if is_landmarks else annotations.skeleton.joints
        values = np.array([[read(parts, part, axis) for axis in ("x", "y", "likelihood")] for part in names])
        if (np.isnan(values[:, 0]) != np.isnan(values[:, 1])).any():
            raise ValueError("a body part has only one of its coordinates")
        joints = without_unsure_joints(without_placeholders(values[:, :2]), values[:, 2], annotations, photo)
        labelled = np.isfinite(joints[:, 0])
        if is_landmarks:
            annotations.skip("unique body part, which is no animal's", photo, int(labelled.sum()))
        elif labelled.any():  # every row has columns for all animals, present or not
            annotations.entries += 1
            annotations.add(Person(photo, joints, labelled, box_or_span(None, joints), np.nan, video=video))


def read_deeplabcut(path: Path) -> Annotations | None:
    """None if it is a table of another kind."""
    sheet = read_sheet(path, is_deeplabcut_header)
    if sheet is None:
        return None
    place = ""
    try:
        columns, rows = _columns(sheet)
        annotations = _empty_annotations(columns, path)
        positions = [position for parts in columns.values() for part in parts.values() for position in part.values()]
        numbers = Numbers((cells[position] for cells in rows.values() for position in positions), sheet.delimiter)
        for line, cells in rows.items():
            place = f", line {line}"
            _add_row(annotations, cells, columns, numbers, path)
    except (ValueError, IndexError) as error:
        raise UserError(f"{path}{place} cannot be read as DeepLabCut's labels: {error}") from error
    return annotations
