"""Trainings side by side on this machine, and the user's view of them."""

import json
import os
import re
import signal
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from harness import stage_command
from helpers import run, start_until, survivors, tree_bytes, wait_until, write_params

from posefuse.plumbing import hardware
from posefuse.plumbing.runtime import Runtime
from posefuse.study.launch import run_stage
from posefuse.study.work import capacity as capacities
from posefuse.study.work.board import Board
from posefuse.study.work.local import LocalRunner
from posefuse.study.work.task import Status, Task

TWO = {"POSEFUSE_JOBS": "2", "OMP_NUM_THREADS": "1", "POSEFUSE_DEVICE": "cpu"}
ENDLESS = {"fusion": "C", "seeds": [0, 1, 2], "demo.hourglass.train.steps": 10**6}
# A fusion form that draws from Python's own generator, fails for seed 7 and crashes for seed 8.
FORM = """
import os
import random

import torch

from posefuse.models.fusion import Form

DRAWS = {random.Random(seed).random(): seed for seed in range(9)}


class Moody(Form):
    def __init__(self, activities, width, is_identity):
        super().__init__(activities, width, is_identity)
        draw = random.random()
        self.seed, self.shift = DRAWS.get(draw), torch.nn.Parameter(torch.tensor(draw))

    def forward(self, features, activity):
        if self.training and self.seed == 7:
            raise ValueError("not this seed")
        if self.training and self.seed == 8:
            os.abort()
        return features + self.shift
"""


@pytest.fixture
def moody(study):
    (study / "networks").mkdir()
    (study / "networks/moody.py").write_text(FORM)
    return {"fusion": "C", "demo.fusion.form": "moody"}


def test_a_models_bits_do_not_depend_on_what_ran_before_or_beside_it(study, moody):
    write_params(study, {**moody, "seeds": [0, 1, 2]})
    said = run(stage_command("train"), study, **TWO).stdout
    assert "To train (3), 2 at a time on the CPU, with 1 thread each: C/seed0, C/seed1, C/seed2." in said
    assert len(re.findall("^Training", said, re.MULTILINE)) == 3
    assert not list(study.glob(".jobs/*"))
    (study / "models").rename(study / "together")
    run(stage_command("train", "C", "2"), study, **TWO, DVC_ROOT=str(study / "alone"))
    assert tree_bytes(study / "models/demo/C/seed2") == tree_bytes(study / "together/demo/C/seed2")
    assert run(stage_command("train"), study, **TWO).stdout == "Already trained (3): C/seed0, C/seed1, C/seed2.\n"


def test_a_worker_takes_task_after_task(study, monkeypatch):
    started, new_worker = [], LocalRunner._new_worker
    monkeypatch.setattr(LocalRunner, "_new_worker", lambda *arguments: started.append(1) or new_worker(*arguments))
    monkeypatch.setenv("POSEFUSE_JOBS", "1")
    write_params(study, {"fusion": "regression"})
    run_stage("train")
    run_stage("evaluate")
    assert len(started) == 2
    assert len(list(study.glob("results/demo/alexnet-*.npz"))) == 3


def test_a_failed_task_stops_no_other_and_the_end_names_it_its_cause_and_its_log(study, moody):
    write_params(study, {**moody, "seeds": [6, 7, 8, 9]})
    done = run(stage_command("train"), study, check=False, **TWO)
    assert done.returncode == 1
    assert "Traceback" not in done.stdout + done.stderr
    assert "2 of 4 failed to train" in done.stderr
    assert "C/seed8: its worker ended with SIGABRT" in done.stderr
    log = re.search(r"C/seed7: ValueError: not this seed\nIts log is (.+)", done.stderr)[1]
    assert 'moody.py", line' in Path(log).read_text()
    assert sorted(path.parent.name for path in study.glob("models/demo/C/*/model.json")) == ["seed6", "seed9"]


def test_no_worker_outlives_a_killed_command(study):
    write_params(study, ENDLESS)
    command = start_until(stage_command("train"), study, "^Training", 2, **TWO)
    workers = psutil.Process(command.pid).children()
    command.kill()
    assert len(workers) == 2
    assert survivors(workers) == []


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGTERM), (os.kill, signal.SIGTERM)]
)
def test_a_signal_to_the_command_or_its_group_makes_each_training_save(study, send, number):
    write_params(study, ENDLESS)
    command = start_until(stage_command("train"), study, "^Training", 2, **TWO)
    assert wait_until(lambda: [Status.read(task).state for task in study.glob(".jobs/*")] == ["running"] * 2)
    send(command.pid, number)
    said = command.communicate()[0]
    assert (command.returncode, said.count("Stopped C/seed"), said.count("Traceback")) == (128 + number, 2, 0)
    assert len({path.parent for path in study.glob(".checkpoints/*/*.pt")}) == 2


