"""The Triton kernels against plain PyTorch: exactly in Triton's interpreter, and in bf16 there or on a GPU."""

import json
import sys

import pytest
import torch
from harness import REPO
from helpers import run
from stand_ins import KERNEL_FAULTS, POINTER_FAULTS, plant_fault, teach_the_interpreter_bf16
from torch import nn
from torch.nn import functional

from posefuse.data.skeleton import named_skeleton
from posefuse.models.fusion import Fusion
from posefuse.models.hourglass import HourglassArchitecture
from posefuse.models.network import move_network, upsample
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.runtime import Runtime
from posefuse.training.checks import GradientCheck
from posefuse.training.trainer import Trainer

pytest.importorskip("triton")
from posefuse.kernels import fused

ON_GPU = torch.cuda.is_available()
TOLERANCE = 1e-4
# For one thread block, by compute capability (CUDA C++ Programming Guide, "Technical Specifications").
SHARED_KILOBYTES = {80: 163, 86: 99, 89: 99, 90: 227, 120: 99}
MAX_SPILL_BYTES = 64


@pytest.fixture(params=["sm90", "sm86"], ids=["descriptors", "pointers"])
def architecture_override(request, monkeypatch):
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", request.param)


def unsettled(module):
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.weight.data.uniform_(0.5, 1.5)
            norm.bias.data.normal_(0, 0.3)
    move_network(module, torch.device("cpu"))
    return module


def outcome(module, outputs, inputs=()):
    """The outputs, every gradient that is found, and the running statistics."""
    random = torch.Generator().manual_seed(1)
    sum((output * torch.randn(output.shape, generator=random)).sum() for output in outputs).backward()
    return {
        **{f"output {index}": output.detach() for index, output in enumerate(outputs)},
        **{f"input {index}": tensor.grad for index, tensor in enumerate(inputs)},
        **{name: weight.grad for name, weight in module.named_parameters() if weight.grad is not None},
        **{name: buffer for name, buffer in module.named_buffers() if buffer.is_floating_point()},
    }


def mismatches(ours, right):
    assert ours.keys() == right.keys()
    return [name for name in right if not (ours[name] - right[name]).norm() <= TOLERANCE * right[name].norm()]


def plain_operations(x, convs, norms):
    coarse = functional.conv2d(norms[0](functional.max_pool2d(x, 2)).relu(), convs[0].weight)
    y = convs[1](norms[1](x).relu()) + functional.conv2d(x, convs[2].weight) + upsample(coarse)
    return norms[2](y).relu() + y


def fused_operations(values, convs, norms):
    x, weights = fused.Features(values), [conv.weight.flatten(1) for conv in convs]
    coarse = fused.pointwise(fused.max_pool(x), weights[0], None, norms[0])
    y = fused.pointwise(x, weights[1], convs[1].bias, norms[1], fused.pointwise(x, weights[2]), coarse)
    return fused.norm_relu(y, norms[2]).values + y.values


def through(operations):
    """Three samples of 6 x 6 make 108 rows, so that the last tile of every kernel is not full."""
    torch.manual_seed(0)
    convs, norms = [nn.Conv2d(16, 16, 1) for _ in range(3)], [nn.BatchNorm2d(16) for _ in range(3)]
    module = unsettled(nn.ModuleList([*convs, *norms]))
    values = (torch.randn(3, 6, 6, 16) + 0.5).permute(0, 3, 1, 2).requires_grad_()
    return outcome(module, [operations(values * 1, convs, norms)], [values])


@pytest.mark.interpreter
def test_each_operation_matches_its_twin(architecture_override):
    assert mismatches(through(fused_operations), through(plain_operations)) == []


@pytest.mark.interpreter
@pytest.mark.parametrize("fault", KERNEL_FAULTS, ids=lambda fault: fault[1])
def test_that_comparison_fails_when_a_kernel_is_broken(tmp_path, monkeypatch, fault):
    plant_fault(monkeypatch, tmp_path, *fault)
    assert mismatches(through(fused_operations), through(plain_operations))


@pytest.mark.interpreter
@pytest.mark.parametrize("fault", POINTER_FAULTS, ids=lambda fault: fault[1])
def test_only_the_pointer_kernels_fail_when_their_loads_or_stores_are_broken(tmp_path, monkeypatch, fault):
    plant_fault(monkeypatch, tmp_path, *fault)
    assert mismatches(through(fused_operations), through(plain_operations)) == []
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "sm86")
    assert mismatches(through(fused_operations), through(plain_operations))


