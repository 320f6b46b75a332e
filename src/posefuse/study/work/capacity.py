"""How many tasks this machine runs at once, and with how many threads each."""

import os
from typing import NamedTuple

import psutil
import torch
from torch import Tensor

from posefuse.data.store import Store
from posefuse.models.network import Network
from posefuse.plumbing.runtime import Runtime
from posefuse.plumbing.threads import usable_cores
from posefuse.study.work.task import Task
from posefuse.study.work.worker import is_shared_among_ranks
from posefuse.training.job import Job

PROCESS_BYTES = 800e6  # Python with torch loaded
WEIGHT_COPIES = 10  # the network, its twin, the gradient, two moments, the best, and a checkpoint being written
USABLE_MEMORY = 0.66  # the rest is for the crops that the workers hold


class Capacity(NamedTuple):
    workers: int
    # For each worker. None leaves it to torchrun.
    threads: int | None
    description: str
    # Whether the workers must read the crops for each batch.
    streams: bool = False
    # Whether one more may share the cores, so that the last training does not leave all but one of them idle.
    has_spare: bool = False


def _kept_for_backward(network: Network, input_size: int) -> int:
    """The bytes of the activations of one sample in fp32."""
    weights = {weight.data_ptr() for weight in network.parameters()}
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.data_ptr() not in weights:
            kept[tensor.data_ptr()] = tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network.eval()(torch.zeros(1, 3, input_size, input_size), torch.zeros(1, dtype=torch.long))
    return sum(kept.values())


def _bytes_needed(task: Task) -> float:
    if task.kind != "train":
        return 2 * PROCESS_BYTES
    job = Job.model_validate(task.settings["job"])
    card = job.card(Store(task.settings["store"]))
    try:
        network = card.build()
        activations = job.recipe.batch_size * _kept_for_backward(network, card.input_size)
    except Exception:  # a fault in the user's network is reported by its task, with a log
        return PROCESS_BYTES
    return PROCESS_BYTES + activations + WEIGHT_COPIES * sum(weight.nbytes for weight in network.parameters())


def _gpu_count(runtime: Runtime) -> int:
    if runtime.device == "cpu" or runtime.kernels == "interpreted" or not torch.cuda.is_available():
        return 0
    return 1 if runtime.device.startswith("cuda:") else torch.cuda.device_count()


def _asked_threads() -> int | None:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() and int(asked) else None


def _workers_in_memory(task: Task) -> int:
    room = USABLE_MEMORY * psutil.virtual_memory().available
    return max(1, int(room / _bytes_needed(task)))


def _must_stream(task: Task, workers: int) -> bool:
    """Each worker would hold a copy of the crops, and all judge the free memory at the same moment."""
    if task.kind != "train":
        return False
    store = Store(task.settings["store"])
    shrink = min(task.settings["job"]["architecture"]["input_size"] / store.framing.resolution, 1)
    crop_bytes = len(store) * 3 * (shrink * store.framing.crop_size) ** 2
    return workers * crop_bytes > (1 - USABLE_MEMORY) * psutil.virtual_memory().available


def capacity(tasks: list[Task], runtime: Runtime) -> Capacity:
    if is_shared_among_ranks(tasks[0], runtime):
        return Capacity(1, None, "one at a time, through torchrun")
    gpus, asked_threads = _gpu_count(runtime), _asked_threads()
    if runtime.jobs or gpus:
        workers, has_spare = min(runtime.jobs or gpus, len(tasks)), False
    else:
        # A core does more for a small network by running a task of its own than by sharing one.
        by_cores = max(1, min(usable_cores() // (asked_threads or 1), len(tasks)))
        by_memory = _workers_in_memory(tasks[-1]) if by_cores > 1 else 1
        workers = min(by_cores, by_memory)
        has_spare = by_memory > workers and tasks[0].kind == "train"
    threads = asked_threads or max(1, usable_cores() // workers)
    if gpus:
        return Capacity(workers, threads, f"{workers} at a time on {min(gpus, workers)} of {gpus} GPUs")
    description = f"{workers} at a time on the CPU, with {threads} {'thread' if threads == 1 else 'threads'} each"
    streams = runtime.store == "auto" and _must_stream(tasks[0], workers + has_spare)
    return Capacity(workers, threads, description, streams, has_spare)
