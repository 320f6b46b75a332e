"""`make lowest`: the tests again, on the oldest Python and version of each dependency that pyproject.toml allows."""

import re
import sys
import tomllib

import pytest
from harness import REPO
from helpers import run

LEFT_OUT = "not test_intervals"  # they take long, on NumPy alone


@pytest.mark.lowest
def test_the_lower_bounds_resolve_and_pass(tmp_path):
    """On Linux, the oldest torch brings its own Triton and CUDA libraries, which are a download of several GB."""
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    bounded = project["dependencies"] + [one for extra in project["optional-dependencies"].values() for one in extra]
    oldest = [one.replace(">=", "==") for one in bounded if ">=" in one]
    tools = ["pytest", "pytest-xdist", "hypothesis", "pycocotools"]
    python = tmp_path / "venv/bin/python"
    oldest_python = "python" + project["requires-python"].removeprefix(">=")
    run([oldest_python, "-m", "venv", tmp_path / "venv"], REPO)
    run([sys.executable, "-m", "uv", "pip", "install", "--python", python, "--editable", REPO, *oldest, *tools], REPO)
    done = run([python, "-m", "pytest", "--tb=short", "--numprocesses=2", "-k", LEFT_OUT], REPO, OMP_NUM_THREADS="1")
    print(summary := done.stdout.splitlines()[-1])
    assert re.search(r"\d{3} passed", summary)
