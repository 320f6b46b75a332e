"""Kill a DVC run at random moments, and compare the model that it ends with against an undisturbed one."""

import argparse
import os
import random
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from harness import ENVIRONMENT, write_params

from posefuse.plumbing.files import file_digest
from posefuse.study.scaffold import create_study

COMMANDS = (["dvc", "repro"], ["dvc", "exp", "run"], ["dvc", "exp", "run", "--temp"])
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM)
CHANGES = {"fusion": "C", "demo.drawing.videos": 100, "demo.hourglass.train.averaging": 0.9}
EVERY_SECOND = {**ENVIRONMENT, "POSEFUSE_CHECKPOINT_SECONDS": "1", "POSEFUSE_DEVICE": "cpu"}


def new_study(folder: Path, steps: int) -> Path:
    create_study(folder)
    write_params(folder, {**CHANGES, "demo.hourglass.train.steps": steps})
    return folder


def finished_model(folder: Path) -> list[str]:
    subprocess.run(["dvc", "repro"], cwd=folder, env=EVERY_SECOND, capture_output=True, check=True)
    return [file_digest(path) for path in sorted(folder.glob("models/demo/C/seed0/*"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--steps", type=int, default=2000, help="enough to outlast the kills")
    options, chance = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = new_study(Path(scratch, "killed"), options.steps)
        for kill in range(options.kills):
            command, number, delay = COMMANDS[kill % len(COMMANDS)], chance.choice(SIGNALS), chance.uniform(3, 13)
            with tempfile.TemporaryFile("w+") as log:
                process = subprocess.Popen(
                    command, cwd=folder, env=EVERY_SECOND, stdout=log, stderr=log, process_group=0
                )
                time.sleep(delay)
                was_running = process.poll() is None
                if was_running:
                    os.killpg(process.pid, number)
                process.wait()
                log.seek(0)
                output = log.read()
            if not was_running:
                raise SystemExit(f"The run ended before kill {kill + 1}:\n{output}")
            stages = re.findall(r"Running stage '(?:.*:)?(.+)'", output) or ["DVC's start"]
            saved = max((int(path.name[:10]) for path in folder.glob(".checkpoints/*/0*.pt")), default=0)
            print(
                f"{kill + 1:2} {number.name} to `{' '.join(command)}` in {stages[-1]}; saved step {saved}", flush=True
            )
        resumed, straight = finished_model(folder), finished_model(new_study(Path(scratch, "straight"), options.steps))
    if resumed != straight or not resumed:
        raise SystemExit("The models differ.")
    print("The weights and the model card are bit-identical to an undisturbed run's.")


if __name__ == "__main__":
    main()
