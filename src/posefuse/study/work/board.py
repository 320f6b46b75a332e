"""The user's one view of the tasks: redrawn in place on a terminal, and printed now and then in a log."""

import shutil
import sys
import time
from collections import Counter

from posefuse.study.work.task import Status

TERMINAL_SECONDS, LOG_SECONDS = 0.5, 15
UP_AND_CLEAR = "\x1b[{lines}F\x1b[J"
ORDER = ("running", "starting", "stopped", "failed", "waiting", "done")
SPARE_LINES = 3


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"


def _row(name: str, status: Status) -> str:
    cells = [f"  {name}", f"{status.state:<8}"]
    if status.steps:
        step, steps = f"{status.step:,}", f"{status.steps:,}"
        cells.append(f"step {step.rjust(len(steps))} of {steps}")
    if status.score is not None:
        cells.append(f"validation {status.score:.1f}")
    if status.state == "running" and status.seconds_left is not None:
        cells.append(f"{_duration(status.seconds_left)} left")
    return "  ".join(cells).rstrip()


def _seconds_left(statuses: list[Status], slots: int) -> float | None:
    """Each task that has not begun is taken to last as long as those that are running."""
    timed = [one for one in statuses if one.state == "running" and one.seconds_left and one.step < one.steps]
    if not timed:
        return None
    whole = max((one.seconds_left or 0) * one.steps / (one.steps - one.step) for one in timed)
    free_at = [one.seconds_left or 0 for one in timed]  # for each slot, when its last task ends
    starting = sum(one.state == "starting" for one in statuses)
    free_at += [whole] * min(starting, slots - len(free_at))
    waiting = sum(one.state in ("waiting", "stopped") for one in statuses)
    for _ in range(waiting):
        free_at.sort()
        free_at[0] += whole
    return max(free_at)


class Board:
    def __init__(self, slots: int) -> None:
        self.slots, self.is_terminal = slots, sys.stdout.isatty()
        self.interval = TERMINAL_SECONDS if self.is_terminal else LOG_SECONDS
        self._next_time = time.monotonic() + self.interval
        self._drawn_lines = 0

    def lines(self, statuses: dict[str, Status], most_rows: int) -> list[str]:
        """If not all tasks fit, the busy ones are shown."""
        busiest = sorted(statuses, key=lambda name: ORDER.index(statuses[name].state))[:most_rows]
        width = max(map(len, statuses))
        rows = [_row(name.ljust(width), status) for name, status in statuses.items() if name in busiest]
        counts: Counter[str] = Counter(status.state for status in statuses.values())
        summary = ", ".join(f"{counts[state]} {state}" for state in ORDER if counts[state])
        left = _seconds_left(list(statuses.values()), self.slots)
        return [*rows, f"  {summary}" + ("" if left is None else f"; about {_duration(left)} left in all")]

    def show(self, statuses: dict[str, Status]) -> None:
        if time.monotonic() < self._next_time:
            return
        self._next_time = time.monotonic() + self.interval
        if not self.is_terminal:
            busy = sum(status.state not in ("waiting", "done") for status in statuses.values())
            print(*self.lines(statuses, busy), sep="\n", flush=True)
            return
        columns, rows = shutil.get_terminal_size()
        lines = [line[: columns - 1] for line in self.lines(statuses, max(rows - SPARE_LINES, 1))]
        self.erase()
        print(*lines, sep="\n", flush=True)
        self._drawn_lines = len(lines)

    def erase(self) -> None:
        """Before anything else is printed."""
        if self._drawn_lines:
            print(UP_AND_CLEAR.format(lines=self._drawn_lines), end="", flush=True)
        self._drawn_lines = 0
