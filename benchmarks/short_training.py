"""The first part of `make gpu`: train the full-size variant C for 50 steps through the train stage, on drawn people."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import FULL_SIZE, full_size_study, stage_command, write_params

from posefuse.models.folders import card_content


def run_train_stage(study_directory: Path) -> str:
    """Return the stage's standard output, and print it as it comes, so that a crash or a timeout loses none."""
    lines = []
    command = stage_command("train", "C", "0")
    with subprocess.Popen(command, cwd=study_directory, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        sys.exit(process.returncode)  # the stage has printed the cause
    return "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    recipe = {"mpii.hourglass.train.steps": parser.parse_args().steps, "mpii.hourglass.train.validations": 5}
    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        study_directory = Path(temporary_directory)
        full_size_study(study_directory)
        write_params(study_directory, FULL_SIZE | recipe)
        output = run_train_stage(study_directory)
        history = card_content(study_directory / "models/mpii/C/seed0")["training"]["history"]
    losses = [entry["training_loss"] for entry in history]
    print("backend:", *re.findall(r"^Training: .* on (.*)", output, re.MULTILINE))
    print("speed:", *re.findall(r"^Trained .* at (.*);", output, re.MULTILINE))
    print("training loss:", ", ".join(f"{entry['training_loss']:.3g} at step {entry['step']}" for entry in history))
    print(f"elapsed time: {time.perf_counter() - start_time:.0f} s, with drawing, conversion and compilation")
    if losses[-1] >= losses[0]:
        sys.exit(f"error: the training loss did not fall: it went from {losses[0]:.3g} to {losses[-1]:.3g}")


if __name__ == "__main__":
    main()
