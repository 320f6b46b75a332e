"""Video files, through PyAV: a frame at a time, each with its time, past any damage."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.logging

from posefuse.data.geometry import Array
from posefuse.data.photos import require_modest_size
from posefuse.inference.display import Display, fitted
from posefuse.inference.frames import USUAL_RATE, Frame
from posefuse.plumbing.errors import UserError

# Playlists are left out: they would have the library open other files and addresses.
CONTAINERS = (
    "mov,avi,matroska,asf,flv,ogg,mpeg,mpegts,mpegvideo,dv,mxf,h264,hevc,m4v,mjpeg,jpeg_pipe,mpjpeg,ivf,yuv4mpegpipe"
)
SLACK_FRAMES = 1.5  # how far short of its stated length a whole file may end
# In these containers a longer pause than so many seconds is a new clock, as FFmpeg takes it.
JOINABLE, LONGEST_PAUSE = ("mpegts", "mpeg"), 10


class Film:
    def __init__(self, path: Path, container: Any) -> None:
        self.path, self._container = path, container
        self._stream = stream = container.streams.best("video")
        self.size = stream.codec_context.width, stream.codec_context.height
        require_modest_size(path, *self.size)
        self._usual_duration = 1 / float(stream.average_rate or stream.guessed_rate or USUAL_RATE)
        self.rough_frames = round((container.duration or 0) / av.time_base / self._usual_duration) or None
        # The container's shape of a pixel overrides the stream's own, which may change on the way.
        stated = stream.sample_aspect_ratio
        self._fixed_aspect = stated if stated != stream.codec_context.sample_aspect_ratio else None
        self._damaged_at: list[float] = []
        self._ends: dict[Any, float] = {}  # of each stream's last packet, on the file's own clock
        self._packets = 0
        self._packets_before_first_frame = 0
        self._is_interlaced = False
        self._failure: UserError | None = None
        self._clock_may_jump = container.format.name in JOINABLE
        self._clock_offset: float | None = None
        self._display = Display()
        self._last: Frame | None = None

    def _note_end(self, packet: Any) -> None:
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None:
            end = float((stamp + (packet.duration or 0)) * packet.time_base)
            self._ends[packet.stream] = max(self._ends.get(packet.stream, 0), end)

    def _count(self, packet: Any, gave_frames: bool) -> None:
        if packet.stream is self._stream and packet.size and not packet.is_discard:
            self._packets += 1
            if not self._last and not gave_frames:
                self._packets_before_first_frame += 1

    def _decoded(self) -> Iterator[Any]:
        """Past any damage, which is noted. Demuxers that skip some say so only in their log."""
        packets = self._container.demux()
        while True:
            frames, packet, is_damaged = [], None, False
            with av.logging.Capture() as complaints:
                try:
                    packet = next(packets, None)
                    if packet is not None and packet.stream is self._stream:
                        frames = packet.decode()
                except av.FFmpegError:
                    is_damaged = True
            if packet is not None:
                self._note_end(packet)
                self._count(packet, gave_frames=bool(frames))
            # A recording may begin between two key frames, which is no damage.
            if self._last and (is_damaged or complaints or any(frame.is_corrupt for frame in frames)):
                self._damaged_at.append(self._last.time)
            if packet is None:
                return
            yield from frames

    def _time_of(self, frame: Any) -> float:
        """Seconds from the first frame. A raw stream has no clock, and joined clips each have their own."""
        next_time = self._last.time + self._last.duration if self._last else 0.0
        if frame.time is None:
            self._clock_offset = None
            return next_time
        if self._last and self._clock_offset is not None:
            time: float = frame.time - self._clock_offset
            has_jumped = self._clock_may_jump and time - next_time > LONGEST_PAUSE
            if time > self._last.time and not has_jumped:
                return time
        self._clock_offset = frame.time - next_time
        return next_time

    def _shown(self, frame: Any) -> Array:
        require_modest_size(self.path, frame.width, frame.height)
        aspect = self._fixed_aspect or self._stream.codec_context.sample_aspect_ratio or Fraction(1)
        try:
            pixels = self._display.show(frame, aspect)
        except av.FFmpegError as error:
            raise UserError(f"{self.path} cannot be read: its colours cannot be converted to RGB") from error
        return fitted(pixels, self._last.pixels.shape[1::-1]) if self._last else pixels

    def frames(self) -> Iterator[Frame]:
        for number, frame in enumerate(self._decoded()):
            try:
                pixels = self._shown(frame)
            except UserError as error:  # it waits, so that earlier frames on their way to the network are done
                self._failure = error
                return
            duration = float(frame.duration * frame.time_base) if frame.duration else self._usual_duration
            self._last = Frame(number, self._time_of(frame), pixels, duration)
            self._is_interlaced |= bool(frame.interlaced_frame)
            yield self._last

    def _say_if_start_is_lost(self, frames: int) -> None:
        """No player shows such frames, so it is no error. An interlaced frame may come in two packets."""
        lost_at_start_or_delayed = self._packets_before_first_frame
        lost_anywhere = self._packets - frames
        lost = min(lost_at_start_or_delayed, lost_anywhere)
        if lost > 0 and not self._is_interlaced:
            print(
                f"About {lost:,} frames at the start of {self.path} cannot be decoded, and are left out: "
                "it begins between two key frames, or in another codec.",
                file=sys.stderr,
            )

    def require_whole(self) -> None:
        if self._failure:
            raise self._failure
        if not self._last:
            raise UserError(f"{self.path} cannot be read: it has no whole frame")
        container, stream = self._container, self._stream
        stated = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg scales the duration of a short file down to what is there
            stated = float(stream.frames * stream.time_base)
        elif "matroska" not in container.format.name:
            stated += (container.start_time or 0) / av.time_base
        slack = SLACK_FRAMES * max(self._usual_duration, self._last.duration)
        if (missing := stated - max(self._ends.values(), default=0)) > slack:
            raise UserError(f"{self.path} is cut short: the frames of its last {missing:.2f} s are missing")
        video_end = max((end for other, end in self._ends.items() if other.type == "video"), default=0)
        if (unread := video_end - self._ends.get(stream, 0)) > slack:
            raise UserError(f"{self.path} goes on for {unread:.2f} s in another video stream, which is not read")
        if self._damaged_at:
            raise UserError(
                f"{self.path} is damaged from {self._damaged_at[0]:.2f} s, where frames are lost or spoilt. "
                "The others are done, and keep their times."
            )
        self._say_if_start_is_lost(frames=(self._last.number or 0) + 1)


@contextmanager
def opened_film(path: Path) -> Iterator[Film]:
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    with ExitStack() as stack:
        try:
            # Given an open file, the library reads nothing into its name.
            file = stack.enter_context(path.open("rb"))
            with av.logging.Capture():
                # sortdts reads an AVI by its index, so that frames after a damaged part keep their times.
                options = {"format_whitelist": CONTAINERS, "fflags": "+sortdts"}
                container = stack.enter_context(av.open(Nameless(file), options=options))
                film = Film(path, container)
        except (av.FFmpegError, IndexError, AttributeError, OSError) as error:
            cause = "it is damaged or not a video" if path.is_file() else "there is no such file"
            raise UserError(f"{path} cannot be read: {cause}") from error
        yield film


class Nameless:
    """A file's methods without its name, which need not be valid Unicode."""

    def __init__(self, file: Any) -> None:
        self.read, self.write, self.seek, self.tell = file.read, file.write, file.seek, file.tell
