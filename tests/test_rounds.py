"""Rounds of labelling add up, and no clip moves to another split on the way."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import write_params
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
    write_clips,
    write_coco,
    write_rows,
    write_scenes,
)

from posefuse.data.photos import write_photo
from posefuse.data.store import Store
from posefuse.data.summary import caveats, summarise
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_json, write_text
from posefuse.sources.coco import with_digest
from posefuse.sources.locate import locate
from posefuse.study.current import current_plans, require_current
from posefuse.study.launch import run_stage

SIX = {f"clip{number}": 4 for number in range(1, 7)}
CVAT = "annotations/person_keypoints_default.json"
FILE = Path("splits/in.csv")


@pytest.mark.parametrize("first", ["in", "in/round1"])
def test_rounds_are_read_together_and_equal_names_are_other_photos(first):
    write_coco(first, numbered(4))
    before = converted().image.tolist()
    write_coco("in/round10", numbered(1), 20, file="corrected.json")
    write_coco("in/round2", numbered(2), 10, BODY[::-1], CVAT)
    store = converted()
    assert store.image.tolist() == [*before, "round2/p00.png", "round2/p01.png", "round10/p00.png"]
    assert np.array_equal(store.joints[4], pose(10)[::-1])


@pytest.mark.parametrize("photo", ["copied", "saved anew", "absent"])
def test_a_later_rounds_labels_of_a_photo_replace_the_earlier_and_keep_its_clip(photo):
    write_coco("in", numbered(4), video=list("abcd"), activity=["golf"] * 4)
    name = {"copied": "renamed.png", "saved anew": "images_p01.jpg", "absent": "p01.png"}[photo]
    if photo != "absent":
        write_scenes("in/round2/images/default", [name], 1)
    write_json(Path("in/round2", CVAT), coco([name], 50))
    store = converted()
    assert (len(store), store.attributes["skipped"]) == (4, {"labelled again in a later round": 1})
    assert np.array_equal(store.joints[3], pose(50))
    assert (store.image[3], store.name("video", 3), store.name("activity", 3)) == ("p01.png", "b", "golf")


def test_a_folder_of_notes_or_predictions_is_no_round_and_a_damaged_round_is_an_error():
    write_coco("in", numbered(3))
    write_scenes("in/poses", ["a.pose.jpg"])
    write_json(Path("in/poses/predictions.json"), [{"file": "a.png", "keypoints": []}])
    write_text(Path("in/poses/notes.csv"), "image,who,when\n")
    write_text(Path("in/round2.zip"), "")
    assert len(read().people) == 3
    assert "round2.zip" in str(locate(Path("in"), Path())).partition("Not read")[2]
    write_text(Path("in/round3/annotations.json"), "{")
    with pytest.raises(UserError, match="not valid JSON"):
        read()


@pytest.mark.parametrize("is_edited", [True, False])
def test_model_labelled_files_are_labels_and_the_store_says_that_it_has_some(is_edited):
    content = with_digest(write_coco("in", numbered(3)), "Poses, model-labelled")
    content["annotations"][0]["keypoints"][0] += is_edited
    write_json(Path("in/annotations.json"), content)
    assert "model-labelled" in caveats(store := converted())[0]
    assert store.labelled.all()


def test_a_round_in_which_nobody_is_marked_yet_changes_nothing():
    write_coco("in", numbered(3))
    write_json(Path("in/round2/labels.json"), coco(write_scenes("in/round2", numbered(2), 10)) | {"annotations": []})
    assert len(converted()) == 3


def test_a_round_with_other_joints_is_refused():
    write_coco("in", numbered(3))
    write_coco("in/round2", numbered(1), 10, ["left_hand", "nose"])
    with pytest.raises(UserError, match=r"round2.* names other joints .* nose"):
        read()


def in_study(**changes):
    """Each clip's split, after the convert stage is run by hand."""
    write_params(Path(), {"profile": "small", "mpii_dir": "in", "small.data.framing.resolution": 16, **changes})
    run_stage("convert")
    return clip_splits(Store("data/small.zarr"))


