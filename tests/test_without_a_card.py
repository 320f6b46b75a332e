"""What a GPU would be asked to do, seen without one: on the meta device, and in the code that is generated for CUDA."""

import contextlib
import importlib
import json
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from harness import REPO
from helpers import save_tiny_resnet, tiny_transformer, trained
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from posefuse.models import vit
from posefuse.models.fusion import Fusion
from posefuse.models.hourglass import HourglassArchitecture
from posefuse.models.network import move_network
from posefuse.training.augmentations import Augmenter
from posefuse.training.feed import Crops
from posefuse.training.losses import Objective
from posefuse.training.ranks import ALONE
from posefuse.training.step import Step

pytest.importorskip("triton")
from posefuse.kernels import fused, launches

PROTOTYPE = REPO.parent / "shared/fused"
# The prototype's launches in one step of the mpii profile's C, with how often each occurs.
LAUNCHES = Path(__file__).with_name("prototype_launches.json")
H100_PROCESSORS = 132
RECIPES = ("demo.hourglass.train", "demo.resnet.train", "demo.vit.train", "regression.adam")


def step_on_meta(job, store, hardware):
    """Tensors there have shapes and no values, so reading one fails."""
    hardware.device, hardware.is_gpu = torch.device("meta"), True
    hardware.autocast = lambda *_: contextlib.nullcontext()
    card, count = job.card(store), job.recipe.batch_size
    with hardware.device:
        networks = card.build(), card.build()
        crops, joints = torch.empty(count, 64, 64, 3, dtype=torch.uint8), torch.empty(count, 16, 2)
        wanted, activity = torch.empty(count, 16, dtype=torch.bool), torch.empty(count, dtype=torch.long)
        sample = Crops(
            crops,
            torch.empty(count, 2, 3),
            torch.empty(count, 3),
            joints,
            wanted,
            wanted,
            activity,
            activity,
            torch.empty(count),
        )
    for network in networks:
        move_network(network, hardware.device)
    augmenter = Augmenter(job.augmentation.extra, store.skeleton, [])
    objective = Objective(job.losses, networks[0].codec, store.skeleton, [])
    return Step(*networks, augmenter, objective, job.recipe, card.input_size, sample, hardware, ALONE)


