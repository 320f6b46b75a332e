"""What a file states beats what its names suggest, and nothing that was drawn vanishes without a word."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import posefuse
from own_data import (
    BODY,
    clip_splits,
    coco,
    converted,
    keypoints,
    numbered,
    photo_splits,
    pose,
    read,
    scene,
    write_coco,
    write_rows,
    write_scenes,
)

from posefuse.data.copies import Likeness
from posefuse.data.photos import PhotoNames, write_photo
from posefuse.data.skeleton import Skeleton, named_skeleton
from posefuse.data.store import Store
from posefuse.data.summary import caveats
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_json, write_text
from posefuse.plumbing.spreadsheets import write_csv
from posefuse.sources.labels import store_as_coco
from posefuse.sources.locate import locate
from posefuse.sources.readers import read_annotations

STATED = ["train"] * 6 + ["validation"] * 3 + ["test"] * 3
COORDINATES = [f"{joint}_{axis}" for joint in BODY for axis in "xy"]
DOG = ["nose", "left_ear", "right_ear", "FL_paw", "FR_paw", "tail_base"]


def write_table(**columns):
    names = write_scenes("in/images", numbered(12))
    rows = [[name, *pose(row).ravel(), *(cells[row] for cells in columns.values())] for row, name in enumerate(names)]
    write_rows("in/annotations.csv", [["image", *COORDINATES, *columns], *rows])


def test_splits_stated_in_a_column_are_kept_and_survive_the_labels_command():
    write_table(Split=[split.replace("validation", "Val") for split in STATED])
    store = converted()
    assert list(photo_splits(store).values()) == STATED
    write_json(Path("in/again.json"), store_as_coco(store))
    assert list(photo_splits(converted("in/again.json")).values()) == STATED


def test_a_split_that_is_none_of_the_three_is_refused():
    write_table(split=["trian", *STATED[1:]])
    with pytest.raises(UserError, match="line 2: its split is 'trian'"):
        read()


def test_frames_without_a_split_follow_their_clip_and_stated_training_stays_that():
    write_table(video=np.arange(12) // 2, split=["test", *[""] * 11])
    assert [clip for clip, split in clip_splits(converted()).items() if split == "test"] == ["0"]
    write_table(split=["train"] * 9 + [""] * 3)
    splits = list(photo_splits(converted()).values())
    assert (set(splits[:9]), set(splits[9:])) == ({"train"}, {"train", "validation", "test"})


def test_stated_splits_that_cut_a_clip_are_refused_and_both_ways_on_work():
    write_table(video=np.arange(12) % 4, split=STATED)
    with pytest.raises(UserError, match=r"(?s)cut through 4 of 4 clips.*split_by: anew.*split_by: image"):
        converted()
    assert list(photo_splits(converted(split_by="image")).values()) == STATED
    assert posefuse("convert", "in", "anew.zarr", "--split-by", "anew").exit_code == 0
    assert sorted(clip_splits(Store("anew.zarr")).values()) == ["test", "train", "train", "validation"]


def test_a_validation_list_may_not_cut_a_users_clip():
    write_table(video=np.arange(12) % 4)
    with pytest.raises(UserError, match="cut through 1 of 4 clips"):
        converted(listed=read().people[:1])


@pytest.mark.parametrize("key", ["video", "vid_id", "video_id"])
def test_a_clips_id_keeps_its_frames_together(key):
    write_coco("in", numbered(12), **{key: [row % 4 for row in range(12)]})
    assert sorted(clip_splits(converted())) == ["0", "1", "2", "3"]


def test_roboflows_frames_are_of_the_clip_that_they_are_named_for():
    names = [f"{clip}_mp4-{frame:04}_jpg.rf.a{frame}.jpg" for clip in ("walk", "row", "jump") for frame in range(3)]
    write_coco("in", names)
    assert sorted(clip_splits(converted())) == ["jump.mp4", "row.mp4", "walk.mp4"]


def test_cameras_of_two_subjects_are_two_videos_and_a_bare_name_joins_its_only_path():
    videos = ["a/videos/cam1.mp4", "b/videos/cam1.mp4", "a/videos/cam2.mp4", "cam2", "/data/c/cam3.avi", "c/cam3"]
    write_coco("in", numbered(6), video=videos)
    assert np.unique(converted().video, return_counts=True)[1].tolist() == [2, 1, 2, 1]


def test_a_shared_name_joins_no_clips_that_are_stated_to_differ():
    write_coco("in", numbered(4, "img_jpg.rf.{}.jpg"), video=list("abcd"))
    assert len(clip_splits(converted())) == 4


def test_namesakes_in_two_splits_are_dropped_only_if_their_pixels_agree():
    for split, first in (("train", 0), ("valid", 10), ("test", 20)):
        names = write_scenes(f"in/{split}", numbered(4, f"{{}}_jpg.rf.{first}.jpg"), first)
        write_json(Path(f"in/{split}/_annotations.coco.json"), coco(names, first))
    assert len(converted()) == 12
    write_photo(Path("in/train/1_jpg.rf.0.jpg"), cv2.resize(scene(21)[:, ::-1], (200, 200)))
    store = converted()
    assert store.attributes["skipped_photos"] == {"train/1_jpg.rf.0.jpg": "in a held-out photo or a copy of one"}
    assert (len(store), store.split.tolist().count(2)) == (11, 4)


def test_a_small_animal_that_has_moved_makes_another_photo():
    for name, x in (("a.png", 100), ("a.jpg", 100), ("b.png", 108)):
        write_photo(Path(name), cv2.circle(cv2.resize(scene(0), (1024, 1024)), (x, 100), 3, (255, 255, 255), -1))
    assert [Likeness().are_copies("a.png", other, True) for other in ("a.jpg", "b.png")] == [True, False]


@pytest.mark.parametrize(
    ("spelling", "found"),
    [
        ("frame_000001", ["frame_000001.PNG"]),
        ("/data/upload/1/3f2a9c1b-my_photo_1.jpg", ["my photo (1).jpg"]),
        ("twice", ["twice.jpg", "twice.png"]),
        ("my_photo_1.jpg", []),
        ("0123abcd-kept.jpg", []),
        ("kept.jpg", ["89abcdef-kept.jpg"]),
    ],
)
def test_a_tools_way_to_name_a_photo_finds_it(spelling, found):
    names = ["frame_000001.PNG", "my photo (1).jpg", "twice.jpg", "twice.png", "89abcdef-kept.jpg"]
    assert PhotoNames(names).matches(spelling) == found


def test_two_uploads_of_one_name_are_not_given_one_photo():
    write_scenes("in/images", ["a.png"])
    write_json(Path("in/annotations.json"), coco(["00000000-a.png", "11111111-a.png"]))
    with pytest.raises(UserError, match="could be the upload"):
        converted()


def test_parts_of_a_skeleton_that_are_not_stored_are_counted_and_named():
    content = write_coco("in", numbered(3))
    content["annotations"][1] |= {"face_kpts": keypoints(pose(0, 68)), "foot_kpts": [0] * 18}
    write_json(Path("in/annotations.json"), content)
    stored = converted().attributes
    assert stored["skipped"] == {"part of a skeleton (face_kpts)": 1}
    assert list(stored["skipped_photos"]) == ["p01.png"]


def test_flags_of_only_0_and_1_mean_labelled():
    content = write_coco("in", numbered(3))
    for record in content["annotations"]:
        record["keypoints"] = [*keypoints(pose(0, 3), 1), 0, 0, 0]
    write_json(Path("in/annotations.json"), content)
    assert (store := converted()).visible.tolist() == [[True, True, True, False]] * 3
    assert "count as visible" in caveats(store)[0]


@pytest.mark.parametrize(
    ("others", "is_flipped"),
    [
        (["nose", "TailBase", "tail_tip", "spine1", "spine2", "root_of_tail", "racket"], True),
        (["FL_paw", "FR_paw"], False),
        (["fl", "fr"], False),
        (["wing1", "wing2"], False),
        (["patte_gauche", "patte_droite"], False),
        (["head_links", "head_rechts"], False),
        (["left_eye_right_end", "right_eye_right_end"], False),
    ],
)
def test_joints_that_may_be_sided_stop_the_flip(others, is_flipped):
    assert (named_skeleton(["left_ear", "right_ear", *others]).mirrored is not None) == is_flipped


def test_the_store_says_how_to_state_the_pairs_and_then_holds_them():
    write_coco("in", numbered(3), joints=DOG)
    assert "fl_paw and fr_paw may lie on one side" in caveats(converted())[-1]
    before = locate(Path("in"), Path()).digest()
    write_text(Path("in/mirror.txt"), "\ufeffFL_paw, FR paw\r\n\r\n")
    store = converted()
    assert store.attributes["skeleton"]["mirror"] == store.skeleton.mirrored == [0, 2, 1, 4, 3, 5]
    assert locate(Path("in"), Path()).digest() != before
    write_json(Path("again.json"), store_as_coco(store))
    assert read_annotations([Path("again.json")]).skeleton == store.skeleton


@pytest.mark.parametrize(("text", "cause"), [("FL_paw, FR_pw", "Did you mean"), ("nose,FL_paw\nnose", "two mirror")])
def test_pairs_that_cannot_be_right_are_refused(text, cause):
    write_coco("in", numbered(3), joints=DOG)
    write_text(Path("in/mirror.txt"), text)
    with pytest.raises(UserError, match=cause):
        read()


@pytest.mark.parametrize("stated", [{"flip_pairs": [[3, 4]]}, {"flip_idx": [0, 2, 1, 4, 3, 5]}])
def test_a_category_may_state_its_pairs(stated):
    content = coco(["a.png"], joints=DOG)
    content["categories"][0] |= stated
    write_json(Path("a.json"), content)
    assert read("a.json").skeleton.mirrored == [0, 2, 1, 4, 3, 5]


def test_a_saved_skeleton_keeps_its_order_and_an_old_one_takes_it_from_the_names():
    old = {"joints": BODY, "limbs": []}
    assert Skeleton.parse(old, "").mirrored == [1, 0, 3, 2]
    assert Skeleton.parse({**old, "mirror": None}, "").mirrored is None
    with pytest.raises(UserError, match="does not pair"):
        Skeleton.parse({**old, "mirror": [1, 2, 3, 0]}, "")


def test_a_guess_with_a_low_score_is_no_label():
    write_table(left_foot_score=[0.01] + [0.9] * 11, score=[0.9] * 11 + [0.2])
    store = converted()
    assert (len(store), np.argwhere(~store.labelled).tolist()) == (11, [[0, 2]])
    assert sorted(store.attributes["skipped_photos"]) == ["p00.png", "p11.png"]
    content = coco(numbered(3))
    content["annotations"][0]["score"] = 0.1
    content["annotations"][1]["keypoint_scores"] = [0.9, 0.1, 0.9, 0.9]
    write_json(Path("a.json"), content)
    assert [person.labelled.sum() for person in read("a.json").people] == [3, 4]


def test_a_users_own_score_column_drops_nobody():
    write_table(score=[0, 1] * 6)
    assert len(read().people) == 12


def test_predictions_are_refused_with_the_way_to_labels():
    Path("predictions.json").write_text(json.dumps([{"file": "a.png", "keypoints": [[1, 2, 0.01]] * 16}]))
    with pytest.raises(UserError, match="`posefuse labels`"):
        read("predictions.json")


def test_a_joints_name_stays_text_in_a_header():
    write_csv(Path("a.csv"), ["file", "=1+1_x", "@a"], [["b", -1, 2]])
    assert list(csv.reader(Path("a.csv").read_text().splitlines())) == [["file", "'=1+1_x", "'@a"], ["b", "-1", "2"]]
