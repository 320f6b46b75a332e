"""On a GPU: the throughput of the whole train stage as a fraction of its step's, with validations as on MPII."""

import argparse
import contextlib
import io
import math
import re
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import (
    FULL_SIZE,
    MPII_PEOPLE,
    full_size_study,
    in_own_process,
    job_in,
    skip_backend_timing,
    stage,
    write_params,
)
from train import ours

from posefuse.data.geometry import Array
from posefuse.data.store import Store
from posefuse.study.launch import run_stage
from posefuse.training.job import Selection


def measure_stage(study_directory: Path) -> float:
    """Return the samples/s that the stage reports. Its validation people are repeated to MPII's number."""
    select_rows = Selection.rows

    def select_repeated_rows(selection: Selection, store: Store, split: str, fold: int) -> Array:
        return np.resize(select_rows(selection, store, split, fold), MPII_PEOPLE[split])

    output = io.StringIO()
    with (
        contextlib.chdir(study_directory),
        patch.object(Selection, "rows", select_repeated_rows),
        contextlib.redirect_stdout(output),
    ):
        run_stage("train", "C", "0")
    print(output.getvalue(), end="", flush=True)
    (speed,) = re.findall(r"Trained C/seed0 at ([\d,.]+) samples/s", output.getvalue())
    return float(speed.replace(",", ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", choices=["mpii", "paper"])
    parser.add_argument("--validations", type=int, default=2, help="the training ends after so many")
    options = parser.parse_args()
    skip_backend_timing()  # so that the step and the stage take the same backend
    with tempfile.TemporaryDirectory() as temporary_directory:
        study_directory = Path(temporary_directory)
        full_size_study(study_directory)
        params = FULL_SIZE | {"profile": options.profile}
        write_params(study_directory, params)
        stage(study_directory, "convert")
        recipe = job_in(study_directory, "C").recipe
        validation_interval = math.ceil(recipe.total_steps(MPII_PEOPLE["train"]) / recipe.validations)
        params[f"{options.profile}.hourglass.train.steps"] = options.validations * validation_interval
        params[f"{options.profile}.hourglass.train.validations"] = options.validations
        write_params(study_directory, params)
        step_speed = in_own_process(ours, study_directory, "C", recipe.batch_size)["samples/s"]
        stage_speed = in_own_process(measure_stage, study_directory)
    fraction = stage_speed / step_speed
    print(
        f"{options.profile}: the stage has {stage_speed:.0f} samples/s, {fraction:.1%} of its step's {step_speed:.0f}"
    )


if __name__ == "__main__":
    main()
