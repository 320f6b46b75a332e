"""Does the report find wrong training labels? Left and right are swapped for some people before the training."""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from harness import stage, write_params

from posefuse.data.store import Store
from posefuse.sources.convert import convert
from posefuse.sources.division import DataSettings
from posefuse.sources.locate import locate
from posefuse.sources.readers import read_annotations
from posefuse.study.parameters import Parameters

SLIPS, SHOWN = 20, 40


def store_with_slips(folder: Path, mpii_dir: Path, seed: int) -> set[int]:
    """Returns the rows whose labels are swapped."""
    source, path = locate(mpii_dir, folder / "unpacked"), folder / "data/small.zarr"
    annotations = read_annotations(source.annotations)
    settings = Parameters(folder / "params.yaml").profile.section("data", DataSettings)
    convert(annotations, source.photos, path, settings, workers=2, partial_photos=True)
    clean = Store(path)
    rows = np.random.default_rng(seed).choice(clean.rows("train"), SLIPS, replace=False).tolist()
    mirrored = list(clean.skeleton.mirrored or ())
    for row in rows:
        in_photo = [person for person in annotations.people if person.image == clean.image[row]]
        person = next(one for one in in_photo if np.allclose(np.nan_to_num(one.joints), clean.joints[row]))
        person.joints, person.visible = person.joints[mirrored], person.visible[mirrored]
    convert(annotations, source.photos, path, settings, workers=2, partial_photos=True)
    assert np.flatnonzero((Store(path).joints != clean.joints).any(axis=(1, 2))).tolist() == sorted(rows)
    return set(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mpii_dir", type=Path)
    parser.add_argument("--network", default="vit")
    parser.add_argument("--seed", type=int, default=0, help="Of who gets a slip.")
    parser.add_argument("--keep", type=Path, help="A folder in which to leave the study.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, mpii_dir = options.keep or Path(scratch), options.mpii_dir.absolute()
        changes = {"profile": "small", "mpii_dir": str(mpii_dir), "network": options.network, "fusion": "baseline"}
        write_params(folder, changes)
        planted = store_with_slips(folder, mpii_dir, options.seed)
        print(f"Swapped rows: {sorted(planted)}", flush=True)
        for name in ("train", "evaluate", "report"):
            stage(folder, name)
        with (folder / "metrics/doubtful-labels.csv").open() as file:
            shown = [int(entry["row"]) for entry in csv.DictReader(file)][:SHOWN]
        print(f"{len(planted & set(shown))} of {SLIPS} slips are among the first {SHOWN} shown.")


if __name__ == "__main__":
    main()
