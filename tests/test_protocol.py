"""The study's protocol, through its stages: what may reach a model, and what the model then gives."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import save_untrained_model
from helpers import MAT, posefuse, rectangle, same_state, trained, write_params, write_photos
from own_data import converted, numbered, write_coco

from posefuse.data.dataset import PoseDataset
from posefuse.data.geometry import box_centre, transform
from posefuse.data.store import Store
from posefuse.inference.predictor import Predictor
from posefuse.models.saved import load_model, read_card
from posefuse.models.variants import VARIANTS
from posefuse.plumbing.files import write_json
from posefuse.scoring.predictions import Predictions
from posefuse.sources.matlab import struct_array, write_mat
from posefuse.study.launch import run_stage
from posefuse.training.batch import batch_of
from posefuse.training.ranks import Ranks
from posefuse.training.trainer import Trainer

TRAIN = "demo.hourglass.train."
MODEL = Path("models/demo/C/seed0")


@pytest.fixture(autouse=True)
def in_fp32(monkeypatch):
    monkeypatch.setenv("POSEFUSE_PRECISION", "fp32")


@pytest.fixture
def train_with(study, monkeypatch):
    """Runs the train stage afresh, with a function that spoils the store's arrays as they are read."""
    read = Store.__init__

    def run(spoil=lambda store: None, changes=None):
        def spoilt(store, path):
            read(store, path)
            spoil(store)

        monkeypatch.setattr(Store, "__init__", spoilt)
        for folder in ("models", ".shelf"):
            shutil.rmtree(folder, ignore_errors=True)
        write_params(study, changes)
        run_stage("train", "C", "0")
        return (MODEL / "weights.safetensors").read_bytes(), read_card(MODEL).training["history"]

    return run


def moving(split):
    def spoil(store):
        rows = store.rows(split)
        store.joints[rows] += 9
        store.box[rows] += 5
        store.category[rows] = store.category[rows][::-1]

    return spoil


def test_test_people_reach_nothing_and_validation_people_only_the_choice_of_weights(train_with):
    weights, history = train_with()
    assert train_with(moving("test")) == (weights, history)

    _, judged_otherwise = train_with(moving("validation"))
    for ours, theirs in zip(history, judged_otherwise, strict=True):
        assert ours["training_loss"] == theirs["training_loss"]
        assert ours["validation_loss"] != theirs["validation_loss"]
    assert train_with(moving("train"))[0] != weights


@pytest.mark.parametrize("targets", ["labelled", "visible"])
def test_joints_that_are_no_targets_count_in_no_loss(train_with, targets):
    def hiding(is_moved):
        def spoil(store):
            store.visible[:, 10] = False
            store.labelled[:, 10] = targets == "visible"
            if is_moved:
                store.joints[:, 10] = box_centre(store.box)

        return spoil

    changes = {TRAIN + "joints": targets}
    assert train_with(hiding(False), changes) == train_with(hiding(True), changes)


@pytest.mark.parametrize(
    "change",
    [
        {"demo.augment.rotation": 0},
        {"demo.augment.min_scale": 1},
        {"demo.augment.max_scale": 1},
        {"demo.augment.shift": 0},
        {"demo.augment.flip": False},
        {"demo.augment.colour": 0},
        {"demo.fusion.dropout": 0.9},
        {"demo.fusion.labels": "activity"},
        {"demo.fusion.start": "random"},
        {"demo.hourglass.sigma": 2},
        {TRAIN + "learning_rate": 0.001},
        {TRAIN + "label_rate_factor": 1},
        {TRAIN + "weight_decay": 0.1},
        {TRAIN + "schedule": "constant"},
        {TRAIN + "warmup": 0.5},
        {TRAIN + "optimiser": "adam"},
    ],
    ids=lambda change: next(iter(change)).rpartition(".")[2],
)
def test_each_setting_reaches_the_weights(make_job, store, cpu, change):
    usual, changed = (trained(make_job("C", some), store, cpu, 2).step.weights.values for some in ({}, change))
    assert not torch.equal(usual, changed)


def test_a_seed_decides_the_start_and_the_batches_and_all_variants_share_them(make_job, store, cpu):
    first, twin, other = (
        Trainer(make_job(name, seed=seed), store, cpu) for name, seed in (("C", 0), ("baseline", 0), ("C", 1))
    )
    for step in (0, 5):
        ours, twins, others = (trainer.request(step) for trainer in (first, twin, other))
        assert np.array_equal(ours.rows, twins.rows)
        assert np.array_equal(ours.distortion.warp, twins.distortion.warp)
        assert not np.array_equal(ours.rows, others.rows)
        assert not np.array_equal(ours.distortion.warp, others.distortion.warp)
    assert not same_state(first, other)


