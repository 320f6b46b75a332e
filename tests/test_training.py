import copy
import json

import numpy as np
import pytest
import torch
from harness import stage_command
from helpers import CODE, run, trained, write_params

from posefuse.models.codecs import Heatmaps
from posefuse.models.saved import load_model, read_card
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.hardware import Hardware, claim_free_slot
from posefuse.plumbing.runtime import Runtime
from posefuse.training.batch import batch_of
from posefuse.training.feed import step_rows
from posefuse.training.job import Selection
from posefuse.training.loop import train
from posefuse.training.ranks import Ranks
from posefuse.training.record import Record
from posefuse.training.trainer import Trainer
from posefuse.training.validation import Validation

TRAIN = "demo.hourglass.train."


def test_every_batch_is_full_and_each_epoch_shows_everyone_once():
    rows = np.arange(100, 117)
    seen = np.concatenate([step_rows(rows, 8, 0, step) for step in range(17)]).reshape(8, 17)
    assert (np.sort(seen) == rows).all()
    assert len({tuple(epoch) for epoch in seen}) == 8


def test_batches_depend_on_seed_and_step_alone(make_job, store):
    def batches(variant="C", seed=0, **runtime):
        trainer = Trainer(make_job(variant, seed=seed), store, Hardware(Runtime(device="cpu", **runtime)))
        return list(trainer.feed.batches(map(trainer.request, range(4))))

    held = batches(store="hold")
    for other in (batches(store="stream", workers=1), batches(store="stream", workers=3)):
        torch.testing.assert_close(other, held, rtol=0, atol=0)
    for other, batch in zip(batches("baseline"), held, strict=True):  # it is told no activity
        torch.testing.assert_close(other._replace(told=batch.told), batch, rtol=0, atol=0)
    assert not torch.equal(batches(seed=1)[0].affines, held[0].affines)
    assert not torch.equal(held[0].gains, held[1].gains)


def test_two_ranks_share_the_batch_that_one_would_see(make_job, store, cpu):
    trainer = Trainer(make_job(), store, cpu)
    (whole,) = trainer.feed.batches([trainer.request(3)])
    for rank in range(2):
        trainer.ranks = Ranks(rank, 2)
        (share,) = trainer.feed.batches([trainer.request(3)])
        assert all(torch.equal(part, tensor[rank::2]) for part, tensor in zip(share, whole, strict=True))


def test_activity_dropout_hides_labels_at_its_rate(make_job, store, cpu):
    for rate in (0, 0.3):
        trainer = Trainer(make_job(changes={"demo.fusion.dropout": rate}), store, cpu)
        rows, given = np.hstack([(request.rows, request.told) for request in map(trainer.request, range(300))])
        assert set(given[given != store.category[rows]]) <= {0}
        assert np.mean(given[store.category[rows] > 0] == 0) == pytest.approx(rate, abs=0.03)


@pytest.mark.parametrize("averaging", [0, 0.9])
def test_validation_touches_nothing_and_ignores_the_batch_size(make_job, store, cpu, averaging):
    trainer = trained(make_job(changes={TRAIN + "averaging": averaging}), store, cpu, 5)
    before = copy.deepcopy(trainer.step.network.state_dict())
    found = trainer.validate()
    torch.testing.assert_close(trainer.step.network.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(trainer.step.judged.stem[0].weight, trainer.step.network.stem[0].weight) == (not averaging)
    for size in (1, len(trainer.validation_rows) - 1):
        trainer.validator.batch_size = size
        again = trainer.validate()
        assert again[:2] == pytest.approx(found[:2], rel=1e-5)
        assert np.median(np.abs(again.joints - found.joints)) < 0.01


def test_the_rate_warms_up_and_drops(make_job):
    recipe = make_job(changes={TRAIN + "schedule": "drop", TRAIN + "warmup": 0.1, TRAIN + "learning_rate": 1}).recipe
    assert [recipe.rate(step, 100) for step in (0, 9, 74, 75)] == [0.1, 1, 1, 0.1]


def test_a_trapezoid_holds_the_rate_for_half_the_run(make_job):
    changes = {TRAIN + "schedule": "trapezoid", TRAIN + "warmup": 0.1, TRAIN + "learning_rate": 1}
    rates = [make_job(changes=changes).recipe.rate(step, 100) for step in (0, 9, 50, 75, 99)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 0.02])