class StayingOnTheDevice(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        has_no_meta_form = operation is torch.ops.aten._fused_adamw_.tensor_lr  # it works in place
        result = None if has_no_meta_form else operation(*arguments, **options or {})
        tensors = [leaf for leaf in tree_leaves((arguments, options, result)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), f"{operation} has a CPU tensor"
        self.operations.add(str(operation))
        return result


@pytest.mark.parametrize(
    ("network", "optimiser", "precision", "form"),
    [
        ("hourglass", "muon", "bf16", "bias"),
        ("hourglass", "rmsprop", "fp16", "film"),
        ("resnet", "adam", "bf16", "bias"),
        ("vit", "muon", "fp16", "film"),
        ("alexnet", "sgd", "bf16", "bias"),
    ],
)
def test_a_step_reads_no_value_and_mixes_in_no_cpu_tensor(
    make_job, store, cpu, tmp_path, network, optimiser, precision, form
):
    changes = {"demo.fusion.form": form, "demo.alexnet.dropout": 0.5, "demo.hourglass.peak_weight": 10}
    for recipe in RECIPES:
        changes |= {f"{recipe}.optimiser": optimiser, f"{recipe}.averaging": 0.9}
    if network == "vit":
        changes |= tiny_transformer(tmp_path / "backbone", "Dinov2")[1]
    if network == "resnet":
        changes |= save_tiny_resnet(tmp_path / "backbone")
    cpu.precision = precision
    step = step_on_meta(make_job("alexnet-adam" if network == "alexnet" else "B", changes), store, cpu)
    step.parts = 2
    with StayingOnTheDevice() as mode:
        step(step.crops, 1e-3, 0.5)
    assert "aten.convolution_backward.default" in mode.operations


def test_a_gpus_step_asks_for_algorithms_that_repeat(make_job, store, pretend_gpu, edit_networks):
    seen = []

    def note(*_):
        seen.append(torch.are_deterministic_algorithms_enabled())

    edit_networks(lambda network: network.stem[3].register_full_backward_hook(note))
    trained(make_job(), store, pretend_gpu(), 1)
    assert set(seen) == {True}
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_transformer_trains_off_the_cpu_with_the_attention_that_repeats(monkeypatch):
    calls = []
    monkeypatch.setattr(vit, "repeatable_attention", lambda *inputs: calls.append(1) or inputs[0])
    with torch.device("meta"):
        vit.Block(16, 16, 2, 1e-6)(torch.empty(2, 5, 16))
    assert calls == [1]


class LaunchLog:
    """Stands in for a module of kernels, and counts each launch's kernel, grid, shapes and settings."""

    def __init__(self):
        self.counts = Counter()
        self.fp_fusion_options = set()

    def __getattr__(self, name):
        def shown(value):
            if hasattr(value, "block_shape"):
                return f"{value.shape} in {value.block_shape}"
            return list(value.shape) if isinstance(value, torch.Tensor) else value

        class Kernel:
            def __getitem__(_, grid):
                def launch(*arguments, enable_fp_fusion=None, **options):
                    self.fp_fusion_options.add(enable_fp_fusion)
                    settings = [f"{key}={value}" for key, value in sorted(options.items())]
                    self.counts[" ".join(map(str, [name, grid, *map(shown, arguments), *settings]))] += 1

                return launch

        return Kernel()


@pytest.fixture
def full_size_step(make_job, store, cpu):
    return step_on_meta(make_job(changes={"profile": "mpii"}), store, cpu)


def test_a_step_launches_the_prototypes_kernels(full_size_step, monkeypatch):
    log = LaunchLog()
    for module, kernels in ((launches, "pointwise"), (launches, "streaming"), (fused, "streaming")):
        monkeypatch.setattr(module, kernels, log)
    monkeypatch.setattr(launches, "_processors", lambda _: H100_PROCESSORS)
    full_size_step.forward = full_size_step.network.fused()
    with StayingOnTheDevice():
        full_size_step(full_size_step.crops, 1e-3, 0.5)
    assert log.counts == json.loads(LAUNCHES.read_text())
    assert log.fp_fusion_options == {True}  # the default of Triton 3.6, with which the prototype was measured


@pytest.mark.skipif(not PROTOTYPE.is_dir(), reason="the prototype is absent")
def test_that_list_is_the_prototypes(full_size_step, monkeypatch):
    monkeypatch.syspath_prepend(PROTOTYPE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "kernels", log := LaunchLog())
    prototype = importlib.import_module("hourglass")
    monkeypatch.setattr(sys.modules["ops"], "_processors", lambda _: H100_PROCESSORS)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    full_size_step.forward = lambda *inputs: prototype.forward(full_size_step.network, *inputs)
    with StayingOnTheDevice():
        full_size_step(full_size_step.crops, 1e-3, 0.5)
    for name in ("hourglass", "ops", "tiles"):
        del sys.modules[name]
    assert log.counts == json.loads(LAUNCHES.read_text())


def hourglass():
    return HourglassArchitecture(input_size=32, stacks=2, width=32, depth=1, sigma=1).build(Fusion())


def hourglass_with_torchs_upsampling():
    network = hourglass()
    network.repeated_blocks = (type(network.stacks[0][0]),)
    for stack in network.stacks:
        stack[0].upsample = nn.Upsample(scale_factor=2)
    return network


def transformer():
    config = {
        "width": 16,
        "hidden": 16,
        "blocks": 1,
        "heads": 2,
        "patch": 8,
        "eps": 1e-6,
        "mean": [0.5] * 3,
        "deviation": [0.5] * 3,
    }
    shape = {"input_size": 32, "width": 8, "sigma": 1, "frozen_blocks": 0}
    return vit.VitArchitecture(backbone="", backbone_config=config, **shape).build(Fusion())


@pytest.mark.offline
@pytest.mark.skipif(torch.__version__ < "2.16", reason="the stand-in card is written for torch 2.16")
@pytest.mark.parametrize("build", [hourglass, hourglass_with_torchs_upsampling, transformer])
def test_the_code_generated_for_cuda_adds_in_a_fixed_order(build):
    from codegen import generate

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # as off the CPU
        codes = generate(build, size=32, batch=4)
    backward = [code for code in codes if code.is_backward]
    assert any("@triton.jit" in code.source for code in backward)
    assert [code.block for code in codes if "tl.atomic_add" in code.source] == []
    # A second gradient would be one of zeros, for an output that nothing reads.
    assert [code.block for code in backward if "tangents_2" in code.source] == ["Readout"] * (build is hourglass)
