"""`posefuse table`, and its DataFrames."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import posefuse

from posefuse.plumbing.errors import UserError
from posefuse.report.score_tables import number_block
from posefuse.report.typesetting import Table
from posefuse.scoring.pckh import Truth
from posefuse.scoring.predictions import Predictions
from posefuse.study.table import line_up


def save(path, store, rows, noise, seeds=(0, 1, 2)):
    joints = store.joints[rows] + np.random.default_rng(0).normal(0, noise, (len(seeds), len(rows), 16, 2))
    about = {"seeds": list(seeds), "store": store.digest, "evaluation": {"normaliser": "head-box"}}
    Predictions(about, rows, rows, {"test": joints}, Truth.of_store(store, rows)).save(path)
    return joints


@pytest.fixture
def sources(store, tmp_path):
    test = store.rows("test")
    save(tmp_path / "rough.npz", store, test, 6)
    save(tmp_path / "lr=0.1.npz", store, test[::-1], 3)
    np.save("theirs.npy", store.joints[test])
    return ["Ours=rough.npz", "lr=0.1.npz", "Theirs=theirs.npy", "--truth", store.path]


def test_each_row_has_the_scores_of_score_and_the_difference_of_compare(sources, store):
    found = json.loads(posefuse("table", *sources, "--format", "json").stdout)
    assert list(found) == ["Ours", "lr=0.1.npz", "Theirs"]
    for name, file in zip(found, ("rough.npz", "lr=0.1.npz", "theirs.npy"), strict=True):
        scores = json.loads(posefuse("score", file, "--truth", store.path, "--json").stdout)
        pair = json.loads(posefuse("compare", "rough.npz", file, "--truth", store.path, "--json").stdout)
        assert [found[name][key] for key in ("wrist", "total", "official")] == [
            scores[key] for key in ("wrist", "total", "official")
        ]
        assert [found[name][key] for key in ("delta", "low", "high")] == [pair[key] for key in ("delta", "low", "high")]
    assert (found["Ours"]["delta"], found["Theirs"]["total"]) == (0, 100)
    assert found["lr=0.1.npz"]["low"] > 0
    assert found["Theirs"]["delta"] == pytest.approx(100 - found["Ours"]["total"], abs=0.011)
    assert list(line_up(["w=0.1=rough.npz", "a=b=lr=0.1.npz"]).answers) == ["w=0.1", "a=b"]


def test_the_best_is_bold_and_names_stay_text(sources):
    sources[2] = "[1] -b_|&=theirs.npy"
    *_, ours, _, theirs = posefuse("table", *sources).stdout.splitlines()
    assert theirs.startswith(r"| \[1\] -b\_\|\& | **100.0** |")
    assert "**" not in ours
    assert " ± " in ours
    assert r"{[}1] -b\_\textbar{}\& & \textbf{100.0}" in posefuse("table", *sources, "--format", "tex").stdout
    sources[2] = "@SUM(A1)=theirs.npy"
    *_, row = csv.DictReader(io.StringIO(posefuse("table", *sources, "--format", "csv").stdout))
    assert (row["model"], row["total"], row["metric"]) == ("'@SUM(A1)", "100.0", "PCKh@0.5")


def test_the_hits_add_up_to_the_scores_with_each_person_in_one_place(sources, store):
    lineup = line_up(sources[:3], truth=store.path)
    hits = lineup.hits
    assert (100 * hits.groupby("model", sort=False)["hit"].mean()).tolist() == pytest.approx(
        lineup.scores["total"].tolist()
    )
    printed = json.loads(posefuse("table", *sources, "--format", "json").stdout)["lr=0.1.npz"]
    for column in ("delta", "low", "high"):
        assert lineup.scores.loc["lr=0.1.npz", column] == pytest.approx(printed[column], abs=0.006)
    wrists = hits[hits["joint"].str.endswith("wrist") & (hits["model"] == "Ours")]
    assert 100 * wrists["hit"].mean() == pytest.approx(lineup.scores.loc["Ours", "wrist"])
    assert hits.groupby("person")["image"].nunique().max() == 1
    assert lineup.scores["seeds"].tolist() == [3, 3, 1]


def test_seeds_pair_up_by_their_numbers(store, tmp_path):
    test = store.rows("test")
    joints = save(tmp_path / "all.npz", store, test, 6)
    last = Predictions.load(tmp_path / "all.npz")
    Predictions({**last.about, "seeds": [2]}, test, test, {"test": joints[2:]}, last.truth).save(tmp_path / "last.npz")
    assert line_up(["all.npz", "last.npz"]).scores.loc["last.npz", ["delta", "low", "high"]].tolist() == [0, 0, 0]


def test_rows_of_other_people_or_of_one_name_are_refused(sources, store, tmp_path):
    save(tmp_path / "others.npz", store, store.rows("validation"), 3)
    with pytest.raises(UserError, match=r"Ours and others.npz were tested on different people"):
        posefuse("table", "Ours=rough.npz", "others.npz")
    with pytest.raises(UserError, match="two rows are named Ours"):
        posefuse("table", "Ours=rough.npz", "Ours=lr=0.1.npz")


def test_compare_names_its_two_models(sources):
    assert "A is rough.npz\nB is lr=0.1.npz\n" in posefuse("compare", "rough.npz", "lr=0.1.npz").stdout


def test_each_row_prints_its_own_interval_and_a_normaliser_reaches_them_all(sources, store):
    found = json.loads(posefuse("table", *sources, "--format", "json").stdout)["Theirs"]
    assert posefuse("table", *sources).stdout.endswith(f"| {found['low']:+.1f} to {found['high']:+.1f} |\n")
    assert line_up(sources[:2], normaliser="box").metric.name == "box PCK"
    hits = line_up(sources[:1]).hits
    assert hits["hit"].tolist() == (hits["distance"] <= 0.5).tolist()


def test_scores_tie_for_bold_only_if_they_read_the_same_and_a_header_stays_text():
    block = number_block(pd.DataFrame({"total": [90.44, 90.36, 90.3]}, index=list("abc")))
    assert [is_best for _, ((_, is_best),) in block.marked()] == [True, True, False]
    assert r"Model & 50\%\_paw \\" in Table("Table", "", ["Model", "50%_paw"], [block]).as_latex("one")


@pytest.mark.parametrize(("seeds", "is_said"), [((0,), True), ((0, 1, 2), False)])
def test_one_seed_is_said_to_leave_out_the_luck_of_training(store, seeds, is_said):
    for name, noise in (("a.npz", 6), ("b.npz", 3)):
        save(Path(name), store, store.rows("test"), noise, seeds)
    for command in ("table", "compare"):
        assert ("luck of training" in posefuse(command, "a.npz", "b.npz").output) == is_said
