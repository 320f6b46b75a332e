"""The CUDA paths against the plain one. These need neither DVC nor MPII. `make gpu` runs them."""

import re
import warnings
from itertools import islice

import numpy as np
import pytest
import torch
from harness import stage_command
from helpers import CODE, run, same_state, tiny_transformer, trained, tree_bytes, write_params
from own_ideas import DOCS, OCCLUSION, VISIBILITY, write, write_loss
from PIL import Image
from tiny_detr import save_as_published
from torch import nn

from posefuse.inference.detector import Detector
from posefuse.inference.estimator import Estimator
from posefuse.inference.evaluate import predict_rows
from posefuse.inference.label_check import check_training_labels
from posefuse.inference.predictor import Predictor
from posefuse.models.classifier import Features
from posefuse.models.saved import read_card
from posefuse.models.vit import PoseTransformer, VitArchitecture
from posefuse.plumbing.hardware import Hardware, release_gpu_memory
from posefuse.plumbing.runtime import Runtime
from posefuse.training.fast_paths import VALIDATION_BYTES_PER_PIXEL
from posefuse.training.linear_probe import Examples, fit_probe
from posefuse.training.loop import Watcher, train
from posefuse.training.validation import Validator

pytestmark = pytest.mark.gpu
# Wide enough for the fused kernels, and shallow, so that it compiles quickly.
SHAPE = {"width": 64, "depth": 1, "input_size": 64, "train.steps": 250, "train.averaging": 0.9}
WIDE = {f"demo.hourglass.{key}": value for key, value in SHAPE.items()}
REFERENCE = {"precision": "fp32", "compile": "off", "graphs": "off"}
RUNTIMES = {
    "default": {},
    "compiled": {"kernels": "plain"},
    "fp16": {"precision": "fp16"},
    "plain": {"kernels": "plain", "compile": "off"},
    "streamed": {"store": "stream"},
    "unrecorded": {"graphs": "off"},
}


def gpu(**settings):
    return Hardware(Runtime(**settings))


def require_the_fastest_path(trainer, can_fuse=True):
    """A path that fails its check gives way to a slower one, which would hide the fault from these tests."""
    hardware = trainer.hardware
    unfused = "compiled" if hardware.should_compile(work=0) else "plain"
    expected = "fused" if can_fuse and hardware.fuses else unfused
    assert (trainer.step.path, trainer.step.is_recorded) == (expected, hardware.graphs)


def require_the_same_learning(job, store, hardware, can_fuse=True):
    plain, fast = trained(job, store, gpu(**REFERENCE)), trained(job, store, hardware)
    require_the_fastest_path(fast, can_fuse)
    assert fast.step.loss_sum.item() == pytest.approx(plain.step.loss_sum.item(), rel=0.1)
    # How much of the loss of blank heatmaps each has got rid of.
    plain_gain, fast_gain = (1 - found.loss / found.blank_error for found in (plain.validate(), fast.validate()))
    assert plain_gain > 0.3
    assert fast_gain == pytest.approx(plain_gain, abs=0.1)


def require_repeating(job, store, hardware):
    halfway = trained(job, store, hardware, 10).state()
    resumed = trained(job, store, hardware, 10, halfway)
    assert same_state(resumed, trained(job, store, hardware, 20))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_hourglass_learns_as_in_plain_fp32(make_job, store, runtime):
    require_the_same_learning(make_job(changes=WIDE), store, gpu(**RUNTIMES[runtime]))


@pytest.mark.parametrize("runtime", ["default", "compiled", "fp16"])
def test_the_hourglass_repeats_and_resumes_to_the_bit(make_job, store, runtime):
    require_repeating(make_job(changes=WIDE), store, gpu(**RUNTIMES[runtime]))


@pytest.mark.parametrize("runtime", ["default", "fp16"])
def test_so_does_alexnet_with_dropout(make_job, store, runtime):
    job = make_job("alexnet-adam", {"demo.alexnet.dropout": 0.5, "regression.adam.steps": 80})
    assert trained(job, store, gpu(**RUNTIMES[runtime]), 0).step.is_recorded
    require_repeating(job, store, gpu(**RUNTIMES[runtime]))


@pytest.fixture
def transformer_job(make_job, monkeypatch):
    """With random weights, so that it needs neither transformers nor a download."""
    config = {"width": 128, "hidden": 256, "blocks": 4, "heads": 2, "patch": 8, "eps": 1e-6}
    config |= {"mean": [0.5] * 3, "deviation": [0.5] * 3}
    monkeypatch.setattr(VitArchitecture, "pinned", lambda self: self.model_copy(update={"backbone_config": config}))
    monkeypatch.setattr(PoseTransformer, "load_pretrained", lambda _: None)
    return make_job(changes={"network": "vit", "demo.vit.frozen_blocks": 0, "demo.vit.train.backbone_rate": 1e-3})


def test_the_transformer_learns_as_in_plain_fp32(transformer_job, store):
    require_the_same_learning(transformer_job, store, gpu(), can_fuse=False)


def test_the_transformer_repeats_and_resumes_to_the_bit(transformer_job, store):
    require_repeating(transformer_job, store, gpu())


