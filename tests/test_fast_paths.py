"""Which path a training takes, and that a right model comes out whatever is wrong with a faster one."""

import importlib
import itertools
import random

import pytest
import torch
from helpers import CODE, SHALLOW, same_state, trained, tree_bytes
from stand_ins import KERNEL_FAULTS, Recording, plant_fault, teach_the_interpreter_bf16
from torch import nn

from posefuse.inference import estimator
from posefuse.inference.evaluate import predict_rows
from posefuse.models.hourglass import Residual, StackedHourglass
from posefuse.models.saved import read_card
from posefuse.models.tracing import Unrecognised
from posefuse.plumbing import graphs
from posefuse.plumbing import hardware as machines
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.graphs import NotRecordable
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.runtime import Runtime
from posefuse.plumbing.torch_private import hooked_modules
from posefuse.training import fast_paths
from posefuse.training.checks import GradientCheck, Mismatch
from posefuse.training.loop import Watcher, train
from posefuse.training.step import Step

pytest.importorskip("triton")
SHAPE = {"input_size": 16, "stacks": 1, "width": 64, "depth": 1, "train.batch_size": 4, "train.steps": 2}
FUSABLE = {f"demo.hourglass.{key}": value for key, value in SHAPE.items()}


def on_cpu(**settings):
    return Hardware(Runtime(**{"device": "cpu", "precision": "fp32", **settings}))


@pytest.fixture
def compile_with(monkeypatch):
    """Tracing is what can break; generating C++ for every block would only add minutes."""
    real = torch.compile

    def install(backend="eager"):
        torch.compiler.reset()
        monkeypatch.setattr(torch, "compile", lambda function, **_: real(function, backend=backend, dynamic=False))

    return install


@pytest.fixture
def finish(store, tmp_path):
    """Trains a job to the end, and gives its weights and the conditions in its card."""
    numbers = itertools.count()

    def run(job, hardware, name=None, watcher=None):
        folder = tmp_path / f"run-{name or next(numbers)}"
        train(job, store, hardware, folder / "model", folder / "checkpoints", CODE, watcher=watcher)
        return (folder / "model/weights.safetensors").read_bytes(), read_card(folder / "model").training["conditions"]

    return run


@pytest.mark.interpreter
def test_the_fused_path_trains_as_the_plain_one_does_and_the_card_says_so(make_job, cpu, finish, tmp_path):
    job = make_job(changes=FUSABLE)
    _, (conditions,) = finish(job, Hardware(Runtime(kernels="interpreted")), "fused")
    assert conditions == {
        "from_step": 0,
        "path": "fused",
        "precision": "fp32",
        "device": cpu.name,
        "processes": 1,
        "parts": 1,
    }
    finish(job, cpu, "plain")
    ours, plain = (read_card(tmp_path / f"run-{name}/model").training["history"][-1] for name in ("fused", "plain"))
    assert ours["training_loss"] == pytest.approx(plain["training_loss"], rel=1e-3)


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("fault", "precision", "said"),
    [
        (KERNEL_FAULTS[2], "fp32", "which is wrong here: the gradient of"),
        (KERNEL_FAULTS[3], "bf16", "which is wrong here"),
        (KERNEL_FAULTS[6], "bf16", "which is wrong here"),
        (
            ("streaming", "old_mean + momentum * (mean - old_mean)", "mean"),
            "bf16",
            "wrong here: the running statistics",
        ),
        (("pointwise", "slope *= 2", "slope *= two"), "fp32", "which fails here: .*two"),
    ],
)
def test_a_wrong_or_failing_kernel_costs_only_speed(
    make_job, finish, monkeypatch, tmp_path, capsys, fault, precision, said
):
    teach_the_interpreter_bf16(monkeypatch)
    plant_fault(monkeypatch, tmp_path, *fault)
    job = make_job(changes=FUSABLE)
    found = finish(job, on_cpu(kernels="interpreted", precision=precision))
    pytest.LineMatcher(capsys.readouterr().out.splitlines()).re_match_lines([f"Not taking the fused path, .*{said}"])
    assert found == finish(job, on_cpu(precision=precision))


@pytest.mark.interpreter
def test_tensor_beyond_32_bit_offsets_takes_another_backend(make_job, cpu, finish, monkeypatch, capsys):
    monkeypatch.setattr("posefuse.kernels.launches.MAX_ELEMENT_COUNT", 4 * 32 * 8 * 8 - 1)  # the stem's largest map
    job = make_job(changes=FUSABLE)
    assert finish(job, on_cpu(kernels="interpreted")) == finish(job, cpu)
    assert "(4, 32, 8, 8) has more than the 8,191 elements" in capsys.readouterr().out


