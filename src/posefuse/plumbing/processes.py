"""This process among others: its rank under torchrun, and ending when the one that it works for has gone."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

POLL_SECONDS = 0.25
SHELLS = ("sh", "bash", "dash", "zsh", "fish", "ksh", "csh", "tcsh", "cmd.exe")


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first_rank() -> bool:
    """True also of a process that works alone."""
    return not is_under_torchrun() or os.environ["RANK"] == "0"


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def callers() -> list[psutil.Process]:
    """The program that started this process, and any shell through which it did."""
    found = []
    for parent in psutil.Process().parents():
        found.append(parent)
        if parent.name() not in SHELLS:
            break
    return found


def when_any_ends(processes: Iterable[psutil.Process], action: Callable[[], object]) -> None:
    """A process that is killed with -9 can tell no one, so its helpers must look for themselves."""
    watched = list(processes)

    def watch() -> None:
        while all(map(is_alive, watched)):
            time.sleep(POLL_SECONDS)
        action()

    threading.Thread(target=watch, daemon=True).start()


def kill_with_children(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
