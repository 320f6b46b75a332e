"""A task is a training, an evaluation or a classifier's fit, with all that a worker needs to do it on any machine."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json

TASK, STATUS, LOG = "task.json", "status.json", "log.txt"
SECONDS_BETWEEN_REPORTS = 1


@dataclass(frozen=True)
class Task:
    kind: Literal["train", "evaluate", "fit"]
    # What the user sees, such as C/seed0.
    name: str
    # The result's place on the shelf.
    digest: str
    # The fingerprint of the code that must do it.
    code: dict[str, str]
    settings: dict[str, Any]

    @property
    def folder_name(self) -> str:
        return f"{self.kind}-{self.name.replace('/', '-')}-{self.digest[:12]}"

    def write(self, folder: Path) -> None:
        write_json(folder / TASK, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**read_json(folder / TASK))


@dataclass
class Status:
    """How a task is going. Its worker writes it in the task's folder, and the user's command reads it there."""

    state: Literal["waiting", "starting", "running", "stopped", "done", "failed"] = "waiting"
    step: int = 0
    steps: int = 0
    seconds_left: float | None = None
    # The latest validation score.
    score: float | None = None
    # After a failure: why, and how many bytes of the log come before its traceback.
    cause: str = ""
    log_size: int | None = None

    def write(self, folder: Path) -> None:
        write_json(folder / STATUS, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        with suppress(OSError, UserError):
            return cls(**read_json(folder / STATUS))
        return cls()


class Reporter:
    """Keeps a task's status up to date. Without a folder it tells no one."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self.status = folder, Status()
        self._first: tuple[int, float] | None = None  # a step, and when it was done
        self._next_report = 0.0

    def report(self, **changes: Any) -> None:
        self.status = Status(**{**asdict(self.status), **changes})
        if self.folder:
            self.status.write(self.folder)

    def advance(self, step: int, steps: int) -> None:
        now = time.monotonic()
        if self._first is None:
            self._first = step, now
        first_step, first_time = self._first
        if now < self._next_report and step < steps:
            return
        self._next_report = now + SECONDS_BETWEEN_REPORTS
        left = (steps - step) * (now - first_time) / (step - first_step) if step > first_step else None
        self.report(state="running", step=step, steps=steps, seconds_left=left)
