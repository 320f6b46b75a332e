"""Every published number, worked out again from made-up predictions without the code that scores them."""

import contextlib
import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import posefuse, write_params

from posefuse.data.geometry import box_centre, box_side
from posefuse.data.store import Store
from posefuse.models.variants import VARIANTS
from posefuse.plumbing.files import read_json
from posefuse.scoring.intervals import difference_interval, pooled_seed_variance, share_interval
from posefuse.scoring.pckh import Truth
from posefuse.scoring.predictions import Predictions
from posefuse.study import results
from posefuse.study.launch import run_stage
from posefuse.study.planning import make_plans
from posefuse.training.trainer import Trainer

OFFICIAL = [joint for joint in range(16) if joint not in (6, 7)]


@pytest.fixture(scope="module")
def store(store):
    """The demo's, wherever it is opened, with some joints unlabelled and with more videos in some activities."""
    read = Store.__init__

    def read_roughened(self, path):
        read(self, path)
        self.labelled[::3, 0] = self.visible[::3, 0] = False
        self.joints[::3, 0] = 0
        is_divided = self.category % 2 == 0
        self.video[:] = np.arange(len(self)) % np.where(is_divided, 5, 2)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "__init__", read_roughened)
        yield Store(store.path)


@pytest.fixture(scope="module")
def reported(demo, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    (folder / "data").symlink_to(demo / "data")
    write_params(folder, {"seeds": [0, 1, 2]})
    with contextlib.chdir(folder):
        return folder, report_on_made_up_predictions(store, VARIANTS)


@pytest.fixture
def hits(reported, monkeypatch):
    folder, found = reported
    monkeypatch.chdir(folder)
    return found


def report_on_made_up_predictions(store, variants):
    """Returns, by variant and labelling, (seeds, people, joints): 100 for a hit, 0, or NaN if unlabelled."""
    plans, random = make_plans(), np.random.default_rng(0)
    rows = {"test": store.rows("test"), "validation": store.rows("validation")}
    hits = {}
    for index, name in enumerate(variants):
        keypoints = {}
        for part in ("test", "validation", *(("shuffled", "unknown") if len(name) == 1 else ())):
            people = rows.get(part, rows["test"])
            # The ablative twins are ranked on validation in the opposite order to test.
            noise = {"test": 9 - index, "validation": 6 + index, "shuffled": 14, "unknown": 11}[part]
            joints = store.joints[people] + random.normal(0, noise, (3, len(people), 16, 2))
            joints[:, :, 6] = store.joints[people, 6]  # the pelvis is right, so that `total` and `official` differ
            keypoints[part] = np.concatenate([joints, np.ones_like(joints[..., :1])], axis=-1)
            is_near = np.linalg.norm(joints - store.joints[people], axis=-1) <= 0.5 * store.head_size[people, None]
            hits[name, part] = np.where(store.labelled[people], 100.0 * is_near, np.nan)
        labels = store.category[rows["test"]].tolist()
        about = {
            **results.described(plans, name),
            "store": store.digest,
            "histories": [[{"step": 1, "training_loss": loss, "validation_loss": 0.1}] for loss in (0.2, 0.4)],
            "labellings": {"test": labels, "shuffled": labels[::-1], "unknown": [0] * len(labels)},
        }
        truth = Truth.of_store(store, rows["test"])
        Predictions(about, *rows.values(), keypoints, truth).save(plans.paths.predictions(name))
    run_stage("report")
    return hits


def test_every_published_number_follows_from_the_predictions(hits, store):
    def score(name, part="test", joints=slice(None)):
        return np.nanmean(hits[name, part][..., joints])

    def close_to(value):
        return pytest.approx(value, abs=0.006)

    assert read_json(Path("metrics/table2.json")) == {name: close_to(score(name)) for name in VARIANTS}
    for name in VARIANTS:
        row = read_json(Path(f"metrics/table1/{name}.json"))
        assert [row["head"], row["neck"], row["torso"], row["pelvis"]] == [
            close_to(score(name, joints=one)) for one in (9, 8, 7, 6)
        ]
        assert [row["wrist"], row["ankle"]] == [close_to(score(name, joints=pair)) for pair in ([10, 15], [0, 5])]
        assert row["official"] == close_to(score(name, joints=OFFICIAL))
        assert row["validation"] == close_to(score(name, "validation", OFFICIAL))
    assert read_json(Path("metrics/pckh.json")) == read_json(Path("metrics/table1/baseline.json"))
    (printed,) = (line for line in Path("metrics/table1.md").read_text().splitlines() if line.startswith("| B-Form |"))
    deviation = np.nanmean(hits["B", "test"], axis=(1, 2)).std(ddof=1)
    assert printed.split(" | ")[-2] == f"{score('B'):.1f} ± {deviation:.1f}"

    effects, controls, activity = (
        read_json(Path(f"metrics/{name}.json")) for name in ("effects", "controls", "activity")
    )
    for site in "ABC":
        for reference in (f"{site}-ablative", "baseline"):
            assert effects[f"{site} vs {reference}"]["delta"] == close_to(score(site) - score(reference))
        assert controls[f"{site} vs shuffled"]["delta"] == close_to(score(site) - score(site, "shuffled"))
        assert activity["models"][site]["unknown"] == close_to(score(site, "unknown"))
        assert activity["models"][site]["differences"]["given"].items() <= effects[f"{site} vs baseline"].items()
    *_, at_threshold = csv.DictReader(Path("plots/figure8.csv").read_text().splitlines())
    featured = [float(at_threshold[role]) for role in ("baseline", "best_ablative", "best_contextual")]
    assert featured == [close_to(score(name)) for name in ("baseline", "A-ablative", "A")]
    bar = next(csv.DictReader(Path("plots/figure6.csv").read_text().splitlines()))
    people = store.category[store.rows("test")] == store.names["category"].index(bar["activity"])
    assert float(bar["pckh"]) == close_to(np.nanmean(hits["baseline", "test"][:, people]))


def test_every_published_interval_treats_a_video_as_one_observation(hits, store):
    rows = store.rows("test")
    counts, videos = store.labelled[rows].sum(axis=1), store.video[rows]
    first, second = (np.nansum(hits[name, "test"], axis=-1) / 100 for name in ("baseline", "C"))
    assert len(set(videos)) < len(rows)

    expected = share_interval(second, counts, videos)
    assert read_json(Path("metrics/details.json"))["C"]["total"]["low"] == pytest.approx(expected.low, abs=0.006)
    alone = difference_interval(second, first, counts, videos)
    compared = json.loads(posefuse("compare", "results/demo/baseline.npz", "results/demo/C.npz", "--json").stdout)
    assert compared["low"] == pytest.approx(alone.low, abs=0.006)

    everyone = np.array([np.nansum(hits[name, "test"], axis=-1) / 100 for name in VARIANTS])
    one_of_six = difference_interval(second, first, counts, videos, 0.05 / 6, pooled_seed_variance(everyone, counts))
    effect = read_json(Path("metrics/effects.json"))["C vs baseline"]
    assert (effect["low"], effect["high"]) == pytest.approx((one_of_six.low, one_of_six.high), abs=0.006)


def test_the_mean_pose_and_the_commonest_label_are_those_of_the_training_people(hits, store):
    train, test = store.rows("train"), store.rows("test")
    centres, sides = box_centre(store.box)[:, None], box_side(store.box)[:, None, None]
    in_boxes = np.where(store.labelled[..., None], (store.joints - centres) / sides, np.nan)
    answers = centres[test] + np.nanmean(in_boxes[train], axis=0) * sides[test]
    is_near = np.linalg.norm(answers - store.joints[test], axis=-1) <= 0.5 * store.head_size[test, None]
    is_official = store.labelled[test] & ~np.isin(np.arange(16), (6, 7))
    published = read_json(Path("metrics/details.json"))["C"]["mean_pose_official"]
    assert published == pytest.approx(100 * is_near[is_official].mean(), abs=0.006)

    is_right = store.category[test] == np.bincount(store.category[train]).argmax()
    assert read_json(Path("metrics/activity.json"))["majority"] == pytest.approx(100 * is_right.mean(), abs=0.006)


def csv_rows(name):
    return list(csv.DictReader(Path(f"plots/{name}.csv").read_text().splitlines()))


def markdown_rows(name):
    """Each row's cells by its first one, without their bold marks."""
    lines = [line.replace("**", "") for line in Path(f"metrics/{name}.md").read_text().splitlines()]
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")]
    return {first: others for first, *others in rows}


def page_rows(after):
    """The same for the page's first table with this header cell."""
    table = Path("report.html").read_text().partition(f">{after}<")[2].partition("</table>")[0]
    rows = [re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row, re.DOTALL) for row in table.split("<tr")[1:]]
    return {first: [re.sub("<.*?>", "", cell) for cell in others] for first, *others in rows}


