import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from helpers import SHARED, needs_mpii, posefuse

from posefuse.data.geometry import head_size
from posefuse.data.skeleton import MPII
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_json
from posefuse.scoring.external import read_answers
from posefuse.scoring.pckh import Truth, measure

PUBLISHED = (96.79, 98.09, 98.26, 92.18, 95.19, 90.08, 85.32, 87.48, 84.26, 80.73, 89.90, 89.09)
PREDICTIONS, TRUTH = SHARED / "pckh/bearpaw-hg_s8_b1.mat", SHARED / "pckh/detections_our_format.mat"


@pytest.fixture
def truth():
    joints = np.tile(np.arange(16.0)[:, None] * [0, 20], (3, 1, 1))
    heads, boxes = head_size(np.tile([0.0, 0, 30, 40], (3, 1))), np.tile([0.0, 0, 100, 300], (3, 1))
    return Truth(MPII, joints, np.ones((3, 16), bool), heads, boxes, np.full(3, np.nan), np.full(3, ""), np.arange(3))


def score_file(predictions, truth):
    return read_answers(predictions, truth).errors()[0]


@pytest.mark.parametrize(("offset", "score"), [(15.0, 100), (15.1, 0), (np.nan, 0), (np.inf, 0)])
def test_the_threshold_is_half_the_head_size(truth, offset, score):
    assert measure(truth.joints + np.array([offset, 0]), truth).score() == score


def test_the_threshold_is_the_one_named(truth):
    errors = measure(truth.joints + np.array([0.105 * 30, 0]), truth)
    assert (errors.score(threshold=0.1), errors.score(threshold=0.11)) == (0, 100)
    assert errors.curve()[10:12] == [0, 100]
    assert errors.area_under_curve() == pytest.approx(79)


def test_official_leaves_out_pelvis_and_thorax(truth):
    predicted = truth.joints.copy()
    predicted[:, [6, 7]] += 100
    table = measure(predicted, truth).table()
    assert (table["official"], table["total"], table["torso"]) == (100, 87.5, 0)


def test_unlabelled_joints_and_people_without_a_head_do_not_count(truth):
    truth.labelled[:, [0, 5]] = False
    truth.head_size[0] = np.nan
    predicted = truth.joints + np.array([1000, 0, 0])[:, None, None]
    table = measure(predicted, truth).table()
    assert (table["total"], table["ankle"]) == (100, None)


def test_the_papers_prose_normaliser(truth):
    scores = [measure(truth.joints + np.array([off, 0]), truth, "neck-to-head").score() for off in (10, 10.1)]
    assert scores == [100, 0]


def test_without_heads_the_unit_is_the_boxs_longer_side(truth):
    truth.head_size[:] = np.nan
    near, far = (measure(truth.joints + np.array([off, 0]), truth) for off in (30, 30.1))
    assert (near.score(), far.score(), str(near.metric)) == (100, 0, "box PCK@0.1")


def test_different_counts_are_refused(truth):
    with pytest.raises(UserError, match="7,247 people but truth for 3"):
        measure(np.zeros((7247, 16, 2)), truth)


def test_a_pickled_array_is_refused(tmp_path, store):
    np.save(tmp_path / "p.npy", np.array([{}], object))
    with pytest.raises(UserError, match="plain array"):
        score_file(tmp_path / "p.npy", store.path)


def test_a_stores_test_split_is_truth_and_counts_joints_outside_the_crop(store, tmp_path):
    predicted = store.joints[store.rows("test")]
    np.save(tmp_path / "p.npy", predicted)
    errors = score_file(tmp_path / "p.npy", store.path)
    assert errors.score(threshold=0) == 100
    assert errors.counted.sum() == store.labelled[store.rows("test")].sum()


@needs_mpii
@pytest.mark.parametrize("layout", [None, (0, 1, 2), (1, 2, 0), (2, 1, 0)])
def test_published_predictions_get_their_published_scores(tmp_path, layout):
    path = tmp_path / "p.npy" if layout else PREDICTIONS
    if layout:
        np.save(path, scipy.io.loadmat(PREDICTIONS)["preds"].transpose(layout))
    result = posefuse("score", path, "--truth", TRUTH, "--json")
    assert json.loads(result.stdout) == {"model": path.stem, **dict(zip(MPII.groups, PUBLISHED, strict=True))}
    assert score_file(path, TRUTH).table(0.1)["official"] == 24.49


@needs_mpii
def test_an_hrnet_list_scores_only_with_head_boxes_beside_it(tmp_path):
    assert score_file(PREDICTIONS, SHARED / "pckh/valid.json").table()["official"] == 89.09
    (tmp_path / "valid.json").write_bytes((SHARED / "pckh/valid.json").read_bytes())
    result = posefuse("score", PREDICTIONS, "--truth", tmp_path / "valid.json", "--json")
    assert list(json.loads(result.stdout)) == ["model", "box_pck"]
    assert "no head rectangles" in result.stderr


def test_matlabs_files_are_one_based_and_a_head_is_six_tenths_of_its_diagonal():
    joints = np.tile(np.arange(1.0, 17)[:, None, None] * 20, (1, 2, 3))  # (joints, 2, people)
    heads = np.tile(np.array([[0.0, 0], [30, 40]])[..., None], 3)
    scipy.io.savemat("gt.mat", {"pos_gt_src": joints, "jnt_missing": np.zeros((16, 3)), "headboxes_src": heads})
    joints[:, 0] += [14.9, 15.1, -14.9]
    scipy.io.savemat("pred.mat", {"preds": joints.transpose(2, 0, 1)})
    assert json.loads(posefuse("score", "pred.mat", "--truth", "gt.mat", "--json").stdout)["total"] == 66.67


def test_matlabs_pixels_count_from_1_and_ours_from_0():
    joints, heads = np.random.default_rng(0).uniform(9, 99, (16, 2, 12)), np.ones((2, 2, 12)) * [[[0]], [[1]]]
    scipy.io.savemat("gt.mat", {"pos_gt_src": joints, "jnt_missing": np.zeros((16, 12)), "headboxes_src": heads})
    scipy.io.savemat("theirs.mat", {"preds": joints})
    write_json(Path("ours.json"), [{"keypoints": one.tolist()} for one in joints.transpose(2, 0, 1) - 1])
    for name in ("theirs.mat", "ours.json"):  # with such small heads, a pixel is a miss
        assert json.loads(posefuse("score", name, "--truth", "gt.mat", "--json").stdout)["total"] == 100


def test_a_head_needs_both_its_sides_or_both_its_ends(store):
    assert head_size(np.array([[0, 0, 3, 4], [0, 0, 3, 0], [0, 0, 0, 4]])).tolist() == [3, 0, 0]
    truth = Truth.of_store(store, np.arange(3))
    truth.labelled[0, MPII.joints.index("head_top")] = truth.labelled[1, MPII.joints.index("upper_neck")] = False
    assert measure(truth.joints, truth, "neck-to-head").scored_people.tolist() == [False, False, True]
