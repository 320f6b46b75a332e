"""The one training step: its optimisers, its graph, its parts and its precisions."""

import copy
from itertools import islice

import pytest
import torch
from helpers import same_state, trained
from stand_ins import Recording

from posefuse.models.codecs import Heatmaps
from posefuse.plumbing import hardware as machines
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.runtime import Runtime
from posefuse.training.batch import Batch
from posefuse.training.losses import squared_error
from posefuse.training.optimisers import Optimiser, orthogonalise
from posefuse.training.rules import Rule
from posefuse.training.step import CALM_STEPS, Step
from posefuse.training.trainer import Trainer
from posefuse.training.weights import Group

TRAIN = "demo.hourglass.train."


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("adam", torch.optim.AdamW),
        ("rmsprop", torch.optim.RMSprop),
        ("sgd", lambda weights, **options: torch.optim.SGD(weights, momentum=0.9, **options)),
    ],
)
def test_each_optimiser_is_torchs(kind, reference):
    group, theirs = Group(Rule((), 0.5, 0.1), torch.ones(50), torch.zeros(50)), torch.nn.Parameter(torch.ones(50))
    ours, plain = Optimiser(kind, [group], torch.float32), reference([theirs], weight_decay=0.1)
    for step in range(40):
        theirs.grad = group.gradient.copy_(torch.randn(50) * torch.logspace(-9, 0, 50)).clone()
        plain.param_groups[0]["lr"] = 0.5 * step / 1000
        ours.step(torch.tensor(step / 1000)), plain.step()
    torch.testing.assert_close(group.values, theirs.data)


@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_muon_evens_out_singular_values_and_keeps_their_directions(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    inner = left.mT @ orthogonalise(left * torch.logspace(-1.5, 0, 16) @ right) @ right.mT
    torch.testing.assert_close(inner, torch.eye(16).expand(2, -1, -1), atol=0.35, rtol=0)


@pytest.mark.parametrize("matrix", [(16, 64), (64, 16), (9, 27)])
def test_muons_step_has_one_size_for_tall_and_wide_matrices(matrix):
    size = matrix[0] * matrix[1]
    padded = 2 * (size + -size % 4)
    gradient = torch.randn(padded, generator=torch.Generator().manual_seed(0))
    group = Group(Rule(matrix, 1, 0), torch.zeros(padded), gradient)
    Optimiser("muon", [group], torch.float32).step(torch.tensor(1.0))
    for moved in group.matrices(group.values):
        assert moved.square().mean().sqrt() == pytest.approx(0.2, rel=0.15)


def test_muon_takes_the_hidden_convolutions_in_steps_of_adams_size(make_job, store, cpu):
    trainer = Trainer(make_job(changes={"demo.hourglass.width": 32}), store, cpu)
    before = copy.deepcopy(trainer.step.network.state_dict())
    next(trainer.steps())
    moved = {name: (value - before[name]) / 0.008 for name, value in trainer.step.network.state_dict().items()}
    assert moved["stacks.0.1.body.5.weight"].square().mean().sqrt() == pytest.approx(0.2, rel=0.3)
    for name in ("stem.0.weight", "readouts.0.heatmaps.weight"):
        assert moved[name].abs().median() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    ("variant", "changes", "precision"),
    [
        ("C", {TRAIN + "averaging": 0.9}, "fp32"),
        ("A", {TRAIN + "optimiser": "rmsprop", "demo.fusion.form": "film"}, "fp16"),
        ("alexnet-plain", {}, "fp32"),
    ],
)
def test_a_recorded_step_equals_the_eager_one_and_resumes(make_job, store, pretend_gpu, variant, changes, precision):
    job = make_job(variant, {**changes, "regression.plain.steps": 12})
    eager = trained(job, store, Hardware(Runtime(device="cpu", precision=precision)), 4)
    half = trained(job, store, pretend_gpu(precision), 2)
    assert isinstance(half.step.phases[0], Recording)
    assert same_state(trained(job, store, pretend_gpu(precision), 2, half.state()), eager)


