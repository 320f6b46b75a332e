"""No model that a stage has seen is lost or trained twice, and only the user takes one off the shelf."""

import shutil
from pathlib import Path

import pytest
from helpers import posefuse, tree_bytes, write_params

from posefuse.models.folders import is_intact
from posefuse.plumbing.errors import UserError
from posefuse.study.launch import run_stage
from posefuse.study.paths import Run
from posefuse.study.planning import make_plans
from posefuse.study.shelf import Shelf

MODEL = Path("models/demo/C/seed0")
SHORT = {"fusion": "C", "demo.hourglass.train.steps": 2}
OTHER_RATE = {**SHORT, "demo.hourglass.train.learning_rate": 0.001}


@pytest.fixture
def trains(study, capsys):
    """Runs the bare stage under these parameters, and tells whether it trained."""

    def run(changes=SHORT, seed="0"):
        write_params(study, changes)
        capsys.readouterr()
        run_stage("train", "C", seed)
        return "Training" in capsys.readouterr().out

    return run


def damage(file):
    """In place, and so under all of its names."""
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:-4] + b"oops")


def test_a_replaced_model_comes_back_as_a_link(trains):
    assert trains()
    first = tree_bytes(MODEL)
    assert [trains(OTHER_RATE), trains(), trains(OTHER_RATE), trains()] == [True, False, False, False]
    assert tree_bytes(MODEL) == first
    assert (MODEL / "weights.safetensors").stat().st_nlink == 2
    assert not (MODEL / "weights.safetensors").stat().st_mode & 0o222  # an edit would reach the shelf too


def test_a_disk_without_links_gets_copies(trains, monkeypatch):
    def refuse(*_):
        raise OSError("no links here")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    assert [trains(), trains(OTHER_RATE), trains()] == [True, True, False]
    assert is_intact(MODEL)


def test_a_model_from_elsewhere_counts_and_costs_none_of_the_same_job(trains, monkeypatch):
    """Another precision stands in for a colleague's machine, whose model of the same job has other bits."""
    monkeypatch.setenv("POSEFUSE_PRECISION", "fp16")
    trains()
    theirs = tree_bytes(shutil.move(MODEL, Path("theirs")))
    shutil.rmtree(".shelf")
    monkeypatch.setenv("POSEFUSE_PRECISION", "fp32")
    trains()
    ours = tree_bytes(MODEL)
    shutil.rmtree(MODEL)
    shutil.copytree("theirs", MODEL)
    assert [trains(OTHER_RATE), trains()] == [True, False]
    assert tree_bytes(MODEL) == theirs != ours
    assert ours in [tree_bytes(copy) for copy in Path(".shelf/models").glob("*/*")]


def test_the_plan_stage_shelves_what_a_pull_has_brought(trains):
    trains()
    shutil.rmtree(".shelf")
    run_stage("plan", planned="demo")
    shutil.rmtree("models")
    assert not trains()


def test_other_folders_in_the_output_are_left_alone(trains):
    trains(seed="3")
    (MODEL.parent / "notes.txt").write_text("mine")
    before = tree_bytes(Path("models"))
    trains(OTHER_RATE)
    assert before.items() <= tree_bytes(Path("models")).items()
    assert "dvc exp run" in Path("models/demo/README.txt").read_text()


@pytest.mark.parametrize("name", ["weights.safetensors", "model.json"])
def test_damage_is_refused_with_the_command_that_mends_it(trains, name):
    trains()
    whole = tree_bytes(MODEL)
    damage(MODEL / name)
    with pytest.raises(UserError, match=r"(?s)is damaged.*posefuse discard") as refusal:
        trains()
    posefuse("discard", str(refusal.value).split("posefuse discard ")[1].split("`")[0])
    assert trains()
    assert tree_bytes(MODEL) == whole


def test_a_damaged_model_is_not_shelved(trains):
    trains()
    shutil.rmtree(".shelf")
    damage(MODEL / "weights.safetensors")
    run_stage("plan", planned="demo")
    assert not list(Path(".shelf").rglob("model.json"))
    with pytest.raises(UserError, match="is damaged"):
        trains()