def test_validation_sees_plain_views_true_labels_and_the_averaged_weights(make_job, store, cpu):
    changes = {TRAIN + "averaging": 0.9, "demo.fusion.dropout": 0.5, "demo.augment.extra.occlusion": 1}
    trainer = Trainer(make_job("C", {**changes, "demo.hourglass.input_size": 64}), store, cpu)
    average = trainer.step.weights.values.clone()
    for done in trainer.steps():
        average.lerp_(trainer.step.weights.values, 1 - min(0.9, done / (done + 9)))
    found = trainer.validate()
    torch.testing.assert_close(trainer.step.weights.average, average)
    assert np.median(np.abs(found.joints - by_hand(trainer.step.judged, store, "validation", False)[..., :2])) < 1e-3


@torch.no_grad()
def by_hand(network, store, split, flip_test, labels=None):
    """Keypoints by the documented data set and a plain call of the network, with none of the stages' code."""
    items = list(PoseDataset(store.path, split, 64))
    images = torch.stack([item["image"] for item in items])
    told = torch.tensor([int(item["category"]) for item in items] if labels is None else labels)
    heatmaps = network(images, told)[-1]
    if flip_test:
        mirrored = network(images.flip(-1), told)[-1]
        heatmaps = (heatmaps + mirrored[:, list(store.skeleton.mirrored)].flip(-1)) / 2
    keypoints = network.codec.decode(heatmaps).numpy()
    keypoints[..., :2] = transform(np.array([np.asarray(item["to_photo"]) for item in items]), keypoints[..., :2])
    return keypoints


@pytest.mark.parametrize("flip_test", [True, False])
def test_the_evaluate_stage_gives_what_each_saved_model_does_under_each_label(study, store, flip_test):
    changes = {"demo.hourglass.input_size": 64, "demo.fusion.start": "random", TRAIN + "steps": 3, "seeds": [0, 1]}
    write_params(study, {**changes, "evaluate.flip_test": flip_test})
    for seed in "01":
        run_stage("train", "C", seed)
    run_stage("evaluate", "C")
    found = Predictions.load(Path("results/demo/C.npz"))
    assert (found.test_rows.tolist(), found.validation_rows.tolist()) == tuple(
        store.rows(split).tolist() for split in ("test", "validation")
    )
    assert not np.array_equal(*found.keypoints["test"])
    shuffled = found.about["labellings"]["shuffled"]
    cases = {"validation": None, "test": None, "shuffled": shuffled, "unknown": [0] * len(shuffled)}
    for seed in (0, 1):
        _, network = load_model(MODEL.with_name(f"seed{seed}"))
        for name, labels in cases.items():
            expected = by_hand(network, store, "validation" if name == "validation" else "test", flip_test, labels)
            assert np.quantile(np.abs(found.keypoints[name][seed] - expected), 0.95) < 0.02, name


def test_each_rotation_trains_without_the_people_that_it_is_judged_on(study, store, monkeypatch):
    seen, request = set(), Trainer.request

    def noting(trainer, step):
        seen.update((found := request(trainer, step)).rows.tolist())
        assert set(store.fold[trainer.validation_rows]) == {1}
        return found

    monkeypatch.setattr(Trainer, "request", noting)
    write_params(study, {TRAIN + "steps": None, TRAIN + "epochs": 1, TRAIN + "batch_size": 64})
    run_stage("train", "baseline", "0", "3")
    assert sorted(seen) == np.flatnonzero(~np.isin(store.fold, (1, 2))).tolist()


def test_only_the_contextual_variants_hear_the_label_each_at_its_site(make_job, store):
    images = torch.rand(1, 3, 32, 32).expand(2, -1, -1, -1)
    for name in VARIANTS:
        network = make_job(name, {"demo.fusion.start": "random"}).card(store).build().eval()
        first, second = network(images, torch.tensor([1, 2]))[-1]
        assert torch.equal(first, second) == (len(name) > 1)
        assert network.fusion.site == (None if name == "baseline" else name[0])


def test_without_averaging_validation_judges_the_weights_as_they_are(make_job, store, cpu):
    trainer = trained(make_job("C", {TRAIN + "averaging": 0}), store, cpu, 3)
    trainer.validate()
    torch.testing.assert_close(trainer.step.judged.state_dict(), trainer.step.network.state_dict())


