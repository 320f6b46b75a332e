"""Does random occlusion help a recipe? The baseline with and without it, on the same seeds, by validation alone."""

import argparse
import json
import tempfile
from pathlib import Path

from harness import stage, write_params


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mpii-dir", type=Path)
    parser.add_argument("--profile", default="demo")
    parser.add_argument("--network", default="hourglass")
    parser.add_argument("--shares", type=float, nargs="+", default=[0, 0.5])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    profile, photos = options.profile, options.mpii_dir and str(options.mpii_dir.absolute())
    changes = {"profile": profile, "mpii_dir": photos, "network": options.network, "fusion": "baseline"}

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_params(folder, changes)
        stage(folder, "convert")
        for seed in options.seeds:
            for share in options.shares:
                write_params(folder, {**changes, "seeds": [seed], f"{profile}.augment.extra.occlusion": share})
                stage(folder, "train")
                stage(folder, "evaluate")
                result = json.loads((folder / "results" / profile / "baseline.json").read_text())
                print(f"seed {seed}, occlusion {share:g}: validation {result['pckh']['validation']}", flush=True)


if __name__ == "__main__":
    main()