def test_new_frames_clips_and_rounds_move_no_clip():
    write_clips("in", SIX)
    first = in_study()
    assert first == clip_splits(converted())
    write_clips("in", {clip: 4 if first[f"{clip}.mp4"] == "train" else 9 for clip in SIX})
    assert in_study() == first != clip_splits(converted())
    write_clips("in/round2", {"clip1": 2, "clip7": 1, "clip8": 3}, first=100)
    assert first.items() < in_study().items()
    assert len(FILE.read_text().splitlines()) == 1 + 8


def test_photos_of_no_clip_keep_their_split():
    write_coco("in", numbered(12))
    first = in_study()
    write_coco("in/round2", numbered(7), 50)
    assert first.items() < in_study().items()


def test_planning_records_new_clips_before_it_takes_a_digest():
    write_clips("in", SIX)
    write_params(Path(), {"profile": "small", "mpii_dir": "in"})
    planned = current_plans()
    assert len(FILE.read_text().splitlines()) == 1 + 6
    shutil.rmtree(".cache")
    assert current_plans().by_name == planned.by_name
    require_current(planned)
    FILE.write_text(FILE.read_text().replace("test", "was").replace("validation", "test").replace("was", "val"))
    with pytest.raises(UserError, match="edited during this run"):
        require_current(planned)


def test_an_experiment_in_a_temporary_copy_records_in_the_main_checkout(tmp_path, monkeypatch):
    write_clips("in", SIX)
    (tmp_path / "copy").mkdir()
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.chdir("copy")
    in_study()
    assert ((tmp_path / FILE).exists(), FILE.exists()) == (True, False)


def test_the_users_edit_is_followed_as_a_spreadsheet_saves_it_and_is_kept():
    write_clips("in", SIX)
    wanted = dict(zip(SIX, ["test", "test", "validation", "train", "train", "train"], strict=True))
    rows = [[clip.upper(), split.title(), "mine"] for clip, split in wanted.items()]
    write_rows(FILE, [["\ufeffClip", "Split", "why"], *rows], ";")
    before = FILE.read_bytes()
    assert in_study() == {f"{clip}.mp4": split for clip, split in wanted.items()}
    assert FILE.read_bytes() == before
    write_clips("in", SIX | {"=clip7": 1})
    in_study()
    assert (FILE.read_text().count("mine"), FILE.read_text().splitlines()[-1][:12]) == (6, "'=clip7.mp4,")
    grown = FILE.read_bytes()
    in_study(fusion="baseline")
    assert FILE.read_bytes() == grown


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([["clip1", "tset"]], "line 2: the split is 'tset'"),
        ([["clip1", "test"], ["Clip 1.mp4", "train"]], "line 3: .* another split"),
        ([["", "test"]], "line 2: the clip has no name"),
        ([[clip, "train"] for clip in SIX], "leaves nobody in validation"),
    ],
)
def test_an_edit_that_cannot_be_followed_is_refused(rows, cause):
    write_clips("in", SIX)
    write_rows(FILE, [["clip", "split"], *rows])
    with pytest.raises(UserError, match=cause):
        in_study()


def test_a_photo_that_joins_clips_of_two_splits_is_refused():
    write_clips("in", SIX)
    clips = {split: clip.removesuffix(".mp4") for clip, split in in_study().items()}
    shutil.copyfile(f"in/images/{clips['test']}_0.png", f"in/images/{clips['train']}_0.png")
    with pytest.raises(UserError, match="share a photo"):
        in_study()


def test_a_stated_split_overrides_the_file_and_leaves_the_other_clips(capsys):
    write_clips("in", SIX)
    first = in_study()
    moved = min(clip for clip, split in first.items() if split == "train")
    write_coco("in/round2", ["new.png"], video=[moved], split=["test"])
    assert in_study() == first | {moved: "test"}
    assert f"for 1 clips or photos, such as {moved}" in capsys.readouterr().out


