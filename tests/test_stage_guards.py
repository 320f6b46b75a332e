"""What the stages refuse, since it would leak or would publish a number that is not the study's."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import posefuse, write_params
from own_data import coco, converted, keypoints, numbered, pose, scene, write_coco

from posefuse.data.photos import read_photo, write_photo
from posefuse.data.skeleton import MPII
from posefuse.data.store import Store
from posefuse.models.saved import load_model, read_card
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json, write_text
from posefuse.scoring.predictions import Predictions
from posefuse.sources.convert import convert
from posefuse.study import results
from posefuse.study.launch import run_stage
from posefuse.study.planning import make_plans
from posefuse.study.stages import convert as convert_stage
from posefuse.study.stages import evaluate, train
from posefuse.training.start import trained_on

TRAIN = "demo.hourglass.train."
MODEL = Path("models/demo/C/seed0")
OWN_DATA = {"profile": "small", "mpii_dir": "in", "fusion": "baseline", "small.data.framing.resolution": 16}


def test_the_stage_starts_from_a_saved_model_and_refuses_one_that_has_seen_its_test_people(study):
    run_stage("train", "baseline", "0")
    shutil.copytree("models/demo/baseline/seed0", "start")
    write_params(study, {"start_from": "start", "fusion": "C", TRAIN + "learning_rate": 1e-9, TRAIN + "steps": 1})
    run_stage("train", "C", "0")
    before, after = (load_model(folder)[1].stem[0].weight for folder in (Path("start"), MODEL))
    torch.testing.assert_close(before, after)
    with pytest.raises(UserError, match=r"start_from was trained on \d+ of the \d+ test people"):
        run_stage("train", "C", "0", "3")


def test_a_model_of_other_parameters_is_not_evaluated(study):
    run_stage("train", "C", "0")
    write_params(study, {TRAIN + "learning_rate": 0.001})
    with pytest.raises(UserError, match="trained with other parameters"):
        run_stage("evaluate", "C")


def test_a_planned_run_whose_parameters_were_edited_does_not_report(study):
    make_plans().write()
    write_params(study, {TRAIN + "learning_rate": 0.001})
    with pytest.raises(UserError, match="edited during this run"):
        run_stage("report", planned="demo")


@pytest.mark.parametrize(
    ("stage", "arguments", "spoil", "cause"),
    [
        (train, ("train", "C", "1"), lambda settings: settings.update(store_content="other"), "was made anew"),
        (evaluate, ("evaluate", "C"), lambda settings: settings["models"][0].update(card="other"), "was replaced"),
        (evaluate, ("evaluate", "C"), lambda settings: settings["about"].update(store="other"), "was replaced"),
    ],
)
def test_a_task_whose_inputs_changed_while_it_waited_is_refused(study, monkeypatch, stage, arguments, spoil, cause):
    run_stage("train", "C", "0")
    perform = stage.perform
    monkeypatch.setattr(stage, "perform", lambda task, reporter: (spoil(task.settings), perform(task, reporter)))
    with pytest.raises(UserError, match=cause):
        run_stage(*arguments)


def test_predictions_of_another_store_are_not_reported(study, monkeypatch):
    write_params(study, {"fusion": "C"})
    run_stage("train", "C", "0")
    run_stage("evaluate", "C")
    other = Store("data/demo.zarr")
    other.digest = "another"
    monkeypatch.setattr(results, "Store", lambda _: other)
    with pytest.raises(UserError, match="made on another store"):
        run_stage("report")
    monkeypatch.setattr("posefuse.scoring.external.Store", lambda _: other)
    with pytest.raises(UserError, match="made on another store"):
        posefuse("score", "results/demo/C.npz", "--truth", "data/demo.zarr")


def test_a_card_names_those_whom_its_start_was_trained_on(study):
    run_stage("train", "baseline", "0")
    card = read_json(Path("models/demo/baseline/seed0/model.json"))
    card["training"]["trained_on"] += " someone-else"
    shutil.copytree("models/demo/baseline/seed0", "start")
    write_json(Path("start/model.json"), card)
    write_params(study, {"start_from": "start", "fusion": "C"})
    run_stage("train", "C", "0")
    assert "someone-else" in read_card(MODEL).training["trained_on"].split()


def test_a_model_of_another_rotation_is_known_by_its_own_training_people(study, store):
    run_stage("train", "baseline", "0", "3")
    marks = read_card(Path("models/demo/baseline/seed0-fold3")).training["trained_on"]
    assert marks == trained_on(store, store.rows("train", 3), None)


def test_a_run_that_would_replace_its_own_start_is_refused(study):
    run_stage("train", "C", "0")
    write_params(study, {"start_from": str(MODEL), "fusion": "C"})
    with pytest.raises(UserError, match="which this run would replace"):
        run_stage("train", "C", "0")


def test_another_copy_of_a_model_is_evaluated_anew(study, monkeypatch):
    """Another precision stands in for a colleague's machine, whose model of the same job has other bits."""
    found = []
    for precision in ("fp32", "fp16"):
        for folder in ("models", ".shelf/models"):
            shutil.rmtree(folder, ignore_errors=True)
        monkeypatch.setenv("POSEFUSE_PRECISION", precision)
        run_stage("train", "C", "0")
        monkeypatch.setenv("POSEFUSE_PRECISION", "fp32")
        run_stage("evaluate", "C")
        found.append(Predictions.load(Path("results/demo/C.npz")).keypoints["test"])
    assert not np.array_equal(*found)


