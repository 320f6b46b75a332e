"""Small studies, stores and annotation files for the tests."""

import importlib
import json
import os
import re
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import harness
import numpy as np
import pytest
import torch
from harness import ENVIRONMENT, REPO

from posefuse.data.photos import write_photo
from posefuse.data.skeleton import MPII
from posefuse.data.store import Store
from posefuse.plumbing.own_code import OWN_PACKAGE
from posefuse.plumbing.processes import is_alive
from posefuse.sources.annotations import Annotations, Person
from posefuse.sources.convert import convert
from posefuse.sources.division import DataSettings
from posefuse.sources.matlab import struct_array, write_mat
from posefuse.training.trainer import Trainer

SHARED = Path(os.environ.get("POSEFUSE_TEST_DATA", REPO.parent / "shared/data"))
needs_mpii = pytest.mark.skipif(not SHARED.is_dir(), reason="the MPII development files are absent")
MAT = "mpii_human_pose_v1_u12_2/mpii_human_pose_v1_u12_1.mat"

CODE = {"posefuse.training.loop": "0123456789abcdef"}
TINY = {
    "demo.drawing.videos": 1,
    "demo.data.framing.resolution": 64,
    "demo.hourglass.stacks": 2,
    "demo.hourglass.width": 16,
    "demo.hourglass.input_size": 32,
    "demo.hourglass.train.steps": 12,
    "demo.hourglass.train.batch_size": 8,
    "demo.hourglass.train.validations": 3,
    "demo.alexnet.input_size": 64,
    "demo.alexnet.width": 0.0625,
    "demo.alexnet.train.epochs": 0.05,
}
SHALLOW = {"demo.hourglass.depth": 1, "demo.hourglass.stacks": 1}
SETTINGS = DataSettings(
    framing={"resolution": 64, "margin": 1.25, "centre_shift": 15, "context": 1.8}, split_by="video", split_seed=0
)


def write_params(folder, changes=None):
    return harness.write_params(folder, {**TINY, **(changes or {})})


def run(command, cwd, check=True, **variables):
    done = subprocess.run(
        command,
        shell=isinstance(command, str),
        cwd=cwd,
        env={**ENVIRONMENT, **variables},
        text=True,
        capture_output=True,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def start_until(command, cwd, pattern, count=1, **variables):
    """Start a command in a group of its own, and return once it has printed so many lines that match."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "process_group": 0}
    process = subprocess.Popen(command, cwd=cwd, env={**ENVIRONMENT, **variables}, **options)
    process.said = ""
    while len(re.findall(pattern, process.said, re.MULTILINE)) < count:
        line = process.stdout.readline()
        assert line, process.said
        process.said += line
    return process


def wait_until(condition, seconds=120):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def survivors(processes):
    """Those that are still there after a while. They are then killed."""
    wait_until(lambda: not any(map(is_alive, processes)), 30)
    alive = list(filter(is_alive, processes))
    for process in alive:
        process.kill()
    return alive


def posefuse(*arguments):
    from typer.testing import CliRunner  # the GPU tests do without it

    from posefuse.cli import app

    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def trained(job, store, hardware, steps=None, state=None):
    trainer = Trainer(job, store, hardware, state=state)
    list(islice(trainer.steps(), steps))
    return trainer


def same_state(first, second):
    return all(map(torch.equal, first.state()["tensors"], second.state()["tensors"]))


def tiny_transformer(folder, kind, seed=0):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 8, "image_size": 48}
    config = getattr(transformers, f"{kind}Config")(**sizes, **({"intermediate_size": 24} if kind == "ViT" else {}))
    source = getattr(transformers, f"{kind}Model")(config).eval()
    for weight in source.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    source.save_pretrained(folder)
    shape = {"backbone": str(folder), "input_size": 32, "frozen_blocks": 1, "width": 8, "train.steps": 3}
    return source, {"network": "vit", **{f"demo.vit.{key}": value for key, value in shape.items()}}


def save_tiny_resnet(directory):
    """Save a random backbone in `directory`, and return the parameters that select it."""
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4)
    transformers.ResNetModel(config).save_pretrained(directory)
    return {"network": "resnet", "demo.resnet.backbone": str(directory)}


def forget_own_modules(study):
    """As in a new process."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if name.startswith(OWN_PACKAGE) or str(file).startswith(str(study)):
            del sys.modules[name]
    for compiled in study.rglob("*.pyc"):  # it goes by the second in which a file was written
        compiled.unlink()
    importlib.invalidate_caches()


def retrained(before, after):
    """The variants whose training differs between two sets of plans."""
    trainings = (name for name in before.by_name if name.startswith("train-"))
    return {before[name]["job"]["variant"] for name in trainings if before[name] != after[name]}


def predicted(folder):
    return json.loads((folder / "predictions.json").read_text())


def coco_of(store, rows=None, joints=None, prefix=""):
    """Drawn people as COCO keypoints. `joints` maps new names to MPII's; without head rectangles if it is given."""
    names = joints or dict(zip(MPII.joints, MPII.joints, strict=True))
    columns, rows = [MPII.joints.index(name) for name in names.values()], range(len(store)) if rows is None else rows
    images = {str(store.image[row]): store.photo_size[row].tolist() for row in rows}
    ids = {name: index for index, name in enumerate(images, start=1)}
    return {
        "categories": [{"id": 1, "name": "person", "keypoints": list(names)}],
        "images": [
            {"id": ids[name], "file_name": prefix + name, "width": width, "height": height}
            for name, (width, height) in images.items()
        ],
        "annotations": [
            {
                "id": int(row),
                "image_id": ids[store.image[row]],
                "category_id": 1,
                "keypoints": np.c_[store.joints[row], 2 * store.labelled[row]][columns].ravel().tolist(),
                "bbox": [*store.box[row, :2], *(store.box[row, 2:] - store.box[row, :2])],
                **({} if joints else {"head_size": store.head_size[row]}),
                **{kind: store.name(kind, row) for kind in ("category", "video")},
            }
            for row in rows
        ],
    }


def rectangle(**changes):
    points = [{"id": joint, "x": 30 + 2 * joint, "y": 20 + 3 * joint, "is_visible": 1} for joint in range(len(MPII))]
    whole = {"x1": 10, "y1": 10, "x2": 40, "y2": 50, "scale": 0.3, "objpos": {"x": 45, "y": 40}}
    return {**whole, "annopoints": {"point": struct_array(points)}, **changes}


def write_release(path, rectangles, train=None, **fields):
    """One entry for each list of rectangles."""
    entries = [
        {"image": {"name": f"{index}.jpg"}, "annorect": struct_array(people), "vididx": index + 1}
        for index, people in enumerate(rectangles)
    ]
    write_mat(
        path, {"RELEASE": {"annolist": struct_array(entries), "img_train": train or [1] * len(entries), **fields}}
    )
    return path


def write_photos(folder, count, suffix=".jpg"):
    for index in range(count):
        write_photo(folder / f"{index}{suffix}", np.random.default_rng(index).integers(0, 255, (90, 100, 3), np.uint8))


def store_of_one_photo(folder, photo, joints, box):
    """Ten copies of one person, to fill the splits."""
    people = []
    for index in range(10):
        write_photo(folder / "images" / f"{index}.png", photo)
        people.append(Person(f"{index}.png", joints, np.ones(len(MPII), bool), np.array(box, float), 30.0))
    convert(Annotations("test", people=people), folder / "images", folder / "s.zarr", SETTINGS, workers=1)
    return Store(folder / "s.zarr")


def tree_bytes(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
