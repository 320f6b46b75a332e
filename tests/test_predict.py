import csv
import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch
from harness import save_untrained_model
from helpers import MAT, SHARED, posefuse, predicted, rectangle, write_release

from posefuse.data.geometry import bounding_box, overlap
from posefuse.data.skeleton import MPII, named_skeleton
from posefuse.inference import overlays
from posefuse.inference.classes import animal_joint
from posefuse.inference.detector import DEFAULT_DETECTOR, Detector
from posefuse.inference.estimator import Estimator
from posefuse.inference.evaluate import predict_rows
from posefuse.inference.pose import seen_joints
from posefuse.inference.predictor import Predictor
from posefuse.models.saved import load_model
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.hub import model_folder
from posefuse.scoring.pckh import Truth, measure
from posefuse.sources.mpii import read_mpii


@pytest.fixture
def detector(cpu):
    if not SHARED.is_dir():
        pytest.skip("the MPII development files are absent")
    try:
        model_folder(DEFAULT_DETECTOR)
    except UserError as error:
        pytest.skip(str(error))
    return Detector(DEFAULT_DETECTOR, cpu)


def test_predict_agrees_with_evaluate_at_any_batch_size(model, store, photos, cpu):
    predictor, rows = Predictor(model, hardware=cpu), store.rows("test")
    (evaluated,) = predict_rows(predictor.estimator, store, rows, [store.category[rows]])
    assert measure(evaluated, Truth.of_store(store, rows)).score() > 50
    for row, expected in zip(rows, evaluated, strict=True):
        pose = predictor.predict(photos / store.image[row], store.box[row], store.name("category", row).upper())
        assert np.abs(pose.keypoints - expected).max() < 0.01


def test_the_default_precision_scores_as_fp32_does(model, store, cpu):
    rows = store.rows("train")
    fast, plain = (
        predict_rows(Estimator(model, hardware, True), store, rows, [store.category[rows]])[0]
        for hardware in (Hardware(), cpu)
    )
    assert np.median(np.abs(fast - plain)[..., :2]) < 0.1
    assert measure(fast, Truth.of_store(store, rows)).score() == pytest.approx(
        measure(plain, Truth.of_store(store, rows)).score(), abs=0.5
    )


def test_bad_boxes_activities_and_arrays_are_named(model):
    predictor, photo = Predictor(model), np.zeros((50, 60, 3), np.uint8)
    for arguments, cause in [
        ((photo, None, "water activites"), "Did you mean 'water activities'"),
        ((photo, [30, 0, 10, 20]), "X1 above X0"),
        ((photo, [100, 0, 120, 20]), "outside the 60 x 50 photo"),
        ((photo, [0, 0, 1e12, 1e12]), "cannot be a person's"),
        ((photo, [0.1, 0.1, 0.9, 0.9]), "cannot be a person's"),
        ((photo.astype(float),), "uint8"),
    ]:
        with pytest.raises(UserError, match=cause):
            predictor.predict(*arguments)


