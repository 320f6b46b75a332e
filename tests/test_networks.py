import copy
import json
import shutil

import pytest
import torch
from helpers import tiny_transformer, write_params
from torch.nn import functional

from posefuse.inference.estimator import Estimator, fold_normalisation
from posefuse.models.fusion import Film, Form, Fusion, FusionBlock
from posefuse.models.hourglass import HourglassArchitecture
from posefuse.models.saved import load_model, save_model
from posefuse.models.variants import VARIANTS
from posefuse.models.vit import repeatable_attention
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_json
from posefuse.study.jobs import Jobs
from posefuse.study.parameters import Parameters
from posefuse.training.trainer import Trainer

FULL_SIZE = HourglassArchitecture(input_size=256, stacks=8, width=256, depth=4, sigma=1)


def fusion(site, activities=21, form="bias", start="random"):
    return Fusion(site=site, activities=list(map(str, range(activities))), form=form, start=start)


def test_the_bias_form_equals_the_papers_concatenation_in_outputs_and_gradients():
    block = FusionBlock(fusion("A"), {"A": 256}).double()
    features, activity = (
        torch.randn(5, 256, 6, 6, dtype=torch.double, requires_grad=True),
        torch.tensor([0, 20, 3, 3, 7]),
    )
    literal = torch.nn.Conv2d(256 + 21, 256, 1).double()
    literal.weight.data = torch.cat([block.mix.weight, block.context.table.T[..., None, None]], 1).detach()
    literal.bias.data = block.mix.bias.detach()
    planes = functional.one_hot(activity, 21).double()[..., None, None].expand(-1, -1, 6, 6)
    ours, theirs = block("A", features, activity), literal(torch.cat([features, planes], 1))
    torch.testing.assert_close(ours, theirs)

    upstream = torch.randn_like(ours)
    inputs, bias, mix, table = torch.autograd.grad(
        ours, [features, block.mix.bias, block.mix.weight, block.context.table], upstream
    )
    expected = torch.autograd.grad(theirs, [features, literal.bias, literal.weight], upstream)
    torch.testing.assert_close((inputs, bias, torch.cat([mix, table.T[..., None, None]], 1)), expected)


def test_the_full_size_network_is_newells():
    network = FULL_SIZE.build(fusion(None)).requires_grad_(False)
    outputs = network(torch.zeros(1, 3, 256, 256), None)
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(25.4e6, rel=0.005)
    assert sum(isinstance(module, torch.nn.Conv2d) for module in network.modules()) == 378
    assert [tuple(output.shape) for output in outputs] == [(1, 16, 64, 64)] * 8


def small_hourglass():
    torch.manual_seed(0)
    network = FULL_SIZE.model_copy(update={"stacks": 2, "width": 16, "depth": 2}).build(fusion("C"))
    return network, (torch.rand(2, 3, 32, 32), torch.tensor([0, 1]))


def test_hooks_fire_on_every_layer_and_what_they_keep_stays_as_it_was():
    network, inputs = small_hourglass()
    layers, kept, passed_back = [module for module in network.modules() if not list(module.children())], {}, set()
    for layer in layers:
        layer.register_forward_hook(lambda module, _, output: kept.update({module: (output, output.clone())}))
        layer.register_full_backward_hook(lambda module, *_: passed_back.add(module))
    torch.stack(network(inputs[0].requires_grad_(), inputs[1])).square().sum().backward()
    assert set(kept) == passed_back == set(layers)
    assert all(torch.equal(*pair) for pair in kept.values())
    assert all(weight.grad is not None for weight in network.parameters())


def test_swapping_any_layer_changes_the_heatmaps():
    network, inputs = small_hourglass()
    before = torch.stack(network(*inputs))
    for name, layer in list(network.named_modules()):
        if not list(layer.children()) and not isinstance(layer, Form):
            network.set_submodule(name, torch.nn.Sequential(layer, torch.nn.Tanh()))
            assert not torch.equal(torch.stack(network(*inputs)), before), name
            network.set_submodule(name, layer)


def test_the_hourglass_traces_as_feature_extractors_need():
    network, inputs = small_hourglass()
    assert torch.equal(torch.fx.symbolic_trace(network)(*inputs)[-1], network(*inputs)[-1])


def test_the_hourglass_stays_in_bf16_whatever_a_form_returns():
    network, inputs = small_hourglass()
    network.fusion.context.forward = lambda features, _: features.float()
    seen = set()
    for block in (*network.stacks, network.fusion):
        block.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        network(*inputs)
    assert seen == {torch.bfloat16}


def test_attention_for_training_on_a_gpu_keeps_its_scores_in_fp32():
    random = torch.Generator().manual_seed(0)
    inputs = (3**0.5 * torch.randn(3, 1, 6, 325, 64, generator=random)).bfloat16()
    exact = functional.scaled_dot_product_attention(*inputs.double())
    with torch.autocast("cpu", torch.bfloat16):
        found = repeatable_attention(*inputs)
    rounding_alone = (exact.bfloat16() - exact).norm()
    assert (found - exact).norm() < 1.1 * rounding_alone