def test_each_data_set_and_seed_has_its_file_and_a_renamed_folder_keeps_its_splits():
    write_clips("in", SIX)
    first = in_study()
    write_clips("export 2", {clip: 4 if first[f"{clip}.mp4"] == "train" else 9 for clip in SIX})
    assert in_study(mpii_dir="export 2") == first
    assert in_study(**{"small.data.split_seed": 1}) != first
    assert sorted(path.name for path in Path("splits").iterdir()) == ["export 2.csv", "in.csv", "in.seed1.csv"]


def test_mpiis_form_has_no_split_file(demo):
    in_study(mpii_dir=str(demo / "data/sources/demo"))
    assert not Path("splits").exists()


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_starting_model_is_not_judged_on_clips_that_it_was_trained_on(split):
    write_clips("in", SIX)
    quick = {"hourglass.stacks": 1, "hourglass.width": 8, "hourglass.train.steps": 2, "hourglass.train.batch_size": 4}
    changes = {"fusion": "baseline", **{f"small.{key}": value for key, value in quick.items()}}
    in_study(**changes)
    run_stage("train", "baseline", "0")
    shutil.copytree("models/small/baseline/seed0", "start")
    FILE.write_text(FILE.read_text().replace("train", split, 1))
    in_study(start_from="start", **changes)
    with pytest.raises(UserError, match=f"start_from was trained on 4 of the 8 {split} people"):
        run_stage("train", "baseline", "0")


def test_frames_keep_their_clip_behind_an_uploads_prefix_and_a_date_is_no_prefix():
    prefixes = ["0a1b2c3d", "12345678", "ffffffff"]
    write_coco("in", [f"{prefix}-{clip}_mp4-0001.png" for clip in ("walk", "run", "hop") for prefix in prefixes])
    assert set(clip_splits(converted())) == {"walk.mp4", "run.mp4", "hop.mp4"}
    write_coco("dated", [f"2024050{day}-walk_mp4-0001.png" for day in range(3)])
    assert len(clip_splits(converted("dated"))) == 3


def test_a_photo_that_roboflow_renamed_and_saved_anew_is_labelled_again_and_not_stored_twice():
    write_coco("in/round1", numbered(4))
    (name,) = write_scenes("in/round2/train", ["p01_png.rf.0123abcd.jpg"], 1)
    write_json(Path("in/round2/train/_annotations.coco.json"), coco([name], 50))
    store = converted()
    assert (len(store), store.image[3]) == (4, "p01.png")
    assert np.array_equal(store.joints[3], pose(50))


def test_a_backup_that_agrees_counts_once():
    write_coco("in", numbered(4))
    write_coco("in/old", numbered(4))
    assert len(converted()) == 4


def write_two_that_differ_in_one_joint(first, other):
    write_coco(f"in/{first}", numbered(4))
    content = write_coco(f"in/{other}", numbered(4))
    content["annotations"][0]["keypoints"][0] += 2
    write_json(Path(f"in/{other}/annotations.json"), content)


@pytest.mark.parametrize(
    ("first", "other", "advised"),
    [
        ("", "old", "round2"),
        ("round0", "old", "round2"),
        ("round1", "corrected", "round2"),
        ("round1", "round1_backup", "round2"),
        ("round2", "round2_2026-11-03", "round3"),
    ],
)
def test_a_backup_that_differs_in_one_joint_is_refused(first, other, advised):
    write_two_that_differ_in_one_joint(first, other)
    with pytest.raises(UserError, match=rf"label p00.png differently.* corrections {advised},"):
        converted()


@pytest.mark.parametrize("label", ["video", "activity"])
def test_a_backup_that_states_another_clip_or_activity_is_refused(label):
    write_coco("in", numbered(4), **{label: list("abcd")})
    write_coco("in/old", numbered(4), **{label: list("ABCE")})
    with pytest.raises(UserError, match=r"label p03\.png differently"):
        converted()