def wrong_backend(graph, _):
    return lambda *inputs: [output * 1.2 for output in graph(*inputs)]


def failing_backend(*_):
    raise RuntimeError("no compiler today")


@pytest.mark.parametrize(("backend", "said"), [(wrong_backend, "is wrong here"), (failing_backend, "no compiler")])
def test_so_does_a_wrong_or_failing_compiler(make_job, cpu, finish, compile_with, capsys, backend, said):
    compile_with(backend)
    job = make_job(changes=SHALLOW)
    assert finish(job, on_cpu(compile="on")) == finish(job, cpu)
    assert said in capsys.readouterr().out


def test_compiled_blocks_match_eager_ones_and_leave_the_network_as_it_was(make_job, store, cpu, compile_with):
    compile_with("aot_eager")
    job = make_job(changes={"demo.hourglass.depth": 1})
    compiled = trained(job, store, on_cpu(compile="on"), 3)
    assert compiled.step.path == "compiled"
    assert hooked_modules(compiled.step.network) == []
    assert compiled.step.loss_sum.item() == pytest.approx(trained(job, store, cpu, 3).step.loss_sum.item(), rel=1e-4)


def test_a_cpu_compiles_only_for_a_long_training(make_job, store, cpu, compile_with, monkeypatch):
    compile_with()
    monkeypatch.setattr(machines, "_can_build_for_cpu", lambda: True)
    jobs = (make_job(changes={**SHALLOW, "demo.hourglass.train.steps": steps}) for steps in (10**3, 10**10))
    assert [trained(job, store, cpu, 0).step.path for job in jobs] == ["plain", "compiled"]


class Scaled(nn.Conv2d):
    def forward(self, maps):
        return 2 * super().forward(maps)


@pytest.mark.parametrize(
    ("name", "layer", "reason"),
    [
        ("stem.2", nn.Tanh(), r"stem.2, a Tanh\(\)"),
        ("stem.3.body.4", nn.LeakyReLU(), "stem.3.body.4, a LeakyReLU"),
        ("stem.3.body.0", nn.GroupNorm(4, 16), "stem.3.body.0, a GroupNorm"),
        ("stem.3.body.0", nn.BatchNorm2d(16).eval(), "stem.3.body.0, a BatchNorm2d"),
        ("stem.3.body.0", nn.BatchNorm2d(16, momentum=None), "momentum=None"),
        ("stem.3.body.0", nn.BatchNorm2d(16, affine=False), "affine=False"),
        ("stem.3.body.0", nn.Identity(), "stem.3.body.1, a ReLU"),
        ("stem.3.body.1", nn.Identity(), "stem.3.body.2, a Conv2d"),
        ("stem.3.body.2", Scaled(16, 16, 1), "the operation stem_3_body_2"),
        ("stem.3.body.2", nn.utils.parametrizations.weight_norm(nn.Conv2d(16, 16, 1)), "stem.3.body.2"),
        ("stem.3.body.8", nn.Conv2d(16, 32, 1, groups=2), "the operation add"),
        ("stem.4", nn.AvgPool2d(2), "stem.4, a AvgPool2d"),
        ("stem.4", nn.MaxPool2d(3, 2, 1), "kernel_size=3"),
        ("stacks.0.0.upsample", nn.Upsample(scale_factor=2, mode="bilinear"), "bilinear"),
        ("stacks.0.1", Residual(64, 48), "or 256 channels, and stacks.0.1.body.3"),
    ],
)
def test_a_changed_layer_is_not_fused(make_job, store, name, layer, reason):
    network = make_job(changes=FUSABLE).card(store).build()
    assert network.fused()
    network.set_submodule(name, layer)
    with pytest.raises(Unrecognised, match=reason):
        network.fused()


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, x: 0.99 * self.body(x) + self.skip(x), "the operation mul"),
        (lambda self, x: self.body(x) + self.skip(x) + 1e-3, "the operation add_1"),
        (lambda self, x: self.body(x) if x.mean() > 0 else x, "cannot be traced"),
        (lambda self, x: torch.no_grad()(self.body)(x) + self.skip(x), "switches gradients or autocast"),
        (torch.autocast("cpu", enabled=False)(Residual.forward), "switches gradients or autocast"),
        (lambda self, x: self.skip(x) if torch.rand(()) < 0 else self.body(x) + self.skip(x), "draws random"),
        (lambda self, x: setattr(self, "seen", x) or self.body(x) + self.skip(x), "sets the attribute seen"),
    ],
)
def test_nor_is_an_edited_forward(make_job, store, monkeypatch, forward, reason):
    monkeypatch.setattr(Residual, "forward", forward)
    with pytest.raises(Unrecognised, match=reason):
        make_job(changes=FUSABLE).card(store).build().fused()