@pytest.mark.parametrize(("size", "batch"), [(64, 512), (168, 64), (224, 32), (252, 32), (256, 32), (1024, 2)])
def test_a_gpus_full_batches_need_no_padding(make_job, store, cpu, tmp_path, size, batch):
    card = make_job("alexnet-adam", {"demo.alexnet.input_size": size}).card(store)
    save_model(tmp_path / "model", card, card.build().state_dict())
    cpu.is_gpu = True
    assert Estimator(tmp_path / "model", cpu, flip_test=True).batch_size == batch


@pytest.mark.parametrize(("site", "first_stack"), [("A", 1), ("B", 4), ("C", 8)])
def test_activity_enters_before_the_papers_stacks(site, first_stack):
    network = FULL_SIZE.model_copy(update={"width": 8, "depth": 1}).build(fusion(site)).eval()
    images = torch.rand(1, 3, 16, 16)
    outputs = zip(network(images, torch.tensor([1])), network(images, torch.tensor([2])), strict=True)
    assert [torch.equal(*pair) for pair in outputs] == [stack < first_stack for stack in range(1, 9)]


@pytest.mark.parametrize("form", ["bias", "film"])
@pytest.mark.parametrize("start", ["identity", "random"])
def test_variants_of_one_seed_start_from_the_same_weights(tmp_path, store, form, start):
    built, next_draws = {}, set()
    jobs = Jobs(Parameters(write_params(tmp_path, {"demo.fusion.start": start, "demo.fusion.form": form})))
    for variant in VARIANTS:
        card = jobs.job(variant).card(store)
        torch.manual_seed(0)
        built[variant] = card.build().eval()
        next_draws.add(torch.rand(()).item())  # as for a head that a subclass adds
    assert len(next_draws) == 1
    images, activity = torch.rand(2, 3, 32, 32), torch.tensor([1, 2])
    for variant, network in built.items():
        twin = built.get(f"{variant}-ablative", built["baseline"])
        for other in (built["baseline"], twin):
            assert all(torch.equal(value, network.state_dict()[name]) for name, value in other.state_dict().items())
        if start == "identity":
            torch.testing.assert_close(network(images, activity), built["baseline"](images, activity))


def test_film_learns_to_scale_and_shift():
    block = FusionBlock(fusion("A", 400, "film", "identity"), {"A": 2})
    optimiser = torch.optim.Adam(block.context.parameters(), 0.02)
    features, activity = torch.randn(2, 2, 4, 4), torch.tensor([0, 399])
    wanted = torch.stack([3 * features[0], features[1] - 1])
    for _ in range(200):
        optimiser.zero_grad()
        (loss := functional.mse_loss(block("A", features, activity), wanted)).backward()
        optimiser.step()
    assert loss < 1e-4


def test_folding_normalisation_keeps_the_outputs(model):
    _, network = load_model(model)
    fold_normalisation(folded := copy.deepcopy(network))
    images, activity = torch.rand(2, 3, 64, 64), torch.tensor([0, 1])
    torch.testing.assert_close(folded(images, activity), network(images, activity), atol=1e-4, rtol=0)
    assert len(list(folded.buffers())) < len(list(network.buffers())) / 2

    network.stem[0].register_forward_hook(lambda _, __, output: output.abs())
    fold_normalisation(folded := copy.deepcopy(network))
    torch.testing.assert_close(folded(images, activity), network(images, activity), atol=1e-4, rtol=0)


@pytest.mark.parametrize("variant", ["A", "B", "C", "C-ablative"])
def test_a_pretrained_resnet_from_a_folder_saves_and_loads_without_it(make_job, store, tmp_path, variant):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, layer_type="basic"
    )
    (source := transformers.ResNetForImageClassification(config)).save_pretrained(tmp_path / "backbone")
    write_json(tmp_path / "backbone/preprocessor_config.json", {"image_mean": [0.229, 0.448, 0.675]})
    changes = {"network": "resnet", "demo.resnet.backbone": str(tmp_path / "backbone"), "demo.fusion.start": "random"}
    card = make_job(variant, changes).card(store)
    network = card.build().eval()
    network.load_pretrained()
    torch.testing.assert_close(network.backbone.state_dict(), source.resnet.state_dict())

    seen = []
    hook = network.backbone.embedder.register_forward_pre_hook(lambda _, images: seen.extend(images))
    network(torch.zeros(1, 3, 64, 64), torch.tensor([0]))
    hook.remove()
    assert seen[0][0, :, 0, 0].tolist() == pytest.approx([-1, -2, -3])  # its own mean, over ImageNet's deviation

    save_model(tmp_path / "model", card, network.state_dict())
    shutil.rmtree(tmp_path / "backbone")
    shutil.rmtree(tmp_path / ".cache")
    images = torch.rand(1, 3, 64, 64).expand(2, -1, -1, -1)
    (heatmaps,) = load_model(tmp_path / "model")[1](images, torch.tensor([1, 2]))
    assert torch.equal(heatmaps, network(images, torch.tensor([1, 2]))[0])
    assert torch.allclose(heatmaps[0], heatmaps[1], atol=1e-8) == (len(variant) > 1)
    assert heatmaps.shape == (2, 16, 16, 16)