def test_splits_that_share_a_photo_are_refused_before_training():
    write_coco("in", numbered(3), video=list("abc"))
    for name in numbered(3)[1:]:
        shutil.copyfile("in/images/p00.png", f"in/images/{name}")
    write_params(Path(), OWN_DATA)
    run_stage("convert")
    with pytest.raises(UserError, match="identical copies in other splits"):
        run_stage("train", "baseline", "0")


def test_photos_that_change_during_the_conversion_leave_no_store(monkeypatch):
    def convert_and_edit(*arguments, **options):
        convert(*arguments, **options)
        write_photo(Path("in/images/p00.png"), read_photo(Path("in/images/p00.png"))[::-1])

    write_coco("in", numbered(4))
    write_params(Path(), OWN_DATA)
    monkeypatch.setattr(convert_stage, "convert", convert_and_edit)
    with pytest.raises(UserError, match="changed during the conversion"):
        run_stage("convert")
    assert not Path("data/small.zarr").exists()


def test_the_people_of_a_validation_list_are_the_test_set():
    write_coco("in", numbered(12))
    write_json(Path("list.json"), coco(numbered(5)))
    write_params(Path(), {**OWN_DATA, "validation_list": "list.json"})
    run_stage("convert")
    store = Store("data/small.zarr")
    assert store.image[store.rows("test")].tolist() == numbered(5)


def test_a_person_who_is_listed_twice_counts_once():
    content = write_coco("in", numbered(4))
    content["annotations"].append(content["annotations"][0] | {"id": 99})
    write_json(Path("in/annotations.json"), content)
    store = converted()
    assert (len(store), store.attributes["skipped"]) == (4, {"repeated person": 1})


def test_stated_test_people_are_not_rotated():
    write_coco("in", numbered(12), split=["test"] * 2 + ["train"] * 10)
    write_params(Path(), {**OWN_DATA, "extra_folds": [1]})
    with pytest.raises(UserError, match="extra_folds cannot rotate"):
        list(map(run_stage, ["convert", "train"]))


def test_a_split_file_without_its_header_is_not_written_over():
    write_coco("in", numbered(12))
    write_params(Path(), OWN_DATA)
    write_text(Path("splits/in.csv"), "p00.png,test\n")
    with pytest.raises(UserError, match="no header row"):
        run_stage("convert")
    assert Path("splits/in.csv").read_text() == "p00.png,test\n"


