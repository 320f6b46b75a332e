"""Ultralytics pose folders, DeepLabCut projects and SLEAP files."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from own_data import (
    BODY,
    HEIGHT,
    WIDTH,
    clip_splits,
    converted,
    keypoints,
    numbered,
    pose,
    read,
    scene,
    write_rows,
    write_scenes,
)
from PIL import Image

from posefuse.data.photos import displayed_size, read_photo
from posefuse.data.skeleton import COCO_JOINTS
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_text
from posefuse.sources.locate import locate

FLIP = "kpt_shape: [4, 3]\nflip_idx: [2, 3, 0, 1]\n"


def yolo_line(points, third=2):
    fractions = points / (WIDTH, HEIGHT)
    numbers = fractions.ravel() if third is None else keypoints(fractions, third)
    return "0 0.5 0.5 0.75 0.75 " + " ".join(f"{number:.6f}" for number in numbers) + "\n"


def write_yolo(config, folder="{kind}/{split}", third=2, count=4):
    write_text(Path("in/data.yaml"), config)
    for split, first in (("train", 0), ("val", 4)):
        names = numbered(8)[first : first + 4]
        write_scenes(Path("in", folder.format(kind="images", split=split)), names, first)
        for number, name in enumerate(names, first):
            file = Path("in", folder.format(kind="labels", split=split), name).with_suffix(".txt")
            write_text(file, yolo_line(pose(number, count), third))


@pytest.mark.parametrize(
    ("config", "folder", "third"),
    [
        (FLIP + "path: ../datasets/dogs\ntrain: images/train\nval: images/val\ntest:", "{kind}/{split}", 2),
        (FLIP + "train: ../train/images\nval: ../val/images\ntest: ../test/images", "{split}/{kind}", 1),
        (FLIP + "train: [/content/d/images/train]\nval: C:\\d\\images\\val", "{kind}/{split}", 2),
        (FLIP.replace("4, 3", "4, 2") + "train: train.txt\nval: images/val", "{kind}/{split}", None),
    ],
)
def test_an_ultralytics_folder_with_its_boxes_pairs_and_splits(config, folder, third):
    write_yolo(config, folder, third)
    write_text(Path("in/train.txt"), "".join(f"data/images/train/{name}\r\n" for name in numbered(4)))
    store = converted()
    assert np.allclose(store.joints, [pose(number) for number in range(8)], atol=0.01)
    assert np.allclose(store.box, [20, 15, 140, 105])
    assert (store.skeleton.mirrored, store.rows("test").tolist()) == ([2, 3, 0, 1], [4, 5, 6, 7])
    assert store.visible.all()


def test_ultralytics_joints_take_their_stated_names_or_cocos():
    splits = "train: images/train\nval: images/train\n"
    write_yolo(f"{splits}kpt_shape: [4, 3]\nflip_idx: [0, 1, 2, 3]\nkpt_names:\n  0: {BODY}")
    assert (read().skeleton.mirrored, {person.split for person in read().people}) == ([1, 0, 3, 2], {""})
    flip = [0, *(joint + (1 if joint % 2 else -1) for joint in range(1, 17))]
    write_yolo(f"{splits}kpt_shape: [17, 3]\nflip_idx: {flip}", count=17)
    assert read().skeleton.joints == COCO_JOINTS


def test_ultralytics_label_files_count_as_data_and_their_faults_are_named():
    write_yolo(FLIP + "train: images/train\nval: images/val")
    before, file = locate(Path("in"), Path()).digest(), Path("in/labels/val/p04.txt")
    write_text(file, yolo_line(pose(0), 0.01))
    assert locate(Path("in"), Path()).digest() != before
    assert read().skipped["guessed joint with a score below 0.5"] == 4
    Path("in/images/val/p05.png").unlink()
    with pytest.raises(UserError, match=r"missing or unreadable .* val/p05"):
        converted()
    write_text(file, "\n" + yolo_line(pose(0, 3)))
    with pytest.raises(UserError, match=r"p04.txt, line 2: it has 14 numbers"):
        read()
    shutil.rmtree("in/images/val")
    with pytest.raises(UserError, match="images/val for the validation split"):
        read()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_a_turned_photos_size_is_that_of_its_pixels(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(scene(0)).save(name, exif=exif)
    assert displayed_size(Path(name)) == read_photo(Path(name)).shape[1::-1]


def write_deeplabcut(index, delimiter=","):
    write_text(Path("in/config.yaml"), "scorer: Val\nskeleton:\n- [left_hand, right_foot]\n")
    for number, clip in enumerate(("maze", "test", "wheel")):
        names = write_scenes(f"in/labeled-data/{clip}", numbered(2, "img{}.png"), 2 * number)
        blank = [""] * (len(index(clip, "")) - 1)
        rows = [["scorer", *blank, *["Val"] * 8], ["bodyparts", *blank, *np.repeat(BODY, 2)]]
        rows.append(["coords", *blank, *"xy" * 4])
        rows += [[*index(clip, name), *pose(2 * number + row).ravel()] for row, name in enumerate(names)]
        write_rows(f"in/labeled-data/{clip}/CollectedData_Val.csv", rows, delimiter)


@pytest.mark.parametrize(
    ("index", "delimiter", "given"),
    [
        (lambda clip, name: ["labeled-data", clip, name], ",", "in"),
        (lambda clip, name: [f"labeled-data/{clip}/{name}"], ";", "in/config.yaml"),
        (lambda clip, name: [f"labeled-data\\renamed\\{name}"], ",", "in/labeled-data"),
    ],
)
def test_a_deeplabcut_project_has_a_video_for_each_folder(index, delimiter, given):
    write_deeplabcut(index, delimiter)
    for stray in ("labeled-data/maze/machinelabels.csv", "labeled-data/maze/CollectedData_B.csv", "videos/aDLC.csv"):
        write_text(Path("in", stray), "scorer,x,x\n")
    write_scenes("in/videos/plot-poses", ["trajectory.png"])
    store = converted(given)
    assert np.array_equal(store.joints, [pose(number) for number in range(6)])
    assert (sorted(clip_splits(store)), store.skeleton.limbs) == (["maze", "test", "wheel"], ((0, 3),))
    assert (store.fold >= 0).all()  # neither the folder test nor the scorer Val states a split


def test_deeplabcuts_animals_are_people_and_its_landmarks_are_counted():
    rows = [
        ["scorer", *"s" * 10],
        ["individuals", *["m1"] * 4, *["m2"] * 4, "single", "single"],
        ["bodyparts", *np.repeat(["snout", "tail", "snout", "tail", "corner"], 2)],
        ["coords", *"xy" * 5],
        ["labeled-data/v/a.png", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
        ["labeled-data/v/b.png", *[""] * 4, 5, 6, 7, 8, "", ""],
    ]
    write_rows("CollectedData_s.csv", rows)
    found = read("CollectedData_s.csv")
    assert [(person.image, person.joints[0, 0]) for person in found.people] == [
        ("v/a.png", 1),
        ("v/a.png", 5),
        ("v/b.png", 5),
    ]
    assert found.skipped == {"unique body part, which is no animal's": 1}
    write_rows("CollectedData_s.csv", [*rows[:4], [0, *rows[4][1:]]])
    with pytest.raises(UserError, match="predictions"):
        read("CollectedData_s.csv")


def test_deeplabcuts_labels_are_not_left_behind_in_an_h5_file():
    write_deeplabcut(lambda clip, name: [name])
    Path("in/labeled-data/maze/CollectedData_Val.csv").rename("in/labeled-data/maze/CollectedData_Val.h5")
    with pytest.raises(UserError, match=r"maze has its labels only as \.h5"):
        read()


def sleap_labels():
    """Three videos of two frames. The last frame also has a prediction, and a point that is marked not visible."""
    sleap_io = pytest.importorskip("sleap_io")
    skeleton = sleap_io.Skeleton(list("abcd"), edges=[("a", "d")], symmetries=[("a", "c")])
    frames = []
    for number, clip in enumerate(("maze", "cage", "wheel")):
        names = write_scenes(f"elsewhere/{clip}", numbered(2), 2 * number)
        video = sleap_io.Video.from_filename([str(Path("elsewhere", clip, name).absolute()) for name in names])
        for frame in range(2):
            animal = sleap_io.Instance.from_numpy(pose(2 * number + frame), skeleton=skeleton)
            frames.append(sleap_io.LabeledFrame(video, frame, instances=[animal]))
    animal.points["visible"][3] = False
    frames[-1].instances.append(sleap_io.PredictedInstance.from_numpy(pose(9), skeleton=skeleton, score=0.9))
    Path("in").mkdir()
    return sleap_io.Labels(frames)


@pytest.mark.parametrize("is_package", [False, True])
def test_a_sleap_file_with_its_frames_inside_or_moved_beside_it(is_package):
    sleap_labels().save("in/labels.slp", embed="user" if is_package else False, verbose=False)
    shutil.move("elsewhere", "gone" if is_package else "in/elsewhere")
    write_text(Path("in/models/run/labels_gt.train.slp"), "")
    store = converted()
    assert np.array_equal(store.joints[:5], [pose(number) for number in range(5)])
    assert np.array_equal(read_photo(locate(Path("in"), Path("unpacked")).photos / store.image[3]), scene(3))
    assert (store.labelled[5].tolist(), store.skeleton.mirrored) == ([True, True, True, False], [2, 1, 0, 3])
    assert sorted(clip_splits(store)) == ["cage", "maze", "wheel"]
    assert store.attributes["skipped"] == {"prediction that nobody has accepted": 1}


def test_sleaps_files_for_each_split_keep_them():
    labels = sleap_labels()
    for number, split in enumerate(("train", "val", "test")):
        labels.extract([2 * number, 2 * number + 1]).save(f"in/{split}.pkg.slp", embed="user", verbose=False)
    assert clip_splits(converted()) == {"maze": "train", "cage": "validation", "wheel": "test"}


def test_what_a_sleap_file_lacks_is_named(monkeypatch):
    sleap_labels().save("in/labels.slp")
    shutil.rmtree("elsewhere/cage")
    with pytest.raises(UserError, match=r"needs .*cage/p00.png"):
        read()
    write_text(Path("in/labels.slp"), "half a download")
    with pytest.raises(UserError, match="damaged"):
        read()
    monkeypatch.setitem(sys.modules, "sleap_io", None)
    with pytest.raises(UserError, match="pip install sleap-io"):
        read()


def test_ultralytics_joints_are_placed_by_their_class_and_its_flag_1_is_occluded():
    write_yolo(f"train: images/train\nval: images/val\nkpt_shape: [4, 3]\nkpt_names:\n  0: {BODY}\n  1: {BODY[::-1]}")
    write_text(Path("in/labels/train/p00.txt"), "1" + yolo_line(pose(0)[::-1], third=1)[1:])
    person = read().people[0]
    assert np.allclose(person.joints, pose(0), atol=0.01)
    assert (person.labelled.all(), person.visible.any()) == (True, False)


def test_deeplabcuts_unlikely_joints_are_no_labels():
    parts, axes = np.repeat(["snout", "back", "tail"], 3), ["x", "y", "likelihood"] * 3
    frame = ["v/a.png", 10, 20, 0.9, 30, 40, 0.2, 50, 60, 0.9]
    rows = [["scorer", *"s" * 9], ["bodyparts", *parts], ["coords", *axes], frame]
    write_rows("CollectedData_s.csv", rows)
    assert read("CollectedData_s.csv").people[0].labelled.tolist() == [True, False, True]


def test_sleaps_joints_are_placed_by_name():
    sleap_io = pytest.importorskip("sleap_io")
    video = sleap_io.Video.from_filename([str(Path(name).absolute()) for name in write_scenes(".", numbered(2))])
    frames = []
    for frame, step in enumerate((1, -1)):
        animal = sleap_io.Instance.from_numpy(pose(0)[::step], skeleton=sleap_io.Skeleton(list("abcd")[::step]))
        frames.append(sleap_io.LabeledFrame(video, frame, instances=[animal]))
    sleap_io.Labels(frames).save("both.slp")
    assert [person.joints.tolist() for person in read("both.slp").people] == [pose(0).tolist()] * 2
