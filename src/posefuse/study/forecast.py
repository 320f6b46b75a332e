"""Saying at once, before any download, how long a run on all of MPII would take on a CPU."""

import time
from typing import Any

import torch

from posefuse.data.skeleton import MPII
from posefuse.models.fusion import Fusion
from posefuse.models.network import NETWORKS, move_network
from posefuse.plumbing.hardware import Hardware
from posefuse.training.job import Job

MPII_TRAINING_PEOPLE = 23_100
TIMED_SAMPLES = 2


def _cpu_hours(job: Job, hardware: Hardware) -> float:
    """For one training on all of MPII, from one timed forward and backward pass."""
    architecture = NETWORKS[job.network].parse({**job.architecture, "skeleton": MPII}, job.network)
    network = architecture.build(Fusion())
    move_network(network, hardware.device)
    size = architecture.input_size
    images = torch.rand(TIMED_SAMPLES, size, size, 3).permute(0, 3, 1, 2)
    for _ in range(2):  # the first pass warms up
        started = time.perf_counter()
        with hardware.autocast():
            outputs = network(images, torch.zeros(TIMED_SAMPLES, dtype=torch.long))
        torch.stack(outputs).float().square().mean().backward()
    samples = job.recipe.total_steps(MPII_TRAINING_PEOPLE) * job.recipe.batch_size
    return samples * (time.perf_counter() - started) / TIMED_SAMPLES / 3600


def _duration(hours: float) -> str:
    if hours < 2:
        return f"{60 * hours:.1f} minutes"
    return f"{hours:.1f} hours" if hours < 48 else f"{hours / 24:,.1f} days"


def warn_without_gpu(job: dict[str, Any], runs: int) -> None:
    hardware = Hardware()  # it refuses a GPU that cannot be used
    if not hardware.is_gpu:
        hours = _cpu_hours(Job.model_validate(job), hardware)
        print(
            f"There is no GPU. On this {hardware}, one training on all of MPII would take about {_duration(hours)}, "
            f"and the {runs} asked for about {_duration(runs * hours)}. profile=small is sized for a CPU."
        )