def test_a_baseline_that_calls_its_idle_fusion_block_is_fused(make_job, store, monkeypatch):
    def forward(self, images, activity):
        features = self.fusion("A", self.stem(images), activity)
        return [self.readouts[0](features, self.stacks[0](features))[0]]

    monkeypatch.setattr(StackedHourglass, "forward", forward)
    assert make_job("baseline", FUSABLE).card(store).build().fused()


def test_a_conversion_that_fails_in_any_way_gives_way(make_job, store, monkeypatch, capsys):
    monkeypatch.setattr(StackedHourglass, "fused", lambda _: importlib.import_module("no_triton"))
    assert trained(make_job(changes=FUSABLE), store, on_cpu(kernels="interpreted"), 0).step.path == "plain"
    assert "which fails here: ModuleNotFoundError" in capsys.readouterr().out


def test_in_fp16_the_check_gives_each_sample_the_same_high_scale(make_job, store, monkeypatch):
    """With one scale for both, the 16 repeats would make the fast path's gradients vanish, and it would be refused."""
    job = make_job(changes={**SHALLOW, "demo.hourglass.train.batch_size": 64})
    step = trained(job, store, on_cpu(precision="fp16"), 0).step
    run_pass, scales = step.run_pass, {}

    def noting(forward, loss_of, batch, scale, precision):
        scales[len(batch.images)] = scale.item()
        return run_pass(forward, loss_of, batch, scale, precision)

    monkeypatch.setattr(step, "run_pass", noting)
    GradientCheck(step).require_match(step.network)
    assert scales[64] == 16 * scales[4] >= 2**14


def test_the_check_refuses_nan_even_in_a_gradient_that_should_be_zero(make_job, store, cpu):
    step = trained(make_job(changes=SHALLOW), store, cpu, 0).step
    check = GradientCheck(step)
    step.network.stem[3].skip.bias.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(Mismatch, match="not finite"):
        check.require_match(step.network)


@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
def test_every_kind_of_hook_is_seen(kind):
    network = nn.Sequential(nn.ReLU(), nn.ReLU())
    with getattr(network[1], f"register_{kind}_hook")(print):
        assert hooked_modules(network) == ["1"]
    with getattr(nn.modules.module, f"register_module_{kind}_hook")(print):
        assert hooked_modules(network) == ["", "0", "1"]
    assert hooked_modules(network) == []
    network[0].forward = torch.tanh
    assert hooked_modules(network) == ["0"]


@pytest.mark.interpreter
def test_a_hooked_network_is_compiled_and_its_hook_fires_at_every_step(
    make_job, store, pretend_gpu, compile_with, edit_networks, capsys
):
    """The hooked block comes after a twin without a hook, whose compiled code it must not share."""
    compile_with()
    calls = []
    edit_networks(lambda network: network.stacks[1][1].body[2].register_forward_hook(lambda *_: calls.append(1)))
    job = make_job(changes={**FUSABLE, "demo.hourglass.stacks": 2})
    trainer = trained(job, store, pretend_gpu(kernels="interpreted", compile="on"), 0)
    assert (trainer.step.path, trainer.step.is_recorded) == ("compiled", False)
    assert "Not taking the fused path: stacks.1.1.body.2 has a hook.\n" in capsys.readouterr().out
    calls.clear()
    assert len(list(trainer.steps())) == len(calls) == 2


class Stale(Recording):
    """Its replay leaves out the last hundred operations."""

    def __call__(self):
        del self.operations[-100:]
        super().__call__()


class FrozenRate(Recording):
    """Its replay keeps the rate of zero that it was recorded with."""

    def __init__(self, work):
        super().__init__(work)
        self.rate = work.__self__.rate

    def __call__(self):
        self.rate.zero_()
        super().__call__()


