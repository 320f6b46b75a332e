"""From predictions to labels that can be corrected, and from a model to the labels that it doubts."""

import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import posefuse, predicted, write_params
from PIL import Image

from posefuse.data.photos import read_photo
from posefuse.data.store import Store
from posefuse.inference.doubt import choose
from posefuse.inference.estimator import Estimator
from posefuse.inference.label_check import check_training_labels
from posefuse.plumbing.errors import UserError
from posefuse.scoring.doubtful_labels import doubtful_labels
from posefuse.sources.grouping import group_videos
from posefuse.sources.readers import read_annotations
from posefuse.study.launch import run_stage

BOX = "--box", "60,20,170,140"


def write_stack(path, photos, numbers):
    Path(path).parent.mkdir(exist_ok=True)
    first, *others = (Image.open(photos / f"{number:09}.jpg") for number in numbers)
    first.save(path, save_all=True, append_images=others)


def test_a_run_becomes_model_labels_with_its_frames_that_read_back_by_clip(model, photos, monkeypatch, tmp_path):
    write_stack("day1/cam.tif", photos, [1, 9])
    write_stack("day2/cam.tif", photos, [18, 27])
    posefuse("predict", model, "day1", "day2", photos / "000000036.jpg", *BOX, "--box", "-60,20,40,140", "--out", "run")
    records = predicted(Path("run"))
    for record in records:  # the tiny model is sure of nothing
        record["keypoints"] = [
            [x, y, 0.45 if joint % 3 else 0.9] for joint, (x, y, _) in enumerate(record["keypoints"])
        ]
    Path("run/predictions.json").write_text(json.dumps(records))
    monkeypatch.chdir("day1")  # the run names its inputs from another folder
    said = posefuse("labels", "../run", "../round/labels.json", "--category", "figure").stdout
    monkeypatch.chdir(tmp_path)
    content = json.loads(Path("round/labels.json").read_text())
    assert "10 model-labelled people" in said
    assert "Model-labelled" in content["info"]["description"]
    assert content["categories"][0]["name"] == "figure"
    assert (
        np.abs(
            read_photo(Path("round/images/day2_cam_frames-000001.jpg")) - 1.0 * read_photo(photos / "000000027.jpg")
        ).mean()
        < 2
    )

    people = read_annotations([Path("round/labels.json")]).people
    assert {person.video for person in people} == {"", "day1_cam.frames", "day2_cam.frames"}
    in_last_frame = [record for record in records if record["file"].startswith("day2") and record["frame"] == 1]
    for person in (person for person in people if person.image.startswith("day2_cam_frames-000001")):
        (record,) = (record for record in in_last_frame if record["box"] == person.box.tolist())
        keypoints = np.array(record["keypoints"])
        is_inside = (keypoints[:, :2] >= -0.5).all(axis=1)
        assert np.array_equal(person.labelled, is_inside & (keypoints[:, 2] == 0.9))
        assert np.allclose(person.joints[person.labelled], keypoints[person.labelled, :2], atol=0.51)
    assert not all(is_seen for record in in_last_frame for is_seen in record["seen"])
    assert "cam.tif as day1_cam" in said
    assert "flip_idx" not in content["categories"][0]


def test_corrections_and_other_photos_are_never_replaced(model, photos):
    write_stack("in/cam.tif", photos, [1, 9])
    posefuse("predict", model, "in", *BOX, "--out", "run")
    for _ in range(2):
        posefuse("labels", "run", "labels.json")
    Path("labels.json").write_text(corrected := Path("labels.json").read_text().replace('"iscrowd": 0', '"iscrowd": 1'))
    with pytest.raises(UserError, match="left alone"):
        posefuse("labels", "run", "labels.json")
    assert Path("labels.json").read_text() == corrected
    shutil.copyfile(photos / "000000002.jpg", "images/cam_frames-000001.jpg")
    with pytest.raises(UserError, match="is another picture"):
        posefuse("labels", "run", "other.json")
    assert not Path("other.json").exists()


def test_doubtful_frames_are_unsure_and_unlike_each_other(model, photos):
    write_stack("in/cam.tif", photos, [1, 1, 1, 9, 18, 27])
    posefuse("predict", model, "in", *BOX, "--out", "run")
    records = predicted(Path("run"))
    for record, score in zip(records, (0.2, 0.1, 0.2, 0.99, 0.3, 0.98), strict=True):
        record["keypoints"] = [[x, y, score] for x, y, _ in record["keypoints"]]
    Path("run/predictions.json").write_text(json.dumps(records))
    posefuse("labels", "run", "labels.json", "--doubtful", 2)
    assert sorted(path.name for path in Path("images").iterdir()) == ["cam_frames-000001.jpg", "cam_frames-000004.jpg"]
    assert sorted(choose(np.ones(3), np.zeros((3, 4)), 5)) == [0, 1, 2]


def test_swapped_sides_and_a_misplaced_joint_are_the_labels_that_a_model_doubts(model, demo, cpu):
    store = Store(demo / "data/demo.zarr")
    *swapped, misplaced = store.rows("train")[[3, 30, 60, 90, 20]]
    mirrored = list(store.skeleton.mirrored)
    store.joints[swapped], store.labelled[swapped] = (
        store.joints[swapped][:, mirrored],
        store.labelled[swapped][:, mirrored],
    )
    store.joints[misplaced, 8] = store.joints[misplaced, 0]
    arrays = check_training_labels(Estimator(model, cpu, flip_test=False), store)
    doubts = doubtful_labels(SimpleNamespace(store=store, predictions=SimpleNamespace(keypoints=arrays)))
    assert {doubt.row for doubt in doubts[:8] if doubt.reason == "sides swapped"} >= set(swapped)
    assert [8 in doubt.joints for doubt in doubts if doubt.row == misplaced] == [True]


def test_the_report_of_one_model_lists_and_shows_them(study, store):
    write_params(study, {"fusion": "baseline"})
    for stage in (("train", "baseline", "0"), ("evaluate", "baseline"), ("report",)):
        run_stage(*stage)
    rows = list(csv.DictReader(Path("metrics/doubtful-labels.csv").read_text().splitlines()))
    assert rows
    assert {int(row["row"]) for row in rows} <= set(store.rows("train"))
    assert f"1. {rows[0]['image']}" in Path("report.html").read_text()


def test_a_frame_joins_its_clip_by_its_name_unless_two_clips_fit():
    def clips_of(*photos):
        people = [SimpleNamespace(image=name, original="", video=video, split="") for name, video in photos]
        return group_videos(people, {})

    first, second = ("1.jpg", "anna/cam1.mp4"), ("2.jpg", "ben/cam1.mp4")
    frame = "cam1_mp4-000007.jpg", "cam1.mp4"
    assert clips_of(first, frame).indices.tolist() == [0, 0]
    assert clips_of(first, second, ("ben_cam1_mp4-000007.jpg", "ben_cam1.mp4")).indices.tolist() == [0, 1, 1]
    with pytest.raises(UserError, match=r"could be anna/cam1.mp4 or ben/cam1.mp4"):
        clips_of(first, second, frame)
