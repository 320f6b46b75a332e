"""Running a stage's missing tasks side by side, and showing how they go."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_text
from posefuse.plumbing.runtime import Runtime
from posefuse.study.work.board import Board
from posefuse.study.work.runner import Runner
from posefuse.study.work.task import LOG, Status, Task

POLL_SECONDS_PER_TASK, LONGEST_POLL = 0.02, 1.0
SHOWN = "shown.txt"  # how many bytes of the log the user has seen
MOST_NAMES = 24
PAST = {"train": "trained", "evaluate": "evaluated", "fit": "fitted"}


def _runner(tasks: list[Task], runtime: Runtime) -> Runner:
    """Each is imported only when wanted: one needs submitit, and the other loads torch."""
    if runtime.slurm:
        from posefuse.study.work.slurm import SlurmRunner

        return SlurmRunner(tasks, runtime)
    from posefuse.study.work.local import LocalRunner

    return LocalRunner(tasks, runtime)


def _names(tasks: list[Task]) -> str:
    more = f" and {len(tasks) - MOST_NAMES} more" if len(tasks) > MOST_NAMES else ""
    return ", ".join(task.name for task in tasks[:MOST_NAMES]) + more


def _new_lines(folder: Path, end: int | None) -> str:
    """What the task has printed since anyone last looked, up to the byte `end`."""
    with suppress(FileNotFoundError):
        start = int((folder / SHOWN).read_text()) if (folder / SHOWN).exists() else 0
        with (folder / LOG).open("rb") as log:
            log.seek(start)
            new = log.read(-1 if end is None else max(end - start, 0))
        if whole_lines := new[: new.rfind(b"\n") + 1]:
            write_text(folder / SHOWN, str(start + len(whole_lines)))
            return whole_lines.decode(errors="replace")
    return ""


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """So that the runner is closed, and the trainings save."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def leave(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + number)

    previous = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


class _Dispatch:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.board = runner, Board(runner.slots)
        self.waiting = list(runner.tasks)
        self.started: list[tuple[Task, Path]] = []
        self.statuses = {task.name: Status() for task in runner.tasks}
        self.failures: list[str] = []

    def run(self) -> None:
        while self.waiting or self.started:
            while self.waiting and len(self.started) < self.runner.slots:
                self.board.erase()
                task = self.waiting.pop(0)
                self.started.append((task, self.runner.start(task)))
            time.sleep(min(POLL_SECONDS_PER_TASK * len(self.started), LONGEST_POLL))
            for task, folder in list(self.started):
                self._look_at(task, folder)
            self.board.show(self.statuses)

    def relay(self, folder: Path) -> Status:
        """Print what the task has printed, apart from a traceback, and return its status."""
        status = Status.read(folder)
        if text := _new_lines(folder, status.log_size):
            self.board.erase()
            print(text, end="", flush=True)
        return status

    def _look_at(self, task: Task, folder: Path) -> None:
        ending = self.runner.why_ended(task)  # first, so that the status that is read next is the worker's last
        status = self.statuses[task.name] = self.relay(folder)
        if not ending and status.state not in ("done", "failed"):
            return
        if status.state != "done":
            status.state = "failed"
            self.failures.append(f"{task.name}: {status.cause or ending}\nIts log is {folder / LOG}")
        self.started.remove((task, folder))
        self.runner.release(task, is_done=status.state == "done")


def run_tasks(missing: list[Task], shelved: list[Task]) -> None:
    """Each result lands on the shelf. A task that fails stops no other, and is named at the end."""
    if shelved:
        print(f"Already {PAST[shelved[0].kind]} ({len(shelved)}): {_names(shelved)}.", flush=True)
    if not missing:
        return
    verb = missing[0].kind
    runner = _runner(missing, Runtime.from_environment())
    print(f"To {verb} ({len(missing)}), {runner.description}: {_names(missing)}.", flush=True)
    dispatch = _Dispatch(runner)
    is_cancelled = False
    with _exiting_on_sigterm():
        try:
            dispatch.run()
        except KeyboardInterrupt:
            is_cancelled = True
            raise
        finally:
            dispatch.board.erase()
            runner.close(is_cancelled)
            for _, folder in dispatch.started:
                dispatch.relay(folder)
    if dispatch.failures:
        count = f"{len(dispatch.failures)} of {len(missing)} failed to {verb}"
        raise UserError("\n".join([f"{count}; all that finished is kept.", *dispatch.failures]))