@pytest.mark.parametrize("record", [Stale, FrozenRate])
def test_a_graph_that_replays_wrongly_is_not_used(make_job, store, cpu, pretend_gpu, monkeypatch, capsys, record):
    hardware = pretend_gpu()
    monkeypatch.setattr(fast_paths, "record_graph", record)
    trainer = trained(make_job(), store, hardware, 3)
    assert "a replay of its graph differs from a direct run" in capsys.readouterr().out
    assert not trainer.step.is_recorded
    assert same_state(trainer, trained(make_job(), store, cpu, 3))


class Reading(nn.Module):
    def forward(self, maps):
        return maps / max(maps.max().item(), 1)


class Drawing(nn.Module):
    def forward(self, maps):
        return maps * (random.random() > 0.01)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [(Reading, "it cannot be recorded"), (Drawing, "its network, a loss or an augmentation draws random")],
)
def test_a_network_that_a_graph_would_freeze_trains_without_one(
    make_job, store, cpu, pretend_gpu, edit_networks, capsys, layer, reason
):
    edit_networks(lambda network: network.stem.append(layer()))
    trainer = trained(make_job(), store, pretend_gpu(), 3)
    assert f"Not taking the plain path as a CUDA graph: {reason}" in capsys.readouterr().out
    assert same_state(trainer, trained(make_job(), store, cpu, 3))


def test_and_is_evaluated_without_one(model, store, cpu, pretend_gpu, monkeypatch):
    def refuse(_):
        raise NotRecordable("it reads a value")

    monkeypatch.setattr(graphs, "record_graph", refuse)
    rows, found = store.rows("test")[:3], []
    for hardware in (cpu, pretend_gpu()):
        found.append(predict_rows(estimator.Estimator(model, hardware, True), store, rows, [rows * 0]))
    assert (found[0] == found[1]).all()


@pytest.mark.parametrize(("unrecordable", "expected"), [({"compiled"}, "plain"), ({"compiled", "plain"}, "compiled")])
def test_a_slower_path_with_a_graph_comes_before_a_faster_one_without(
    make_job, store, pretend_gpu, compile_with, monkeypatch, unrecordable, expected
):
    def record(work):
        if work.__self__.path in unrecordable:
            raise NotRecordable("not this one")
        return Recording(work)

    compile_with()
    hardware = pretend_gpu(compile="on")
    monkeypatch.setattr(fast_paths, "record_graph", record)
    step = trained(make_job(changes=SHALLOW), store, hardware, 1).step
    assert (step.path, step.is_recorded) == (expected, expected == "plain")


def test_a_gpu_that_a_trial_has_left_unusable_says_how_to_go_on(make_job, store, pretend_gpu, monkeypatch):
    def refuse(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(Step, "restore", refuse)
    with pytest.raises(UserError, match=r"(?s)illegal memory access.*POSEFUSE_KERNELS=plain"):
        trained(make_job(), store, pretend_gpu(), 0)


class Interrupting(Watcher):
    def show(self, curves):
        if len(curves) == 2:
            raise KeyboardInterrupt


@pytest.mark.parametrize(("first", "then"), [("on", "auto"), ("off", "on")])
def test_a_resumed_run_keeps_its_path(make_job, finish, compile_with, monkeypatch, tmp_path, first, then):
    compile_with()
    monkeypatch.setattr(machines, "_can_build_for_cpu", lambda: True)
    job = make_job(changes=SHALLOW)
    with pytest.raises(KeyboardInterrupt):
        finish(job, on_cpu(compile=first, checkpoint_seconds=0), "resumed", Interrupting())
    _, (conditions,) = finish(job, on_cpu(compile=then), "resumed")
    assert conditions["path"] == {"on": "compiled", "off": "plain"}[first]
    finish(job, on_cpu(compile=first), "straight")
    assert tree_bytes(tmp_path / "run-resumed/model") == tree_bytes(tmp_path / "run-straight/model")


def test_one_that_cannot_says_so_and_its_card_has_both(make_job, finish, compile_with, capsys):
    compile_with()
    job = make_job(changes=SHALLOW)
    with pytest.raises(KeyboardInterrupt):
        finish(job, on_cpu(compile="on", checkpoint_seconds=0), "resumed", Interrupting())
    compile_with(failing_backend)
    _, conditions = finish(job, on_cpu(compile="on"), "resumed")
    assert "cannot go on as it began (path changed from compiled to plain)" in capsys.readouterr().out
    assert [(entry["from_step"], entry["path"]) for entry in conditions] == [(0, "compiled"), (7, "plain")]
