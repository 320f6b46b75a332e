"""Predictions for MPII's official test people, in the form that its evaluation toolkit takes."""

from itertools import compress
from pathlib import Path

import numpy as np

from posefuse.data.geometry import has_area
from posefuse.data.photos import PhotoFolder, read_photo
from posefuse.data.skeleton import MPII
from posefuse.inference.predictor import Predictor, Query
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import require_replaceable
from posefuse.plumbing.progress import progress
from posefuse.sources.matlab import SIGNATURE, Struct, struct_array, structs, write_mat
from posefuse.sources.mpii import image_name, read_release, rectangle_box
from posefuse.sources.source import Source


def write_submission(predictor: Predictor, source: Source, file: Path) -> tuple[int, list[str]]:
    """Writes `pred`: the test entries of `annolist`, with 1-based joints in every rectangle that has a position.

    Returns the number of people, and a line for each photo that could not be read. Its joints are NaN.
    """
    require_replaceable(file, SIGNATURE)
    if predictor.skeleton != MPII:
        raise UserError("this model does not have MPII's joints")
    release = read_release(source.annotations[0])
    entries = list(compress(structs(release["annolist"]), np.atleast_1d(release["img_train"]) == 0))
    photos, framing = PhotoFolder(source.photos), predictor.estimator.card.framing
    people, failures = 0, []
    pred: list[Struct] = []
    with progress("Test photos", len(entries), "photo") as bar:
        for entry in entries:
            name, rectangles = image_name(entry), structs(entry.get("annorect"))
            placed = [rectangle for rectangle in rectangles if has_area(rectangle_box(rectangle))]
            joints = np.full((len(placed), len(MPII), 2), np.nan)
            try:
                if placed:
                    photo = read_photo(source.photos / (photos.name_of(name) or Path(name).name))
                    queries = [Query(photo, framing.recentre(rectangle_box(rectangle))) for rectangle in placed]
                    joints = np.array([pose.keypoints[:, :2] + 1 for pose in predictor.estimate(queries)])
                    people += len(placed)
            except UserError as error:
                failures.append(str(error))
            for rectangle, pose in zip(placed, joints, strict=True):
                points = [{"id": float(joint), "x": x, "y": y} for joint, (x, y) in enumerate(pose)]
                rectangle["annopoints"] = {"point": struct_array(points)}
            pred.append({"image": {"name": name}, "annorect": struct_array(rectangles)})
            bar.update()
    if not people:
        raise UserError(f"{source.annotations[0]} lists no test person whose photo is in {source.photos}")
    write_mat(file, {"pred": struct_array(pred)})
    return people, failures
