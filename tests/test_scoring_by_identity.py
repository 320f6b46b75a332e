"""`posefuse score` and `posefuse compare` on files that name their photos."""

import json

import numpy as np
import pytest
import scipy.io
from helpers import coco_of, posefuse

from posefuse.data.skeleton import COCO_JOINTS
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_json
from posefuse.scoring.external import Answers, on_shared_joints
from posefuse.scoring.pckh import Truth
from posefuse.scoring.predictions import Predictions


@pytest.fixture
def truth(store, tmp_path):
    write_json(tmp_path / "truth.json", content := coco_of(store))
    return content


def scored(tmp_path, records):
    write_json(tmp_path / "guess.json", records)
    result = posefuse("score", "guess.json", "--truth", "truth.json", "--json")
    return json.loads(result.stdout)["total"], result.stderr


def test_the_order_of_predictions_does_not_matter(truth, store, tmp_path):
    order = np.random.default_rng(0).permutation(len(store))
    ours = [{"file": f"/somewhere/{store.image[row]}", "keypoints": store.joints[row].tolist()} for row in order]
    coco = [{key: truth["annotations"][row][key] for key in ("image_id", "keypoints")} for row in order]
    assert scored(tmp_path, ours) == scored(tmp_path, coco) == (100, "")


def test_a_person_without_a_prediction_is_a_miss_and_strays_are_counted(truth, store, tmp_path):
    records = truth["annotations"]
    total, notes = scored(tmp_path, [*records[:-10], records[0], {**records[0], "image_id": 9999}])
    assert total == round(100 * store.labelled[:-10].sum() / store.labelled.sum(), 2)
    assert notes.startswith(f"10 of {len(store)} people have no prediction")
    assert notes.count("1 predictions are for") == 2


def test_a_prediction_for_a_given_box_stays_with_that_person(truth, store, tmp_path):
    first = int(np.flatnonzero(store.image[:-1] == store.image[1:])[0])
    one, other = truth["annotations"][first : first + 2]
    one["keypoints"], other["keypoints"] = other["keypoints"], one["keypoints"]
    assert scored(tmp_path, truth["annotations"])[0] < 100


def test_predictions_for_other_photos_are_refused(truth, tmp_path):
    with pytest.raises(UserError, match="names none of the truth's photos"):
        scored(tmp_path, [{"file": "other.jpg", "keypoints": [[0, 0]] * 16}])


def test_a_head_without_area_is_not_scored_and_that_is_said(tmp_path):
    joints, heads = np.random.default_rng(0).uniform(0, 99, (16, 2, 12)), np.ones((2, 2, 12)) * [[[0]], [[30]]]
    heads[1, :, 0] = 0
    scipy.io.savemat("gt.mat", {"pos_gt_src": joints, "jnt_missing": np.zeros((16, 12)), "headboxes_src": heads})
    np.save("guess.npy", joints)
    assert "1 of 12 people are not scored" in posefuse("score", "guess.npy", "--truth", "gt.mat").stderr


def test_compare_gives_b_minus_a_whatever_the_order_of_people(store, tmp_path):
    def save(name, rows, joints):
        about = {"seeds": [0], "evaluation": {"normaliser": "head-box"}, "store": store.digest}
        Predictions(about, rows, rows, {"test": joints[None, rows]}, Truth.of_store(store, rows)).save(tmp_path / name)

    rows, spoilt = store.rows("test"), store.joints.copy()
    spoilt[::5, [10, 15]] += 99
    save("a.npz", rows, spoilt), save("b.npz", rows[::-1], store.joints), save("c.npz", rows[1:], spoilt)
    np.save("b.npy", store.joints[rows])
    found = json.loads(posefuse("compare", "a.npz", "b.npz", "--json").stdout)
    lost = store.labelled[rows[rows % 5 == 0]][:, [10, 15]].sum()
    assert found["delta"] == round(100 * lost / store.labelled[rows].sum(), 2)
    assert found["low"] < found["delta"] < found["high"]
    assert [group for group, row in found["joints"].items() if row["delta"]] == ["wrist", "total", "official"]
    assert json.loads(posefuse("compare", "a.npz", "b.npy", "--truth", store.path, "--json").stdout) == found
    with pytest.raises(UserError, match="different people"):
        posefuse("compare", "a.npz", "c.npz")


def guesses(truth, offset, score, **fields):
    """A COCO result for each person, so many pixels off."""
    moved = (np.reshape(record["keypoints"], (-1, 3)) + np.array([offset, 0, 0]) for record in truth["annotations"])
    return [
        {"image_id": record["image_id"], "keypoints": points.ravel().tolist(), "score": score, **fields}
        for record, points in zip(truth["annotations"], moved, strict=True)
    ]


@pytest.fixture
def one_in_each(store, tmp_path):
    write_json(tmp_path / "truth.json", content := coco_of(store, np.unique(store.image, return_index=True)[1]))
    return content


def test_the_most_confident_guess_counts_and_not_the_best(one_in_each, tmp_path):
    confident = guesses(one_in_each, 8, 0.9)
    alone = scored(tmp_path, confident)[0]
    assert scored(tmp_path, guesses(one_in_each, 0, 0.01) + confident)[0] == alone < 90


