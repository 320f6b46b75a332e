"""The quick and the exact way on a store's validation people and on a clip, with MediaPipe beside them.

Both get each person in the same framing. MediaPipe has only the 12 limb joints in common with MPII, so those count.
For MediaPipe, make a Python 3.12 environment with `pip install mediapipe==0.10.21`, and name its Python.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import seconds
from videos import scene_of, write_clip

from posefuse.data.crops import cut_crop
from posefuse.data.geometry import Array, box_side, grid_to_box, shifted, transform
from posefuse.data.photos import read_photo, write_photo
from posefuse.data.skeleton import MPII
from posefuse.data.store import Store
from posefuse.inference.pose import Estimate
from posefuse.inference.predictor import Predictor, Query
from posefuse.plumbing.files import read_json
from posefuse.scoring.pckh import Truth, measure

SHIFTS, SHIFT = 8, 0.02  # of a box's side
CROP, FRAMES = 256, 300
LEFT_LANDMARKS = {"shoulder": 11, "elbow": 13, "wrist": 15, "hip": 23, "knee": 25, "ankle": 27}
LANDMARKS = {
    f"{side}_{part}": index + offset
    for part, index in LEFT_LANDMARKS.items()
    for offset, side in enumerate(("left", "right"))
}


def limb_score(joints: Array, truth: Truth, people: Array | bool = True) -> str:
    is_limb = np.isin(MPII.joints, list(LANDMARKS))
    return f"{measure(joints, truth).only(is_limb & np.reshape(people, (-1, 1))).score():.1f}"


def mediapipe_joints(python: Path, queries: list[Query], store: Store, folder: Path) -> tuple[Array, float]:
    """NaN where it finds nobody. The folder holds the clip."""
    to_photo = grid_to_box(store.framing.view(np.array([query.box for query in queries])), CROP)
    for number, (query, affine) in enumerate(zip(queries, to_photo, strict=True)):
        write_photo(folder / f"{number:06}.png", cut_crop(query.photo, affine, CROP))
    subprocess.run([python, Path(__file__).with_name("peer_mediapipe.py"), folder], check=True, capture_output=True)
    found, joints = read_json(folder / "found.json"), np.full((len(queries), len(MPII), 2), np.nan)
    for person, landmarks in enumerate(found["landmarks"]):
        for name, index in LANDMARKS.items() if landmarks else ():
            joints[person, MPII.joints.index(name)] = CROP * np.array(landmarks[index]) - 0.5
    return transform(to_photo, joints), found["seconds"]


def score_over_shifts(estimate: Estimate, queries: list[Query], truth: Truth) -> str:
    """With 200 people, moving the boxes by a few pixels moves a score by up to a point. The mean is steadier."""
    random, joints_by_shift = np.random.default_rng(0), []
    for _ in range(SHIFTS):
        moves = random.normal(0, SHIFT, (len(queries), 2)) * box_side(truth.box)[:, None]
        moved = [Query(query.photo, box) for query, box in zip(queries, shifted(truth.box, moves), strict=True)]
        joints_by_shift.append([pose.keypoints for pose in estimate(moved)])
    return f"{measure(np.array(joints_by_shift), truth).score('official'):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument("photos", type=Path, help="The store's.")
    parser.add_argument("photo", type=Path, help="Of one person, for the clip.")
    parser.add_argument("--mediapipe", type=Path, metavar="PYTHON")
    options = parser.parse_args()
    store, predictor = Store(options.store), Predictor(options.model)
    rows = store.rows("validation")
    truth = Truth.of_store(store, rows)
    queries = [Query(read_photo(options.photos / store.image[row]), store.box[row]) for row in rows]
    ways = {"exact": predictor.poser.exactly, "quick": predictor.poser.quickly}
    ours = {way: np.array([pose.keypoints for pose in estimate(queries)]) for way, estimate in ways.items()}

    unflipped = Predictor(options.model, flip_test=False).poser.exactly
    for way, estimate in {**ways, "exact, with no flip test": unflipped}.items():
        print(f"{way}: official {score_over_shifts(estimate, queries, truth)} over {SHIFTS} shifts of the boxes")

    with tempfile.TemporaryDirectory() as scratch:
        clip = write_clip(scene_of(options.photo, 1, 1), Path(scratch, "clip.mp4"), FRAMES)
        predictor.find_people(queries[0].photo)  # so that no start-up is timed
        for way, joints in ours.items():
            frames = predictor.predict_video(clip, exact=way == "exact")
            taken = seconds(lambda: sum(1 for _ in frames)) / FRAMES  # noqa: B023
            official = measure(joints, truth).score("official")
            print(f"{way}: official {official:.2f}, limbs {limb_score(joints, truth)}; {1000 * taken:.1f} ms a frame")
        if options.mediapipe:
            theirs, taken = mediapipe_joints(options.mediapipe, queries, store, Path(scratch))
            is_found = np.isfinite(theirs).any(axis=(1, 2))
            print(f"MediaPipe Full: limbs {limb_score(theirs, truth)}; {1000 * taken:.1f} ms a frame")
            scores = (limb_score(joints, truth, np.asarray(is_found)) for joints in (theirs, ours["quick"]))
            print("On the {} of {} people that it finds: {}, and quick {}".format(is_found.sum(), len(rows), *scores))


if __name__ == "__main__":
    main()