@pytest.mark.parametrize(("first", "later"), [("round0", "round1"), ("round_2026-11-30", "round_2026-12-01")])
def test_a_higher_number_or_a_later_date_corrects(first, later):
    write_two_that_differ_in_one_joint(first, later)
    assert converted().joints[0, 0, 0] == pose(0)[0, 0] + 2


def test_folders_that_agree_keep_all_that_either_states():
    write_coco("in/backup", numbered(4))
    splits = ["test", "train", "train", "train"]
    content = write_coco("in/round1", numbered(4), video=list("abcd"), activity=["golf"] * 4, split=splits)
    for person in content["annotations"]:
        person["head_size"] = 20
    write_json(Path("in/round1/annotations.json"), content)
    store = converted("in", split_by="image")
    assert (store.name("video", 3), store.name("activity", 3), store.head_size.tolist()) == ("d", "golf", [20] * 4)
    assert [name for name, split in photo_splits(store).items() if split == "test"] == ["p00.png"]


@pytest.mark.parametrize(("trained", "tested"), [("day1", "day2"), ("day2", "day1")])
@pytest.mark.parametrize("name", ["p01.jpg", "images_p01.jpg"])
def test_a_photo_saved_anew_in_two_folders_splits_stays_in_the_more_held_out(trained, tested, name):
    write_coco(f"in/{trained}", numbered(10), split=["train"] * 10)
    write_coco(f"in/{tested}", [name], 1, split=["test"])
    store = converted()
    assert store.attributes["skipped"] == {"in a held-out photo or a copy of one": 1}
    assert [split for photo, split in photo_splits(store).items() if "p01" in photo] == ["test"]


def test_a_corrected_test_photo_that_was_also_in_train_stays_a_test_photo():
    write_coco("in", numbered(8), split=["train"] * 7 + ["test"])
    shutil.copyfile("in/images/p07.png", "in/images/p00.png")
    write_json(Path("in/round2/labels.json"), coco(["p00.png"], 50))
    store = converted()
    assert np.array_equal(store.joints[store.rows("test")], [pose(50)])


def test_splitting_anew_keeps_copies_from_two_splits_folders_together():
    for split, pattern in (("train", "p{:02}.png"), ("test", "p{:02}_aug1.jpg")):
        names = write_scenes(f"in/images/{split}", numbered(20, pattern))
        write_json(Path(f"in/annotations/person_keypoints_{split}.json"), coco(names))
    splits = photo_splits(converted(split_by="anew"))
    assert all(splits[f"train/p{number:02}.png"] == splits[f"test/p{number:02}_aug1.jpg"] for number in range(20))


def test_a_small_round_has_its_own_photos_however_its_file_spells_their_names():
    names = numbered(4, "séance{}.png")
    for folder, own_names, first in (("in", names, 0), ("in/round2", names[:2], 30)):
        write_scenes(folder, own_names, first)
        write_text(Path(folder, "annotations.json"), json.dumps(coco(own_names, first), ensure_ascii=True))
    assert len(converted()) == 6


def test_a_correction_with_a_tighter_box_keeps_the_head_size_and_a_damaged_photo_is_only_lost():
    standing = np.array([[70, 20], [90, 22], [72, 100], [88, 101]])
    content, corrected = write_coco("in", numbered(6)), coco(numbered(2))
    for person in content["annotations"]:
        person |= {"head_size": 20, "keypoints": keypoints(standing)}
    corrected["annotations"][0] |= {"keypoints": keypoints(standing + 1), "bbox": [65, 15, 30, 90]}
    write_json(Path("in/annotations.json"), content)
    write_json(Path("in/round2/labels.json"), corrected)
    write_text(Path("in/images/p01.png"), "damaged")
    store = converted(partial_photos=True)
    assert (store.head_size.tolist(), store.attributes["skipped"]["photo unreadable"]) == ([20] * 5, 1)