@pytest.mark.interpreter
@pytest.mark.parametrize(
    "operation",
    [
        fused.max_pool,
        lambda features: fused.norm_relu(features, nn.BatchNorm2d(16, device="meta")),
        lambda features: fused.pointwise(features, torch.empty(16, 16, device="meta")),
    ],
    ids=["max_pool", "norm_relu", "pointwise"],
)
def test_input_beyond_32_bit_offsets_is_refused(monkeypatch, operation):
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "sm86")
    with pytest.raises(OverflowError, match=r"\(128, 16, 1024, 1024\).*32-bit offsets"):
        operation(fused.Features(torch.empty(128, 16, 1024, 1024, device="meta")))


@pytest.mark.interpreter
def test_output_beyond_32_bit_offsets_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "sm86")
    features = fused.Features(torch.empty(8, 16, 1024, 1024, device="meta"))
    with pytest.raises(OverflowError, match=r"\(8, 256, 1024, 1024\)"):
        fused.pointwise(features, torch.empty(256, 16, device="meta"))


def test_maps_that_the_kernels_would_misread_are_refused():
    def maps(side):
        return fused.Features(torch.zeros(2, 16, side, side))

    with pytest.raises(ValueError, match="cannot pool"):
        fused.max_pool(maps(5))
    for added in ({"skip": maps(1)}, {"coarse": maps(4)}):
        with pytest.raises(ValueError, match="cannot add"):
            fused.pointwise(maps(4), torch.zeros(16, 16), **added)


@pytest.mark.interpreter
@pytest.mark.parametrize(("form", "architecture"), [("bias", "sm90"), ("film", "sm86")])
def test_a_whole_hourglass_matches_with_any_number_of_joints(monkeypatch, form, architecture):
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", architecture)

    def build():
        torch.manual_seed(0)
        skeleton = named_skeleton("abcde")
        architecture = HourglassArchitecture(input_size=16, stacks=2, width=64, depth=1, sigma=1, skeleton=skeleton)
        network = unsettled(architecture.build(Fusion(site="C", activities=("a", "b"), form=form, start="random")))
        for layer in network.branch_ends():
            layer.weight.data *= 0.1  # at the usual start, gradients are chaotic
        for weight in network.fusion.context.parameters():
            weight.data.normal_(0, 0.1)
        return network

    plain, converted = build(), build()
    inputs = torch.rand(3, 16, 16, 3).permute(0, 3, 1, 2), torch.tensor([0, 1, 1])
    right, ours = outcome(plain, plain(*inputs)), outcome(converted, converted.fused()(*inputs))
    # Those that the conversion leaves out must be the ones that are zero. FiLM gives earlier biases a real gradient.
    zero = {name for name, value in right.items() if value.norm() < 1e-4 * right["stem.1.bias"].norm()}
    assert right.keys() - ours.keys() == zero - {"fusion.mix.bias"}
    assert ("stem.6.body.8.bias" in zero) == (form == "bias")
    assert mismatches(*({name: found[name] for name in right.keys() - zero} for found in (ours, right))) == []


@pytest.mark.skipif(ON_GPU and torch.cuda.get_device_capability()[0] < 8, reason="the GPU has no bf16")
@pytest.mark.parametrize(
    ("size", "width", "depth", "batch"),
    [(256, 256, 4, 16), (256, 256, 4, 3), (64, 64, 2, 3)] if ON_GPU else [(32, 64, 1, 3)],
)
def test_in_bf16_the_kernels_are_as_near_to_fp32_as_the_plain_path(
    make_job, store, monkeypatch, size, width, depth, batch
):
    """A GPU's kernels multiply fp32 as TF32, so there this is the comparison that means something."""
    if not ON_GPU:
        teach_the_interpreter_bf16(monkeypatch)
    shape = {"input_size": size, "width": width, "depth": depth, "train.batch_size": batch}
    job = make_job(changes={f"demo.hourglass.{key}": value for key, value in shape.items()})
    step = Trainer(job, store, Hardware(Runtime(precision="bf16", kernels="plain", compile="off", graphs="off"))).step
    check = GradientCheck(step)
    ours, plain = (torch.tensor(list(one.values())) for one in (check.errors(step.network.fused()), check.plain_errors))
    assert 0 < plain.median() < 0.25
    assert ours.median() < 1.5 * plain.median()
    assert ours.max() < 3 * plain.max()


@pytest.mark.offline
@pytest.mark.parametrize("capability", SHARED_KILOBYTES)
def test_full_size_kernels_compile_within_shared_memory_and_spill_limits(capability):
    command = [sys.executable, REPO / "benchmarks/offline.py", str(capability)]
    kernels = json.loads(run(command, REPO, TRITON_INTERPRET="0").stdout)
    assert len({kernel["name"] for kernel in kernels}) == 11
    assert max(kernel["shared"] for kernel in kernels) <= 1024 * SHARED_KILOBYTES[capability]
    if capability != 90:  # Hopper's tiles were chosen by timing alone
        assert [kernel for kernel in kernels if kernel["spill"] > MAX_SPILL_BYTES] == []
