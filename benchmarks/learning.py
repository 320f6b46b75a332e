"""Does the fast path learn as well as eager fp32? The same seeds and batches, on the demo or on given photos."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from harness import stage, write_params

PATHS = {"fast": {}, "plain": {"POSEFUSE_PRECISION": "fp32", "POSEFUSE_COMPILE": "off", "POSEFUSE_GRAPHS": "off"}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mpii-dir", type=Path)
    parser.add_argument("--profile", default="demo")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    changes = {"profile": options.profile, "mpii_dir": options.mpii_dir and str(options.mpii_dir.absolute())}
    if options.steps:
        changes |= {
            f"{options.profile}.hourglass.train.{key}": value
            for key, value in (("steps", options.steps), ("validations", 5))
        }

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_params(folder, changes)
        stage(folder, "convert")
        for seed in options.seeds:
            write_params(folder, {**changes, "seeds": [seed]})
            for name, variables in PATHS.items():
                stage(folder, "train", "C", str(seed), **variables)
                stage(folder, "evaluate", "C", **variables)
                result = json.loads((folder / "results" / options.profile / "C.json").read_text())
                card = json.loads((folder / "models" / options.profile / f"C/seed{seed}/model.json").read_text())
                for kept in (".shelf", "models"):  # or the other path would reuse this one's result
                    shutil.rmtree(folder / kept)
                losses = " ".join(f"{entry['validation_loss']:.5f}" for entry in card["training"]["history"])
                print(f"seed {seed}, {name}: validation {result['pckh']['validation']}; its loss {losses}", flush=True)


if __name__ == "__main__":
    main()
