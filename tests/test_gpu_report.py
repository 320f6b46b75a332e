"""The table that `make gpu` ends with, from parts that pass, fail, crash and hang."""

import sys

import gpu
import pytest
import torch

TESTS = """
def test_it_works(): pass
def test_it_breaks(): assert "a|b" == "c"
"""
FIGURES = "print('batch 8, ours: 500.00 samples/s\\nNot taking the fused path: why.'); raise SystemExit('no memory')"


def test_every_part_has_its_rows_and_a_fault_fails_the_command(tmp_path, monkeypatch, capsys):
    (tmp_path / "tests").mkdir()
    for name, text in (("test_gpu.py", TESTS), ("test_kernels.py", "")):
        (tmp_path / "tests" / name).write_text(text)
    parts = [
        gpu.Part("tests", [*gpu.PYTEST, "it"], 1),
        gpu.Part("hanging", ["-c", "import time; time.sleep(600)"], 0.001),
        gpu.Part("speed", ["-c", FIGURES], 1),
    ]
    monkeypatch.setattr(gpu, "REPO", tmp_path)
    monkeypatch.setattr(gpu, "create_rounds", lambda _: [parts[:2], parts[2:]])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    monkeypatch.setattr(gpu, "machine_rows", lambda: [gpu.Row("GPU", "a stand-in")])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(sys, "argv", ["gpu.py"])
    with pytest.raises(SystemExit, match="True"):
        gpu.main()
    output = capsys.readouterr().out
    assert output.index("| it works | passed |") < output.index("batch 8, ours: 500.00")  # the first round's table
    assert output.splitlines()[-7:] == [
        "| GPU | a stand-in |",
        "| it works | passed |",
        r"| it breaks | FAILED: AssertionError: assert 'a\|b' == 'c' |",
        "| hanging | NOT FINISHED in its time; run again, or with MINUTES=30 |",
        "| speed, batch 8, ours | 500.00 samples/s |",
        "| Not taking the fused path | why. |",
        "| speed | FAILED with status 1: no memory |",
    ]


@pytest.mark.parametrize(("major_capability", "override_count"), [(8, 0), (9, 1), (12, 0)])
def test_full_size_training_runs_first_and_only_hopper_overrides_the_architecture(major_capability, override_count):
    rounds = gpu.create_rounds(major_capability)
    assert [part.arguments for part in rounds[0]] == [["benchmarks/short_training.py"]]
    assert sum(bool(part.environment_variables) for parts in rounds for part in parts) == override_count


def test_part_runs_with_its_variables():
    arguments = ["-c", "import os; print('backend:', os.environ['TRITON_OVERRIDE_ARCH'])"]
    part = gpu.Part("pointers", arguments, 1, (("TRITON_OVERRIDE_ARCH", "sm86"),))
    assert gpu.part_rows(part, 60) == [gpu.Row("pointers, backend", "sm86")]