def test_full_size_alexnet_has_its_57_million_weights_and_32_outputs(make_job, store):
    with torch.device("meta"):
        network = (
            make_job("alexnet-adam", {"demo.alexnet.input_size": 224, "demo.alexnet.width": 1}).card(store).build()
        )
        assert network(torch.zeros(2, 3, 224, 224), None)[0].shape == (2, 16, 2)
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6) == 57


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda card: card.update(format_version=99, more=1), "format version 99"),
        (lambda card: card.update(network="os"), "unknown network 'os'"),
        (lambda card: card["architecture"].update(width=64), "do not fit"),
        (lambda card: card.update(weights_sha256="0"), "damaged"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(model, tmp_path, change, cause):
    shutil.copytree(model, tmp_path / "copy")
    card = json.loads((model / "model.json").read_text())
    change(card)
    (tmp_path / "copy/model.json").write_text(json.dumps(card))
    with pytest.raises(UserError, match=cause):
        load_model(tmp_path / "copy")


@pytest.mark.parametrize("kind", ["Dinov2", "ViT"])
def test_our_transformer_computes_what_the_librarys_does(make_job, store, tmp_path, kind):
    source, changes = tiny_transformer(tmp_path / "backbone", kind)
    network = make_job("C", changes).card(store).build().eval()
    network.load_pretrained()
    images, options = torch.rand(2, 3, 32, 32), {"interpolate_pos_encoding": True} if kind == "ViT" else {}
    expected = source(network.standardise(images), **options).last_hidden_state
    torch.testing.assert_close(network.encode(images, torch.tensor([0, 1])), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("site", "ABC")
def test_a_transformer_trains_with_layer_wise_rates_and_fuses_at_each_site(make_job, store, cpu, tmp_path, site):
    _, changes = tiny_transformer(tmp_path / "backbone", "Dinov2")
    trainer = Trainer(make_job(site, changes), store, cpu)
    network, before = trainer.step.network, copy.deepcopy(trainer.step.network.state_dict())
    next(trainer.steps())
    # Adam's first step is as long as its rate.
    moved = {name: float((value - before[name]).abs().max()) for name, value in network.state_dict().items()}
    rates = [moved[f"blocks.{block}.mlp.2.bias"] for block in range(4)]
    assert rates == pytest.approx([0, 8e-5 * 0.64, 8e-5 * 0.8, 8e-5], rel=0.02)
    assert (moved["embedding.positions"], moved["head.1.weight"]) == (0, pytest.approx(4e-3, rel=0.02))
    assert moved["fusion.context.table"] == pytest.approx(4e-2, rel=0.02)
    (heatmaps,) = network.eval()(torch.rand(1, 3, 32, 32).expand(2, -1, -1, -1), torch.tensor([1, 2]))
    assert not torch.equal(*heatmaps)


def test_a_backbone_is_known_by_its_weights_and_not_by_its_folder(make_job, tmp_path):
    first, moved = (make_job("C", tiny_transformer(tmp_path / name, "Dinov2")[1]) for name in ("here", "there"))
    assert first == moved != make_job("C", tiny_transformer(tmp_path / "here", "Dinov2", seed=1)[1])


def test_the_sites_lie_first_halfway_and_last_in_any_depth(make_job, store, tmp_path):
    hourglass = make_job("B", {"demo.hourglass.stacks": 6}).card(store).build()
    assert hourglass.stack_after == {"A": 0, "B": 2, "C": 5}
    _, changes = tiny_transformer(tmp_path / "backbone", "Dinov2")
    assert [make_job(site, changes).card(store).build().fused_block for site in "ABC"] == [1, 2, 3]


def test_the_transformers_head_reads_each_patch_in_its_place(make_job, store, tmp_path):
    network = make_job("baseline", tiny_transformer(tmp_path / "backbone", "Dinov2")[1]).card(store).build().eval()
    images, activity, read = torch.rand(1, 3, 32, 32), torch.tensor([0]), []
    network.head.register_forward_pre_hook(lambda _, maps: read.extend(maps))
    network(images, activity)
    torch.testing.assert_close(read[0].flatten(2).mT, network.encode(images, activity)[:, 1:])


def test_alexnet_drops_out_at_the_stated_rate(make_job, store):
    network = make_job("alexnet-adam", {"demo.alexnet.dropout": 0.3}).card(store).build()
    assert [layer.p for layer in network.modules() if isinstance(layer, torch.nn.Dropout)] == [0.3, 0.3]


def test_film_starts_by_doing_nothing_and_has_a_scale_and_a_shift_for_each_channel():
    film, features = Film(3, 4, is_identity=True), torch.rand(2, 4, 5, 5)
    assert torch.equal(film(features, torch.tensor([1, 2])), features)
    assert film.project.out_features == 8
