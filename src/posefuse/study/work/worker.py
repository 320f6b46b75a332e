"""A worker: `python -m posefuse.study.work.worker OWNER [FOLDER]`.

It does the task in FOLDER or, without one, each task whose folder it is sent on standard input. It ends when a task
fails, when its input ends, and when the process OWNER does.
"""

import gc
import importlib
import json
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import psutil

from posefuse.plumbing.errors import UserError, first_line
from posefuse.plumbing.processes import is_first_rank, when_any_ends
from posefuse.plumbing.progress import hide_progress
from posefuse.plumbing.runtime import Runtime
from posefuse.study.fingerprints import PACKAGE, load_planned_code
from posefuse.study.work.task import LOG, Reporter, Task

# Each has a function `perform(task, reporter)`. They load torch, which the user's own process can do without.
PERFORMERS = {
    "train": "posefuse.study.work.training",
    "evaluate": "posefuse.study.work.evaluation",
    "fit": "posefuse.study.work.classification",
}
FAILED = 1


def torchrun_command(runtime: Runtime) -> list[str]:
    return [sys.executable, "-m", "torch.distributed.run", *shlex.split(runtime.torchrun)]


def is_shared_among_ranks(task: Task, runtime: Runtime) -> bool:
    return task.kind == "train" and bool(runtime.torchrun)


def worker_command(task: Task, runtime: Runtime) -> list[str]:
    """For a worker that this process owns. Under torchrun, it must be given the task's folder."""
    python = torchrun_command(runtime) if is_shared_among_ranks(task, runtime) else [sys.executable]
    return [*python, "-m", "posefuse.study.work.worker", str(os.getpid())]


def source_path() -> str:
    """A PYTHONPATH on which this copy of posefuse comes first, as a temporary experiment's own source must."""
    source = [str(PACKAGE.parent)] if PACKAGE.parent.name != "site-packages" else []
    return os.pathsep.join(filter(None, [*source, os.environ.get("PYTHONPATH")]))


def worker_environment(threads: int | None) -> dict[str, str]:
    # A safe path keeps the study's own files from hiding modules of the same name.
    variables = {"PYTHONPATH": source_path(), "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
    if threads:
        variables |= {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    return {**os.environ, **variables}


def perform(task: Task, reporter: Reporter) -> None:
    """Do the task in this process, and leave its result on the shelf."""
    Runtime.from_environment().set_up_triton()
    performer = importlib.import_module(PERFORMERS[task.kind])
    load_planned_code(task.code)
    performer.perform(task, reporter)


def _write_output_to(log: Path) -> None:
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(file.fileno(), stream.fileno())


def _work_on(folder: Path) -> None:
    _write_output_to(folder / LOG)
    reporter = Reporter(folder if is_first_rank() else None)
    reporter.report(state="starting")
    try:
        perform(Task.read(folder), reporter)
    except SystemExit:  # a training that was told to stop, and has saved
        reporter.report(state="stopped")
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, UserError | OSError) else first_line(error)
        reporter.folder = folder  # any rank may be the one that fails
        reporter.report(state="failed", cause=cause, log_size=(folder / LOG).stat().st_size)
        traceback.print_exc()
        sys.exit(FAILED)  # it may have left the process or its GPU in a bad state
    reporter.report(state="done")
    gc.collect()


def _sent_folders() -> Iterator[str]:
    for line in sys.stdin:
        yield json.loads(line)


def main(owner: str, *folders: str) -> None:
    when_any_ends([psutil.Process(int(owner))], lambda: os._exit(FAILED))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the owner hears Ctrl-C too, and passes it on as SIGTERM
    hide_progress()
    for folder in folders or _sent_folders():
        _work_on(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