@pytest.mark.parametrize(
    "failure",
    [torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")],
    ids=["torch", "cuBLAS"],
)
def test_a_batch_that_does_not_fit_is_taken_in_parts(make_job, store, cpu, pretend_gpu, monkeypatch, failure):
    run_pass, job = Step.run_pass, make_job(changes={TRAIN + "batch_size": 9})

    def with_room_for(most):
        def run(step, forward, loss_of, batch, *others):
            outputs = run_pass(step, forward, loss_of, batch, *others)
            if len(batch.images) > most:
                raise failure
            return outputs

        monkeypatch.setattr(Step, "run_pass", run)

    whole = trained(job, store, cpu, 1)
    with_room_for(5)
    first, straight = trained(job, store, pretend_gpu(), 1), trained(job, store, pretend_gpu(), 3)
    assert first.step.parts == 2
    assert first.step.loss_sum.item() == pytest.approx(whole.step.loss_sum.item(), rel=0.01)
    biases = (one.step.weights.groups[0].gradient.sum().item() for one in (first, whole))
    assert next(biases) == pytest.approx(next(biases), rel=0.2)
    with_room_for(100)
    assert same_state(trained(job, store, pretend_gpu(), 2, first.state()), straight)
    with_room_for(1)
    with pytest.raises(type(failure)):
        trained(job, store, pretend_gpu(), 0)


def test_each_part_of_a_batch_counts_by_its_share_of_the_people(make_job, store, cpu):
    step = trained(make_job(changes={TRAIN + "batch_size": 9}), store, cpu, 0).step
    weight = step.weights.trained[0]

    def loss_that_is_the_parts_size(outputs, batch):
        """Its gradient is that size too."""
        return len(batch.images) * (1 + weight.sum() - weight.sum().detach())

    step.parts, step.objective = 2, loss_that_is_the_parts_size
    step(step.crops, rate=0, blend=0)
    mean_over_people = (5 * 5 + 4 * 4) / 9
    assert step.loss_sum.item() == pytest.approx(mean_over_people, rel=1e-4)
    assert step.weights.gradient.max().item() == pytest.approx(mean_over_people)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_fp32(make_job, store, cpu, precision):
    # At the demo's rate these steps are chaotic: rounding the first weights alone moves fp32's loss by up to 3%.
    job = make_job(changes={TRAIN + "learning_rate": 0.002})
    half = trained(job, store, Hardware(Runtime(device="cpu", precision=precision)), 0)
    half.step.loss_scale.clamp_(max=2.0**16)  # where fp16's settles for so small a network
    list(islice(half.steps(), 6))
    assert half.step.loss_sum.item() == pytest.approx(trained(job, store, cpu, 6).step.loss_sum.item(), rel=0.01)


def test_fp16s_gradient_is_unscaled_and_a_calm_scale_doubles(make_job, store, cpu):
    half = trained(make_job(), store, Hardware(Runtime(device="cpu", precision="fp16")), 0)
    half.step.loss_scale.fill_(2.0**12)
    half.step.calm_steps.fill_(CALM_STEPS - 2)
    steps = half.steps()
    next(steps)
    in_fp32 = trained(make_job(), store, cpu, 1).step.weights.gradient.norm().item()
    assert half.step.weights.gradient.norm().item() == pytest.approx(in_fp32, rel=0.02)
    assert half.step.loss_scale == 2.0**12
    next(steps)
    assert half.step.loss_scale == 2.0**13


def test_fp16s_loss_scale_starts_high_and_stays_out_of_other_precisions(make_job, store, cpu):
    half = trained(make_job(), store, Hardware(Runtime(device="cpu", precision="fp16")), 0)
    assert half.step.loss_scale == 2.0**24
    assert same_state(trained(make_job(), store, cpu, 2, half.state()), trained(make_job(), store, cpu, 2))


def test_too_high_a_loss_scale_comes_down_within_a_few_steps(make_job, store):
    trainer = trained(make_job(), store, Hardware(Runtime(device="cpu", precision="fp16")))
    lost_steps = 24 - trainer.step.loss_scale.log2()
    assert lost_steps <= trainer.total_steps / 2


def test_a_codecs_weights_multiply_the_squared_error():
    joints, wanted = torch.tensor([[[9.5, 5.5], [3.0, 3.0]]]), torch.tensor([[True, False]])
    batch, output = Batch(None, joints, wanted, None, None, None, None), torch.rand(1, 2, 8, 8)
    target, _ = Heatmaps(32, 8, 1).encode(joints, wanted)
    expected = ((1 + 10 * target) * (output - target).square())[0, 0].sum() / output.numel()
    torch.testing.assert_close(squared_error([output], Heatmaps(32, 8, 1, peak_weight=10), batch), expected)


def test_the_peak_weight_reaches_the_loss(make_job, store, cpu):
    plain, weighted = (trained(make_job(changes={"demo.hourglass.peak_weight": one}), store, cpu, 1) for one in (0, 9))
    # Blank heatmaps' loss sums target², and the extra term sums target³, which is two thirds of that.
    assert weighted.step.loss_sum / plain.step.loss_sum == pytest.approx(1 + 9 * 2 / 3, rel=0.1)


def test_the_precision_is_chosen_for_the_card_in_use(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(7, 5), (8, 6)][device.index])
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(machines, "_choose_device", torch.device)
    assert [Hardware(Runtime(device=f"cuda:{index}")).precision for index in (0, 1)] == ["fp16", "bf16"]