def test_an_interrupted_training_saves_the_same_model(make_job, store, tmp_path):
    class Interrupting(Watcher):
        def show(self, curves):
            if len(curves) == 2:
                raise KeyboardInterrupt

    job, hardware = make_job(changes={**WIDE, "demo.hourglass.train.steps": 20}), gpu(checkpoint_seconds=0)
    train(job, store, hardware, tmp_path / "straight", tmp_path / "first", CODE)
    with pytest.raises(KeyboardInterrupt):
        train(job, store, hardware, tmp_path / "resumed", tmp_path / "second", CODE, watcher=Interrupting())
    train(job, store, hardware, tmp_path / "resumed", tmp_path / "second", CODE)
    assert tree_bytes(tmp_path / "resumed") == tree_bytes(tmp_path / "straight")


def test_two_ranks_learn_as_one_does(study, make_job, store):
    """With a single card they share it, and so exchange their gradients through Gloo in place of NCCL."""
    job = make_job(changes=WIDE)
    write_params(study, WIDE)
    variables = {
        "POSEFUSE_TORCHRUN": "--nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29618",
        "POSEFUSE_DEVICE": "cuda" if torch.cuda.device_count() > 1 else "cuda:0",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    said = run(stage_command("train", "C", "0"), study, **variables).stdout
    assert re.findall("Not taking.*", said) == []
    training = read_card(study / "models/demo/C/seed0").training
    assert training["conditions"][0]["processes"] == 2
    alone = trained(job, store, gpu()).validate().loss
    assert training["history"][-1]["validation_loss"] == pytest.approx(alone, rel=0.1)


def test_a_step_never_waits_for_the_gpu(make_job, store):
    steps = trained(make_job(changes=WIDE), store, gpu(), 3).steps()
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert list(islice(steps, 3)) == [4, 5, 6]
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_network_that_reads_a_value_trains_without_a_graph(make_job, store, edit_networks):
    class Reading(nn.Dropout):
        def forward(self, maps):
            return super().forward(maps / max(maps.max().item(), 1))

    edit_networks(lambda network: network.stem.append(Reading(0.1)))
    trainer = trained(make_job(changes=WIDE), store, gpu(compile="off"), 5)
    assert (trainer.step.path, trainer.step.is_recorded) == ("plain", False)
    assert np.isfinite(trainer.validate().loss)


def test_a_second_head_its_loss_and_augmentations_are_recorded_and_resume_to_the_bit(make_job, store):
    write("visibility", DOCS["visibility"])
    write("grey", DOCS["grey"])
    job = make_job(changes={**WIDE, **VISIBILITY, **OCCLUSION, "demo.augment.extra.grey": 0.5})
    recorded = trained(job, store, gpu(), 20)
    require_the_fastest_path(recorded)
    assert same_state(recorded, trained(job, store, gpu(graphs="off"), 20))
    halfway = trained(job, store, gpu(), 10).state()
    assert same_state(recorded, trained(job, store, gpu(), 10, halfway))


def test_a_loss_that_reads_a_value_trains_without_a_graph_and_is_named(make_job, store, capsys):
    reading = write_loss("outputs.prediction.square().mean() / batch.visible.sum().item()")
    trainer = trained(make_job(changes={**WIDE, **reading}), store, gpu(), 5)
    assert re.search("as a CUDA graph: .*reads a value back.*in the loss mine", capsys.readouterr().out)
    assert not trainer.step.is_recorded
    assert np.isfinite(trainer.validate().loss)


def test_recorded_prediction_matches_with_the_flip_test_and_a_short_last_batch(make_job, store, tmp_path, capsys):
    train(make_job(changes=WIDE), store, gpu(), tmp_path / "m", tmp_path, CODE)
    rows, found = np.arange(19), []
    for graphs in ("on", "off"):
        estimator = Estimator(tmp_path / "m", gpu(precision="fp32", graphs=graphs), flip_test=True)
        estimator.batch_size = 8
        found.append(predict_rows(estimator, store, rows, [store.category[rows], np.zeros(19)]))
    assert "without a CUDA graph" not in capsys.readouterr().err
    assert np.quantile(np.abs(found[0] - found[1]), 0.99) < 0.05


def test_graphed_label_check_equals_the_eager_one(make_job, store, tmp_path, capsys):
    train(make_job(changes=WIDE), store, gpu(), tmp_path / "m", tmp_path, CODE)
    estimators = (Estimator(tmp_path / "m", gpu(graphs=graphs), flip_test=False) for graphs in ("on", "off"))
    actual, expected = (check_training_labels(estimator, store) for estimator in estimators)
    assert "without a CUDA graph" not in capsys.readouterr().err
    np.testing.assert_equal(actual, expected)


def test_a_video_in_batches_gives_what_each_frame_gives_alone(make_job, store, photos, tmp_path, capsys):
    pytest.importorskip("av")
    train(make_job(changes=WIDE), store, gpu(), tmp_path / "m", tmp_path, CODE)
    first, *others = (Image.open(path).resize((240, 160)) for path in sorted(photos.iterdir())[:19])
    first.save("clip.tif", save_all=True, append_images=others)
    predictor, box = Predictor(tmp_path / "m", hardware=gpu(precision="fp32")), [60, 20, 170, 140]
    frames = list(predictor.predict_video("clip.tif", [box]))
    batched = np.array([frame.people[0].keypoints for frame in frames])
    alone = np.array([predictor.predict(frame.pixels, box).keypoints for frame in frames])
    assert "without a CUDA graph" not in capsys.readouterr().err
    assert len(frames) == 19
    assert np.quantile(np.abs(batched - alone), 0.95) < 0.05


def test_the_detector_finds_what_it_does_on_a_cpu(cpu):
    save_as_published()
    photo = np.random.default_rng(0).integers(0, 255, (90, 160, 3), np.uint8)
    boxes, scores = Detector("detr", gpu()).detect(photo, 0)
    cpu_boxes, cpu_scores = Detector("detr", cpu).detect(photo, 0)
    boxes_in_the_dark, _ = Detector("detr", cpu).detect(np.zeros_like(photo), 0)
    assert boxes[0] == pytest.approx(cpu_boxes[0], abs=1)
    assert boxes[0] != pytest.approx(boxes_in_the_dark[0], abs=1)
    assert scores[0] == pytest.approx(cpu_scores[0], abs=0.01)


def test_the_classifier_fits_as_it_does_on_a_cpu(store, cpu, tmp_path):
    tiny_transformer(tmp_path / "backbone", "Dinov2")
    rows, losses = np.arange(len(store)), []
    for hardware in (gpu(), cpu):
        features = Features(tmp_path / "backbone", hardware)(store.crops(rows))
        examples = Examples(features, torch.from_numpy(store.category[rows]).long().to(hardware.device))
        losses.append(fit_probe(examples, examples, len(store.names["category"])).validation_loss)
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


def create_full_size_validator(trainer):
    rows = np.resize(trainer.validation_rows, 52)  # a full batch and a remainder, as on MPII
    return Validator(trainer.step, trainer.feed, rows, trainer.activity[rows])


@pytest.mark.parametrize(("profile", "gigabytes", "is_split"), [("paper", 9, False), ("mpii", 6, True)])
def test_the_full_size_profiles_train_on_a_small_card(make_job, store, profile, gigabytes, is_split):
    job = make_job(
        changes={"profile": profile, f"{profile}.augment.rotation": 0, f"{profile}.hourglass.train.steps": 6}
    )
    release_gpu_memory()
    torch.cuda.set_per_process_memory_fraction(min(gigabytes * 1e9 / torch.cuda.mem_get_info()[1], 1.0))
    try:
        trainer = trained(job, store, gpu(), 5)
        require_the_fastest_path(trainer)
        assert np.isfinite(create_full_size_validator(trainer).validate().loss)
        assert (trainer.step.parts > 1) == is_split
        assert next(trainer.steps()) == 6  # beside the graphs of validation
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_graphed_validation_equals_eager_validation_and_reads_back_once(make_job, store):
    job = make_job(changes=WIDE)
    graphed, eager = (trained(job, store, gpu(graphs=graphs), 20) for graphs in ("on", "off"))
    for trainer in (graphed, eager):
        trainer.validator.batch_size = 8
    assert len(graphed.validation_rows) % 8  # so that the last batch has a graph of its own
    graphed.validate()
    for trainer in (graphed, eager):
        next(trainer.steps())  # a replay must read the new weights
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        actual = graphed.validate()
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 1
    expected = eager.validate()
    assert actual[:3] == expected[:3]
    assert np.array_equal(actual.joints, expected.joints)
    assert same_state(graphed, eager)


def test_validation_halves_its_batch_when_gpu_memory_is_short(make_job, store):
    job = make_job(changes={"profile": "paper", "paper.augment.rotation": 0, "paper.hourglass.stacks": 1})
    trainer = trained(job, store, gpu(kernels="plain", compile="off"), 2)
    release_gpu_memory()
    allowed_bytes = torch.cuda.memory_reserved() + VALIDATION_BYTES_PER_PIXEL * 8 * 256**2
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        validator = create_full_size_validator(trainer)
        assert np.isfinite(validator.validate().loss)
        assert validator.batch_size < 32
        assert next(trainer.steps()) == 3
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_long_training_with_pointer_kernels_takes_the_faster_backend(make_job, store, capsys):
    tiles = pytest.importorskip("posefuse.kernels.tiles")
    if tiles.uses_tensor_descriptors() or not gpu().fuses:
        pytest.skip("only the pointer kernels are timed")
    changes = {**WIDE, "demo.hourglass.train.steps": 10**5}
    steps = [trained(make_job(variant, changes), store, gpu(), 2).step for variant in ("C", "baseline")]
    output = capsys.readouterr().out
    assert output.count("Timing the fused and the compiled path") == 1
    backends = re.findall(r"Time per step on .*: (\w+) [\d.]+ ms, \w+ [\d.]+ ms", output)
    assert [(step.path, step.is_recorded) for step in steps] == [(backend, True) for backend in backends]
