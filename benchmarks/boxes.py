"""What detecting people costs against their annotated boxes, over everyone in photos that a model has not seen."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from posefuse.data.photos import read_photo
from posefuse.data.store import Store
from posefuse.inference.predictor import Predictor, Query
from posefuse.scoring.matching import match
from posefuse.scoring.pckh import Truth, measure
from posefuse.sources.locate import locate
from posefuse.sources.readers import read_annotations

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("mpii_dir", type=Path)
    parser.add_argument("--trained-on", type=Path, metavar="STORE", help="leave out this store's training photos")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source, predictor = locate(options.mpii_dir, Path(scratch)), Predictor(options.model)
        annotations = read_annotations(source.annotations)
        store = options.trained_on and Store(options.trained_on)
        seen = set(store.image[store.rows("train")]) if store else set()
        people = [person for person in annotations.people if person.image not in seen]
        truth = Truth.of_people(annotations.skeleton, people, np.zeros(len(people)))
        recentre, counts = predictor.estimator.card.framing.recentre, Counter(truth.image.tolist())
        queries = (Query(read_photo(source.photos / person.image), recentre(person.box)) for person in people)
        boxed = np.array([predictor.estimate([query])[0].keypoints for query in queries])
        predictor.find_people(read_photo(source.photos / people[0].image))
        started = time.perf_counter()
        found = [(name, pose) for name in counts for pose in predictor.predict_people(source.photos / name)]
        taken = (time.perf_counter() - started) / len(counts)
    detected, notes = match([{"file": name, "joints": pose.joints} for name, pose in found], truth, None, Path())
    print(f"{len(people)} people in {len(counts)} photos, {taken:.2f} s a photo with the detector.", *notes)
    is_alone = np.array([counts[person.image] == 1 for person in people])
    for case, mask in {"everyone": is_alone | True, "alone": is_alone, "in groups": ~is_alone}.items():
        scores = (measure(joints, truth).only(mask[:, None]).score("official") or 0 for joints in (boxed, detected))
        print("{} ({}): official {:.1f} with annotated boxes, {:.1f} detected".format(case, mask.sum(), *scores))
