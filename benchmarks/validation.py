"""The launches from Python, and on a GPU the duration, of one validation of the `paper` profile at MPII's size.

It is compared with an eager validation in training batches. Without a GPU, a narrow network with the same layers gives
the counts, which then lack the copies to the device.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from harness import FULL_SIZE, MPII_PEOPLE, full_size_study, job_in, seconds, skip_backend_timing, write_params
from torch.utils._python_dispatch import TorchDispatchMode

from posefuse.data.store import Store
from posefuse.plumbing import graphs
from posefuse.plumbing.hardware import Hardware
from posefuse.training.trainer import Trainer
from posefuse.training.validation import Validator

ON_GPU = torch.cuda.is_available()
NARROW = {"paper.hourglass.width": 8, "paper.hourglass.train.steps": 1}
capture_graph = graphs.record_graph


class LaunchCounter(TorchDispatchMode):
    """Counts graph replays, and calls of PyTorch operators other than views and allocations."""

    def __init__(self) -> None:
        super().__init__()
        self.launch_count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        self.launch_count += not operator.is_view and "empty" not in operator.name()
        return operator(*arguments, **options or {})

    def capture_counted_graph(self, work: Callable[[], None]) -> Callable[[], None]:
        work()
        replay = capture_graph(work) if ON_GPU else lambda: None

        def replay_and_count() -> None:
            self.launch_count += 1
            replay()

        return replay_and_count


def measure_validation(trainer: Trainer, uses_graph: bool) -> str:
    rows = np.resize(trainer.validation_rows, MPII_PEOPLE["validation"])
    trainer.step.is_recorded = uses_graph
    validator = Validator(trainer.step, trainer.feed, rows, trainer.activity[rows])
    if not uses_graph:
        validator.batch_size = trainer.job.recipe.batch_size
    counter = LaunchCounter()
    if uses_graph:
        with patch.object(graphs, "record_graph", counter.capture_counted_graph):
            validator.validate()
        counter.launch_count = 0
    with counter:
        validator.validate()
    mode = "graph" if uses_graph else "eager"
    result = f"batch {validator.batch_size}, {mode}: {counter.launch_count:,} launches"
    return f"{result}, {seconds(validator.validate):.2f} s" if ON_GPU else result


def main() -> None:
    skip_backend_timing()
    with tempfile.TemporaryDirectory() as temporary_directory:
        study_directory = Path(temporary_directory)
        full_size_study(study_directory)
        write_params(study_directory, FULL_SIZE | {"profile": "paper"} | ({} if ON_GPU else NARROW))
        trainer = Trainer(job_in(study_directory, "C"), Store(study_directory / "data/mpii.zarr"), Hardware())
        print(f"{trainer.hardware}, torch {torch.__version__}")
        trainer.hardware.is_gpu = True  # for a GPU's batch size
        for uses_graph in (False, True):
            print(measure_validation(trainer, uses_graph), flush=True)


if __name__ == "__main__":
    main()