def test_a_confident_bystander_takes_nobodys_place(one_in_each, tmp_path):
    assert scored(tmp_path, guesses(one_in_each, 90, 0.9) + guesses(one_in_each, 0, 0.5))[0] == 100


@pytest.mark.parametrize(("similarity", "is_passed_over"), [(0.2, True), (0.4, False)])
def test_a_neighbour_is_passed_over_and_a_poor_guess_is_not(one_in_each, tmp_path, similarity, is_passed_over):
    confident = []
    for record in one_in_each["annotations"]:
        area = 0.53 * record["bbox"][2] * record["bbox"][3]
        offset = 2 * 0.07 * np.sqrt(-2 * area * np.log(similarity))
        confident += guesses({"annotations": [record]}, offset, 0.9)
    total, said = scored(tmp_path, confident + guesses(one_in_each, 0, 0.5))
    assert (total == 100, "less confident than an unpaired one" in said) == (is_passed_over, is_passed_over)


def test_results_pair_only_within_their_category_and_in_its_order(one_in_each, store, tmp_path):
    rows = np.unique(store.image, return_index=True)[1]
    backwards = coco_of(store, rows, {name: name for name in store.skeleton.joints[::-1]})
    one_in_each["categories"].append({**backwards["categories"][0], "id": 2, "name": "child"})
    one_in_each["annotations"][0].update(category_id=2, keypoints=backwards["annotations"][0]["keypoints"])
    write_json(tmp_path / "truth.json", one_in_each)
    results = guesses(one_in_each, 0, 0.5, category_id=1)
    assert "1 of" in scored(tmp_path, results)[1]
    results[0]["category_id"] = 2
    racket = {**results[1], "category_id": 3, "keypoints": [1, 2, 1], "score": 1}
    assert scored(tmp_path, [racket, *results]) == (100, "1 predictions are of categories that are not scored.\n")
    with pytest.raises(UserError, match="only within their category"):
        scored(tmp_path, [racket])


@pytest.mark.parametrize("form", ["named", "coco", "array"])
def test_two_skeletons_are_scored_on_the_joints_that_they_share(truth, store, tmp_path, form):
    in_mpii = [store.skeleton.joints.index(name) if name in store.skeleton.joints else 0 for name in COCO_JOINTS]
    poses = store.joints[:, in_mpii]
    records = [{"file": name, "keypoints": pose.tolist()} for name, pose in zip(store.image, poses, strict=True)]
    for record in records if form == "named" else ():
        record["joints"] = {
            name: {"x": x, "y": y} for name, (x, y) in zip(COCO_JOINTS, record["keypoints"], strict=True)
        }
    write_json(tmp_path / "guess.json", records)
    np.save("guess.npy", poses)
    file = "guess.npy" if form == "array" else "guess.json"
    result = posefuse("score", file, "--truth", "truth.json", "--json", "--normaliser", "neck-to-head")
    scores = json.loads(result.stdout)
    assert (scores["total"], "head" in scores) == (100, False)
    assert "only the 12 joints that they share are scored: right_ankle, right_knee" in result.stderr
    assert ("taken as those of COCO" in result.stderr) == (form != "named")


def test_answers_are_cut_down_to_their_shared_joints_in_one_order(store):
    whole = Answers(store.joints[None], Truth.of_store(store, np.arange(len(store))))
    assert [one.notes for one in on_shared_joints(whole, whole)] == [[], []]
    first, second = on_shared_joints(whole, whole.on_joints(["left_wrist", "right_knee"]))
    assert first.truth.skeleton.joints == second.truth.skeleton.joints == ("right_knee", "left_wrist")
    assert np.array_equal(first.joints, second.joints)
    assert np.array_equal(second.joints[0], store.joints[:, [1, 15]])
    assert "right_knee, left_wrist" in second.notes[0]
    with pytest.raises(UserError, match="share no joint"):
        on_shared_joints(first, whole.on_joints(["pelvis"]))


def test_without_a_score_a_guess_is_as_confident_as_its_joints(one_in_each, tmp_path):
    def with_joint_scores(offset, score):
        records = guesses(one_in_each, offset, None)
        for record in records:
            record["keypoints"][2::3] = [score] * 15 + [1.2 - score]
        return records

    assert scored(tmp_path, with_joint_scores(0, 0.2) + with_joint_scores(8, 0.9))[0] < 90


@pytest.mark.parametrize(("shift", "expected"), [(0, 100), (1000, 25)])
def test_in_a_crowd_each_guess_finds_its_own_person(store, tmp_path, shift, expected):
    """With three quarters of its joints far off, a guess is like nobody, and goes to whom it is nearest."""
    content = coco_of(store, [0] * 3)
    joints = np.random.default_rng(0).uniform(0, 100, (16, 2)) + np.array([0, 300, 600])[:, None, None]
    for number, person in enumerate(content["annotations"]):
        person |= {"id": number, "bbox": [300 * number] * 2 + [100] * 2}
        person["keypoints"] = np.c_[joints[number], np.full(16, 2)].ravel().tolist()
    write_json(tmp_path / "truth.json", content)
    joints[:, 4:] += shift
    assert scored(tmp_path, [{"image_id": 1, "keypoints": one.tolist()} for one in joints[[1, 2, 0]]])[0] == expected