def test_the_weights_move_by_the_mean_of_all_ranks_gradients(make_job, store, cpu, monkeypatch):
    monkeypatch.setattr(Ranks, "gather", lambda _, value: [value])
    monkeypatch.setattr(Ranks, "sum", lambda _, gradient: gradient.fill_(6))
    job = make_job("baseline", {TRAIN + "optimiser": "sgd", TRAIN + "weight_decay": 0})
    trainer = Trainer(job, store, cpu, Ranks(0, 2))
    weight = trainer.step.network.stem[0].weight
    before = weight.detach().clone()
    next(trainer.steps())
    torch.testing.assert_close(weight.detach(), before - 3 * job.recipe.rate(0, trainer.total_steps))


def test_the_loss_of_a_step_is_the_squared_error_of_every_stack(make_job, store, cpu):
    trainer = Trainer(make_job(), store, cpu)
    (crops,) = trainer.feed.batches([trainer.request(0)])
    batch, network = batch_of(crops, trainer.input_size), trainer.step.network
    target, weights = network.codec.encode(batch.joints, batch.wanted)
    losses = [(weights * (stack - target) ** 2).mean() for stack in network(batch.images, batch.told)]
    next(trainer.steps())
    assert len(losses) == 2
    assert trainer.step.loss_sum.item() == pytest.approx(sum(losses).item() / 2, rel=1e-4)


def test_with_an_unknown_mirror_order_nothing_is_flipped(make_job, store, cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "skeleton", store.skeleton.model_copy(update={"mirror": None}))
    assert not Trainer(make_job(), store, cpu).request(0).distortion.mirrored.any()
    model, photo = save_untrained_model(tmp_path, make_job(), store), store.crops([0])[0]
    poses = [Predictor(model, flip_test).predict(photo, (20, 20, 90, 90)) for flip_test in (True, False)]
    assert np.array_equal(poses[0].keypoints, poses[1].keypoints)


def test_held_crops_are_not_taken_for_another_stores(make_job, store, pretend_gpu, monkeypatch):
    assert Trainer(make_job(), store, pretend_gpu()).step.crops.pixels.any()
    other = Store(store.path)
    other.content_digest = "another"
    monkeypatch.setattr(other, "crops", lambda rows: 0 * store.crops(rows))
    assert not Trainer(make_job(), other, pretend_gpu()).step.crops.pixels.any()


def test_people_come_from_the_annotation_file_with_whole_videos_in_one_split():
    write_photos(Path("mpii/images"), 24)
    entries = [
        {"image": {"name": f"{photo}.jpg"}, "annorect": struct_array([rectangle()]), "vididx": 1 + photo // 2}
        for photo in range(24)
    ]
    write_mat(Path("mpii", MAT), {"RELEASE": {"annolist": struct_array(entries), "img_train": [1] * 24}})
    assert posefuse("convert", "mpii", "s.zarr").exit_code == 0
    store = Store("s.zarr")
    assert np.array_equal(store.split[::2], store.split[1::2])
    assert (len(store.names["video"]), set(store.split)) == (12, {0, 1, 2})
    # The centre is (45, 40) counted from 1, and moves down by 15 times the scale of 0.3.
    assert box_centre(store.box[0]) == pytest.approx([44, 43.5])
    assert (store.joints[0, 0].tolist(), store.head_size[0]) == ([29, 19], 30)
    assert store.dataset == "MPII"


def test_the_demos_store_says_that_it_is_drawn(store):
    assert store.dataset == "drawn demo figures"


def test_a_store_keeps_which_joints_are_occluded():
    content = write_coco("in", numbered(3))
    content["annotations"][0]["keypoints"][2::3] = [2, 1, 0, 2]
    write_json(Path("in/annotations.json"), content)
    store = converted()
    assert store.labelled[0].tolist() == [True, True, False, True]
    assert store.visible[0].tolist() == [True, False, False, True]


def test_a_batch_holds_what_is_visible_and_what_the_network_is_told(make_job, store, cpu):
    changes = {"demo.fusion.dropout": 0.5, "demo.augment.flip": False, TRAIN + "batch_size": 32}
    trainer = Trainer(make_job("C", changes), store, cpu)
    request = trainer.request(0)
    (crops,) = trainer.feed.batches([request])
    batch = batch_of(crops, trainer.input_size)
    assert batch.visible.tolist() == store.visible[request.rows].tolist() != store.labelled[request.rows].tolist()
    assert batch.told.tolist() == request.told.tolist() != batch.activity.tolist()


def test_torchs_random_numbers_in_a_step_follow_from_the_seed_and_the_step(make_job, store, cpu, monkeypatch):
    def drawn(seed):
        trainer, numbers = Trainer(make_job("C", seed=seed), store, cpu), []
        monkeypatch.setattr(trainer, "step", lambda *_: numbers.append(torch.rand(1).item()))
        torch.seed()
        list(trainer.steps())
        return numbers

    assert drawn(0) == drawn(0)
    assert len({*drawn(0), *drawn(1)}) == 24
