import errno
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from harness import ENVIRONMENT, stage_command
from helpers import CODE, run, tree_bytes, write_params

from posefuse.models.saved import read_card
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json
from posefuse.plumbing.hardware import Hardware, using_threads
from posefuse.plumbing.runtime import Runtime
from posefuse.training.checkpoints import Checkpoints, claimed_checkpoints
from posefuse.training.identity import training_inputs
from posefuse.training.loop import train

EVERY_STEP = Runtime(device="cpu", checkpoint_seconds=0)


@pytest.fixture
def fill_disk(monkeypatch):
    """Makes the write after `writes` good ones stop halfway."""

    def fill(writes):
        write, results = Path.write_bytes, iter([True] * writes + [False])

        def write_bytes(path, content):
            if path.suffix != ".pt" or next(results, True):
                return write(path, content)
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(Path, "write_bytes", write_bytes)

    return fill


@pytest.mark.parametrize(
    ("variant", "changes"),
    [
        ("C", {"demo.hourglass.train.averaging": 0.9}),
        ("B", {"demo.hourglass.train.optimiser": "adam"}),
        ("A", {"demo.hourglass.train.optimiser": "rmsprop"}),
        ("alexnet-plain", {"demo.alexnet.dropout": 0.5, "regression.plain.steps": 12}),
    ],
)
def test_after_a_full_disk_the_result_is_bit_identical(make_job, store, tmp_path, fill_disk, capsys, variant, changes):
    job, hardware = make_job(variant, changes), Hardware(EVERY_STEP)
    train(job, store, hardware, tmp_path / "straight", tmp_path / "first", CODE)
    fill_disk(6)
    with pytest.raises(UserError, match="No space left"):
        train(job, store, hardware, tmp_path / "resumed", tmp_path / "second", CODE)
    train(job, store, hardware, tmp_path / "resumed", tmp_path / "second", CODE)
    assert "Resuming from step 6" in capsys.readouterr().out
    assert tree_bytes(tmp_path / "resumed") == tree_bytes(tmp_path / "straight")
    assert not list(tmp_path.glob("second/[!.]*"))


def test_after_each_kind_of_signal_the_result_is_bit_identical(study):
    write_params(study, {"demo.hourglass.train.steps": 120})
    command = stage_command("train", "C", "0")
    run(command, study, DVC_ROOT=str(study / "elsewhere"))
    straight = tree_bytes(study / "models")
    shutil.rmtree(study / "models")

    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        before = set(study.glob(".checkpoints/*/0*.pt"))
        environment = {**ENVIRONMENT, "POSEFUSE_CHECKPOINT_SECONDS": "0"}
        process = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        while not set(study.glob(".checkpoints/*/0*.pt")) - before and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        output = process.communicate()[0]
        assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
        assert "Traceback" not in output
    assert "Resuming from step" in run(command, study).stdout
    for name in ("loss", "rate", "samples_per_second", "validation_pckh"):
        rows = (study / f"dvclive/demo/C/seed0/plots/metrics/{name}.tsv").read_text().splitlines()[1:]
        assert [int(row.split()[0]) for row in rows if not row.startswith("100")] == [40, 80, 120]
    assert tree_bytes(study / "models") == straight


def test_changed_parameters_data_or_code_start_afresh(make_job, store, cpu, tmp_path, capsys, monkeypatch):
    def is_reused(job, code=CODE):
        train(job, store, cpu, tmp_path / "model", tmp_path / "checkpoints", code)
        return "already trained" in capsys.readouterr().out

    assert [is_reused(make_job()), is_reused(make_job())] == [False, True]
    assert not is_reused(make_job(), {"posefuse.training.loop": "fedcba9876543210"})
    assert not is_reused(make_job(seed=1))
    assert not is_reused(make_job(changes={"demo.augment.colour": 0.1}))
    assert [is_reused(make_job()), is_reused(make_job())] == [False, True]
    monkeypatch.setattr(store, "content_digest", "other data")
    assert not is_reused(make_job())


def test_a_restart_remarks_on_edited_code_and_not_on_changed_parameters(make_job, store, tmp_path, fill_disk, capsys):
    arguments = store, Hardware(EVERY_STEP), tmp_path / "model", tmp_path / "checkpoints"
    fill_disk(3)
    with pytest.raises(UserError, match="No space left"):
        train(make_job(), *arguments, CODE)
    train(make_job(changes={"demo.augment.colour": 0.1}), *arguments, CODE)
    assert "checkpoint" not in capsys.readouterr().out
    train(make_job(), *arguments, {"posefuse.training.loop": "f" * 16})
    said = capsys.readouterr().out
    assert "An interrupted run left a checkpoint, but since then code.posefuse.training.loop changed." in said


def test_a_resumed_run_keeps_its_number_of_threads(make_job, store, tmp_path, fill_disk):
    job, hardware = make_job(), Hardware(EVERY_STEP)
    with using_threads(2):
        train(job, store, hardware, tmp_path / "straight", tmp_path / "first", CODE)
        fill_disk(6)
        with pytest.raises(UserError, match="No space left"):
            train(job, store, hardware, tmp_path / "resumed", tmp_path / "second", CODE)
    with using_threads(1):
        train(job, store, hardware, tmp_path / "resumed", tmp_path / "second", CODE)
        assert hardware.name == "CPU (1 thread)"
    assert tree_bytes(tmp_path / "resumed") == tree_bytes(tmp_path / "straight")
    assert [entry["device"] for entry in read_card(tmp_path / "resumed").training["conditions"]] == ["CPU (2 threads)"]


def test_a_flipped_bit_falls_back_one_checkpoint(tmp_path):
    def damage_newest():
        path = max(tmp_path.glob("*.pt"))
        path.write_bytes(path.read_bytes()[:-1] + b"\xff")

    saved = Checkpoints(tmp_path)
    for step in (8, 9, 10):
        saved.save({"step": step}, step)
    assert len(list(tmp_path.iterdir())) == 2
    damage_newest()
    assert saved.load() == {"step": 9}
    damage_newest()
    with pytest.raises(UserError, match="damaged"):
        saved.load()


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    Checkpoints(tmp_path).save({"step": Planted()}, 1)
    with pytest.raises(UserError, match="more than tensors"):
        Checkpoints(tmp_path).load()
    assert not (tmp_path / "ran").exists()


def test_no_interrupted_run_is_forgotten_however_many_there_are(tmp_path):
    for index in range(40):
        with claimed_checkpoints(tmp_path, {"run": index}) as interrupted:
            interrupted.save({}, 5)
    assert {read_json(path)["run"] for path in tmp_path.glob("*/inputs.json")} == set(range(40))


def test_an_identical_run_waits_and_finds_the_work_done(make_job, store, cpu, tmp_path, capsys):
    job, model, root = make_job(), tmp_path / "model", tmp_path / "checkpoints"
    train(job, store, cpu, tmp_path / "done", root, CODE)
    capsys.readouterr()
    with claimed_checkpoints(root, training_inputs(job.model_dump(mode="json"), store, CODE)):
        (second := threading.Thread(target=train, args=(job, store, cpu, model, root, CODE))).start()
        said = ""
        while "Waiting for the identical run" not in said and second.is_alive():
            time.sleep(0.01)
            said += capsys.readouterr().out
        shutil.copytree(tmp_path / "done", model)
    second.join()
    assert capsys.readouterr().out.strip() == "C/seed0 is already trained."