def test_the_saved_model_is_the_one_with_the_lowest_validation_loss(make_job, store, cpu, tmp_path, monkeypatch):
    losses, seen = iter([0.3, 0.1, 0.2]), []

    def validate(trainer):
        trainer.step.judged.load_state_dict(trainer.step.network.state_dict())
        seen.append(copy.deepcopy(trainer.step.network.state_dict()))
        return Validation(next(losses), 1, 1, np.zeros((len(trainer.validation_rows), 16, 2)))

    monkeypatch.setattr(Trainer, "validate", validate)
    train(make_job(), store, cpu, tmp_path / "model", tmp_path / "checkpoints", CODE)
    card, network = load_model(tmp_path / "model")
    assert card.training["best_step"] == 8
    torch.testing.assert_close(network.state_dict(), seen[1])


def test_a_nan_loss_stops_the_run_and_keeps_a_good_checkpoint(make_job, store, tmp_path):
    job = make_job(changes={TRAIN + "learning_rate": 1e25})
    hardware = Hardware(Runtime(device="cpu", precision="fp32", checkpoint_seconds=0))
    with pytest.raises(UserError, match=r"(?s)NaN.*learning_rate"):
        train(job, store, hardware, tmp_path / "model", tmp_path / "checkpoints", CODE)
    kept = [torch.load(path)["trainer"]["tensors"][0] for path in tmp_path.glob("checkpoints/*/*.pt")]
    assert kept
    assert all(weights.isfinite().all() for weights in kept)
    assert not (tmp_path / "model").exists()


def test_collapse_is_reported_at_the_loss_of_blank_heatmaps():
    blank = Heatmaps(256, 64, 1).encode(torch.full((1, 16, 2), 99.0), torch.ones(1, 16, dtype=torch.bool))[0]
    blank_loss = blank.square().mean().item()
    assert blank_loss == pytest.approx(0.00077, abs=5e-6)

    def judge(*losses):
        record = Record()
        for index, loss in enumerate(losses, 1):
            record.history.append({"step": 3000 * index})
            record.require_learning(loss, blank_loss, 200_000)

    judge(0.00077, 0.00077)
    judge(0.0005, 0.0004, 0.0009)
    with pytest.raises(UserError, match=r"(?s)collapsed.*learning_rate"):
        judge(0.00077, 0.00077, 0.00077)


def test_a_run_that_never_leaves_blank_heatmaps_fails(make_job, store, cpu, tmp_path):
    job = make_job(changes={TRAIN + "learning_rate": 1e-9, TRAIN + "steps": 200, "demo.hourglass.stacks": 1})
    with pytest.raises(UserError, match="collapsed"):
        train(job, store, cpu, tmp_path / "model", tmp_path / "checkpoints", CODE)


@pytest.mark.parametrize(
    "failure", [torch.OutOfMemoryError("no room"), RuntimeError("GET was unable to find an engine to execute this")]
)
def test_running_out_of_gpu_memory_says_what_to_change(make_job, store, cpu, tmp_path, monkeypatch, failure):
    def exhaust(_):
        raise failure

    monkeypatch.setattr(Trainer, "steps", exhaust)
    with pytest.raises(UserError, match=rf"(?s)out of memory.*{failure}.*POSEFUSE_STORE"):
        train(make_job(), store, cpu, tmp_path / "model", tmp_path / "checkpoints", CODE)


def test_fewer_people_than_a_batch(make_job, store, cpu):
    with pytest.raises(UserError, match="batch_size is 4096, but only"):
        Trainer(make_job(changes={TRAIN + "batch_size": 4096}), store, cpu)


