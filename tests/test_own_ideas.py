"""Networks, fusion forms, losses and augmentations in a study's `networks` folder."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import forget_own_modules, posefuse, retrained, same_state, trained, write_params
from own_ideas import DOCS, OCCLUSION, VISIBILITY, write, write_loss

from posefuse.models.codecs import Heatmaps
from posefuse.models.hourglass import StackedHourglass
from posefuse.models.saved import load_model, read_card
from posefuse.models.variants import REGRESSION_MODELS, VARIANTS
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.runtime import Runtime
from posefuse.study.current import current_plans
from posefuse.study.launch import run_stage
from posefuse.study.planning import make_plans
from posefuse.training.augmentations import Augmenter
from posefuse.training.batch import batch_of
from posefuse.training.trainer import Trainer

MODEL = Path("models/demo/baseline/seed0")


def write_plain(make_job, first_lines="", images="images"):
    write("plain", first_lines + "\n" + DOCS["plain"].replace("self.stem(images)", f"self.stem({images})"))
    section = {"input_size": 32, "width": 8, "train": make_job().recipe.model_dump()}
    return {"network": "plain", "demo.plain": section, "fusion": "baseline"}


def images_seen(job, store, hardware, steps=2, parts=1):
    trainer, seen = Trainer(job, store, hardware), []
    trainer.step.parts = parts
    trainer.step.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    for _ in zip(range(steps), trainer.steps(), strict=False):
        pass
    return torch.cat(seen)


def test_the_docs_network_form_and_augmentation_train_and_an_edit_retrains_only_its_users(study, make_job):
    changes = write_plain(make_job)
    write("gate", DOCS["gate"])
    write("grey", DOCS["grey"])
    write("unfinished", "class (")
    write_params(study, {**changes, "demo.fusion.form": "gate", "demo.augment.extra.grey": 0.3})
    run_stage("train", "B", "0")
    card, network = load_model(study / "models/demo/B/seed0")
    first, *_, last = card.training["history"]
    assert last["training_loss"] < first["training_loss"]
    assert type(network.fusion.context).__name__ == "Gate"

    before = make_plans()
    write("gate", DOCS["gate"] + "EDITED = True\n")
    assert retrained(before, make_plans()) == {"A", "B", "C"}
    write("grey", DOCS["grey"] + "EDITED = True\n")
    assert retrained(before, make_plans()) == {*VARIANTS, *REGRESSION_MODELS}


def test_the_docs_visibility_head_learns_and_is_paired_with_the_baseline(study, make_job, store, cpu):
    assert len(DOCS["visibility"].splitlines()) < 40
    write("visibility", DOCS["visibility"])
    plain, own = (Trainer(make_job("baseline", changes), store, cpu) for changes in ({}, VISIBILITY))
    start = {name: value.clone() for name, value in own.step.network.state_dict().items()}
    assert all(torch.equal(value, start[name]) for name, value in plain.step.network.state_dict().items())

    write_params(study, {**VISIBILITY, "fusion": "baseline"})
    run_stage("train", "baseline", "0")
    run_stage("evaluate", "baseline")
    _, network = load_model(MODEL)
    # Most joints are visible, so the head must lean that way.
    assert start["visibility.3.bias"].abs().max() == 0
    assert network.visibility[3].bias.mean() > 0.01
    assert posefuse("export", MODEL, "own.onnx").exit_code == 0


@pytest.mark.interpreter
def test_a_second_head_takes_the_fused_path(make_job, store):
    pytest.importorskip("triton")
    write("visibility", DOCS["visibility"])
    shape = {"input_size": 16, "stacks": 1, "width": 64, "depth": 1, "train.batch_size": 2}
    job = make_job("baseline", {**VISIBILITY, **{f"demo.hourglass.{key}": value for key, value in shape.items()}})
    assert trained(job, store, Hardware(Runtime(kernels="interpreted")), 0).step.path == "fused"


def test_own_parts_are_recorded_with_the_step_and_resume_to_the_bit(make_job, store, cpu, pretend_gpu):
    write("visibility", DOCS["visibility"])
    write("grey", DOCS["grey"])
    ramp = write_loss(
        "self.calls.add_(1) * outputs.prediction.square().mean()", "self.register_buffer('calls', torch.zeros(()))"
    )
    job = make_job("C", {**VISIBILITY, **OCCLUSION, **ramp, "demo.augment.extra.grey": 0.5})
    recorded, direct = trained(job, store, pretend_gpu(), 4), trained(job, store, cpu, 4)
    assert recorded.step.is_recorded
    assert same_state(recorded, direct)
    assert same_state(trained(job, store, cpu, 2, trained(job, store, cpu, 2).state()), direct)


def test_a_loss_that_reads_a_value_back_trains_without_a_graph_and_is_named(make_job, store, cpu, pretend_gpu, capsys):
    job = make_job("C", write_loss("outputs.prediction.square().mean() / batch.visible.sum().item()"))
    trainer = trained(job, store, pretend_gpu(), 2)
    (line,) = capsys.readouterr().out.splitlines()
    assert re.search("as a CUDA graph: .*reads a value back.*in the loss mine", line)
    assert not trainer.step.is_recorded
    assert same_state(trainer, trained(job, store, cpu, 2))


@pytest.mark.parametrize(
    ("expression", "start", "cause"),
    [
        ("outputs.prediction.mean(dim=(1, 2, 3))", "pass", r"mine must return a scalar.*shape \(8,\)"),
        ("1.5", "pass", "mine must return a scalar.*a float"),
        ("outputs.prediction.detach().mean()", "pass", "mine gives no gradient"),
        ("outputs['depth'].mean()", "pass", "no output named 'depth'; it has 'pose'"),
        ("setattr(self, 'n', self.n + 1) or outputs.prediction.mean()", "self.n = 0", "mine sets its attribute n"),
        ("self.layer.weight.sum()", "self.layer = torch.nn.Linear(1, 1)", "mine has weights"),
    ],
)
def test_a_faulty_loss_is_refused_before_the_first_step(make_job, store, cpu, expression, start, cause):
    with pytest.raises(UserError, match=cause):
        Trainer(make_job("C", write_loss(expression, start)), store, cpu)


def test_a_schedule_advances_in_a_recorded_step_and_validation_leaves_a_loss_alone(make_job, store, pretend_gpu):
    start = "self.register_buffer('seen', torch.zeros(())); self.teacher = torch.nn.Dropout().eval()"
    job = make_job("C", write_loss("self.seen.copy_(batch.progress[0]) * outputs.prediction.mean()", start))
    trainer = trained(job, store, pretend_gpu(), 4)
    trainer.validate()
    loss = trainer.step.objective.losses[0]
    assert trainer.step.is_recorded
    assert (loss.seen.item(), loss.teacher.training) == (3 / 12, False)


def test_returning_features_as_well_changes_nothing_in_the_training(make_job, store, cpu):
    text = DOCS["visibility"].replace("self.visibility(features)", "features")
    write("visibility", re.sub(" +self.visibility = .*\n", "", text))
    plain, own = (trained(make_job("baseline", changes), store, cpu, 2) for changes in ({}, {"network": "visibility"}))
    assert same_state(plain, own)


def test_losses_are_weighted_in_training_and_in_validation(make_job, store, cpu):
    changes = {**write_loss("outputs.prediction.mean() * 0 + 2"), "losses.mine": 0.25, "losses.squared_error": 3}
    plain, weighted = (trained(make_job("C", some), store, cpu, 1) for some in ({}, changes))
    assert weighted.step.loss_sum.item() == pytest.approx(3 * plain.step.loss_sum.item() + 0.5)
    found = weighted.validate()
    assert found.loss == pytest.approx(3 * found.squared_error + 0.5)


def test_every_variants_loss_sees_the_true_activity_and_mirrored_visibility(make_job, store, cpu):
    changes = {**write_loss("outputs.prediction.mean()"), "demo.fusion.labels": "activity", "demo.fusion.dropout": 0.5}
    for variant in ("baseline", "C"):
        trainer = Trainer(make_job(variant, {**changes, "demo.hourglass.train.batch_size": 128}), store, cpu)
        request, batch = trainer.request(0), batch_of(trainer.step.crops, 32)
        assert batch.activity.tolist() == store.activity[request.rows].tolist()
        assert torch.equal(batch.told, batch.activity) == (variant == "baseline")
    as_stored = store.visible[request.rows]
    expected = np.where(request.distortion.mirrored[:, None], as_stored[:, store.skeleton.mirrored], as_stored)
    assert batch.visible.tolist() == expected.tolist() != as_stored.tolist()


def test_all_variants_see_the_same_occlusions_in_any_number_of_parts(make_job, store, cpu):
    write("noisy", DOCS["gate"].replace("return features *", "return nn.functional.dropout(features) *"))
    changes = {**OCCLUSION, "demo.fusion.form": "noisy"}
    seen = images_seen(make_job("baseline", changes), store, cpu)
    assert torch.equal(seen, images_seen(make_job("C", changes), store, cpu, parts=2))
    is_changed = (seen != images_seen(make_job("baseline"), store, cpu)).flatten(1).any(dim=1)
    assert 0 < is_changed.sum() < len(seen)


def test_occlusion_hides_just_the_joints_under_its_patch(make_job, store, cpu):
    crops = Trainer(make_job(changes={"demo.hourglass.train.batch_size": 64}), store, cpu).step.crops
    batch = batch_of(crops, 32)
    pixels = batch.joints.round().clamp(0, 31)
    batch = batch._replace(images=torch.full_like(batch.images, -1), joints=pixels)
    after = Augmenter({"occlusion": 1}, store.skeleton, [])(batch)
    x, y = pixels.long().unbind(-1)
    is_covered = after.images[torch.arange(64)[:, None], 0, y, x] >= 0
    assert is_covered.any()
    assert torch.equal(after.visible, batch.visible & ~is_covered)
    assert torch.equal(after.wanted, batch.wanted)


def test_an_augmentation_that_changes_a_shape_is_refused(make_job, store, cpu):
    write("grey", DOCS["grey"].replace("images.lerp(images.mean(dim=1, keepdim=True), amount)", "images[:, :1]"))
    with pytest.raises(UserError, match="grey must keep `images`"):
        trained(make_job(changes={"demo.augment.extra.grey": 1}), store, cpu, 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"losses.visbility": 1}, "unknown loss 'visbility'.*Did you mean 'visibility'"),
        ({"losses.squared_error": 0}, "no loss has a weight"),
        ({"demo.augment.extra.blur": 1}, "unknown augmentation 'blur'; valid: occlusion"),
        ({"demo.augment.extra.occlusion": 2}, "occlusion"),
        ({"network": "broken"}, r"networks/broken.py, line 2, cannot be imported: NameError"),
        ({"demo.fusion.form": "both"}, "defines Gate and Other"),
    ],
)
def test_a_wrong_choice_is_named_by_the_plan(study, changes, cause):
    write("visibility", DOCS["visibility"])
    write("broken", "import torch\nmisspelt\n")
    write("both", DOCS["gate"] + "class Other(Form): ...\n")
    write_params(study, changes)
    with pytest.raises(UserError, match=cause):
        run_stage("check")


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("soft", "from .gate import Gate as Base\nclass Softer(\n    Base,\n): ...\n", "Softer"),
        ("chain", DOCS["gate"] + "class Middle(Gate): ...\nclass Last(Middle): ...\n", "Last"),
        ("gate", DOCS["gate"] + "class Trial(Gate): ...\n", "Gate"),
    ],
)
def test_a_subclass_of_a_subclass_is_found(make_job, store, name, text, found):
    write("gate", DOCS["gate"])
    write(name, text)
    network = make_job("C", {"demo.fusion.form": name}).card(store).build()
    assert type(network.fusion.context).__name__ == found


@pytest.mark.parametrize(
    ("statement", "edited"),
    [
        ("from mylab.inputs import prepare", "mylab/inputs.py"),
        ("from mylab.inputs import prepare", "mylab/__init__.py"),
        ("from mylab.inputs import prepare", "constants.py"),
        ("from .parts.inputs import prepare", "networks/parts/__init__.py"),
        ("def prepare(images):\n    import constants\n    return images", "constants.py"),
        (
            "from importlib import import_module\ndef prepare(x): return import_module('constants') and x",
            "constants.py",
        ),
        ("import importlib\nprepare = importlib.import_module('my' + 'lab.inputs').prepare", "mylab/inputs.py"),
    ],
)
def test_every_module_of_the_users_behind_a_network_is_in_its_fingerprint(study, make_job, statement, edited):
    for folder in ("mylab", "networks/parts"):
        write(f"{folder}/__init__.py", "")
        write(f"{folder}/inputs.py", "import constants, numpy\ndef prepare(images): return images\n")
    write("constants.py", "SCALE = 1\n")
    write_params(study, write_plain(make_job, statement, "prepare(images)"))
    before = current_plans()
    assert not [module for module in before["train-C"]["code"] if module.startswith(("numpy", "torch"))]
    write(edited, Path(edited).read_text() + "EDITED = True\n")
    assert retrained(before, current_plans()) == set(VARIANTS)


def test_a_saved_model_is_refused_after_an_edit_and_its_own_source_runs_it_again(study, make_job, monkeypatch):
    write("helper.py", "def prepare(images): return images\n")
    write_params(study, write_plain(make_job, "from helper import prepare", "prepare(images)"))
    run_stage("train", "baseline", "0")
    model = Path(shutil.copytree(MODEL, study / "kept"))
    inputs = torch.rand(1, 3, 32, 32), torch.zeros(1, dtype=torch.long)
    (expected,) = load_model(model)[1](*inputs)

    write("helper.py", "# A comment changes nothing.\ndef prepare(images): return images\n")
    load_model(model)
    write("helper.py", "def prepare(images): return images.clamp_max(0.9999)\n")
    with pytest.raises(UserError, match=r"(?s)helper.py is not as it was.*posefuse source"):
        load_model(model)

    posefuse("source", model, "old")
    monkeypatch.chdir("old")
    monkeypatch.setattr("sys.path", [entry for entry in sys.path if entry != str(study)])
    forget_own_modules(study)
    assert torch.equal(load_model(model)[1](*inputs)[0], expected)
    with pytest.raises(UserError, match="not empty"):
        posefuse("source", model, ".")


def test_the_source_in_a_card_is_neither_run_nor_written_outside_its_folder(study, make_job):
    write_params(study, write_plain(make_job))
    run_stage("train", "baseline", "0")
    model = Path(shutil.copytree(MODEL, study / "kept", copy_function=shutil.copyfile))
    card = json.loads((model / "model.json").read_text())
    (file,) = card["source"].values()
    file.update(text="open('ran', 'w')", path="../outside.py")
    (model / "model.json").write_text(json.dumps(card))
    shutil.rmtree("networks")
    forget_own_modules(study)
    with pytest.raises(UserError, match=r"(?s)unknown network 'plain'.*posefuse source"):
        load_model(model)
    with pytest.raises(UserError, match="no Python file inside"):
        posefuse("source", model, "old")
    assert not Path("ran").exists()
    assert not Path("outside.py").exists()


def test_an_edit_during_the_training_does_not_reach_the_card(study, make_job, monkeypatch):
    write_params(study, write_plain(make_job))
    validate, planned = Trainer.validate, Path("networks/plain.py").read_text()

    def editing(trainer):
        Path("networks/plain.py").write_text(planned + "EDITED = True\n")
        return validate(trainer)

    monkeypatch.setattr(Trainer, "validate", editing)
    run_stage("train", "baseline", "0")
    assert [file.text for file in read_card(MODEL).source.values()] == [planned]


def test_an_edit_to_a_built_in_codec_is_noticed(model, monkeypatch):
    decode = Heatmaps.decode
    monkeypatch.setattr(Heatmaps, "decode", lambda self, output: decode(self, output.flip(-1)))
    with pytest.raises(UserError, match="no longer gives the output"):
        load_model(model)


def test_an_edit_to_a_built_in_network_is_noticed(model, monkeypatch):
    forward = StackedHourglass.forward
    monkeypatch.setattr(StackedHourglass, "forward", lambda self, images, told: forward(self, images.flip(1), told))
    with pytest.raises(UserError, match="no longer gives the output"):
        load_model(model)
