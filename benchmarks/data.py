"""Conversion, feeding and evaluation at scale, on MPII's photos repeated under new names."""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from harness import REPO, in_own_process, job_in, save_untrained_model, seconds, write_params

from posefuse.data.geometry import grid_to_box
from posefuse.data.store import Store
from posefuse.plumbing.threads import map_ahead, usable_cores
from posefuse.sources.annotations import Person
from posefuse.sources.convert import convert
from posefuse.sources.division import DataSettings, divide
from posefuse.sources.locate import locate
from posefuse.sources.matlab import struct_array, structs, write_mat
from posefuse.sources.mpii import image_name, read_mpii, read_release
from posefuse.sources.source import Source
from posefuse.study.parameters import Parameters

FED_BATCHES, BATCH = 60, 16
SHRINK, BORDER, THUMBNAIL_SIDE = 16, 4, 128  # MPII's largest photos then fit a thumbnail


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def repeat_photos(source: Source, folder: Path, people: int) -> None:
    release, usable = read_release(source.annotations[0]), read_mpii(source.annotations[0]).people
    names = {person.image for person in usable}
    pairs = zip(structs(release["annolist"]), structs(release["act"]), strict=True)
    chosen = islice(cycle(pair for pair in pairs if image_name(pair[0]) in names), people * len(names) // len(usable))
    (folder / "images").mkdir(parents=True)
    entries, activities = [], []
    for index, (entry, activity) in enumerate(chosen):
        # Bytes after the end of a JPEG make each file distinct, as a real data set's are.
        padding = index.to_bytes(4) + bytes(index % 4096)
        (folder / f"images/{index}.jpg").write_bytes((source.photos / image_name(entry)).read_bytes() + padding)
        entries.append({**entry, "image": {"name": f"{index}.jpg"}, "vididx": index // 6 + 1})
        activities.append(activity)
    fields = {"annolist": struct_array(entries), "act": struct_array(activities), "img_train": np.ones(len(entries))}
    write_mat(folder / "annotations.mat", {"RELEASE": fields})


def settings_in(folder: Path) -> DataSettings:
    return Parameters(write_params(folder, {"profile": "mpii"})).profile.section("data", DataSettings)


def conversion(folder: Path) -> str:
    """Both on all cores. Ours includes reading the annotations."""
    cores, settings, photos = usable_cores(), settings_in(folder), sorted((folder / "images").iterdir())
    decoding = seconds(lambda: sum(1 for _ in map_ahead(cv2.imread, map(str, photos), cores, 4 * cores)))
    converting = seconds(
        lambda: convert(
            read_mpii(folder / "annotations.mat"), folder / "images", folder / "s.zarr", settings, workers=cores
        )
    )
    size = sum(path.stat().st_size for path in (folder / "s.zarr").rglob("*")) / 1e9
    return (
        f"converted in {converting:.1f} s, {converting / decoding:.2f} times decoding alone ({decoding:.1f} s); "
        f"{peak_gb():.2f} GB of memory, {size:.1f} GB on disk"
    )


def feeding(folder: Path) -> str:
    """On one core, with the store evicted from the page cache, against a loader that decodes and warps the JPEG."""
    import torch

    from posefuse.training.distortion import AugmentSettings
    from posefuse.training.feed import Feed, Request

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)
    store, random = Store(folder / "s.zarr"), np.random.default_rng(0)
    for shard in store.path.glob("images/c/*/0/0/0"):
        with shard.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    augmentation = Parameters(folder / "params.yaml").profile.section("augment", AugmentSettings)
    batches = random.permutation(len(store))[: FED_BATCHES * BATCH].reshape(-1, BATCH)
    feed = Feed(store, store.labelled, 256, True, torch.device("cpu"), workers=2)

    def feed_all() -> None:
        for _ in feed.batches(Request(rows, rows, augmentation.draw(random, BATCH, 256)) for rows in batches):
            pass

    def decode_all() -> None:
        for row in batches.ravel():
            photo = np.asarray(cv2.imread(str(folder / "images" / store.image[row])))
            cv2.warpAffine(photo, grid_to_box(store.box[row], 256), (256, 256), flags=cv2.WARP_INVERSE_MAP | 1)

    cold, warm, plain = (batches.size / seconds(work) for work in (feed_all, feed_all, decode_all))
    return f"fed {cold:.0f}/s from disk and {warm:.0f}/s cached, against {plain:.0f}/s from JPEGs; {peak_gb():.2f} GB"


def evaluation(folder: Path) -> str:
    """Everyone in the store, with a small network so that the data path is what is timed."""
    from posefuse.inference.estimator import Estimator
    from posefuse.inference.evaluate import predict_rows
    from posefuse.plumbing.hardware import Hardware

    store = Store(folder / "s.zarr")
    job = job_in(write_params(folder / "small", {}).parent, "C")
    estimator = Estimator(save_untrained_model(folder, job, store), Hardware(), flip_test=True)
    taken = seconds(lambda: predict_rows(estimator, store, np.arange(len(store)), [store.category]))
    return f"evaluated in {taken:.1f} s; {peak_gb():.2f} GB"


def repeat_annotations(file: Path, folder: Path, times: int) -> None:
    release = read_release(file)
    repeated = {name: np.tile(release[name], times) for name in ("annolist", "act", "img_train")}
    write_mat(folder / "annotations.mat", {"RELEASE": repeated})


def parsing(folder: Path, times: int) -> str:
    people: list[Person] = []
    reading = seconds(lambda: people.extend(read_mpii(folder / "annotations.mat").people))
    copies = np.arange(len(people)) * times // len(people)
    people = [
        replace(one, image=f"{copy}/{one.image}", video=f"{copy}/{one.video}")
        for one, copy in zip(people, copies, strict=True)
    ]
    splitting = seconds(lambda: divide(people, {}, settings_in(folder), {}, is_mpii=True))
    return f"{len(people):,} people: parsed in {reading:.1f} s, split in {splitting:.1f} s; {peak_gb():.2f} GB"


def write_as_coco(people: list[Person], folder: Path) -> None:
    """As a user's own data, which takes another way through the conversion than MPII's."""
    images = {person.image: {"id": person.image, "file_name": person.image, "video": person.video} for person in people}
    records = []
    for person in people:
        keypoints = np.c_[np.nan_to_num(person.joints), 2 * person.labelled].round(2).ravel().tolist()
        box = [*person.box[:2], *(person.box[2:] - person.box[:2])]
        records.append({"image_id": person.image, "keypoints": keypoints, "bbox": box, "activity": person.activity})
    (folder / "coco.json").write_text(json.dumps({"images": list(images.values()), "annotations": records}))


def repeat_as_coco(folder: Path) -> None:
    write_as_coco(read_mpii(folder / "annotations.mat").people, folder)


def repeat_on_thumbnails(file: Path, folder: Path, times: int) -> None:
    """The people so many times, on tiny photos, so that what is timed is all that grows with a data set but pixels."""
    shrunk = [
        replace(one, joints=one.joints / SHRINK + BORDER, box=one.box / SHRINK + BORDER)
        for one in read_mpii(file).people
    ]
    people = [
        replace(one, image=f"{copy}-{one.image}", video=f"{copy}-{one.video}")
        for copy in range(times)
        for one in shrunk
    ]
    photo = cv2.imencode(".jpg", np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8))[1].tobytes()
    (folder / "images").mkdir()
    for index, name in enumerate(dict.fromkeys(person.image for person in people)):
        (folder / "images" / name).write_bytes(photo + index.to_bytes(4) + bytes(index % 4096))
    write_as_coco(people, folder)


def conversion_cpu_seconds(checkout: Path, annotations: Path) -> float:
    """Of `posefuse convert` in a checkout, with small crops, so that their cost hides no other."""
    script = (
        "import sys; from pathlib import Path; from posefuse.study import parameters; from posefuse.cli import main\n"
        "parameters.TEMPLATE = Path(sys.argv.pop()); main()"
    )
    template = write_params(annotations.parent / "template", {"mpii.data.framing.resolution": 16}).parent
    store = annotations.with_name("compared.zarr")
    command = [sys.executable, "-c", script, "convert", str(annotations), str(store), str(template)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env={**os.environ, "PYTHONPATH": str(checkout / "src")}, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    shutil.rmtree(store)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare_conversions(annotations: Path, other: Path, title: str) -> None:
    theirs = conversion_cpu_seconds(other, annotations)
    ours = conversion_cpu_seconds(REPO, annotations)
    print(f"{title}, from {annotations.name}: {ours:.1f} s of CPU time, against {theirs:.1f} s", flush=True)


def compare_with(other: Path, source: Source, annotations: Path, people: list[int], times: list[int]) -> None:
    for count in people:
        with tempfile.TemporaryDirectory() as scratch:
            in_own_process(repeat_photos, source, Path(scratch), count)
            in_own_process(repeat_as_coco, Path(scratch))
            for name in ("annotations.mat", "coco.json"):
                compare_conversions(Path(scratch, name), other, f"{count:,} people")
    for count in times:
        with tempfile.TemporaryDirectory() as scratch:
            in_own_process(repeat_on_thumbnails, annotations, Path(scratch), count)
            compare_conversions(Path(scratch, "coco.json"), other, f"{count} times the annotations, on thumbnails")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mpii_dir", type=Path, help="MPII, or a part of it, with photos at their original size")
    parser.add_argument("--people", type=int, nargs="*", default=[2888, 28883])
    parser.add_argument("--annotations", type=Path, help="the file to parse and split; by default mpii_dir's")
    parser.add_argument("--times", type=int, nargs="*", default=[1, 10])
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="only convert, here and in that checkout")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as unpacked:
        source = locate(options.mpii_dir, Path(unpacked))
        annotations = options.annotations or source.annotations[0]
        if options.against:
            compare_with(options.against.absolute(), source, annotations, options.people, options.times)
            return
        for people in options.people:
            with tempfile.TemporaryDirectory() as scratch:
                in_own_process(repeat_photos, source, Path(scratch), people)
                for work in (conversion, feeding, evaluation):
                    print(f"{people:,} people: {in_own_process(work, Path(scratch))}", flush=True)
        for times in options.times:
            in_own_process(repeat_annotations, annotations, Path(unpacked), times)
            print(in_own_process(parsing, Path(unpacked), times), flush=True)


if __name__ == "__main__":
    main()
