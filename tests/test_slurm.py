"""POSEFUSE_SLURM against a real one-node cluster on loopback, which these tests start and stop: `make slurm`."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import REPO, stage_command
from helpers import run, start_until, tree_bytes, wait_until, write_params

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid() != 0, reason="needs Slurm, and root to start it"),
]
CLUSTER_SCRIPT = REPO / "tests/slurm.sh"
LONG = {"fusion": "C", "demo.hourglass.train.steps": 500}


@pytest.fixture(scope="module")
def configuration():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for a socket's path
        run(f"{CLUSTER_SCRIPT} {folder} > {folder}/started.txt 2>&1", REPO)
        yield f"{folder}/slurm.conf"
        run([CLUSTER_SCRIPT, folder, "stop"], REPO)


class Cluster:
    def __init__(self, configuration, study):
        self.study = study
        self.variables = {
            "SLURM_CONF": configuration,
            "POSEFUSE_SLURM": "-p main -J mine --time 20",
            "OMP_NUM_THREADS": "1",
        }

    def __call__(self, command, check=True, **variables):
        done = run(command, self.study, check, **self.variables | variables)
        return done.stdout + done.stderr

    def start(self, pattern, count=1, command=None, **variables):
        command = command or stage_command("train")
        return start_until(command, self.study, pattern, count, **self.variables | variables)

    def jobs(self, states="all"):
        return self(f"squeue --noheader --format %i --states {states}").split()

    def active(self):
        return self.jobs("pending,running,completing")

    def undisturbed_models(self):
        """Trained here, by a study with a shelf of its own."""
        shutil.rmtree(self.study / "models")
        run(stage_command("train"), self.study, DVC_ROOT=str(self.study / "other"), OMP_NUM_THREADS="1")
        return tree_bytes(self.study / "models")


@pytest.fixture
def cluster(configuration, study):
    yield (cluster := Cluster(configuration, study))
    cluster("scancel --signal KILL --user root; scancel --user root")
    wait_until(lambda: not cluster.active())


def test_trainings_and_evaluations_run_as_jobs_and_give_the_same_models(cluster, study):
    write_params(study, {"fusion": "C", "seeds": [0, 1, 2]})
    before = len(cluster.jobs())
    said = cluster(stage_command("train")) + cluster(stage_command("evaluate"))
    assert len(re.findall("^Training", said, re.MULTILINE)) == 3
    assert len(cluster.jobs()) - before == 4
    assert (study / "results/demo/C.npz").exists()
    assert tree_bytes(study / "models") == cluster.undisturbed_models()


def test_a_job_that_is_warned_of_its_end_or_pre_empted_saves_requeues_and_resumes(cluster, study):
    write_params(study, LONG)
    command = cluster.start("^Training")
    (job,) = cluster.active()
    for interruption in (f"scancel --signal USR2 {job}", f"scontrol requeue {job}"):
        assert wait_until(lambda: any('"running"' in path.read_text() for path in study.glob(".jobs/*/status.json")))
        cluster(interruption)
        # Slurm restarts it after a few seconds. Do not hurry that: it may kill a job that restarts within the second.
        assert wait_until(lambda: cluster.jobs("pending") == [job])
    said = command.communicate()[0]
    assert command.returncode == 0, said
    assert len(re.findall("^Resuming from step", said, re.MULTILINE)) == 2
    assert "Training" not in said
    assert tree_bytes(study / "models") == cluster.undisturbed_models()


def test_after_the_terminal_dies_the_same_command_finds_its_jobs(cluster, study):
    write_params(study, {**LONG, "seeds": [0, 1, 2], "demo.hourglass.train.steps": 300})
    before = len(cluster.jobs())
    first = cluster.start("^Training", 2)
    os.killpg(first.pid, signal.SIGHUP)
    said = first.said + first.communicate()[0] + cluster(stage_command("train"))
    assert "is already Slurm job" in said
    assert len(cluster.jobs()) - before == len(re.findall("^Training", said, re.MULTILINE)) == 3
    assert len(list(study.glob("models/demo/C/*/model.json"))) == 3


def test_ctrl_c_cancels_the_jobs_and_the_same_command_goes_on_at_once(cluster, study):
    write_params(study, {**LONG, "seeds": [0, 1, 2], "demo.hourglass.train.steps": 400})
    command = cluster.start("^Training", 2)
    jobs = cluster.active()
    os.killpg(command.pid, signal.SIGINT)
    assert "Cancelled Slurm jobs" in command.communicate()[0]
    assert len(jobs) == 3
    assert cluster.jobs("pending,running") == []
    cluster(stage_command("train"))
    assert len(list(study.glob("models/demo/C/*/model.json"))) == 3


def test_an_edit_made_while_a_job_waits_cannot_reach_the_shelf(cluster, study):
    for folder in ("src", "pipeline"):
        shutil.copytree(REPO / folder, study / folder, ignore=shutil.ignore_patterns("__pycache__"))
    write_params(study, {"fusion": "C"})
    command = cluster.start("^To train", command=["python", "pipeline/run.py", "train"], POSEFUSE_SLURM="--hold")
    assert wait_until(cluster.active)
    with Path("src/posefuse/training/step.py").open("a") as source:
        source.write("EDITED = True\n")
    cluster(f"scontrol release {cluster.active()[0]}")
    said = command.communicate()[0]
    assert "C/seed0: the code was edited after this run was planned (posefuse.training.step changed)" in said
    assert not list(study.glob(".shelf/models/*/*/model.json"))


def test_a_job_that_dies_is_named_and_bad_options_are_refused(cluster, study):
    write_params(study, {"fusion": "C"})
    command = cluster.start("^To train", POSEFUSE_SLURM="--hold")
    assert wait_until(cluster.active)
    cluster("scancel --user root")
    assert "C/seed0: its Slurm job was cancelled or died" in command.communicate()[0]
    said = cluster(stage_command("train"), check=False, POSEFUSE_SLURM="--partition 'none\ntouch ran'")
    assert "Traceback" not in said
    assert "POSEFUSE_SLURM" in said
    assert not (study / "ran").exists()