def test_torchrun_spreads_each_training_of_the_stage(study):
    write_params(study, {"fusion": "C"})
    variables = {"POSEFUSE_TORCHRUN": "--nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29619"}
    said = run(stage_command("train"), study, **TWO, **variables, GLOO_SOCKET_IFNAME="lo").stdout
    assert len(re.findall("^Training", said, re.MULTILINE)) == 1
    card = json.loads((study / "models/demo/C/seed0/model.json").read_text())
    assert card["training"]["conditions"][0]["processes"] == 2


@pytest.mark.parametrize(
    ("gpus", "gigabytes", "tasks", "settings", "threads", "expected"),
    [
        (8, 1, 21, {}, "", (8, 2)),
        (8, 1, 3, {}, "", (3, 5)),
        (8, 1, 21, {"jobs": 2}, "", (2, 8)),
        (8, 1, 21, {"device": "cuda:3"}, "", (1, 16)),
        (0, 100, 21, {}, "", (16, 1)),
        (0, 100, 7, {}, "", (7, 2)),
        (0, 100, 21, {}, "4", (4, 4)),
        (0, 100, 1, {}, "", (1, 16)),
        (0, 3, 21, {}, "", (2, 8)),
    ],
)
def test_the_workers_fill_the_gpus_or_the_cores_as_memory_allows(
    make_job, store, monkeypatch, gpus, gigabytes, tasks, settings, threads, expected
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(capacities, "usable_cores", lambda: 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=gigabytes * 1e9))
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    task = Task("train", "C/seed0", "0", {}, {"job": make_job().model_dump(), "store": str(store.path)})
    assert capacities.capacity([task] * tasks, Runtime(**settings))[:2] == expected


def test_a_full_size_training_has_a_small_machine_to_itself(make_job, store, monkeypatch):
    monkeypatch.setattr(capacities, "usable_cores", lambda: 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=32e9))
    job = make_job(changes={"profile": "mpii"})
    task = Task("train", "C/seed0", "0", {}, {"job": job.model_dump(), "store": str(store.path)})
    assert capacities.capacity([task] * 7, Runtime(device="cpu")).workers == 1


def test_workers_whose_crops_would_not_fit_together_read_them_for_each_batch(make_job, store, monkeypatch):
    task = Task("train", "C/seed0", "0", {}, {"job": make_job().model_dump(), "store": str(store.path)})
    crop_bytes = len(store) * 3 * 48**2
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10 * crop_bytes))
    runners = (LocalRunner([task] * 8, Runtime(device="cpu", jobs=jobs)) for jobs in (3, 4))
    assert [runner._environment.get("POSEFUSE_STORE") for runner in runners] == [None, "stream"]


@pytest.mark.parametrize(("tasks", "jobs", "slots"), [(4, None, 2), (3, None, 3), (3, 2, 2)])
def test_the_last_training_shares_the_cores_unless_the_user_set_a_limit(
    make_job, store, monkeypatch, tasks, jobs, slots
):
    monkeypatch.setattr(capacities, "usable_cores", lambda: 2)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100e9))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    task = Task("train", "C/seed0", "0", {}, {"job": make_job().model_dump(), "store": str(store.path)})
    assert LocalRunner([task] * tasks, Runtime(device="cpu", jobs=jobs)).slots == slots


def test_more_workers_than_gpus_share_them_evenly(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=f"card{index}"))
    monkeypatch.setattr(tempfile, "gettempdir", lambda: str(tmp_path))
    claims = [hardware._own_gpu.__wrapped__() for _ in range(5)]
    assert [index for index, _ in claims] == [0, 1, 0, 1, 0]


def test_the_view_has_each_tasks_state_step_score_and_time_left():
    statuses = {
        "A/seed0": Status("done", 1000, 1000, 0, 88.04),
        "B/seed0": Status("running", 250, 1000, 90, 61.5),
        "C/seed0": Status("running", 750, 1000, 30),
        "C/seed10": Status(),
    }
    assert Board(slots=2).lines(statuses, most_rows=9) == [
        "  A/seed0   done      step 1,000 of 1,000  validation 88.0",
        "  B/seed0   running   step   250 of 1,000  validation 61.5  0:01:30 left",
        "  C/seed0   running   step   750 of 1,000  0:00:30 left",
        "  C/seed10  waiting",
        "  2 running, 1 waiting, 1 done; about 0:02:30 left in all",
    ]
    assert [line.split()[0] for line in Board(slots=2).lines(statuses, most_rows=2)] == ["B/seed0", "C/seed0", "2"]
