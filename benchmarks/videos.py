"""`posefuse predict` and its Python API on clips, a folder and one photo, optionally against another checkout."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from harness import ENVIRONMENT, REPO

from posefuse.data.geometry import Array
from posefuse.data.photos import read_photo, write_photo
from posefuse.inference.frames import Frame
from posefuse.inference.overlays import writing_video

WIDTH, HEIGHT, RATE, SWAY = 1280, 720, 30, 30
SHORT, PHOTOS = 60, 100
COMMAND = "from posefuse.cli import main; main()"
THROUGH_PYTHON = """
import sys
from posefuse.inference.predictor import Predictor
for frame in Predictor(sys.argv[1]).predict_video(sys.argv[2], [(400, 60, 900, 660)]): pass
"""


def scene_of(photo: Path, columns: int, rows: int) -> Array:
    """The photo so many times, with room to sway."""
    tile = cv2.resize(read_photo(photo), ((WIDTH + 2 * SWAY) // columns + 1, HEIGHT // rows))
    return np.tile(tile, (rows, columns, 1))


def write_clip(scene: Array, path: Path, frames: int) -> Path:
    """The camera sways from side to side, and has some noise."""
    noise = np.random.default_rng(0).integers(0, 6, (HEIGHT + RATE, WIDTH, 3), np.uint8)
    with writing_video(path, "") as writer:
        for number in range(frames):
            left = round(SWAY + SWAY * np.sin(number / RATE))
            pixels = cv2.add(scene[:, left : left + WIDTH], noise[number % RATE :][:HEIGHT])
            writer.write(Frame(number, number / RATE, pixels, 1 / RATE))
    return path


def timed(checkout: Path, *program_and_arguments: object) -> tuple[float, float]:
    """Seconds, and the peak memory in GB."""
    started = time.perf_counter()
    environment = {**ENVIRONMENT, "PYTHONPATH": str(checkout.absolute() / "src")}
    command = [sys.executable, "-c", *map(str, program_and_arguments)]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"this failed: {command}")
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def write_cases(photo: Path, folder: Path, frames: int) -> dict[str, list[object]]:
    """By their titles, the arguments of `predict`."""
    one, six = scene_of(photo, 1, 1), scene_of(photo, 3, 2)
    for number in range(PHOTOS):
        write_photo(folder / "photos" / f"{number}.jpg", one)
    box = ["--box", "400,60,900,660"]
    six_boxes = [
        f"--box={left + 130},{top + 30},{left + 300},{top + 330}" for left in (0, 440, 880) for top in (0, 360)
    ]
    short, long = write_clip(one, folder / "short.mp4", SHORT), write_clip(one, folder / "long.mp4", frames)
    crowd = write_clip(six, folder / "crowd.mp4", frames // 6)
    return {
        "one photo, detector": [folder / "photos/0.jpg"],
        f"{PHOTOS} photos, --box": [folder / "photos", *box],
        f"{SHORT} frames, --box": [short, *box],
        f"{SHORT} frames, detector": [short],
        f"{frames} frames, --box": [long, *box],
        f"{frames} frames, detector": [long],
        f"{frames // 6} frames of six, --box": [crowd, *six_boxes],
        f"{frames // 6} frames of six, detector": [crowd],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path, help="Of one person.")
    parser.add_argument("--frames", type=int, default=1200, help="Of the long clip.")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--only", default="", help="The cases whose titles have these words.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases = write_cases(options.photo, Path(scratch), options.frames)
        predict = [COMMAND, "predict", options.model, "--out", Path(scratch, "poses")]
        timed(REPO, *predict, Path(scratch, "short.mp4"))  # for the download and the quick copy
        for title, arguments in cases.items():
            if options.only not in title:
                continue
            seconds, memory = timed(REPO, *predict, *arguments)
            line = f"{title}: {seconds:.1f} s, {memory:.2f} GB"
            if options.against:
                other_seconds, _ = timed(options.against, *predict, *arguments)
                line += f"; the other takes {other_seconds:.1f} s, {other_seconds / seconds:.2f} times as long"
            print(line, flush=True)
        seconds, _ = timed(REPO, THROUGH_PYTHON, options.model, Path(scratch, "long.mp4"))
        print(f"{options.frames} frames with a box through Python, with no overlay: {seconds:.1f} s")


if __name__ == "__main__":
    main()