def as_range(text):
    return pytest.approx([float(end) for end in text.split(" to ")], abs=0.056)


def test_the_tables_and_the_page_print_what_the_metrics_hold(hits):
    details, effects, controls = (read_json(Path(f"metrics/{one}.json")) for one in ("details", "effects", "controls"))
    _, total_range, _, official_range = markdown_rows("table2")["C-Form"]
    for group, printed in (("total", total_range), ("official", official_range)):
        assert [details["C"][group]["low"], details["C"][group]["high"]] == as_range(printed)

    gain, gain_range, control, control_range, verdict = markdown_rows("effects")["C-Form vs Baseline"]
    for entry, value, printed in (
        (effects["C vs baseline"], gain, gain_range),
        (controls["C vs shuffled"], control, control_range),
    ):
        assert entry["delta"] == pytest.approx(float(value), abs=0.056)
        assert [entry["low"], entry["high"]] == as_range(printed)
    assert verdict == effects["C vs baseline"]["verdict"]

    printed = [float(cell) for cell in page_rows("Visible joints")["C-Form"]]
    keys = "visible", "occluded", "area_under_curve", "mean_pose_official"
    assert printed == pytest.approx([details["C"][key] for key in keys], abs=0.056)
    # A is the best on validation, and C on test.
    assert "joints A-Form moves most" in Path("report.html").read_text()


