"""What the commands and the Python interface refuse, where going on would give a wrong result or lose one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import coco_of, posefuse, tiny_transformer, tree_bytes, write_params
from own_data import numbered, write_coco
from safetensors.torch import load_file, save_file

from posefuse.data.store import METADATA, Store
from posefuse.inference.predictor import Predictor
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json, write_text
from posefuse.sources.annotations import LARGEST_FILE
from posefuse.study.launch import run_stage
from posefuse.training.trainer import Trainer

BOX = ("--box", "10,10,100,100")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("predict", "MODEL", "PHOTO", *BOX, "--detector", "other", "--out", "poses"), "give only one of"),
        (("predict", ".", "PHOTO", *BOX, "--out", "poses"), "is not a model"),
        (("export", "MODEL", "model.bin"), r"must end in \.onnx"),
        (("source", "MODEL", "out"), "holds no source"),
        (("labels", "STORE", "out.json", "--doubtful", 3), "needs the folder of a `predict` run"),
        (("table", "poses.npy"), "--truth is needed"),
        (("score", "poses.npy", "--truth", "STORE"), r"has the shape \(3, 5, 2\)"),
        (("prune",), "is not a study"),
        (("init", ".", "--update"), "is not a study"),
    ],
)
def test_a_command_that_cannot_do_as_asked_writes_nothing(model, store, photos, arguments, cause):
    np.save("poses.npy", np.zeros((3, 5, 2)))
    known = {"MODEL": model, "STORE": store.path, "PHOTO": photos / store.image[0]}
    before = tree_bytes(Path())
    with pytest.raises(UserError, match=cause):
        posefuse(*(known.get(argument, argument) for argument in arguments))
    assert tree_bytes(Path()) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"people": 0}, "at least 1, not 0"), ({"boxes": [(1, 1, 9, 9)], "detections": "found.json"}, "not both")],
)
def test_a_videos_options_that_contradict(model, options, cause):
    write_json(Path("found.json"), [{"file_name": "a.mp4", "bbox": [1, 1, 9, 9]}])
    with pytest.raises(UserError, match=cause):
        next(Predictor(model).predict_video("a.mp4", **options))


@pytest.mark.parametrize("name", ["a.jpg", "a.mp4", "a.gif"])
def test_a_run_in_which_nothing_can_be_read_leaves_the_earlier_results(model, store, photos, name):
    posefuse("predict", model, photos / store.image[0], *BOX, "--out", "poses")
    before = tree_bytes(Path("poses"))
    write_text(Path(name), "no picture")
    assert posefuse("predict", model, name, *BOX, "--out", "poses").exit_code == 1
    assert tree_bytes(Path("poses")) == before


def test_labels_of_a_run_whose_photo_is_gone_or_could_be_another(model, store, photos):
    shutil.copyfile(photos / store.image[0], "a.jpg")
    posefuse("predict", model, "a.jpg", *BOX, "--out", "poses")
    shutil.copyfile(photos / store.image[-1], "poses/a.jpg")
    with pytest.raises(UserError, match=r"names a\.jpg, which could be"):
        posefuse("labels", "poses", "round2")
    for photo in ("a.jpg", "poses/a.jpg"):
        Path(photo).unlink()
    with pytest.raises(UserError, match=r"names a\.jpg, which is not there"):
        posefuse("labels", "poses", "round2")


@pytest.mark.parametrize(
    ("change", "cause"), [({"file_name": "same.jpg"}, "could be a/same"), ({"keypoints": [1] * 15}, "nor MPII's")]
)
def test_a_prediction_that_fits_two_photos_or_no_skeleton(store, change, cause):
    truth = coco_of(store, [0, len(store) - 1])
    for image, folder in zip(truth["images"], "ab", strict=True):
        image["file_name"] = f"{folder}/same.jpg"
    write_json(Path("truth.json"), truth)
    guess = {"file_name": "a/same.jpg", "keypoints": truth["annotations"][0]["keypoints"]}
    write_json(Path("guesses.json"), [guess | change])
    with pytest.raises(UserError, match=cause):
        posefuse("score", "guesses.json", "--truth", "truth.json")


@pytest.mark.parametrize(
    ("change", "cause"), [({"kind": "other"}, "not a posefuse store"), ({"dataset": "other"}, "has been altered")]
)
def test_a_store_whose_description_was_edited(store, change, cause):
    shutil.copytree(store.path, "copy.zarr")
    metadata = read_json(Path("copy.zarr", METADATA))
    metadata["attributes"] |= change
    write_json(Path("copy.zarr", METADATA), metadata)
    with pytest.raises(UserError, match=cause):
        Store("copy.zarr")


@pytest.mark.parametrize(
    ("changes", "arguments", "cause"),
    [
        ({}, ("evaluate", "C"), "train it first"),
        ({}, ("train", "C", "0", "10"), "a fold from 0 to 9"),
        ({}, ("train", "D", "0"), "the parameters have no"),
        ({"profile": "small", "mpii_dir": "in", "validation_list": "."}, ("convert",), "there is no file"),
        ({"demo.augment.min_scale": 1.2, "demo.augment.max_scale": 1.1}, ("train", "C", "0"), "above max_scale"),
    ],
)
def test_a_stage_that_cannot_do_as_asked_makes_no_model(study, changes, arguments, cause):
    write_coco("in", numbered(3))
    write_params(study, changes)
    with pytest.raises(UserError, match=cause):
        run_stage(*arguments)
    assert not Path("models").exists()


@pytest.mark.parametrize(
    ("changes", "stated", "cause"),
    [
        ({"demo.vit.input_size": 36}, {}, "a multiple of 8"),
        ({"demo.vit.frozen_blocks": 4}, {}, "frozen_blocks under 4"),
        ({}, {"hidden_act": "relu"}, "a ViT with GELU"),
        ({"network": "resnet", "demo.resnet.backbone": "backbone"}, {}, "is not a ResNet"),
    ],
)
def test_a_backbone_that_the_network_would_compute_wrongly(make_job, store, tmp_path, changes, stated, cause):
    _, fitting = tiny_transformer(tmp_path / "backbone", "ViT")
    write_json(Path("backbone/config.json"), read_json(Path("backbone/config.json")) | stated)
    with pytest.raises(UserError, match=cause):
        make_job("C", fitting | changes).card(store)


def test_a_backbone_that_lacks_a_weight_does_not_start_at_random(make_job, store, tmp_path):
    _, fitting = tiny_transformer(tmp_path / "backbone", "ViT")
    weights = load_file("backbone/model.safetensors")
    del weights["layernorm.bias"]
    save_file(weights, "backbone/model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match=r"lack layernorm\.bias"):
        make_job("C", fitting).card(store).build().load_pretrained()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_that_was_asked_for_is_not_replaced_by_the_cpu(study, monkeypatch):
    monkeypatch.setenv("POSEFUSE_DEVICE", "cuda")
    with pytest.raises(UserError, match="finds no GPU"):
        run_stage("train", "C", "0")


def test_files_past_the_limit_are_not_read(model, store, photos, study):
    for name in ("huge.json", "huge.csv"):
        with Path(name).open("wb") as file:
            file.truncate(LARGEST_FILE + 1)
    with pytest.raises(UserError, match="the limit for such a file"):
        posefuse("score", "huge.json", "--truth", store.path)
    with pytest.raises(UserError, match="the limit for such a file"):
        posefuse("predict", model, photos / store.image[0], "--detections", "huge.json", "--out", "poses")
    write_params(study, {"evaluate.classifier": "huge.csv"})
    with pytest.raises(UserError, match="the limit for such a file"):
        run_stage("check")


def test_a_training_without_room_for_its_checkpoints_does_not_start(study, monkeypatch):
    usage = shutil.disk_usage(study)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="checkpointing needs"):
        run_stage("train", "C", "0")


def test_a_store_with_too_little_round_its_people_for_the_augmentation(make_job, store, cpu):
    job = make_job("C", {"demo.data.framing.context": 3, "demo.augment.max_scale": 2})
    with pytest.raises(UserError, match="the augmentation reaches"):
        Trainer(job, store, cpu)
