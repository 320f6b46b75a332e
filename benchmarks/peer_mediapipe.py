"""MediaPipe's half of `real_people.py`. It runs in an environment of its own, since MediaPipe needs NumPy 1."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import cv2
import mediapipe

FULL_MODEL = 1


def main(folder: Path) -> None:
    """Writes each crop's landmarks, or None, and the seconds that a frame of video takes."""
    found: dict[str, Any] = {"landmarks": []}
    with mediapipe.solutions.pose.Pose(static_image_mode=True, model_complexity=FULL_MODEL) as model:
        for file in sorted(folder.glob("*.png")):
            crop = cv2.cvtColor(cv2.imread(str(file)), cv2.COLOR_BGR2RGB)  # type: ignore[arg-type]
            pose = model.process(crop).pose_landmarks
            found["landmarks"].append(pose and [(point.x, point.y) for point in pose.landmark])
    with mediapipe.solutions.pose.Pose(model_complexity=FULL_MODEL) as model:
        clip, frames = cv2.VideoCapture(str(folder / "clip.mp4")), 0
        started = time.perf_counter()
        while (frame := clip.read()[1]) is not None:
            model.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
            frames += 1
        found["seconds"] = (time.perf_counter() - started) / frames
    (folder / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
