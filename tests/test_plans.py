"""What makes a training stale, and what does not."""

import json
import re
import shutil

import pytest
from harness import REPO
from helpers import coco_of, retrained, write_params
from ruamel.yaml import YAML

from posefuse.models.variants import REGRESSION_MODELS, VARIANTS
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json
from posefuse.plumbing.syntax import read_source
from posefuse.study import fingerprints
from posefuse.study.current import current_plans, require_current
from posefuse.study.launch import run_stage
from posefuse.study.planning import make_plans

SEVEN, THREE = set(VARIANTS), set(REGRESSION_MODELS)


@pytest.fixture
def source(study, monkeypatch):
    """A copy of the package, which is what gets fingerprinted."""
    shutil.copytree(fingerprints.PACKAGE, study / "copy", ignore=shutil.ignore_patterns("template", "__pycache__"))
    monkeypatch.setattr(fingerprints, "PACKAGE", study / "copy")
    return study / "copy"


def append(path, text="EDITED = True\n"):
    path.write_text(path.read_text() + text)


def test_comments_and_docstrings_change_no_plan(source):
    before = make_plans()
    for path in source.rglob("*.py"):
        text = path.read_text() or '"""A file that was empty."""\n'
        path.write_text("# A note.\n\n" + text.replace('"""', '"""Reworded. ', 1))
    assert make_plans().by_name == before.by_name


def test_a_files_digest_is_the_same_under_every_python(tmp_path):
    """Saved models hold such digests, so another value would refuse them."""
    path = tmp_path / "mine.py"
    path.write_text('import math\nfrom os import sep\ndef name(x): return f"{x:>{math.e}}{sep}"\n')
    assert read_source("mine", path).digest == "e744a28fb431266c"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("plumbing/*.py", set()),
        ("scoring/*.py", set()),
        ("report/*.py", set()),
        ("inference/*.py", set()),
        ("study/**/*.py", set()),
        ("models/resnet.py", set()),
        ("models/hourglass.py", SEVEN),
        ("kernels/pointwise.py", SEVEN),
        ("models/alexnet.py", THREE),
        ("training/optimisers.py", SEVEN | THREE),
        ("data/views.py", SEVEN | THREE),
    ],
)
def test_an_edit_retrains_only_what_it_can_reach(source, files, expected):
    before = make_plans()
    for path in source.glob(files):
        append(path)
    after = make_plans()
    assert retrained(before, after) == expected
    assert before["convert"] == after["convert"]


def test_a_readers_edit_converts_again(source):
    before = make_plans()
    append(source / "sources/mpii.py")
    assert make_plans()["convert"] != before["convert"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"demo.fusion.form": "film"}, set("ABC")),
        ({"demo.fusion.dropout": 0.5, "demo.hourglass.train.label_rate_factor": 3}, set("ABC")),
        ({"demo.fusion.start": "random"}, SEVEN - {"baseline"}),
        ({"demo.hourglass.train.learning_rate": 0.1}, SEVEN),
        ({"regression.adam.learning_rate": 0.1}, {"alexnet-adam"}),
        ({"fusion": "C", "seeds": [0, 1], "evaluate.flip_test": False, "demo.hourglass.train.epochs": 9}, set()),
        ({"small.augment.colour": 0, "demo.vit.width": 8, "mpii_dir": "elsewhere"}, set()),
    ],
)
def test_a_parameter_retrains_only_those_that_use_it(study, changes, expected):
    before = make_plans()
    write_params(study, changes)
    assert retrained(before, make_plans()) == expected


def test_a_fingerprint_is_the_same_under_every_python(source):
    (source / "sample.py").write_text(
        "class A(B, c=1):\n    def f(self, x: int = 0, *y) -> str:\n        return f'{x!r:>{y}} é{-1.5}' + u'a'\n"
    )
    assert fingerprints.fingerprint(["posefuse.sample"]) == {"posefuse.sample": "3a2be5815a21ed12"}


@pytest.mark.parametrize(
    "root",
    ["posefuse.training.engine", "posefuse.training", "posefuse.plumbing.files", "posefuse"],
    ids=["missing module", "package without code", "excluded package", "top-level package"],
)
def test_fingerprint_refuses_root_without_fingerprinted_code(root):
    with pytest.raises(UserError, match=f"cannot fingerprint '{root}'"):
        fingerprints.fingerprint(["posefuse.training.step", root])


