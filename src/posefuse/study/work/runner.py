"""What runs tasks: this machine's workers, or a cluster."""

from pathlib import Path
from typing import Protocol

from posefuse.study.work.task import Task


class Runner(Protocol):
    # In the order in which to start them.
    tasks: list[Task]
    # Where they run, and how many at once, in words.
    description: str

    @property
    def slots(self) -> int:
        """How many tasks it takes at once."""

    def start(self, task: Task) -> Path:
        """Returns the task's folder, which has its status and its log."""

    def why_ended(self, task: Task) -> str | None:
        """None as long as something is, or will be, working on the task."""

    def release(self, task: Task, is_done: bool) -> None:
        """The task has ended, so its slot is free."""

    def close(self, is_cancelled: bool) -> None:
        """The command is ending. `is_cancelled` means that the user pressed Ctrl-C."""
