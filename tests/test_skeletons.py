"""Other joints than MPII's, from the annotations to the report; and starting from a saved model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import coco_of, posefuse, predicted, write_params

from posefuse.data.skeleton import MPII, named_skeleton
from posefuse.data.store import Store
from posefuse.models.saved import load_model
from posefuse.models.variants import VARIANTS
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json
from posefuse.scoring.oks import similarities
from posefuse.scoring.pckh import Truth
from posefuse.sources.readers import read_annotations
from posefuse.study.launch import run_stage
from posefuse.training.start import require_unseen_test_people, trained_on
from posefuse.training.trainer import Trainer

LIMBS = [
    f"{side}_{part}" for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle") for side in ("left", "right")
]
FACE = {"nose": "upper_neck", **dict.fromkeys(("left_eye", "right_eye", "left_ear", "right_ear"), "head_top")}
COCO = FACE | {name: name for name in LIMBS}
TWELVE = {name.title().replace("Left_", "L").replace("Right_", "R").replace("Wrist", "Paw"): name for name in LIMBS}


@pytest.mark.parametrize(
    ("names", "mirrored"),
    [
        (["nose", "Left Eye", "right-eye"], [0, 2, 1]),
        (["lwrist", "rwrist", "leg", "ring"], [1, 0, 2, 3]),
        (["pawL", "tail", "pawR", "hind_l_foot", "hind_r_foot"], [2, 1, 0, 4, 3]),
        (["1", "2", "3"], None),
        (["left_hip", "right_hip", "left_wrist"], None),
    ],
)
def test_mirror_pairs_come_from_the_names(names, mirrored):
    assert named_skeleton(names).mirrored == mirrored


def test_mpiis_skeleton_follows_from_its_names_in_any_order():
    assert named_skeleton(sorted(MPII.joints)) == MPII
    assert MPII.mirrored == [5, 4, 3, 2, 1, 0, 6, 7, 8, 9, 15, 14, 13, 12, 11, 10]
    assert (len(MPII.limbs), MPII.groups["torso"], MPII.groups["wrist"]) == (15, [7], [10, 15])


def own_data(store, photos, joints, **changes):
    write_json(Path("mine/annotations.json"), coco_of(store, joints=joints))
    Path("mine/images").symlink_to(photos)
    small = {"hourglass.stacks": 1, "hourglass.width": 16, "hourglass.train.steps": 2, "data.framing.resolution": 64}
    write_params(
        Path(), {"profile": "small", "mpii_dir": "mine", **{f"small.{k}": v for k, v in small.items()}, **changes}
    )
    run_stage("convert")
    return Store("data/small.zarr")


@pytest.mark.parametrize(("joints", "fusion"), [(COCO, "C"), (TWELVE, "all")], ids=["coco", "twelve"])
def test_a_study_runs_on_another_skeleton(store, photos, joints, fusion):
    found = own_data(store, photos, joints, fusion=fusion)
    for variant in VARIANTS if fusion == "all" else [fusion]:
        run_stage("train", variant, "0")
        run_stage("evaluate", variant)
    run_stage("report")
    scores = read_json(Path("metrics/pckh.json"))
    assert not {"total", "official"} & set(scores)
    assert ("oks" in scores, "eye" in scores["box_pck"]) == (joints is COCO,) * 2
    assert ("paw" in scores["box_pck"]) == (joints is TWELVE)
    assert "box PCK@0.1" in Path("metrics/table1.md").read_text()
    assert "PCKh@" not in Path("report.html").read_text()
    posefuse("predict", "models/small/C/seed0", photos / "000000001.jpg", "--box", "50,9,150,150", "--out", "poses")
    assert tuple(predicted(Path("poses"))[0]["joints"]) == found.skeleton.joints


def test_a_tables_extra_joints_are_kept(tmp_path):
    names = [*MPII.joints, "racket_tip"]
    columns = [f"{name}_{axis}" for name in (*names, "centre") for axis in "xy"]
    Path("a.csv").write_text(f"image,{','.join(columns)}\na.jpg,{','.join(map(str, range(1, 37)))}\n")
    annotations = read_annotations([Path("a.csv")])
    assert (annotations.skeleton.joints, annotations.people[0].joints[16].tolist()) == (tuple(names), [33, 34])


def test_oks_is_that_of_pycocotools(store):
    cocoeval, coco = pytest.importorskip("pycocotools.cocoeval"), pytest.importorskip("pycocotools.coco")
    content, random = coco_of(store, np.unique(store.image, return_index=True)[1], COCO), np.random.default_rng(0)
    for record in content["annotations"]:
        record.update(area=random.uniform(2000, 6000), iscrowd=0, num_keypoints=16)
        record["keypoints"][:3] = 0, 0, 0
    write_json(Path("truth.json"), {**content, "info": {}})
    found = read_annotations([Path("truth.json")])
    truth = Truth.of_people(found.skeleton, found.people, np.zeros(len(found.people)))
    guesses = np.nan_to_num(truth.joints) + random.normal(0, 5, truth.joints.shape)
    results = [
        {
            "image_id": person.image_id,
            "category_id": 1,
            "score": 1,
            "keypoints": np.c_[guess, np.ones(17)].ravel().tolist(),
        }
        for person, guess in zip(found.people, guesses, strict=True)
    ]
    theirs = cocoeval.COCOeval(known := coco.COCO("truth.json"), known.loadRes(results), "keypoints")
    theirs.evaluate()
    expected = [theirs.ious[person.image_id, 1].item() for person in found.people]
    assert similarities(guesses, truth) == pytest.approx(expected)
    assert not similarities(np.nan * guesses, truth).any()
    write_json(Path("guess.json"), results)
    printed = json.loads(posefuse("score", "guess.json", "--truth", "truth.json", "--json").stdout)
    assert printed["oks"] == round(np.mean(expected), 4)


def test_fusion_is_added_to_a_saved_model_without_changing_what_it_does(make_job, model, store, cpu):
    job = make_job("C-ablative", {"start_from": str(model)})
    ours, (_, theirs) = Trainer(job, store, cpu).step.network.eval(), load_model(model)
    assert job.architecture["width"] == 24
    assert torch.equal(ours.fusion.mix.weight, theirs.fusion.mix.weight)
    theirs.fusion.site = theirs.fused_stack = None
    images, activity = torch.rand(2, 3, 64, 64), torch.tensor([1, 2])
    added = Trainer(make_job("A", {"start_from": str(model)}), store, cpu).step.network.eval()
    torch.testing.assert_close(added(images, activity), theirs(images, activity), atol=1e-4, rtol=0)


def test_joints_and_activities_carry_over_by_name(make_job, model, store, photos, cpu, monkeypatch):
    found = own_data(store, photos, COCO)
    monkeypatch.setitem(found.names, "category", ["unknown", "new", *found.names["category"][:0:-1]])
    job = make_job("C", {"start_from": str(model)})
    ours, (card, theirs) = Trainer(job, found, cpu).step.network, load_model(model)
    new, old = found.skeleton.joints.index("left_wrist"), MPII.joints.index("left_wrist")
    assert torch.equal(ours.readouts[1].heatmaps.weight[new], theirs.readouts[1].heatmaps.weight[old])
    assert torch.equal(ours.readouts[0].remap_heatmaps.weight[:, new], theirs.readouts[0].remap_heatmaps.weight[:, old])
    assert torch.equal(ours.fusion.context.table[2], theirs.fusion.context.table[len(card.fusion.activities) - 1])
    assert not ours.fusion.context.table[1].any()


def test_a_start_is_known_by_content_and_its_training_people_are_no_test_set(make_job, model, store, photos):
    shutil.copytree(model, "copy")
    digest = make_job("C", {"start_from": "copy"}).start_from
    assert digest == make_job("C", {"start_from": str(model)}).start_from
    require_unseen_test_people(digest, store, 0)
    for data, fold in ((store, 3), (own_data(store, photos, TWELVE), 3)):
        with pytest.raises(UserError, match="start_from was trained on"):
            require_unseen_test_people(digest, data, fold)
    assert trained_on(store, [], digest) == load_model(model)[0].training["trained_on"]


def test_a_joint_named_like_a_score_gets_a_column_of_its_own():
    assert named_skeleton(["total", "nose"]).groups["total_joint"] == [0]