def test_the_regression_studys_selections_and_losses(make_job, store, cpu):
    first = Selection(first_person_only=True).rows(store, "train", 0)
    assert sorted(store.image[first]) == sorted(set(store.image[store.rows("train")]))
    job = make_job("alexnet-plain", {"regression.people.first_person_only": True})
    assert np.array_equal(Trainer(job, store, cpu).rows, first)
    whole = Selection(fully_visible_only=True).rows(store, "train", 0)
    assert store.visible[whole].all()
    assert len(whole) < len(store.rows("train"))
    for variant, wanted in (("alexnet-plain", store.labelled), ("alexnet-visible", store.visible)):
        assert np.array_equal(Trainer(make_job(variant), store, cpu).feed.wanted, wanted)


def test_runs_side_by_side_claim_different_slots(tmp_path):
    claims = [claim_free_slot(["a", "b"], tmp_path) for _ in range(3)]
    assert [index for index, _ in claims] == [0, 1, 0]
    claims[1][1].release()
    assert claim_free_slot(["a", "b"], tmp_path)[0] == 1


def test_two_processes_write_one_model_and_score_each_person_once(study, make_job, store, cpu):
    job = make_job()
    write_params(study)
    launch = "--nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29617"
    variables = {
        "POSEFUSE_TORCHRUN": launch,
        "POSEFUSE_DEVICE": "cpu",
        "POSEFUSE_PRECISION": "fp32",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    assert run(stage_command("train", "C", "0"), study, **variables).stdout.count("Trained C") == 1

    model = study / "models/demo/C/seed0"
    alone = trained(job, store, cpu)
    history = read_card(model).training["history"]
    assert history[-1]["validation_loss"] == pytest.approx(alone.validate()[0], rel=0.1)
    alone.step.network.load_state_dict(load_model(model)[1].state_dict())
    assert min(entry["validation_loss"] for entry in history) == pytest.approx(alone.validate()[0], rel=1e-5)
    assert len(json.loads((model / "model.json").read_text())["training"]["history"]) == 3


def test_the_cosine_falls_to_zero(make_job):
    recipe = make_job(changes={TRAIN + "schedule": "cosine", TRAIN + "warmup": 0, TRAIN + "learning_rate": 1}).recipe
    assert [recipe.rate(step, 100) for step in (0, 50, 100)] == pytest.approx([1, 0.5, 0])


def test_the_kept_weights_are_the_judged_ones_that_beat_every_validation(make_job, store, cpu, tmp_path, monkeypatch):
    losses, seen, validate = iter([0.1, 0.3, 0.2]), [], Trainer.validate

    def with_made_up_loss(trainer):
        found = validate(trainer)
        seen.append(copy.deepcopy(trainer.step.judged.state_dict()))
        return found._replace(loss=next(losses))

    monkeypatch.setattr(Trainer, "validate", with_made_up_loss)
    job = make_job("C", {TRAIN + "averaging": 0.9})
    train(job, store, cpu, tmp_path / "model", tmp_path / "checkpoints", CODE)
    card, network = load_model(tmp_path / "model")
    torch.testing.assert_close(network.state_dict(), seen[0])

    # The card's training losses are the means between validations, of four steps each.
    trainer = Trainer(job, store, cpu)
    sums = [trainer.step.loss_sum.item() for _ in trainer.steps()]
    assert card.training["history"][-1]["training_loss"] == pytest.approx((sums[11] - sums[7]) / 4, rel=1e-3)


def test_a_profile_scales_the_regression_studys_epochs(make_job):
    short, long = (make_job("alexnet-adam", {"demo.alexnet.train.epochs": part}).recipe.epochs for part in (0.1, 0.3))
    assert long == pytest.approx(3 * short)


def test_an_augmentation_reaches_its_share_of_the_samples(make_job, store, cpu):
    trainer = Trainer(make_job("C", {"demo.augment.extra.occlusion": 0.6, TRAIN + "batch_size": 128}), store, cpu)
    batch = batch_of(trainer.step.crops, trainer.input_size)
    is_changed = (trainer.step.augmenter(batch).images != batch.images).flatten(1).any(dim=1)
    assert is_changed.float().mean() == pytest.approx(0.6, abs=0.12)


def test_epochs_become_steps_by_the_batch_size(make_job):
    recipe = make_job().recipe.model_copy(update={"steps": None, "epochs": 3, "batch_size": 8})
    assert recipe.total_steps(100) == 38
