"""Training depends on what a network computes: not on what its attributes are called, or how its tensors lie."""

import pytest
import torch
from helpers import trained
from torch import nn

from posefuse.models.codecs import Heatmaps
from posefuse.models.fusion import FusionBlock
from posefuse.models.network import Network, heatmap_head
from posefuse.models.saved import Card, save_model
from posefuse.plumbing.content import pin
from posefuse.plumbing.errors import UserError
from posefuse.training.rules import update_rules
from posefuse.training.start import carry_weights

NAMES = ("stem", "block", "hidden", "head", "back")
MISLEADING = ("heatmaps", "context", "coordinates", "hidden", "fusion")


class Named(Network):
    """Its width is that of the skeleton, so a layer's shape does not tell whether it writes joints."""

    def __init__(self, card, names, arrange):
        super().__init__()
        self.codec, self.names = Heatmaps(32, 8, 1, card.skeleton), names
        layers = [
            nn.Conv2d(3, 16, 4, 4),
            FusionBlock(card.fusion, dict.fromkeys("ABC", 16)),
            nn.Sequential(nn.Conv2d(16, 9, 3, padding=1), nn.Conv2d(9, 9, 1), nn.Conv2d(9, 16, 1)),
            heatmap_head(16),
            nn.Conv2d(16, 16, 1),
        ]
        for name, layer in zip(names, layers, strict=True):
            self.add_module(name, layer)
        self.matrix = nn.Parameter(arrange(torch.randn(16, 16) / 4))
        self.filters = nn.Parameter(arrange(torch.randn(16, 16, 3, 3) / 12))
        self.cube = nn.Parameter(arrange(torch.rand(2, 1, 16, 8, 8)))
        self.register_buffer("offset", arrange(torch.rand(16, 8, 8)))
        self.register_buffer("in_double", torch.ones(3, dtype=torch.double))

    def forward(self, images, activity):
        stem, block, hidden, head, back = map(self.get_submodule, self.names)
        features = hidden(block(block.site, stem(images), activity)).relu() * self.cube.mean(0) + self.offset
        features = nn.functional.conv2d(torch.einsum("nchw,dc->ndhw", features, self.matrix), self.filters, padding=1)
        first = head(features)
        return [first, head(features + back(first)).sigmoid() - 0.5]


def as_it_is(tensor):
    return tensor


def transposed(tensor):
    return tensor.transpose(0, -1).contiguous().transpose(0, -1)


def with_gaps(tensor):
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


@pytest.fixture
def use_network(monkeypatch):
    def use(names=NAMES, arrange=as_it_is):
        monkeypatch.setattr(Card, "build", lambda card: Named(card, names, arrange))

    return use


@pytest.mark.parametrize(("names", "arrange"), [(MISLEADING, as_it_is), (NAMES, transposed), (NAMES, with_gaps)])
def test_the_trained_weights_are_the_same(make_job, store, cpu, use_network, names, arrange):
    found = []
    for form in ((NAMES, as_it_is), (names, arrange)):
        use_network(*form)
        trainer = trained(make_job(), store, cpu, 3)
        trainer.validate()
        found.append([list(one.state_dict().values()) for one in (trainer.step.network, trainer.step.judged)])
    torch.testing.assert_close(found[0], found[1], rtol=0, atol=0)


def test_muon_takes_the_hidden_layers_and_not_those_of_colours_labels_or_joints(make_job, store, cpu, use_network):
    use_network()
    weights = trained(make_job(changes={"demo.fusion.form": "film"}), store, cpu, 0).step.weights
    matrices = {group.rule.matrix: len(group.matrices(group.values)) for group in weights.groups if group.rule.matrix}
    assert matrices == {(16, 16): 1, (9, 144): 1, (9, 9): 1, (16, 9): 1}  # the fusion block's mix, and `hidden`


def test_a_head_too_narrow_for_muon_leaves_the_layer_before_it_hidden(make_job):
    network = nn.Sequential(nn.Conv2d(3, 16, 1), nn.Conv2d(16, 16, 1), nn.Conv2d(16, 5, 1))
    network.forward = lambda images, _: [nn.Sequential.forward(network, images)]
    network.backbone_layers = list
    rules = update_rules(network, make_job().recipe, torch.rand(1, 3, 4, 4), None)
    assert [rules[layer.weight].matrix for layer in network] == [(), (16, 16), ()]


def test_a_start_at_another_site_leaves_out_the_fusion_block_alone(make_job, store, tmp_path, use_network):
    use_network(MISLEADING)
    old, new = (make_job(site, {"demo.fusion.start": "random"}).card(store) for site in "AC")
    save_model(tmp_path / "start", old, saved := old.build().state_dict())
    carry_weights(pin({path.name: path for path in (tmp_path / "start").iterdir()}), new, network := new.build())
    fresh = {name.partition(".")[0] for name, value in network.state_dict().items() if not value.equal(saved[name])}
    assert fresh == {"context"}


def test_a_weight_that_is_not_fp32_is_refused_by_name(make_job, store, cpu, edit_networks):
    edit_networks(lambda network: network.register_parameter("extra", nn.Parameter(torch.ones(1, dtype=torch.double))))
    with pytest.raises(UserError, match=r"extra is torch.float64"):
        trained(make_job(), store, cpu, 0)