def test_a_photo_that_goes_through_three_rounds_is_stored_once():
    write_coco("in/round1", numbered(4))
    for number, name in ((2, "p01.jpg"), (3, "p01.png")):
        write_scenes(f"in/round{number}/images", [name], 1)
        write_json(Path(f"in/round{number}/annotations.json"), coco([name], 50 + number))
    store = converted()
    assert (len(store), store.joints[3].tolist()) == (4, pose(53).tolist())


def test_a_folders_labels_are_of_its_own_photos_and_keep_their_names():
    write_json(Path("in/batch1/annotations.json"), coco(write_scenes("in/batch1", numbered(4))))
    write_scenes("in/images", numbered(4), 30)
    assert (locate(Path("in"), Path()).photos.name, converted().image.tolist()) == ("batch1", numbered(4))


def test_a_table_of_the_users_that_cannot_be_read_is_passed_over():
    write_coco("in", numbered(3))
    write_text(Path("in/features.csv"), "image,vector\na," + "1" * 200_000)
    assert len(read().people) == 3


def test_model_labels_replace_a_persons_only_once_they_are_edited():
    write_coco("in", numbered(4))
    guessed = with_digest(coco(numbered(1), 50), "Model-labelled")
    write_json(Path("in/round2/labels.json"), guessed)
    store = converted()
    assert np.array_equal(store.joints[0], pose(0))
    assert store.attributes["skipped"] == {"model-labelled, in a photo that a person has labelled": 1}
    assert "model-labelled" not in " ".join(store.attributes["notes"])
    guessed["annotations"][0]["keypoints"][0] += 1
    write_json(Path("in/round2/labels.json"), guessed)
    assert np.array_equal(converted().joints[3, 1:], pose(50)[1:])


def test_a_correction_keeps_the_head_size_that_it_does_not_state():
    content = write_coco("in", numbered(4))
    corrected = coco(numbered(1))
    corrected["annotations"][0]["keypoints"] = keypoints(2 * pose(0) + 1)
    write_photo(Path("in/round2/images/p00.png"), cv2.resize(scene(0), None, fx=2, fy=2))
    for person in content["annotations"]:
        person["head_size"] = 20
    write_json(Path("in/annotations.json"), content)
    write_json(Path("in/round2/labels.json"), corrected)
    assert converted().head_size.tolist() == [20, 20, 20, 40]


def test_a_word_in_the_name_of_a_rounds_only_file_states_no_split():
    write_clips("in", SIX)
    first = in_study()
    trained = min(clip for clip, split in first.items() if split == "train")
    write_coco("in/round2", ["new.png"], file="balance_test.json", video=[trained])
    assert in_study() == first


def test_folders_named_for_splits_state_them():
    write_coco("in/train_set", numbered(6))
    write_coco("in/test_set", numbered(3, "t{}.png"), 5)  # the first is also the last one of training
    splits = photo_splits(converted())
    assert {name for name, split in splits.items() if split == "test"} == set(numbered(3, "t{}.png"))
    assert "p05.png" not in splits


def test_a_copy_in_another_splits_folder_is_left_out_of_training():
    write_json(Path("in/annotations/person_keypoints_train.json"), coco(write_scenes("in/images/train", numbered(5))))
    write_json(Path("in/annotations/person_keypoints_test.json"), coco(write_scenes("in/images/test", ["p01.jpg"], 1)))
    assert converted().attributes["skipped_photos"] == {"train/p01.png": "in a held-out photo or a copy of one"}


def test_rounds_are_found_in_an_archive_of_their_folder():
    write_coco("top/mine", numbered(4))
    write_coco("top/mine/round2", numbered(2, "t{}.png"), 10)
    assert len(converted(shutil.make_archive("mine", "zip", "top"))) == 6


