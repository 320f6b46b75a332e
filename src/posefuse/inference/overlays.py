"""Poses drawn on pictures, and videos of them."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2

from posefuse.data.drawing import draw_name, draw_skeleton
from posefuse.data.geometry import Array, box_side
from posefuse.inference.film import Nameless
from posefuse.inference.frames import USUAL_RATE, Frame, frames_that_fit
from posefuse.inference.pose import People
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import replacing

TICK = Fraction(1, 90_000)
# Without reordered frames, each packet lasts until the next, and the last as long as its own frame.
ENCODER_OPTIONS = {"preset": "ultrafast", "coder": "cabac", "crf": "23", "bf": "0", "rc-lookahead": "0"}
# By their numbers in ITU-T H.273. OpenCV converts with BT.601's matrix, which players would not assume for HD.
BT_601, BT_709, LIMITED_RANGE = 6, 1, 1


def draw_people(pixels: Array, people: People) -> None:
    """In place: the joints that are seen, and each person's number."""
    for pose in people.values():
        draw_skeleton(pixels, pose.skeleton, pose.keypoints[:, :2], pose.seen, float(box_side(pose.box)))
    for person, pose in people.items():
        draw_name(pixels, str(person), pose.box)


class VideoWriter:
    """H.264 in MP4, which browsers play, with each frame at its own time. It works on a thread of its own."""

    def __init__(self, container: Any, thread: ThreadPoolExecutor) -> None:
        self._container, self._stream = container, container.add_stream("libx264", USUAL_RATE)
        codec = self._stream.codec_context
        codec.options = dict(ENCODER_OPTIONS)
        self._stream.time_base = codec.time_base = TICK
        codec.colorspace, codec.color_range = BT_601, LIMITED_RANGE
        codec.color_primaries = codec.color_trc = BT_709
        self._thread, self._waiting = thread, deque[Future[None]]()
        self._duration: float | None = None  # of the last frame

    def write(self, frame: Frame, people: People | None = None) -> None:
        """The frame's pixels are drawn on."""
        self._waiting.append(self._thread.submit(self._write, frame, people or {}))
        while len(self._waiting) > frames_that_fit(frame.pixels.shape[1::-1]):
            self._waiting.popleft().result()

    def finish(self) -> None:
        while self._waiting:
            self._waiting.popleft().result()
        if self._duration is not None:
            self._encode(None, self._duration)

    def _write(self, frame: Frame, people: People) -> None:
        pixels = frame.pixels
        draw_people(pixels, people)
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:  # H.264's colour planes need even sides
            pixels = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if self._duration is None:
            codec = self._stream.codec_context
            codec.height, codec.width = pixels.shape[:2]
        picture = av.VideoFrame.from_ndarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420), format="yuv420p")
        picture.pts, picture.time_base = round(frame.time / TICK), TICK
        self._duration = frame.duration
        self._encode(picture, frame.duration)

    def _encode(self, picture: Any, duration: float) -> None:
        """No picture ends the stream."""
        for packet in self._stream.encode(picture):
            packet.duration = round(duration / TICK)
            self._container.mux(packet)


@contextmanager
def writing_video(path: Path, comment: str) -> Iterator[VideoWriter]:
    try:
        with replacing(path) as scratch, scratch.open("w+b") as file:
            container, thread = av.open(Nameless(file), "w", format="mp4"), ThreadPoolExecutor(1)
            try:
                container.metadata["comment"] = comment
                yield (writer := VideoWriter(container, thread))
                writer.finish()
            except BaseException:
                thread.shutdown(cancel_futures=True)
                with suppress(av.FFmpegError, OSError):
                    container.close()
                raise
            thread.shutdown()
            container.close()
    except av.FFmpegError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
