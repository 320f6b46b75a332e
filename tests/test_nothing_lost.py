"""posefuse replaces only what it wrote, and a failure costs nothing else."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import posefuse, predicted, tree_bytes, write_params

from posefuse.inference import predict_files
from posefuse.plumbing.content import pin, pinned_folder
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import scratch_beside, write_text
from posefuse.study import scaffold
from posefuse.study.launch import run_stage

BOX = ("--box", "60,20,170,140")


@pytest.fixture
def photo(photos):
    return Path(shutil.copyfile(photos / "000000001.jpg", "a.jpg"))


@pytest.mark.parametrize("name", ["mine.csv", "mine.json", "mine.onnx", "predictions.json", "predictions.csv"])
def test_no_command_writes_over_a_file_of_the_users(model, store, photo, tmp_path, name):
    Path(name).write_text('[{"image": "my work"}]')
    before = tree_bytes(tmp_path)
    commands = {"mine.onnx": ("export", model, name), "mine.csv": ("submit", model, photo, name)}
    commands |= dict.fromkeys(("predictions.json", "predictions.csv"), ("predict", model, photo, *BOX, "--out", "."))
    with pytest.raises(UserError, match="left alone"):
        posefuse(*commands.get(name, ("labels", store.path, name)))
    assert tree_bytes(tmp_path) == before


def test_a_command_replaces_its_own_file_unless_it_was_edited(store):
    assert [posefuse("labels", store.path, "labels.json").exit_code for _ in range(2)] == [0, 0]
    Path("labels.json").write_text(Path("labels.json").read_text().replace("sports", "corrected"))
    with pytest.raises(UserError, match="left alone"):
        posefuse("labels", store.path, "labels.json")


def test_an_overlay_replaces_only_an_overlay(model, photo):
    Path("a.pose.jpg").write_text("mine")
    for _ in range(2):
        posefuse("predict", model, photo, *BOX, "--out", ".")
        assert predicted(Path())[0]["overlay"] == "a-2.pose.jpg"
    assert Path("a.pose.jpg").read_text() == "mine"


def test_a_run_that_does_nothing_leaves_earlier_results(model, photo):
    posefuse("predict", model, photo, *BOX, "--out", "poses")
    before = tree_bytes(Path("poses"))
    Path("empty").mkdir()
    assert posefuse("predict", model, "typo.jpg", "typo.mp4", "empty", *BOX, "--out", "poses").exit_code == 1
    assert tree_bytes(Path("poses")) == before


def test_an_overlay_that_cannot_be_written_costs_no_poses(model, photo, monkeypatch):
    def refuse(path, *_):
        raise UserError(f"cannot write {path}")

    monkeypatch.setattr(predict_files, "write_photo", refuse)
    result = posefuse("predict", model, photo, shutil.copyfile(photo, "b.jpg"), *BOX, "--out", "poses")
    assert (result.exit_code, len(predicted(Path("poses")))) == (1, 2)


def test_a_killed_runs_scratch_is_cleared_by_the_next():
    script = (
        "import os, pathlib; from posefuse.plumbing.files import scratch_beside\n"
        "with scratch_beside(pathlib.Path('out/s.zarr')) as scratch: scratch.mkdir(); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script], check=False)
    assert list(Path("out").iterdir())
    write_text(Path("out/next.txt"), "")
    assert [path.name for path in Path("out").iterdir()] == ["next.txt"]


def test_the_demo_never_draws_over_the_users_photos(tmp_path):
    write_params(tmp_path)
    run_stage("draw")
    Path("data/sources/demo/images/mine.jpg").write_text("mine")
    with pytest.raises(UserError, match="left alone"):
        run_stage("convert")
    assert Path("data/sources/demo/images/mine.jpg").exists()


def test_photos_inside_a_stages_output_are_refused_before_it_runs(tmp_path):
    Path("data/small.zarr/images").mkdir(parents=True)
    write_params(tmp_path, {"profile": "small", "mpii_dir": "data/small.zarr"})
    with pytest.raises(UserError, match="which the pipeline replaces"):
        run_stage("plan")


def test_a_checkout_without_links_is_refused_by_name(tmp_path, monkeypatch):
    (tmp_path / "dvc.yaml").write_text("../../../../dvc.yaml")
    monkeypatch.setattr(scaffold, "TEMPLATE", tmp_path)
    with pytest.raises(UserError, match="without symbolic links"):
        posefuse("init", "new")


def test_discard_removes_no_folder_of_the_users():
    write_text(Path("mine/notes.txt"), "mine")
    with pytest.raises(UserError, match="left alone"):
        posefuse("discard", "mine")
    assert Path("mine/notes.txt").exists()


def test_init_overwrites_neither_a_folder_nor_an_edit_that_git_lacks():
    write_text(Path("mine/params.yaml"), "mine")
    with pytest.raises(UserError, match="not empty"):
        posefuse("init", "mine")
    posefuse("init", "study")
    Path("study/dvc.yaml").write_text("mine")
    with pytest.raises(UserError, match="commit your changes to dvc"):
        posefuse("init", "study", "--update")
    assert Path("mine/params.yaml").read_text() == Path("study/dvc.yaml").read_text() == "mine"


def test_the_scratch_of_a_command_that_still_runs_is_left_alone():
    script = "from posefuse.plumbing.files import *; write_text(Path('out/other.txt'), '')"
    with scratch_beside(Path("out/s.zarr")) as scratch:
        scratch.mkdir()
        subprocess.run([sys.executable, "-c", script], check=True)
        assert scratch.exists()


def test_no_later_edit_reaches_a_pinned_copy():
    write_text(Path("mine.csv"), "first")
    digest = pin({"mine.csv": Path("mine.csv")})
    Path("mine.csv").write_text("second")
    assert (pinned_folder(digest) / "mine.csv").read_text() == "first"
