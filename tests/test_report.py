import csv
import json
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import write_params

from posefuse.inference import evaluate
from posefuse.inference.estimator import Estimator
from posefuse.models.variants import SITES, VARIANTS
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json
from posefuse.plumbing.hardware import Hardware
from posefuse.report import pictures, style, tables
from posefuse.scoring.comparison import Comparison
from posefuse.scoring.pckh import Truth
from posefuse.scoring.predictions import Predictions
from posefuse.scoring.scored import Scored
from posefuse.study import results
from posefuse.study.launch import run_stage
from posefuse.study.planning import make_plans

# Under `all`, these are of the best contextual model, which may be the one that is selected next.
OF_ONE_MODEL = ("figure1.png", "worst.png", "label-effect.png")
AWKWARD = "=1+1 <b>$x^{ & 50%|_"


def scored(store, variant, noise, validation_noise=None, shuffled_noise=None, seeds=1):
    """Predictions that are the truth plus noise."""
    random = np.random.default_rng(list(VARIANTS).index(variant))
    test, validation = store.rows("test"), store.rows("validation")

    def near(rows, spread):
        return np.pad(store.joints[rows] + random.normal(0, spread, (seeds, len(rows), 16, 2)), [(0, 0)] * 3 + [(0, 1)])

    keypoints = {"test": near(test, noise), "validation": near(validation, validation_noise or noise)}
    if variant in SITES:
        shuffled = near(test, shuffled_noise) if shuffled_noise else keypoints["test"]
        keypoints |= {"shuffled": shuffled, "unknown": shuffled}
    about = {
        "variant": variant,
        "store": store.digest,
        "seeds": list(range(seeds)),
        "folds": [0],
        "labellings": dict.fromkeys(("test", "shuffled", "unknown"), store.category[test].tolist()),
        "profile": "demo",
        "network": "hourglass",
        "fusion": {"labels": "category"},
        "evaluation": {"normaliser": "head-box"},
        "histories": [[{"step": 1, "training_loss": 0.2, "validation_loss": 0.1}]],
    }
    return Scored(Predictions(about, test, validation, keypoints, Truth.of_store(store, test)), store)


def all_variants(store, seeds=1, **special):
    return {name: scored(store, name, *special.get(name, (6,)), seeds=seeds) for name in VARIANTS}


def save_as_evaluated(variants):
    plans = make_plans()
    for name, one in variants.items():
        one.predictions.about.update(results.described(plans, name))
        one.predictions.save(plans.paths.predictions(name))


def test_the_best_models_are_chosen_on_validation_and_gains_need_the_control(store):
    comparison = Comparison(all_variants(store, 3, A=(12, 1), B=(2, 9), C=(2, 9, 6)))
    assert comparison.best_contextual.name == "A"
    assert [effect.verdict for effect in comparison.effects] == ["loss"] * 2 + ["undecided"] * 2 + ["gain"] * 2
    people = [activity.count for activity in comparison.activities]
    assert people == sorted(people, reverse=True)
    assert all(activity.gain.low is activity.scores[0].low is None for activity in comparison.activities)


def test_the_shuffled_control_gives_people_each_others_labels(store):
    estimator = SimpleNamespace(card=SimpleNamespace(fusion=SimpleNamespace(labels="category", activities=["a"])))
    told, true = evaluate.labellings_of(estimator, store, 0, None), store.category[store.rows("test")]
    assert told["test"].tolist() == true.tolist()
    assert sorted(told["shuffled"]) == sorted(true)
    assert np.mean(told["shuffled"] == true) < 0.4
    assert not told["unknown"].any()


def test_the_papers_figures_stand_only_beside_all_of_mpii_and_in_their_own_block(store, monkeypatch, tmp_path):
    models = list(all_variants(store, 3, B=(1,)).values())
    monkeypatch.setattr(store, "dataset", "MPII")
    assert len(tables.table1(models).blocks) == 1
    monkeypatch.setattr(tables, "FULL_MPII_PEOPLE", len(store))
    tables.table1(models).write(tmp_path / "table1")
    assert "| C-Form | " in tables.table2(models).as_markdown()
    assert tables.table2(models).as_markdown().splitlines()[-2].endswith("| **90.3** |")
    ours, theirs = (tmp_path / "table1.tex").read_text().split("Poulton and Klein")
    assert r"\label{tab:table1}" in ours
    assert r"B-Form & \textbf{100.0 $\pm$ 0.0}" in ours
    assert r"& \textbf{63.5} & \textbf{90.3} & n/a" in theirs
    assert "C-Form Ablative & 92.4 &" in theirs


def test_figure_7_says_how_its_activity_was_chosen():
    def activity(name, count, gain):
        return SimpleNamespace(name=name, count=count, gain=SimpleNamespace(value=gain))

    def words(*activities):
        return pictures.best_activity(SimpleNamespace(activities=activities))[1]

    assert words(activity("golf", 9, 1), activity("polo", 9, 2)).startswith("polo, the activity that gains most (")
    assert "golf, the activity that loses least among those with 6" in words(
        activity("golf", 9, -1), activity("polo", 2, 5)
    )


