"""The wheel, installed elsewhere, runs a study under DVC and every `sh` block of the docs."""

import json
import re
import shutil
import sys

import cv2
import psutil
import pytest
from harness import ENVIRONMENT, REPO
from helpers import run, start_until, survivors, write_params
from ruamel.yaml import YAML

from posefuse.models.variants import REGRESSION_MODELS, VARIANTS
from posefuse.study.parameters import Choices

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("study")]
# Tests with this mark form a second xdist group, so another worker runs them in a study of its own.
of_the_docs = pytest.mark.xdist_group("docs")
SMALL_RECIPE = {"steps": 4, "batch_size": 8, "validations": 1}
TINY_SMALL = {
    "small.data.framing.resolution": 32,
    "small.hourglass.stacks": 1,
    "small.hourglass.width": 16,
    "small.hourglass.input_size": 32,
    "small.hourglass.depth": 2,
    **{f"small.hourglass.train.{key}": value for key, value in SMALL_RECIPE.items()},
}
ORIGIN = {"profile", "dataset", "network"}
PAGES = [
    page
    for page in (REPO / "README.md", *sorted(REPO.glob("docs/*.md")))
    if re.search("```(sh|python)\n", page.read_text()) and page.stem != "tutorial"
]


class InstalledStudy:
    def __init__(self, home):
        self.home, self.site, self.folder = home, home / "site", home / "my study"
        self.variables = {
            "PYTHONPATH": str(self.site),
            "PATH": f"{self.site / 'bin'}:{ENVIRONMENT['PATH']}",
            "HOME": str(home),
            "OMP_NUM_THREADS": "1",  # so that a model's bits do not depend on how many others are missing
            "POSEFUSE_JOBS": "2",
            "DVC_SITE_CACHE_DIR": str(home / "dvc"),
            **{f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")},
        }

    def __call__(self, command, check=True):
        done = run(command, self.folder, check, **self.variables)
        return done.stdout + done.stderr

    def ran(self, command):
        """Apart from `plan`, which always does."""
        return re.findall(r"Running stage '(?:.*:)?(.+)'", self(command))[1:]

    def trainings(self, command):
        return sorted(re.findall(r"^Training: (.+?),", self(command), re.MULTILINE))

    def metric(self, name):
        return json.loads((self.folder / "metrics" / name).read_text())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = InstalledStudy(tmp_path_factory.mktemp("home"))
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    run([*pip, "--target", study.site, REPO], REPO)
    run(["posefuse", "init", study.folder], study.home, **study.variables)
    write_params(study.folder, TINY_SMALL)
    study.first_output = study("dvc repro")
    study("git add --all && git commit --message 'Run the study'")

    drawn = study.folder / "data/sources/demo"
    shutil.copytree(drawn, study.home / "mpii")
    shutil.copytree(drawn / "images", study.home / "photos", ignore=lambda _, names: sorted(names)[3:])
    shutil.copyfile(drawn / "images/000000000.jpg", study.home / "photo.jpg")
    clip = cv2.VideoWriter(str(study.home / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (224, 160))
    clip.write(cv2.imread(str(study.home / "photo.jpg")))
    clip.release()
    (study.home / "people.json").write_text('[{"file_name": "000000001.jpg", "bbox": [50, 10, 100, 130]}]')
    return study


@pytest.fixture
def study(finished):
    commit = finished("git rev-parse HEAD").strip()
    yield finished
    finished(f"git reset --hard {commit} && dvc checkout --force")


def test_repro_makes_the_tables_and_then_has_nothing_to_do(study):
    assert list(study.metric("table2.json")) == list(VARIANTS)
    assert study.metric("pckh.json") == study.metric("table1/baseline.json")
    assert set(study.metric("effects.json")["C vs C-ablative"]) == {
        "delta",
        "low",
        "high",
        "verdict",
        "metric",
        *ORIGIN,
    }
    assert study.metric("data.json")["videos_shared_between_splits"] == 0
    assert {"validation", *ORIGIN} <= set(study.metric("pckh.json"))
    assert study.ran("dvc repro && dvc checkout") == []
    assert not re.search(r"report.html|figure[17].png|worst|label-effect|contact|\.jpg", study("git ls-files"))


def test_a_first_run_is_quiet_and_ends_with_the_table_and_the_report(study):
    said = study.first_output
    assert not re.search("(?i)warning|error|checkpoint", said)
    assert len(re.findall("^Training", said, re.MULTILINE)) == len(VARIANTS)
    ending = said[: said.index("The full results are in report.html.")].splitlines()
    assert [line.split()[0] for line in ending[-7:]] == list(VARIANTS)


def test_an_experiment_trains_only_what_is_missing_and_shows_only_its_own_results(study):
    assert study.trainings("dvc exp run -S fusion=C -S 'seeds=[0,1]' --name two") == ["C/seed1"]
    difference = study("dvc metrics diff")
    assert re.search(r"pckh.json +model +baseline +C", difference)
    # DVC lists a score only if it differs, and two barely trained models may tie on any.
    baseline, selected = json.loads(study("git show HEAD:metrics/pckh.json")), study.metric("pckh.json")
    differing = {key for key in baseline if baseline[key] != selected[key]}
    assert list(selected) == list(baseline)
    assert set(re.findall(r"pckh.json +(\w+)", difference)) == differing
    assert not re.search("WARNING|failed", difference)
    assert len(difference.splitlines()) <= 16
    assert study.metric("table2.json") == study.metric("table1/A.json") == {}
    assert not re.search(r"\.plans|dvclive|report.html|poses.png", study("git log --all --name-only"))
    study("dvc checkout && git reset --hard && dvc exp apply two")
    found = json.loads(run("posefuse compare HEAD:C two --json", study.folder, **study.variables).stdout)
    assert (found["delta"], found["seeds"]) == (0, 1)
    box = "~/photo.jpg --box 60,20,170,140 --out"
    study(f"posefuse predict two {box} by-name && posefuse predict models/demo/C/seed0 {box} by-path")
    study("cmp by-name/predictions.csv by-path/predictions.csv")
    assert "did not evaluate A" in study("posefuse compare HEAD two:A", check=False)


@of_the_docs
def test_the_docs_own_idea_runs_and_their_listing_shows_its_key_and_no_test_score(study):
    page = (REPO / "docs/own-ideas.md").read_text()
    (study.folder / "networks/visibility.py").write_text(re.search("```py\n(.*?)```", page, re.DOTALL)[1])
    said = study(["bash", "-ec", re.search("```console\n(.*?)```", page, re.DOTALL)[1]])
    assert re.search(r"^\| visibility \|.* to .*\|$", said, re.MULTILINE)
    (listing,) = re.findall("^dvc exp show .*", (REPO / "docs/workflow.md").read_text(), re.MULTILINE)
    columns = {name.rpartition(":")[2] for name in study(f"{listing} --csv").splitlines()[0].split(",")}
    assert {"Experiment", "validation", "network", "losses.visibility"} <= columns
    dropped = re.search("--drop '(.*)'", listing)[1]
    assert not [key for key in Choices.model_fields if key != "losses" and re.match(dropped, key)]
    assert not {"official", "total", "wrist", "data/demo.zarr"} & columns


def test_a_mistyped_value_stops_before_any_training(study):
    output = study("dvc exp run -S fusion=D", check=False)
    assert "C-ablative" in output
    assert "Training" not in output


def test_a_colleague_who_pulls_converts_and_trains_nothing(study):
    photos = study.home / "mpii"
    write_params(study.folder, {**TINY_SMALL, "profile": "small", "mpii_dir": str(photos), "fusion": "baseline"})
    study("git switch -c shared && dvc remote add -d lab ../lab && dvc repro && git commit -am Share && dvc push")
    study("git clone . ../theirs && git switch - && git branch -D shared && cp -r ../mpii ../moved")
    edit = f"sed -i 's|{photos}|../moved|' params.yaml"
    assert study.ran(f"cd ../theirs && dvc pull && {edit} && dvc repro") == []
    assert study.trainings("cd ../theirs && dvc exp run -S 'seeds=[0,1]'") == ["baseline/seed1"]


def test_a_model_of_a_temporary_run_or_of_the_bare_stage_is_never_trained_again(study):
    rate = "-S fusion=A -S demo.hourglass.train.learning_rate=0.001"
    assert study.trainings(f"dvc exp run --temp {rate} --name elsewhere") == ["A/seed0"]
    assert study.trainings("python pipeline/run.py train A 7") == ["A/seed7"]
    assert study.trainings(f"dvc exp run {rate}") == []
    assert study.trainings("git reset --hard && dvc exp run -S fusion=A -S 'seeds=[0,7]'") == []
    remote = "git init --bare ../origin.git && git remote add origin ../origin.git"
    study(f"{remote} && dvc remote add --local --default mine ../mine")
    study("dvc checkout && dvc exp save --name saved && dvc exp push origin saved elsewhere && dvc exp apply elsewhere")
    study("dvc remote remove --local mine")


def test_a_start_may_be_a_model_of_a_profile_that_dvc_has_taken_away(study):
    small = f"-S profile=small -S fusion=baseline -S 'mpii_dir=\"{study.home / 'mpii'}\"'"
    start = "-S start_from=models/demo/baseline/seed0"
    assert study.trainings(f"dvc exp run {small} {start}") == ["baseline/seed0"]
    assert not (study.folder / "models/demo/baseline/seed0").exists()
    # Without the shelf's memory, the committed model is read, and is found to be the same.
    assert study.ran("rm -r .shelf/last/demo && dvc repro") == []


@pytest.mark.parametrize("command", ["dvc repro", "dvc exp run"])
def test_a_discarded_model_is_trained_again_and_a_damaged_one_is_so_repaired(study, command):
    weights = study.folder / "models/demo/B/seed0/weights.safetensors"
    whole = weights.read_bytes()
    assert study.trainings(f"posefuse discard models/demo/B/seed0 && {command}") == ["B/seed0"]
    weights.chmod(0o644)
    weights.write_bytes(whole[:-4] + b"oops")  # in place, and so also in DVC's cache
    advice = study("posefuse export models/demo/B/seed0 b.onnx", check=False)
    assert study.trainings(f"{re.search('`(posefuse discard .+?)`', advice)[1]} && {command}") == ["B/seed0"]
    assert weights.read_bytes() == whole


def test_killing_dvc_alone_ends_its_stage_and_the_workers(study):
    command = "dvc exp run --temp -S fusion=all -S demo.hourglass.train.steps=1000000".split()  # noqa: SIM905
    dvc = start_until(command, study.folder, "^Training", **study.variables)
    family = psutil.Process(dvc.pid).children(recursive=True)
    dvc.kill()
    assert len(family) >= 3
    assert survivors(family) == []


def test_the_stated_mend_repairs_a_store_whose_cache_is_damaged_too(study):
    shard = study.folder / "data/demo.zarr/images/c/0/0/0/0"
    whole = shard.read_bytes()
    shard.chmod(0o644)
    shard.write_bytes(bytes(len(whole)))
    shard.chmod(0o444)
    mend = re.search(r"`(posefuse discard .+?)`", study("python pipeline/run.py train C 9", check=False))[1]
    assert study.ran(f"{mend} && dvc repro")[0] == "convert@demo"
    assert shard.read_bytes() == whole


def test_init_keeps_what_is_there(study):
    assert "not empty" in study("posefuse init .", check=False)
    assert "first" in study("echo '# mine' >> dvc.yaml && posefuse init . --update", check=False)
    study("git checkout dvc.yaml && posefuse init . --update && git diff --exit-code")
    shutil.copyfile(REPO / "tests/formats/v1/params.yaml", study.folder / "params.yaml")
    study("posefuse init . --update")
    updated = YAML().load(study.folder / "params.yaml")
    assert (updated["start_from"], updated["mpii"]["download"]) == (None, True)
    assert updated["mpii"]["hourglass"]["train"]["epochs"] == 70


@of_the_docs
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_docs_commands_run(study, page):
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        output = study(["bash", "-ec", block] if language == "sh" else [sys.executable, "-c", block])
        assert "Traceback" not in output
        assert "ERROR" not in output
        if "fusion=regression" in block:
            assert list(study.metric("regression.json")) == list(REGRESSION_MODELS)
