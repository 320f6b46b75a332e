"""Does the study find a gain where there is one, and only there? Drawn data whose answer is known.

Where there is a break-even, labels that are right just that often should bring the model down to the baseline.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from harness import stage, write_params

from posefuse.data.store import Store
from posefuse.plumbing.files import read_json
from posefuse.plumbing.spreadsheets import write_csv


def write_noisy_labels(store: Store, accuracy: float, file: Path) -> None:
    """For the test photos. A wrong label is that of some other person."""
    rows = store.rows("test")
    photos, firsts = np.unique(store.image[rows], return_index=True)
    labels, random = store.category[rows[firsts]], np.random.default_rng(0)
    noisy = labels.copy()
    for photo in random.permutation(len(photos))[: round(len(photos) * (1 - accuracy / 100))]:
        noisy[photo] = random.choice(labels[labels != labels[photo]])
    names = [store.names["category"][label] for label in noisy]
    write_csv(file, ["image", "activity"], zip(photos.tolist(), names, strict=True))


def judge(folder: Path, changes: dict[str, Any]) -> dict[str, Any]:
    write_params(folder, changes)
    for name in ("evaluate", "report", "compare"):
        stage(folder, name)
    return read_json(folder / "metrics/activity.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", nargs="+", default=["independent", "decisive"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="A folder in which to leave the studies.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for labels in options.labels:
            folder = Path(options.keep or scratch, labels)
            changes = {"demo.drawing.labels": labels, "seeds": options.seeds}
            write_params(folder, changes)
            stage(folder, "convert")
            stage(folder, "train")
            print(f"With {labels} labels:", flush=True)
            if break_even := judge(folder, changes)["models"]["C"]["break_even"]:
                write_noisy_labels(Store(folder / "data/demo.zarr"), break_even, folder / "noisy.csv")
                found = judge(folder, {**changes, "evaluate.classifier": "noisy.csv"})
                print(f"C's break-even is {break_even}%, and the baseline scores {found['baseline']}.")
                print(f"With {found['accuracy']}% of its labels right, C scores {found['models']['C']['predicted']}.")


if __name__ == "__main__":
    main()