def test_an_overflow_in_fp16_changes_no_weight_and_halves_the_scale(make_job, store):
    trainer = trained(make_job(), store, Hardware(Runtime(device="cpu", precision="fp16")), 0)
    trainer.step.loss_scale.fill_(2.0**10)
    next(trainer.steps())  # which leaves the optimiser a momentum
    before = [weight.clone() for weight in trainer.step.weights.trained]
    trainer.step.loss_scale.fill_(2.0**60)
    next(trainer.steps())
    assert all(map(torch.equal, before, trainer.step.weights.trained))
    assert trainer.step.loss_scale == 2.0**59
    assert all(tensor.isfinite().all() for tensor in trainer.state()["tensors"])


@pytest.mark.parametrize(
    ("generation", "precision", "fuses"),
    [(7, "bf16", False), (8, "bf16", True), (9, "bf16", True), (9, "fp16", False), (12, "bf16", True)],
)
def test_fused_kernels_need_ampere_or_newer_and_bf16(monkeypatch, generation, precision, fuses):
    monkeypatch.setattr(machines, "_triton_lacks", lambda: None)
    hardware = Hardware(Runtime(device="cpu", precision=precision))
    hardware.is_gpu, hardware.generation = True, generation
    assert (hardware.fuses, hardware.should_compile(work=1)) == (fuses, True)


def test_without_a_c_compiler_a_gpu_takes_the_plain_path_and_says_so(monkeypatch, capsys):
    pytest.importorskip("triton")
    hardware = Hardware(Runtime(device="cpu", precision="bf16"))
    hardware.is_gpu, hardware.generation = True, 9
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert (hardware.fuses, hardware.can_compile) == (False, False)
    assert capsys.readouterr().out.count("needs a C compiler") == 1


def test_a_card_that_torch_cannot_use_stops_the_run(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA A100, 535.54'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match=r"(?s)A100, driver 535.54.*pip install torch"):
        Hardware(Runtime())
    assert not Hardware(Runtime(device="cpu")).is_gpu


def test_muon_decays_its_weights_and_goes_on_in_its_momentums_direction():
    group = Group(Rule((8, 8), 1, 0.1), torch.ones(64), torch.zeros(64))
    optimiser = Optimiser("muon", [group], torch.float32)
    optimiser.step(torch.tensor(1.0))
    torch.testing.assert_close(group.values, torch.full((64,), 0.9))
    moves = []
    for gradient in (torch.randn(64), torch.zeros(64)):
        decayed = 0.9 * group.values
        group.gradient.copy_(gradient)
        optimiser.step(torch.tensor(1.0))
        moves.append(group.values - decayed)
    torch.testing.assert_close(*moves, atol=1e-3, rtol=0)


@pytest.mark.parametrize("decays_all", [True, False])
def test_norms_and_biases_are_spared_the_decay_on_request(make_job, store, cpu, decays_all):
    job = make_job("C", {TRAIN + "weight_decay": 0.1, TRAIN + "decay_norms_and_biases": decays_all})
    decays = {group.rule.decay for group in Trainer(job, store, cpu).step.weights.groups}
    assert decays == ({0.1} if decays_all else {0.0, 0.1})