def test_a_folder_with_a_bad_file_and_equal_names(model, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(["=in/a.jpg", "=in/deeper/a.jpg", "=in/A.JPG"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(photos / f"{9 * index:09d}.jpg", name)
    (tmp_path / "=in/broken.jpg").write_text("not a photo")
    for _ in range(2):  # the second run must not take the first one's overlays as inputs
        result = posefuse("predict", model, "=in", "missing.png", "--out", "=in", "--box", "60,20,170,140")
        assert result.exit_code == 1
        assert "broken.jpg cannot be read" in result.stderr
        assert "3 of 5 files done" in result.stdout
    records = predicted(tmp_path / "=in")
    assert len({(tmp_path / "=in" / record["overlay"]).read_bytes() for record in records}) == 3
    assert (tmp_path / "=in/a.jpg").read_bytes() == (photos / "000000000.jpg").read_bytes()
    assert list(records[0]["joints"]) == list(MPII.joints)
    with (tmp_path / "=in/predictions.csv").open() as file:
        row = next(csv.DictReader(file))
    assert (row["file"], float(row["left_wrist_y"])) == ("'" + records[0]["file"], records[0]["keypoints"][15][1])


def test_detections_give_several_people(model, photos, tmp_path):
    found = [
        {"image_id": 1, "category_id": kind, "bbox": [left, 20, 80, 120], "score": score}
        for kind, left, score in [(1, 10, 0.9), (1, 100, 0.8), (1, 50, 0.1), (18, 50, 0.9)]
    ]
    (tmp_path / "found.json").write_text(json.dumps(found))
    inputs = photos / "000000001.jpg", photos / "000000002.jpg"
    assert (
        posefuse("predict", model, *inputs, "--out", tmp_path, "--detections", tmp_path / "found.json").exit_code == 0
    )
    assert [record["box"] for record in predicted(tmp_path)] == [[10, 20, 90, 140], [100, 20, 180, 140]]
    with pytest.raises(UserError, match="names none of the inputs"):
        posefuse("predict", model, inputs[1], "--out", tmp_path, "--detections", tmp_path / "found.json")


@pytest.mark.parametrize("person", [0, 1])
def test_every_box_of_a_detections_file_is_accounted_for(model, photos, tmp_path, person):
    box = {"image_id": 1, "category_id": person, "bbox": [10, 20, 80, 120]}
    others = [{"category_id": person + 1}, {"iscrowd": 1}, {"score": 0.1}, {"bbox": [900, 0, 9, 9]}, {"image_id": 77}]
    (tmp_path / "found.json").write_text(json.dumps([box, *({**box, **change} for change in others)]))
    inputs = photos / "000000001.jpg", photos / "000000002.jpg"
    result = posefuse("predict", model, *inputs, "--out", tmp_path, "--detections", tmp_path / "found.json")
    assert [record["box"] for record in predicted(tmp_path)] == [[10, 20, 90, 140]]
    assert result.stderr.count("Left out 1 of the boxes") == 5
    assert re.search("Nobody in 1 of the files: .*000000002.jpg", result.stderr)


def test_each_repeated_box_is_a_person_and_other_files_are_named(model, photos, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copyfile(photos / "000000001.jpg", tmp_path / "in/a.jpg")
    (tmp_path / "in/b.cr2").write_text("raw")
    result = posefuse("predict", model, "in", "--out", tmp_path, "--box", "0,0,90,99", "--box", "50,0,140,99")
    assert [(record["person"], record["box"][0]) for record in predicted(tmp_path)] == [(0, 0), (1, 50)]
    assert (result.exit_code, "b.cr2" in result.stderr) == (0, True)


def test_the_detector_finds_nobody_in_an_empty_photo_and_everyone_in_a_full_one(model, detector):
    predictor = Predictor(model)
    predictor.detector = detector
    assert predictor.predict(np.full((120, 160, 3), 90, np.uint8)) is None
    people = read_mpii(SHARED / "mpii-originals" / MAT).people
    name = next(name for name, count in Counter(person.image for person in people).items() if count == 2)
    poses = predictor.predict_people(SHARED / "mpii-originals/images" / name)
    for person in (person for person in people if person.image == name):
        span = bounding_box(person.joints[person.labelled])
        assert max(overlap(pose.box, span) for pose in poses) > 0.4


def test_without_the_hubs_library_it_asks_for_that_or_a_box(model, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UserError, match=r"(?s)`pretrained` extra.*--box"):
        posefuse("predict", model, photos / "000000001.jpg", "--out", "poses")


def test_joints_that_are_faint_or_off_the_photo_are_not_seen():
    keypoints = np.array([[5, 5, 0.9], [5, 5, 0.4], [5, 5, 0.1], [5, 12, 0.9]])
    assert seen_joints(keypoints, np.array([10, 10])).tolist() == [True, True, False, False]


def test_outputs_say_what_is_seen_and_the_overlay_shows_that_and_each_number(model, photos, monkeypatch):
    drawn, named = [], []
    monkeypatch.setattr(overlays, "draw_skeleton", lambda *arguments: drawn.append(arguments[3].tolist()))
    monkeypatch.setattr(overlays, "draw_name", lambda _, name, __: named.append(name))
    posefuse(
        "predict", model, photos / "000000001.jpg", "--box", "-60,20,40,140", "--box", "60,20,170,140", "--out", "."
    )
    records, rows = predicted(Path()), list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))
    assert (named, drawn) == (["0", "1"], [record["seen"] for record in records])
    assert drawn == [[row[f"{joint}_seen"] == "1" for joint in MPII.joints] for row in rows]
    assert drawn == [[joint["seen"] for joint in record["joints"].values()] for record in records]
    assert {False, True} == {*drawn[0], *drawn[1]}


def test_an_activity_in_a_file_of_detections_reaches_the_model(model, photos):
    photo, box = photos / "000000001.jpg", {"image_id": 1, "bbox": [60, 20, 110, 120]}
    stated = [
        {"category": "Dancing", "activity": "tango"},
        {"attributes": {"activity": "running"}},
        {"category": "person"},
    ]
    Path("found.json").write_text(json.dumps([box | labels for labels in stated]))
    posefuse("predict", model, photo, "--detections", "found.json", "--activity", "sports", "--out", ".")
    for record, name in zip(predicted(Path()), ("dancing", "running", "sports"), strict=True):
        expected = Predictor(model).predict(photo, record["box"], name).keypoints
        assert record["activity"] == name
        assert np.abs(record["keypoints"] - expected).max() < 0.1
    Path("found.json").write_text(json.dumps([box | {"activity": "runing"}, box | {"image_id": 2}]))
    result = posefuse("predict", model, photo, photos / "000000002.jpg", "--detections", "found.json", "--out", ".")
    assert (result.exit_code, len(predicted(Path()))) == (1, 1)
    assert "found.json, for 1: this model has no activity 'runing'. Did you mean 'running'" in result.stderr


def test_a_hockey_stick_or_a_ponytail_is_no_animals_joint():
    of_animals = ["tailbase", "left_forepaw", "leftwing", "FLpaw"]
    of_people = ["hockey_stick", "ponytail", "swing", "finger", "throwing_elbow", "detail_1", "shirt_tail"]
    assert [name for name in of_animals + of_people if animal_joint(named_skeleton([name]))] == of_animals


def test_a_model_of_animals_takes_the_only_class_or_the_one_that_is_named(model, photos):
    shutil.copytree(model, "dogs", copy_function=shutil.copyfile)
    card = json.loads(Path("dogs/model.json").read_text())
    card["skeleton"]["joints"][6] = "tail_base"
    Path("dogs/model.json").write_text(json.dumps(card))

    def boxes_taken(classes, *options):
        found = [{"image_id": 1, "category_id": kind, "bbox": [kind, 20, 80, 120]} for kind in classes]
        names = [{"id": 1, "name": "person"}, {"id": 17, "name": "cat"}, {"id": 18, "name": "dog"}]
        Path("found.json").write_text(json.dumps({"annotations": found, "categories": names}))
        posefuse("predict", "dogs", photos / "000000001.jpg", "--detections", "found.json", "--out", "out", *options)
        return [record["box"][0] for record in predicted(Path("out"))]

    assert (
        boxes_taken([18]) == boxes_taken([1, 17, 18], "--class", "Dog") == boxes_taken([1, 18], "--class", 18) == [18]
    )
    for classes in ([1], [17, 18]):
        with pytest.raises(UserError, match=r"joint tail_base.* --class must say"):
            boxes_taken(classes)
    with pytest.raises(UserError, match="Did you mean 'dog'"):
        boxes_taken([18], "--class", "dogs")


def test_onnx_takes_any_batch_size_and_the_activity(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert posefuse("export", model, tmp_path / "m.onnx").exit_code == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    image, activity = torch.rand(1, 3, 64, 64).repeat(5, 1, 1, 1), torch.arange(5)
    keypoints, raw = session.run(None, {"image": image.numpy(), "activity": activity.numpy()})
    card, network = load_model(model)
    assert np.allclose(raw, network(image, activity)[-1].detach(), atol=1e-4)
    assert not np.allclose(raw[0], raw[1], atol=1e-4)
    assert keypoints.shape == (5, 16, 3)
    assert [entry.version for entry in pytest.importorskip("onnx").load(tmp_path / "m.onnx").opset_import] == [20]
    assert json.loads(session.get_modelmeta().custom_metadata_map["activities"]) == list(card.fusion.activities)


def test_official_test_predictions_are_one_based_and_keep_their_places(model, photos, tmp_path):
    (tmp_path / "images").mkdir()
    for index in range(4):
        shutil.copyfile(photos / f"{index:09d}.jpg", tmp_path / f"images/{index}.jpg")
    placed = {"scale": 0.5, "objpos": {"x": 111, "y": 71}}
    write_release(tmp_path / "annotations.mat", [[rectangle()], [{"x1": 1}, placed], [], [placed]], train=[1, 0, 0, 0])
    assert posefuse("submit", model, tmp_path, tmp_path / "pred.mat").exit_code == 0
    pred = scipy.io.loadmat(tmp_path / "pred.mat", simplify_cells=True)["pred"]
    assert [entry["image"]["name"] for entry in pred] == ["1.jpg", "2.jpg", "3.jpg"]
    points = pred[0]["annorect"][1]["annopoints"]["point"]
    expected = Predictor(model).predict(tmp_path / "images/1.jpg", [60, 27.5, 160, 127.5]).keypoints
    assert [point["id"] for point in points] == list(range(16))
    assert np.allclose([(point["x"], point["y"]) for point in points], expected[:, :2] + 1)


def test_a_model_that_was_trained_without_padding_is_used_without(make_job, store, photos, cpu, tmp_path):
    model = save_untrained_model(tmp_path, make_job("alexnet-adam", {"regression.people.padded": False}), store)
    predictor, row = Predictor(model, hardware=cpu), np.argmin(store.framing.view(store.box)[:, 0])
    ((evaluated,),) = predict_rows(predictor.estimator, store, np.array([row]), [np.zeros(1)])
    assert np.abs(predictor.predict(photos / store.image[row], store.box[row]).keypoints - evaluated).max() < 0.01


def test_equal_names_in_two_folders_keep_their_own_boxes_and_the_largest_is_the_main_one(model, photos):
    Path("day2").mkdir()
    for name in ("a.jpg", "day2/a.jpg"):
        shutil.copyfile(photos / "000000001.jpg", name)
    boxes = [("a.jpg", 40), ("day2/a.jpg", 50), ("day2/a.jpg", 90), ("day2/a.jpg", 60)]
    Path("found.json").write_text(json.dumps([{"file_name": name, "bbox": [0, 0, side, 99]} for name, side in boxes]))
    posefuse("predict", model, "a.jpg", "day2", "--detections", "found.json", "--people", 1, "--out", "poses")
    assert [(one["file"], one["box"][2]) for one in predicted(Path("poses"))] == [("a.jpg", 40), ("day2/a.jpg", 90)]


def test_an_export_that_disagrees_with_pytorch_is_not_written(model, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr("posefuse.inference.export._largest_difference", lambda *_: np.nan)
    with pytest.raises(UserError, match="nothing was written"):
        posefuse("export", model, "pose.onnx")
    assert not Path("pose.onnx").exists()