@pytest.mark.parametrize("split", ["test", "validation"])
def test_a_split_with_no_official_joint_is_refused_before_training(split):
    splits = ["train"] * 8 + ["validation", "test"]
    content = write_coco("in", numbered(10), joints=MPII.joints, split=splits)
    only_pelvis = np.zeros((len(MPII), 3))
    only_pelvis[MPII.joints.index("pelvis")] = 50, 50, 2
    content["annotations"][splits.index(split)] |= {"bbox": [10, 10, 90, 90], "keypoints": only_pelvis.ravel().tolist()}
    write_json(Path("in/annotations.json"), content)
    write_params(Path(), OWN_DATA)
    with pytest.raises(UserError, match=f"in the {split} split, no joint can be scored"):
        list(map(run_stage, ["convert", "train"]))


def test_a_test_split_without_the_head_rectangles_that_others_have_is_refused_before_training():
    content = write_coco("in", numbered(10), split=["train"] * 8 + ["validation", "test"])
    for person in content["annotations"][:9]:
        person["head_size"] = 20
    write_json(Path("in/annotations.json"), content)
    write_params(Path(), OWN_DATA)
    with pytest.raises(UserError, match="nobody in the test split does"):
        list(map(run_stage, ["convert", "train"]))


def train_on_own_data(**changes):
    quick = {"stacks": 1, "width": 8, "train.steps": 1, "train.batch_size": 2}
    write_params(Path(), {**OWN_DATA, **{f"small.hourglass.{key}": value for key, value in quick.items()}, **changes})
    run_stage("convert")
    run_stage("train", "baseline", "0")


@pytest.mark.parametrize("is_same_pose", [True, False])
def test_a_starting_model_knows_a_photo_that_was_saved_anew_by_its_name_and_pose(is_same_pose):
    write_coco("in", numbered(6), split=["train"] * 4 + ["validation", "test"])
    train_on_own_data()
    shutil.copytree("models/small/baseline/seed0", "start")
    content = write_coco("other", numbered(6, "p{:02}.jpg"), 20, split=["test", "validation"] + ["train"] * 4)
    if is_same_pose:
        write_photo(Path("other/images/p00.jpg"), cv2.resize(scene(0), None, fx=2, fy=2))
        content["annotations"][0]["keypoints"] = keypoints(2 * pose(0))
    write_json(Path("other/annotations.json"), content)
    with pytest.raises(UserError, match="trained on 1 of the 1 test people") if is_same_pose else nullcontext():
        train_on_own_data(mpii_dir="other", start_from="start")
    assert Store("data/small.zarr").image[0] == "p00.jpg"


def test_a_starting_model_may_share_with_the_test_people_what_this_run_trains_on_too(monkeypatch):
    """A split by image shares MPII's videos on purpose."""
    monkeypatch.setattr("posefuse.training.start.MPII_DATASET", "annotations.json")
    write_coco("in", numbered(12), video=["one"] * 12)
    train_on_own_data(**{"small.data.split_by": "image"})
    shutil.copytree("models/small/baseline/seed0", "start")
    train_on_own_data(start_from="start", **{"small.data.split_by": "image"})
    assert read_card(Path("models/small/baseline/seed0")) != read_card(Path("start"))


def test_one_replaced_model_among_several_stops_an_evaluation(study, monkeypatch):
    write_params(study, {"seeds": [0, 1], TRAIN + "steps": 1})
    for seed in "01":
        run_stage("train", "C", seed)
    perform = evaluate.perform

    def with_one_replaced(task, reporter):
        task.settings["models"][1]["card"] = "other"
        perform(task, reporter)

    monkeypatch.setattr(evaluate, "perform", with_one_replaced)
    with pytest.raises(UserError, match="was replaced"):
        run_stage("evaluate", "C")