def test_labels_that_are_not_read_are_named_and_a_stray_picture_makes_no_round():
    write_json(Path("in/export/annotations.json"), coco(write_scenes("in/photos", numbered(4))))
    write_scenes("in/export", ["keypoints.png", *numbered(4, "preview{}.png")], 9)
    assert len(converted()) == 4
    write_coco("more", numbered(4))
    write_json(Path("more/batch2/labels.json"), coco(numbered(1)))
    assert "batch2/labels.json" in str(locate(Path("more"), Path())).partition("Not read")[2]


def test_a_temporary_copy_of_the_split_file_gets_the_new_clips_too(tmp_path, monkeypatch):
    write_clips("in", SIX)
    in_study()
    shutil.copytree("splits", "copy/splits")
    write_clips("in", SIX | {"clip7": 2})
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.chdir("copy")
    in_study()
    assert "clip7" in FILE.read_text()
    assert FILE.read_text() == (tmp_path / FILE).read_text()


def test_photos_that_turn_out_to_be_one_clip_are_trained_on_if_any_was():
    write_coco("in", numbered(12))
    photos = {split: name for name, split in in_study().items()}
    joined = [photos["train"], photos["test"]]
    write_coco("in", numbered(14), video=["one" if name in joined else "" for name in numbered(14)])
    assert in_study()["one"] == "train"


def test_the_summary_counts_the_clips_that_a_split_by_image_shares():
    write_coco("in", numbered(12), video=["only"] * 12)
    assert summarise(converted(split_by="image"))["videos_shared_between_splits"] == 1


def test_with_a_stated_test_set_the_validation_photos_are_recorded_and_stay():
    write_coco("in", numbered(24), split=["test"] * 2 + ["train"] * 22)
    first = in_study()
    assert {split for name, split in first.items() if name > "p01.png"} == {"train", "validation"}
    assert ",test" not in FILE.read_text()
    write_coco("in/round2", numbered(9, "a{}.png"), 50, split=["train"] * 9)
    assert first.items() < in_study().items()


def test_with_all_three_splits_stated_nobody_moves_and_the_rest_is_trained_on():
    stated = ["test"] * 2 + ["validation"] * 2 + ["train"] * 20 + [""] * 20
    write_coco("in", numbered(44), split=stated)
    assert in_study() == {name: split or "train" for name, split in zip(numbered(44), stated, strict=True)}
    assert len(FILE.read_text().splitlines()) == 1 + 20


def test_beside_a_validation_list_a_stated_test_set_validates():
    write_coco("in", numbered(12), split=["train"] * 10 + ["test"] * 2)
    write_json(Path("list.json"), coco(numbered(3)))
    splits = in_study(validation_list="list.json")
    assert [splits[name] for name in numbered(12)] == ["test"] * 3 + ["train"] * 7 + ["validation"] * 2


def test_many_unreadable_photos_are_an_error_as_many_missing_ones_are():
    write_coco("in", numbered(8))
    write_text(Path("in/images/p00.png"), "damaged")
    with pytest.raises(UserError, match="1 of 8 annotated photos are missing or unreadable"):
        converted()


def test_a_clip_that_is_now_stated_as_train_leaves_its_recorded_split():
    write_clips("in", SIX)
    (moved,) = (clip for clip, split in in_study().items() if split == "test")
    write_clips("in/round2", {"clip7": 2}, first=100)
    write_coco("in/round3", ["new.png"], video=[moved], split=["train"])
    assert in_study()[moved] == "train"


def test_where_everyone_is_stated_as_train_all_three_splits_are_still_filled():
    write_coco("in", numbered(12), split=["train"] * 12)
    assert set(photo_splits(converted()).values()) == {"train", "validation", "test"}


def test_a_new_copy_of_a_test_photo_joins_it():
    write_coco("in", numbered(12))
    (tested,) = (name for name, split in in_study().items() if split == "test")
    copy = tested.replace(".png", "_aug1.png")
    write_coco("in", [*numbered(12), copy])
    write_text(FILE, FILE.read_text().replace(",train", ",test", 4))  # so that no new photo would go to test
    in_study()
    splits = photo_splits(Store("data/small.zarr"))
    assert splits[tested] == splits[copy] == "test"
