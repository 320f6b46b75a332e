"""The train stage with one worker and with two, and what a study costs besides training and evaluating."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from harness import ENVIRONMENT, seconds, stage, write_params

from posefuse.plumbing.files import file_digest
from posefuse.study.scaffold import create_study

ONE_THREAD = {"OMP_NUM_THREADS": "1", "POSEFUSE_DEVICE": "cpu"}
BRIEF = {"demo.drawing.videos": 100, "demo.hourglass.train.steps": 1}


def two_workers_against_one(folder: Path) -> None:
    write_params(folder, {"fusion": "C", "seeds": [0, 1, 2, 3]})
    stage(folder, "convert")
    times, weights = [], []
    for workers in "12":
        times.append(seconds(partial(stage, folder, "train", POSEFUSE_JOBS=workers, **ONE_THREAD)))
        weights.append([file_digest(path) for path in sorted(folder.glob("models/**/*.safetensors"))])
        for kept in (".shelf", "models"):
            shutil.rmtree(folder / kept)
    same = "the same" if weights[0] == weights[1] else "DIFFERENT"
    print(f"Four trainings: {times[0]:.1f} s, then {times[1]:.1f} s; {times[0] / times[1]:.2f} times; {same} weights")


def all_but_the_work(folder: Path, seeds: int) -> float:
    """A `dvc repro` that finds every model and prediction on the shelf, and must link, record and report them all."""
    write_params(folder, {**BRIEF, "seeds": list(range(seeds))})
    repro = partial(subprocess.run, ["dvc", "repro"], cwd=folder, env=ENVIRONMENT, capture_output=True, check=True)
    repro()
    for output in ("models", "results"):
        shutil.rmtree(folder / output)
    (folder / "metrics/pckh.json").unlink()
    return seconds(repro)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        two_workers_against_one(Path(scratch, "workers"))
        create_study(study := Path(scratch, "many"))
        few, many = all_but_the_work(study, 3), all_but_the_work(study, 30)
    print(f"Besides the work: {few:.1f} s for 21 models, {many:.1f} s for 210; {many / few:.2f} times")
