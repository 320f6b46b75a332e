"""SLEAP's .slp files, through sleap-io. Their labelled frames are written out as photos."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from posefuse.data.names import snake_name
from posefuse.data.photos import write_photo
from posefuse.data.skeleton import named_skeleton
from posefuse.plumbing.errors import UserError, first_line
from posefuse.plumbing.files import scratch_beside, value_digest
from posefuse.plumbing.progress import progress
from posefuse.sources.annotations import Annotations, Person, box_or_span
from posefuse.sources.stated import partners_of_pairs


def _load(path: Path) -> Any:
    try:
        import sleap_io
    except ImportError as error:
        raise UserError(f"{path} is SLEAP's, and needs posefuse's `sleap` extra: pip install sleap-io") from error
    try:
        return sleap_io.load_slp(str(path.absolute()), open_videos=False)  # a video's name may be a web address
    except Exception as error:  # h5py and sleap-io report damage through many exception types
        raise UserError(f"{path} is damaged, or is not a SLEAP file ({first_line(error)})") from error


def _stated_files(video: Any) -> list[str]:
    """One video file, or the photos that SLEAP treats as a video."""
    names = video.filename if isinstance(video.filename, list) else [video.filename]
    return [str(name).replace("\\", "/") for name in names]


def _origin(video: Any) -> PurePosixPath:
    """Where its frames first came from, also if the file now holds them itself."""
    while video.source_video is not None:
        video = video.source_video
    first = PurePosixPath(_stated_files(video)[0])
    return first.parent if isinstance(video.filename, list) else first


def _video_names(videos: Sequence[Any]) -> list[str]:
    """Without their folders, which differ between machines, unless that makes two videos one."""
    origins = [_origin(video) for video in videos]
    uses = Counter(origin.name for origin in set(origins))
    return [origin.name if uses[origin.name] == 1 and origin.name else str(origin) for origin in origins]


def _photo_names(labels: Any) -> list[tuple[str, str]]:
    """For each labelled frame, its video's name and a photo's. Both are the same in any file with that frame."""
    names, folders, seen = _video_names(labels.videos), {}, Counter[str]()
    for video, name in zip(labels.videos, names, strict=True):
        folder = name.replace("/", "_").replace(":", "_").lstrip(".") or "video"
        seen[folder] += 1
        folders[id(video)] = name, folder if seen[folder] == 1 else f"{folder}-{seen[folder]}"
    placed = ((*folders[id(frame.video)], frame.frame_idx) for frame in labels.labeled_frames)
    return [(video, f"{folder}/{number:06d}.png") for video, folder, number in placed]


def _find_file(stated: str, labels_file: Path) -> Path | None:
    """Where it is said to be, or else below the labels' folder, under as much of its path as is there."""
    parts = [part for part in PurePosixPath(stated).parts if part != "/"]
    moved = (labels_file.parent.joinpath(*parts[start:]) for start in range(len(parts)))
    return next(filter(Path.is_file, (labels_file.parent / stated, *moved)), None)


def _point_at_local_files(labels: Any, path: Path) -> list[Path]:
    """Returns the files that hold the labelled frames."""
    labelled = {id(frame.video): frame.video for frame in labels.labeled_frames if frame.user_instances}
    found: dict[Path, str] = {}
    for video in labelled.values():
        files = []
        for stated in _stated_files(video):
            file = _find_file(stated, path)
            if file is None:
                raise UserError(f"{path} needs {stated}; put that beside it, or export a labels package (.pkg.slp)")
            if found.setdefault(file, stated) != stated:
                raise UserError(f"{file} could be {found[file]} or {stated}; export a labels package (.pkg.slp)")
            files.append(str(file))
        video.replace_filename(files if isinstance(video.filename, list) else files[0], open=False)
        video.open_backend = True
    return list(found)


def _write_frames(labels: Any, names: list[tuple[str, str]], path: Path, folder: Path) -> None:
    with progress(f"Reading the frames of {path.name}", len(names), "frame") as bar:
        for frame, (video, photo) in zip(labels.labeled_frames, names, strict=True):
            bar.update()
            if not frame.user_instances:
                continue
            try:
                pixels = frame.video[frame.frame_idx]  # (height, width, 1 or 3)
            except Exception as error:  # each of sleap-io's video readers fails in its own way
                cause = first_line(error)
                raise UserError(f"{path}: frame {frame.frame_idx} of {video} cannot be read ({cause})") from error
            write_photo(folder / photo, np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels)


def unpack_frames(paths: Sequence[Path], parent: Path) -> Path:
    """The folder under `parent` with the labelled frames of these files. It exists only when complete."""
    loaded = {path: _load(path) for path in paths}
    names = {path: _photo_names(labels) for path, labels in loaded.items()}  # before the videos' paths change
    files = [*paths, *(file for path, labels in loaded.items() for file in _point_at_local_files(labels, path))]
    states = [[str(file), file.stat().st_size, file.stat().st_mtime_ns] for file in files]
    folder = parent / f"{paths[0].name}-{value_digest(states)[:8]}"
    if not folder.exists():
        with scratch_beside(folder) as scratch:
            scratch.mkdir()
            for path, labels in loaded.items():
                # Two files may each have a video of one name.
                _write_frames(labels, names[path], path, scratch / path.stem if len(paths) > 1 else scratch)
            if not folder.exists():
                scratch.rename(folder)
    return folder


def _joint_names(skeleton: Any) -> list[str]:
    return [snake_name(name) for name in skeleton.node_names]


def _empty_annotations(labels: Any, path: Path) -> Annotations:
    """With the skeleton that has most labels."""
    uses = Counter(id(one.skeleton) for frame in labels.labeled_frames for one in frame.user_instances)
    if not uses:
        raise UserError(f"{path} has no labels; SLEAP's predictions count only once they are accepted in its editor")
    main = max(labels.skeletons, key=lambda skeleton: uses[id(skeleton)])
    names = _joint_names(main)
    annotations = Annotations(path.name, named_skeleton(names, main.edge_inds))
    try:
        annotations.partners = partners_of_pairs((names[one], names[other]) for one, other in main.symmetry_inds)
    except ValueError as error:
        raise UserError(f"{path}: {error}") from error
    return annotations


def read_sleap(path: Path) -> Annotations:
    labels = _load(path)
    annotations = _empty_annotations(labels, path)
    wanted = annotations.skeleton.joints
    for frame, (video, photo) in zip(labels.labeled_frames, _photo_names(labels), strict=True):
        annotations.entries += len(frame.instances)
        annotations.skip("prediction that nobody has accepted", photo, len(frame.unused_predictions))
        for instance in frame.user_instances:
            names = _joint_names(instance.skeleton)
            if sorted(names) != sorted(wanted):
                annotations.skip(f"another skeleton ({instance.skeleton.name})", photo)
                continue
            # A point that is marked as not visible lies wherever the editor put it, so it comes as NaN.
            joints = instance.numpy().astype(float)[[names.index(name) for name in wanted]]
            labelled = np.isfinite(joints[:, 0])
            annotations.add(Person(photo, joints, labelled, box_or_span(None, joints), np.nan, video=video))
    return annotations
