import os

import pytest
from harness import REPO, job_in, stage_command
from helpers import run, write_params
from ruamel.yaml import YAML

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.runtime import Runtime
from posefuse.study.launch import run_stage
from posefuse.study.parameters import TEMPLATE, Parameters
from posefuse.study.planning import make_plans

TRAIN = "demo.hourglass.train."


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fusion": "c"}, "fusion: unknown value 'c'; valid: all, regression, baseline, A, .* Did you mean 'C'"),
        ({"profile": "dmeo"}, "valid: demo, small, mpii, paper"),
        ({"network": "resnt"}, "valid: .*hourglass, resnet"),
        ({"fuson": "C"}, "unknown key 'fuson'; valid: fusion, .* Did you mean 'fusion'"),
        ({"demo.augmnt": {}}, "demo: unknown key 'augmnt'"),
        ({"small.hourglass.train.stps": 5}, r"small\.hourglass\.train: unknown key 'stps'"),
        ({TRAIN + "stps": 5}, r"demo\.hourglass\.train: unknown key 'stps'; valid: .*steps"),
        ({TRAIN + "steps": "many"}, r"train\.steps: .*integer.*'many'"),
        ({TRAIN + "steps": True}, r"train\.steps: true is not valid"),
        ({TRAIN + "steps": None}, "give steps or epochs"),
        ({TRAIN + "learning_rate": -1}, "greater than 0"),
        ({TRAIN + "learning_rate": float("nan")}, "finite"),
        ({TRAIN + "optimiser": "adma"}, "'adam', 'muon', 'rmsprop' or 'sgd'"),
        ({"demo.hourglass.input_size": 50}, "multiple of 16"),
        ({"demo.augment.max_scale": 2}, "the augmentation reaches"),
        ({"demo.augment": None}, r"demo\.augment is missing"),
        ({"seeds": [1, 1]}, "repeats"),
        ({"validation_list": "valid.json", "extra_folds": [1]}, "extra_folds"),
        ({"seeds": []}, "at least 1"),
        ({"profile": "small"}, "needs mpii_dir"),
        ({"demo.fusion.form": "flim"}, "unknown fusion form 'flim'; valid: bias, film"),
        ({"start_from": "nowhere"}, "is not a model"),
        ({"start_from": "models/demo/baseline/seed0"}, "which this run would replace"),
    ],
)
def test_a_bad_parameter_is_named(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        make_plans(Parameters(write_params(tmp_path, changes)))


def test_params_as_people_type_them(tmp_path):
    path = write_params(tmp_path, {TRAIN + "learning_rate": 0.123, TRAIN + "steps": 4567})
    text = path.read_text().replace("0.123", "1e-4").replace("4567", "2e3").replace("flip: true", "flip: yes")
    path.write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    plan = job_in(tmp_path, "C")
    assert (plan.recipe.learning_rate, plan.recipe.steps, plan.augmentation.flip) == (1e-4, 2000, True)


@pytest.mark.parametrize("text", ["fusion: C\nfusion: A\n", "fusion:\n\t- C\n", "fusion: !!python/name:os.system\n"])
def test_broken_yaml_is_one_line(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(UserError, match=r"^.*params.yaml is not valid YAML.*line \d.*$"):
        Parameters(tmp_path / "params.yaml")


def test_the_full_size_recipes(tmp_path):
    paper, ours = (job_in(write_params(tmp_path, {"profile": name}).parent, "C") for name in ("paper", "mpii"))
    stated = {"optimiser", "learning_rate", "label_rate_factor", "batch_size", "weight_decay", "epochs"}
    assert list(paper.recipe.model_dump(include=stated).values()) == ["rmsprop", 2.5e-4, 1, 0, 8, None]
    assert list(ours.recipe.model_dump(include=stated).values()) == ["muon", 2e-3, 10, 0.05, 32, 50]
    assert (paper.architecture["stacks"], paper.architecture["width"], paper.fusion.dropout) == (8, 256, 0)


def test_a_new_profile_is_one_more_section(tmp_path):
    demo = YAML().load(write_params(tmp_path))["demo"]
    write_params(tmp_path, {"mine": demo, "profile": "mine", "mpii_dir": "left/over"})
    run_stage("convert")
    assert (tmp_path / "data/mine.zarr/zarr.json").exists()


@pytest.mark.skipif(not os.environ.get("CI"), reason="an experiment may have changed params.yaml")
def test_the_committed_parameters_are_the_defaults():
    assert (REPO / "params.yaml").read_text() == (TEMPLATE / "params.yaml").read_text()


def test_the_parameters_of_the_first_release_still_plan():
    assert make_plans(Parameters(REPO / "tests/formats/v1/params.yaml"))["report"]["chosen"] == "all"


def test_a_full_size_profile_without_a_gpu_says_how_long_it_would_take(study, capsys, monkeypatch):
    monkeypatch.setenv("POSEFUSE_DEVICE", "cpu")
    write_params(study, {"profile": "mpii", "mpii.hourglass.stacks": 1, "mpii.hourglass.width": 16})
    run_stage("check")
    assert "and the 7 asked for about" in capsys.readouterr().out


def test_an_expected_failure_is_one_line_without_a_traceback(tmp_path):
    write_params(tmp_path, {"fusion": "D"})
    for command in (stage_command("report"), f"posefuse convert {REPO}/nowhere s.zarr"):
        done = run(command, tmp_path, check=False)
        assert (done.returncode, done.stderr.count("\n"), done.stderr[:7]) == (1, 1, "error: ")


def test_a_bad_run_time_setting_is_named(monkeypatch):
    monkeypatch.setenv("POSEFUSE_PRECISION", "half")
    with pytest.raises(UserError, match=r"precision: .*'bf16'"):
        Runtime.from_environment()
