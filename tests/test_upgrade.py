"""`posefuse init --update` on a study of the graph that had a stage for each model."""

import shutil
from pathlib import Path

import pytest
from harness import REPO
from helpers import posefuse, run, tree_bytes, write_params

from posefuse.study.paths import Run
from posefuse.study.planning import make_plans
from posefuse.study.shelf import Shelf

RELEASED = REPO / "tests/formats"
# As that graph did, it has one output for each model. DVC itself writes its lock and its cache.
OLD_PIPELINE = f"""
stages:
  train:
    wdir: ..
    cmd: mkdir -p models/mpii/C && cp -r '{RELEASED}/v2/model' models/mpii/C/seed0
    outs: [models/mpii/C/seed0]
"""


@pytest.fixture
def old_study(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    (study := tmp_path / "old").mkdir()
    monkeypatch.chdir(study)
    write_params(study)
    Path("pipeline/regression").mkdir(parents=True)
    Path("pipeline/dvc.yaml").write_text(OLD_PIPELINE)
    Path("pipeline/regression/dvc.yaml").write_text("stages: {}\n")
    Path("pipeline/run.py").touch()
    commit = "git add --all && git -c user.name=test -c user.email=test commit -m old"
    run(f"git init && dvc init && dvc repro pipeline/dvc.yaml && {commit}", study, DVC_SITE_CACHE_DIR="../site")
    shutil.rmtree("models")  # as `dvc exp run` of another profile does
    shutil.copytree(RELEASED / "v1/model", "models/demo/A/seed0")
    shutil.copytree(RELEASED / "v1/model", "models/demo/my best")
    Path("models/demo/B/seed0").mkdir(parents=True)
    Path("models/demo/latest").symlink_to("A/seed0")
    shutil.copytree(RELEASED / "v1/model", "models/backbones")
    Path("results/demo").mkdir(parents=True)
    Path("results/demo/B.npz").touch()
    Path("results/demo/notes.txt").write_text("mine")
    return study


def test_no_model_is_lost_and_the_users_own_files_leave_dvcs_folders(old_study):
    said = posefuse("init", ".", "--update").output
    for folder, release in (("models/mpii/C/seed0", "v2"), ("models/demo/A/seed0", "v1")):
        assert tree_bytes(Shelf().last_held_by(Path(folder))) == tree_bytes(RELEASED / release / "model")
    assert tree_bytes(Path("my-files/models/demo/my best")) == tree_bytes(RELEASED / "v1/model")
    assert Path("my-files/models/demo/latest").samefile("models/demo/A/seed0")
    assert tree_bytes(Path("models/backbones")) == tree_bytes(RELEASED / "v1/model")
    assert "Moved results/demo/notes.txt to my-files/results/demo/notes.txt." in said
    assert [path.name for path in Path().glob("[mr][oe]*/demo/*")] == ["A"]
    assert sorted(path.name for path in Path("pipeline").iterdir()) == ["figure6.json", "lines.json", "run.py"]
    assert Path("dvc.yaml").read_text() == (REPO / "dvc.yaml").read_text()

    posefuse("init", ".", "--update")  # a second time changes nothing, and needs no commit in between
    write_params(old_study, {"fusion": "C", "start_from": "models/mpii/C/seed0"})
    assert make_plans().training(Run("C", 0, 0))["job"]["start_from"]