def test_a_discarded_model_stays_off_the_shelf_though_dvc_brings_it_back(trains):
    trains()
    shutil.copytree(MODEL, "checked-out")
    posefuse("discard", MODEL)
    shutil.copytree("checked-out", MODEL)
    assert [trains(), trains()] == [True, False]


def test_it_stays_off_after_its_replacement_is_trained(trains, monkeypatch):
    monkeypatch.setenv("POSEFUSE_PRECISION", "fp16")
    trains()
    shutil.copytree(MODEL, "checked-out")
    posefuse("discard", MODEL)
    marks = Shelf().discard_marks()
    monkeypatch.setenv("POSEFUSE_PRECISION", "fp32")
    trains()
    replacement = tree_bytes(MODEL)
    shutil.rmtree(MODEL)
    shutil.copytree("checked-out", MODEL)
    assert not trains()
    assert tree_bytes(MODEL) == replacement != tree_bytes(Path("checked-out"))
    assert Shelf().discard_marks() == marks != {}


@pytest.mark.parametrize("copy", [Path("my-copy"), Path("models/keep"), Path("models/demo/C/best")])
def test_ones_own_copy_and_the_studys_model_are_discarded_apart(trains, copy):
    trains()
    posefuse("discard", shutil.copytree(MODEL, copy))
    assert not copy.exists()
    shutil.copytree(MODEL, copy)
    assert not trains()
    posefuse("discard", MODEL)
    assert is_intact(copy)
    assert trains()


def test_pruning_spares_a_model_that_its_run_has_not_collected(trains, monkeypatch):
    give_model = Shelf.give_model

    def prune_first(*arguments):
        posefuse("prune", "--yes", "--checkpoints")
        give_model(*arguments)

    monkeypatch.setattr(Shelf, "give_model", prune_first)
    trains()
    assert is_intact(MODEL)


def test_predictions_are_shelved_too(trains, monkeypatch):
    def evaluate(changes):
        trains(changes)
        run_stage("evaluate", "C")
        return Path("results/demo/C.npz").read_bytes()

    first = evaluate(SHORT)
    shutil.rmtree(".shelf/predictions")  # so that the file is as one that was pulled
    assert evaluate(OTHER_RATE) != first
    Path("results/demo/C.npz").unlink()
    newest = max(Path(".shelf/predictions").iterdir(), key=lambda file: file.stat().st_mtime_ns)
    damage(newest)
    assert not evaluate(OTHER_RATE).endswith(b"oops")
    monkeypatch.setattr("posefuse.study.stages.evaluate.perform", None)
    assert evaluate(SHORT) == first


def test_a_start_is_what_its_folder_last_held_in_the_main_checkout(trains, study, monkeypatch):
    def start():
        write_params(study, {"fusion": "A", "start_from": str(MODEL)})
        return make_plans().training(Run("A", 0, 0))["job"]["start_from"]

    trains()
    held = start()
    monkeypatch.setenv("DVC_ROOT", str(study))
    shutil.copytree(study / "data", study / "temporary/data", symlinks=True)
    with monkeypatch.context() as experiment:
        experiment.chdir(write_params(study / "temporary", OTHER_RATE).parent)
        run_stage("train", "C", "0")
    shutil.rmtree("models")
    assert start() == held


def test_pruning_asks_first_and_keeps_what_each_folder_last_held(trains):
    trains(seed="1"), trains(OTHER_RATE), trains()
    shutil.rmtree("models")
    (interrupted := Path(".checkpoints", "0" * 24)).mkdir()
    assert posefuse("prune").exit_code == 1
    assert len(list(Shelf().models.iterdir())) == 3
    assert posefuse("prune", "--yes").output.count("the model C/seed0") == 1
    assert [trains(seed="1"), trains(), trains(OTHER_RATE)] == [False, False, True]
    assert interrupted.exists()
    posefuse("prune", "--yes", "--checkpoints")
    assert not interrupted.exists()