def test_the_figures_points_are_those_of_the_predictions(hits, store):
    def close_to(value):
        return pytest.approx(value, abs=0.006)

    assert float(csv_rows("selected-curve")[-1]["pckh"]) == close_to(np.nanmean(hits["baseline", "test"]))
    assert [float(row["training_loss"]) for row in csv_rows("selected-loss")] == [close_to(0.3)]
    (shuffled,) = (row for row in csv_rows("activity") if (row["model"], row["labels"]) == ("C", "shuffled"))
    assert float(shuffled["delta"]) == close_to(np.nanmean(hits["C", "shuffled"] - hits["baseline", "test"]))
    bar = next(row for row in csv_rows("figure6") if row["role"] == "best_contextual")
    people = store.category[store.rows("test")] == store.names["category"].index(bar["activity"])
    assert float(bar["gain"]) == close_to(np.nanmean((hits["A", "test"] - hits["baseline", "test"])[:, people]))


def test_one_models_page_has_its_total_and_each_activitys(study, store):
    write_params(study, {"seeds": [0, 1, 2], "fusion": "B"})
    found = report_on_made_up_predictions(store, ["B"])["B", "test"]
    assert f"scores <strong>{np.nanmean(found):.1f}</strong>" in Path("report.html").read_text()
    for name, (count, total, _) in page_rows("Activity").items():
        people = store.category[store.rows("test")] == store.names["category"].index(name)
        assert (int(count), total) == (people.sum(), f"{np.nanmean(found[:, people]):.1f}")
    assert len(page_rows("Activity")) > 3


def test_each_detail_follows_from_the_predictions(hits, store):
    rows, found = store.rows("test"), hits["C", "test"]
    details, visible = read_json(Path("metrics/details.json"))["C"], store.visible[rows]
    expected = {
        "seed_deviation": np.nanmean(found, axis=(1, 2)).std(ddof=1),
        "validation_total": np.nanmean(hits["C", "validation"]),
        "visible": np.nanmean(found[:, visible]),
        "occluded": np.nanmean(found[:, ~visible]),
        "people": len(rows),
        "shuffled_labels": np.nanmean(hits["C", "shuffled"]),
        "unknown_labels": np.nanmean(hits["C", "unknown"]),
    }
    assert {key: details[key] for key in expected} == pytest.approx(expected, abs=0.006)
    assert details["total"]["value"] == pytest.approx(np.nanmean(found), abs=0.006)
    assert details["official"]["value"] == pytest.approx(np.nanmean(found[..., OFFICIAL]), abs=0.006)


def test_a_run_ends_with_each_score_under_its_own_heading(study, store, capsys):
    write_params(study, {"seeds": [0, 1, 2], "fusion": "B"})
    hits = report_on_made_up_predictions(store, ["B"])
    heading, row, *_ = capsys.readouterr().out.splitlines()
    scores = hits["B", "test"], hits["B", "test"][..., OFFICIAL], hits["B", "validation"][..., OFFICIAL]
    assert heading.split()[-3:] == ["total", "official", "validation"]
    assert row.split() == ["B", *(f"{np.nanmean(one):.1f}" for one in scores)]


def test_an_activity_of_few_videos_gets_no_interval(study, store):
    write_params(study, {"seeds": [0, 1, 2], "fusion": "B"})
    report_on_made_up_predictions(store, ["B"])
    rows, counts = store.rows("test"), set()
    for name, (*_, spread) in page_rows("Activity").items():
        count = len(set(store.video[rows][store.category[rows] == store.names["category"].index(name)]))
        assert (" to " in spread) == (count >= 4)
        counts.add(count)
    assert counts & {2, 3}
    assert max(counts) >= 4


def test_the_live_curve_is_the_official_score_of_the_validation_people(study, store, monkeypatch):
    rows = store.rows("validation")
    joints = store.joints[rows].copy()
    joints[:, :3] += 1000  # the right leg is missed
    validate = Trainer.validate
    monkeypatch.setattr(Trainer, "validate", lambda trainer: validate(trainer)._replace(joints=joints))
    run_stage("train", "C", "0")
    labelled = store.labelled[rows]
    share_missed = labelled[:, :3].sum() / labelled[:, OFFICIAL].sum()
    shown = read_json(study / "dvclive/demo/C/seed0/metrics.json")["validation_pckh"]
    assert shown == pytest.approx(100 * (1 - share_missed), abs=0.006)
