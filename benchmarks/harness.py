"""What the benchmarks share: scratch studies, separate processes and timing."""

import copy
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

if TYPE_CHECKING:
    from posefuse.data.store import Store
    from posefuse.training.job import Job

REPO = Path(__file__).absolute().parents[1]
sys.path.insert(0, str(REPO / "src"))  # so that the benchmarks also run without an installation
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
FULL_SIZE: dict[str, Any] = {"profile": "mpii", "mpii_dir": "data/sources/demo"}  # the parameters of `full_size_study`
MPII_PEOPLE = {"train": 23_100, "validation": 2_900}  # about eight tenths and one tenth of its 28,883


@cache
def _default_params() -> Any:
    return YAML(typ="safe").load(REPO / "src/posefuse/study/template/params.yaml")


def write_params(folder: Path, changes: dict[str, Any]) -> Path:
    """The default parameters with dotted names changed."""
    yaml, params = YAML(), copy.deepcopy(_default_params())
    for name, value in changes.items():
        *parents, key = name.split(".")
        section = params
        for parent in parents:
            section = section[parent]
        section[key] = value
    folder.mkdir(parents=True, exist_ok=True)
    yaml.dump(params, folder / "params.yaml")
    return folder / "params.yaml"


def stage_command(*arguments: str) -> list[str]:
    return [sys.executable, str(REPO / "pipeline/run.py"), *arguments]


def stage(folder: Path, *arguments: str, **variables: str) -> None:
    subprocess.run(
        stage_command(*arguments), cwd=folder, env={**ENVIRONMENT, **variables}, stdout=sys.stderr, check=True
    )


def full_size_study(folder: Path) -> None:
    """A store of drawn people at the mpii profile's size. Speed does not depend on what the crops show."""
    write_params(folder, {"demo.drawing.videos": 100})
    stage(folder, "draw")
    write_params(folder, FULL_SIZE)
    stage(folder, "convert")


def skip_backend_timing() -> None:
    """Make a long training take the fused backend untimed, unless the user has set POSEFUSE_KERNELS."""
    os.environ.setdefault("POSEFUSE_KERNELS", "fused")


def job_in(folder: Path, variant: str, seed: int = 0) -> "Job":
    from posefuse.study.jobs import Jobs
    from posefuse.study.parameters import Parameters

    return Jobs(Parameters(folder / "params.yaml")).job(variant, seed)


def save_untrained_model(folder: Path, job: "Job", store: "Store") -> Path:
    from posefuse.models.saved import save_model

    save_model(folder / "model", card := job.card(store), card.build().state_dict())
    return folder / "model"


def in_own_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """So that one contender's allocator settings, caches and memory do not reach another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """After one call to warm up."""
    work()
    return statistics.median(seconds(work) for _ in range(repeats))