def test_planning_fails_when_a_root_module_has_moved(source):
    (source / "training/loop.py").rename(source / "training/train.py")
    with pytest.raises(UserError, match=r"cannot fingerprint 'posefuse\.training\.loop'"):
        make_plans()


def test_a_planned_stage_ignores_later_parameters_and_refuses_later_code(study, source, monkeypatch):
    run_stage("plan", planned="demo")
    plans = make_plans()
    write_params(study, {"demo.hourglass.train.learning_rate": 0.001})
    run_stage("train", "C", "0", planned="demo")
    assert read_json(study / "models/demo/C/seed0/model.json")["training"]["recipe"]["learning_rate"] == 0.008
    with pytest.raises(UserError, match=r"learning_rate changed from 0.008 to 0.001"):
        require_current(plans)
    with pytest.raises(UserError, match="trained with other parameters"):
        run_stage("evaluate", "C")
    append(source / "training/step.py")
    monkeypatch.setattr(fingerprints, "_loaded", {})  # as in a new process
    with pytest.raises(UserError, match=r"edited after this run was planned .posefuse.training.step changed"):
        run_stage("train", "A", "0", planned="demo")
    append(source / "sources/roster.py")
    with pytest.raises(UserError, match=r"edited after this run was planned .posefuse.sources.roster changed"):
        plans.start("convert")


def test_remembered_plans_follow_the_parameters_the_code_and_the_data(study, source, demo):
    shutil.copytree(demo / "data/sources/demo", "mine")
    seen = []
    for edit in (
        lambda: write_params(study, {"profile": "small", "mpii_dir": "mine"}),
        lambda: (study / "mine/images/000000000.jpg").write_bytes(b"other"),
        lambda: append(source / "training/step.py"),
        lambda: write_params(study),
    ):
        edit()
        assert current_plans().by_name == current_plans().by_name == make_plans().by_name not in seen
        seen.append(current_plans().by_name)


def test_one_graph_shows_the_study_and_only_plan_reads_the_parameters():
    stages = YAML(typ="safe").load(REPO / "dvc.yaml")["stages"]
    assert list(stages) == ["plan", "convert", "describe", "train", "evaluate", "report"]
    assert [name for name, stage in stages.items() if "params" in stage] == ["plan"]
    assert "src/" not in json.dumps(stages)
    assert not list(REPO.glob("pipeline/**/dvc.*"))


def test_dvc_is_used_only_through_its_command_and_its_api():
    source = "".join(path.read_text() for path in (REPO / "src").rglob("*.py"))
    assert set(re.findall(r"(?:from|import) (dvc\b[\w.]*)", source)) == {"dvc.api"}


@pytest.mark.parametrize("stage", [("train", "C", "0"), ("train",), ("evaluate", "C")])
def test_a_stage_run_by_hand_refuses_a_stale_store(study, stage):
    write_params(study, {"demo.drawing.seed": 1})
    with pytest.raises(UserError, match=r"stale: since it was made, drawing.seed changed from 0 to 1"):
        run_stage(*stage)


def test_a_renamed_annotation_file_retrains_nothing(store, photos, tmp_path, capsys):
    write_json(tmp_path / "mine/annotations.json", coco_of(store))
    (tmp_path / "mine/images").symlink_to(photos)
    tiny = {"small.hourglass.stacks": 1, "small.hourglass.width": 8, "small.data.framing.resolution": 32}
    write_params(tmp_path, {"profile": "small", "mpii_dir": "mine", "small.hourglass.train.steps": 2, **tiny})
    for name in ("annotations.json", "people.json"):
        (tmp_path / "mine/annotations.json").rename(tmp_path / "mine" / name)
        run_stage("convert")
        run_stage("train", "baseline", "0")
    assert capsys.readouterr().out.count("Training") == 1


@pytest.mark.parametrize(
    ("file", "plan"),
    [("inference/evaluate.py", "evaluate-C"), ("scoring/pckh.py", "evaluate"), ("scoring/verdicts.py", "report")],
)
def test_even_a_lone_call_in_the_scoring_code_makes_its_stage_stale(source, file, plan):
    before = make_plans()
    append(source / file, "print()\n")
    assert make_plans()[plan]["code"] != before[plan]["code"]
