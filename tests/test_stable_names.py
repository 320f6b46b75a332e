"""Names that users' code and saved files depend on. A refactoring must not change them."""

import importlib
import inspect
import json
from pathlib import Path

import pytest
from helpers import save_tiny_resnet, tiny_transformer

from posefuse.data.crops import Framing
from posefuse.data.skeleton import Skeleton
from posefuse.models.alexnet import AlexNetArchitecture
from posefuse.models.classifier import ClassifierCard
from posefuse.models.fusion import Fusion
from posefuse.models.hourglass import HourglassArchitecture
from posefuse.models.network import NETWORKS
from posefuse.models.provenance import Probe, SavedFile
from posefuse.models.saved import Card
from posefuse.plumbing.runtime import Runtime
from posefuse.training.distortion import AugmentSettings
from posefuse.training.job import Job, Selection
from posefuse.training.recipe import Recipe

PERSISTED_NAMES = json.loads((Path(__file__).parent / "formats/persisted_names.json").read_text())
# By module: each public name, with the attributes and parameters that must stay. `a.b` is parameter b of method a.
PUBLIC_NAMES = {
    "models.network": {
        "Architecture": "build input_size skeleton pinned",
        "Network": "codec repeated_blocks forward.images forward.activity load_pretrained backbone_layers",
        "conv_norm_relu": "stride",
        "heatmap_head": "",
    },
    "models.hourglass": {"HourglassArchitecture": "width", "StackedHourglass": "run_stacks"},
    "models.fusion": {
        "Fusion": "",
        "FusionBlock": "fusion widths forward.site forward.features forward.activity",
        "Form": "activities width is_identity",
    },
    "models.codecs": {
        "Heatmaps": "sigma skeleton",
        "Coordinates": "",
        "Codec": "encode decode mirror zero_is_collapse",
    },
    "models.outputs": {"Outputs": "", "NamedOutputs": ""},
    "models.saved": {"load_model": ""},
    "models.resnet": {},
    "models.vit": {"VitArchitecture": "read_config"},
    "models.alexnet": {},
    "training.batch": {"Batch": "images joints wanted visible activity told progress _replace"},
    "training.losses": {"Loss": "codec skeleton activities needs_fp32"},
    "training.augmentations": {"Augmentation": ""},
    "inference.predictor": {
        "Predictor": "flip_test detector detected_class classifier predict.box predict.activity predict_all "
        "predict_people read_detections predict_video.boxes predict_video.activity predict_video.detections "
        "predict_video.people predict_video.min_score predict_video.smooth predict_video.exact",
        "Query": "",
    },
    "data.dataset": {"PoseDataset": "store split size"},
    "study.table": {"line_up": "truth normaliser"},
}
# The classes whose field names are keys of a saved file, or names of environment variables.
SETTINGS_CLASSES = {
    "model card": Card,
    "classifier card": ClassifierCard,
    "fusion": Fusion,
    "skeleton": Skeleton,
    "framing": Framing,
    "probe": Probe,
    "source file": SavedFile,
    "training": Job,
    "recipe": Recipe,
    "augmentation": AugmentSettings,
    "selection": Selection,
    "hourglass": HourglassArchitecture,
    "alexnet": AlexNetArchitecture,
    "resnet": NETWORKS["resnet"],
    "vit": NETWORKS["vit"],
    "environment": Runtime,
}


def has_member(owner, member):
    """Return whether `member` is an attribute or a parameter of `owner`, or a parameter of one of its methods."""
    method, _, name = member.rpartition(".")
    if method:
        return name in inspect.signature(getattr(owner, method)).parameters
    return hasattr(owner, name) or name in inspect.get_annotations(owner) or name in inspect.signature(owner).parameters


@pytest.mark.parametrize("module_name", PUBLIC_NAMES)
def test_public_names_can_be_imported_with_their_members(module_name):
    module = importlib.import_module(f"posefuse.{module_name}")
    for name, members in PUBLIC_NAMES[module_name].items():
        owner = getattr(module, name)
        assert [member for member in members.split() if not has_member(owner, member)] == [], name


@pytest.mark.parametrize("label", SETTINGS_CLASSES)
def test_settings_keep_their_persisted_fields(label):
    assert set(PERSISTED_NAMES["fields"][label]) <= set(SETTINGS_CLASSES[label].model_fields)


def build_small_network(make_job, store, directory, network_name, form):
    changes = {"demo.hourglass.depth": 1, "demo.fusion.form": form}
    if network_name == "vit":
        changes |= tiny_transformer(directory, "Dinov2")[1]
    if network_name == "resnet":
        changes |= save_tiny_resnet(directory)
    return make_job("alexnet-adam" if network_name == "alexnet" else "C", changes).card(store).build()


def list_layer_names(network):
    """Return the names of the modules that own a tensor, in order, with a backbone from a library as one."""
    keys = ("backbone." if key.startswith("backbone.") else key for key in network.state_dict())
    layer_names = (key.removesuffix(".weight").removesuffix(".bias") for key in keys)
    statistics = ("running_mean", "running_var", "num_batches_tracked")
    return [name for name in dict.fromkeys(layer_names) if not name.endswith(statistics)]


@pytest.mark.parametrize(
    ("network_name", "form"), [("hourglass", "bias"), ("vit", "film"), ("resnet", "bias"), ("alexnet", "bias")]
)
def test_networks_keep_their_state_dict_keys_in_order(make_job, store, tmp_path, network_name, form):
    network = build_small_network(make_job, store, tmp_path / "backbone", network_name, form)
    assert list_layer_names(network) == PERSISTED_NAMES["layers"][network_name]