def test_long_and_foreign_names_stay_readable(tmp_path):
    long = ["conditioning exercise, stationary bicycle, " + end for end in ("light", "vigorous")]
    assert len({style.readable(name, 20) for name in long}) == 2
    figure = style.new_figure(1)
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each letter that it cannot draw
        for name in ("Лыжи", "太极拳", "\U00013000"):
            figure.text(0, 0, style.readable(name, 20))
        style.save_figure(figure, tmp_path / "names", "空手")


def test_one_pose_for_everyone_shows_as_no_variation(store):
    exact = scored(store, "baseline", 1e-6)
    assert exact.variation() == pytest.approx(1)
    boxes = store.box[exact.rows]
    exact.predictions.keypoints["test"][0, ..., :2] = (0.3 * boxes[:, :2] + 0.7 * boxes[:, 2:])[:, None]
    assert exact.variation() == pytest.approx(0, abs=1e-9)
    assert 5 < exact.details()["mean_pose_official"] < 35


def test_counts_are_of_the_people_scored(store, monkeypatch):
    head_size, test = store.head_size.copy(), store.rows("test")
    head_size[test[:5]] = np.nan
    monkeypatch.setattr(store, "head_size", head_size)
    comparison = Comparison(all_variants(store))
    assert sum(activity.count for activity in comparison.activities) == len(test) - 5
    assert f"; {len(test) - 5} test people" in style.stamp(comparison.baseline)


def test_users_names_stay_text_and_one_model_empties_what_it_does_not_fill(study, store, monkeypatch):
    monkeypatch.setitem(store.names, "category", [AWKWARD] * 21)
    monkeypatch.setattr(store, "dataset", AWKWARD)
    monkeypatch.setattr(results, "Store", lambda _: store)
    save_as_evaluated(all_variants(store))
    write_json(Path("metrics/regression.json"), {"alexnet-adam": {"official": 50}})
    run_stage("report")
    page = Path("report.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "seeds=[0,1,2]" in page
    assert page.count("src=") == page.count('src="data:') == 9
    escaped = r"\textless{}b\textgreater{}\$x\textasciicircum{}\{ \& 50\%\textbar{}\_"
    assert all(escaped in Path(f"metrics/{name}.tex").read_text() for name in ("table1", "effects"))
    assert r"\<b\>\$x^{ \& 50%\|\_" in Path("metrics/table2.md").read_text()
    with Path("plots/figure6.csv").open() as file:
        assert next(csv.DictReader(file))["activity"] == "'" + AWKWARD
    assert read_json(Path("metrics/regression.json")) == {}

    whole = {path: path.read_bytes() for path in (Path("report.html"), *Path().glob("[mp][el][to]*/**/*.*"))}
    write_params(study, {"fusion": "C"})
    save_as_evaluated({"C": all_variants(store)["C"]})
    run_stage("report")
    kept = {path.name for path, content in whole.items() if path.read_bytes() == content}
    assert {name for name in kept if not name.startswith(("regression", "selected"))} <= {
        "C.json",
        "doubtful-labels.csv",
        *OF_ONE_MODEL,
    }
    assert read_json(Path("metrics/table2.json")) == read_json(Path("metrics/table1/A.json")) == {}
    page = Path("report.html").read_text()
    assert "<b>" not in page
    assert all(part in page for part in ("C-Form on =1+1", "Wrist", "Activities", "best predictions", "worst errors"))
    assert "A-Form" not in page


def test_compare_refuses_a_mixture(study, store):
    save_as_evaluated(variants := all_variants(store))
    write_params(study, {"demo.hourglass.train.steps": 150})
    save_as_evaluated({"C": variants["C"]})
    with pytest.raises(UserError, match=r"since baseline was evaluated, recipe.steps changed from 12 to 150"):
        run_stage("compare")


def test_seeds_and_folds_are_pooled(study, store):
    write_params(study, {"seeds": [0, 1], "extra_folds": [3], "demo.hourglass.train.steps": 3})
    for seed in "01":
        for fold in "03":
            run_stage("train", "C", seed, fold)
    run_stage("evaluate", "C")
    predictions = Predictions.load(Path("results/demo/C.npz"))
    assert set(store.fold[predictions.test_rows]) == {9, 2}
    assert predictions.keypoints["shuffled"].shape == (2, np.isin(store.fold, (9, 2)).sum(), 16, 3)
    assert json.loads(Path("results/demo/C.json").read_text())["details"]["seed_deviation"] is not None
    last_rows = store.rows("test", 3)
    estimator = Estimator(Path("models/demo/C/seed1-fold3"), Hardware(), flip_test=True)
    (expected,) = evaluate.predict_rows(estimator, store, last_rows, [store.category[last_rows]])
    assert np.array_equal(predictions.test_rows[-len(last_rows) :], last_rows)
    assert np.array_equal(predictions.keypoints["test"][1, -len(last_rows) :], expected)
