"""Predictions for photos, folders and videos. One bad file does not stop the others, and none goes unmentioned."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from posefuse.data.geometry import Array
from posefuse.data.names import FILM_SUFFIXES
from posefuse.data.photos import PHOTO_SUFFIXES, files_under, read_photo, write_photo
from posefuse.inference.classes import is_of_people
from posefuse.inference.detections import Detections
from posefuse.inference.detector import SURE
from posefuse.inference.finding import Finding, Found, in_batches
from posefuse.inference.frames import Frame
from posefuse.inference.outputs import OVERLAY_SIGNATURE, OWN_FILES, Recorder, is_overlay, overlay_paths, recording
from posefuse.inference.overlays import draw_people, writing_video
from posefuse.inference.pose import People
from posefuse.inference.predictor import Predictor
from posefuse.inference.video import is_video
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.progress import progress
from posefuse.plumbing.threads import map_ahead

MOST_NAMED = 10
READERS = 2


class _NothingDone(Exception):
    pass


def _some_names(files: list[Path]) -> str:
    more = f" and {len(files) - MOST_NAMED:,} more" if len(files) > MOST_NAMED else ""
    return ", ".join(map(str, files[:MOST_NAMED])) + more


def _read(file: Path) -> Array | UserError:
    try:
        return read_photo(file)
    except UserError as error:
        return error


@dataclass
class FilePrediction:
    """Its settings are those of `Predictor.predict_video`."""

    predictor: Predictor
    boxes: Sequence[ArrayLike] = ()
    activity: str | None = None
    detections: Detections | None = None
    people: int | None = None
    min_score: float = SURE
    smooth: bool = False
    exact: bool = False
    # What became of the inputs.
    files: list[Path] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _has_people: dict[Path, bool] = field(default_factory=dict)

    def run(self, inputs: list[Path], folder: Path) -> None:
        self._list_files(inputs)
        if self.detections and not any(map(self.detections.mentions, self.files)):
            raise UserError(f"{self.detections.path} names none of the inputs, by file_name or by image_id")
        readable = [file for file in self.files if file not in self.failures]
        if not readable:
            return
        # A detector that cannot be loaded is no fault of any one file, so this comes first.
        finding = self.predictor.finding(self.boxes, self.activity, self.detections, self.people, self.min_score)
        videos = set(filter(is_video, readable))
        overlays = overlay_paths(readable, videos, folder)
        with suppress(_NothingDone), recording(folder, overlays, self.predictor.skeleton) as record:
            self._run_photos([file for file in readable if file not in videos], finding, overlays, record)
            for file in sorted(videos):
                self._run_video(file, overlays[file], record)
            if not self._has_people:
                raise _NothingDone  # earlier results stay
        self._note_what_is_missing(finding)

    def _note_what_is_missing(self, finding: Finding) -> None:
        if empty := [file for file, has_people in self._has_people.items() if not has_people]:
            self.notes.append(f"Nobody in {len(empty):,} of the files: {_some_names(empty)}.")
            if finding.detect and not is_of_people(self.predictor.skeleton):
                self.notes.append("The detector looks for people, unless --class names another of its classes.")
        if self.detections:
            self.notes += self.detections.notes()

    def _files_in(self, folder: Path) -> list[Path]:
        every = [file for file in files_under(folder) if file.name not in OWN_FILES and not is_overlay(file)]
        found = [file for file in every if file.suffix.lower() in PHOTO_SUFFIXES + FILM_SUFFIXES]
        if skipped := sorted(set(every) - set(found)):
            self.notes.append(f"Skipped {len(skipped):,} that are no photo or video: {_some_names(skipped)}.")
        return found

    def _list_files(self, inputs: list[Path]) -> None:
        files: dict[Path, Path] = {}
        for path in inputs:
            found = self._files_in(path) if path.is_dir() else [path]
            if not found:
                found, self.failures[path] = [path], f"{path} holds no photos or videos"
            elif not path.exists():
                self.failures[path] = f"{path} cannot be read: there is no such file"
            for file in found:
                files.setdefault(file.resolve(), file)
        self.files = list(files.values())

    def _record(self, record: Recorder, file: Path, frame: Frame, people: People) -> None:
        record(file, frame, people)
        self._has_people[file] = self._has_people.get(file, False) or bool(people)

    def _boxed_photos(self, photos: list[Path], finding: Finding) -> Iterator[tuple[Path, Frame, Found]]:
        for file, pixels in zip(photos, map_ahead(_read, photos, READERS, READERS), strict=True):
            try:
                if isinstance(pixels, UserError):
                    raise pixels
                frame = Frame(None, 0, pixels)
                found = finding.in_photo(file, frame)
            except UserError as error:
                self.failures[file] = str(error)
            else:
                yield file, frame, found

    def _run_photos(self, photos: list[Path], finding: Finding, overlays: dict[Path, Path], record: Recorder) -> None:
        predictor = self.predictor
        posed = in_batches(self._boxed_photos(photos, finding), predictor.estimate, predictor.estimator.batch_size)
        with progress("Photos", len(photos), "photo") as bar:
            for file, frame, people in posed:
                self._record(record, file, frame, people)
                draw_people(frame.pixels, people)
                try:
                    write_photo(overlays[file], frame.pixels, OVERLAY_SIGNATURE.encode())
                except UserError as error:
                    self.failures[file] = str(error)
                bar.update()

    def _recorded_frames(self, file: Path, record: Recorder) -> Generator[tuple[Frame, People], None, None]:
        """A fault of the video ends it, and is noted."""
        posed = self.predictor.predict_video(
            file,
            self.boxes,
            self.activity,
            detections=self.detections,
            people=self.people,
            min_score=self.min_score,
            smooth=self.smooth,
            exact=self.exact,
        )
        try:
            with closing(posed):
                for one in posed:
                    frame = Frame(one.number, one.time, one.pixels, one.duration)
                    self._record(record, file, frame, one.people)
                    yield frame, one.people
        except UserError as error:
            self.failures[file] = str(error)

    def _run_video(self, file: Path, overlay: Path, record: Recorder) -> None:
        with closing(self._recorded_frames(file, record)) as frames:
            try:
                with suppress(_NothingDone), writing_video(overlay, OVERLAY_SIGNATURE) as writer:
                    for frame, people in frames:
                        writer.write(frame, people)
                    if file not in self._has_people:
                        raise _NothingDone  # with no frame at all, an earlier overlay stays
            except UserError as error:
                for _ in frames:  # an overlay that cannot be written does not cost the poses
                    pass
                self.failures[file] = str(error)
