"""Sole use of a training's folder of checkpoints, among all processes that share the checkout."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from posefuse.plumbing.files import remove

KEY_LENGTH = 24
POLL_SECONDS = 1


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def _guard(root: Path) -> FileLock:
    """Locks are taken and deleted under this one, so that none is deleted while another run opens it."""
    return FileLock(root / ".claims.lock")


def _try_to_take(lock: FileLock, root: Path) -> bool:
    with _guard(root), suppress(Timeout):
        lock.acquire(blocking=False)
    return lock.is_locked


def run_folders(root: Path) -> list[Path]:
    return sorted(root.glob("[0-9a-f]" * KEY_LENGTH))


def unclaimed_runs(root: Path) -> list[Path]:
    found = []
    for folder in run_folders(root):
        if _try_to_take(lock := _lock(folder), root):
            lock.release()
            found.append(folder)
    return found


@contextmanager
def claimed_folder(root: Path, digest: str) -> Iterator[Path]:
    """A second identical run waits, and then finds the work done. The folder is removed if it has no checkpoint."""
    folder = root / digest[:KEY_LENGTH]
    root.mkdir(parents=True, exist_ok=True)
    lock = _lock(folder)
    if not _try_to_take(lock, root):
        print(f"Waiting for the identical run that is writing {folder}", flush=True)
        while not _try_to_take(lock, root):
            time.sleep(POLL_SECONDS)
    try:
        yield folder
    finally:
        with _guard(root):
            lock.release()
            if not any(folder.glob("[!.]*.pt")):
                remove(folder)
                Path(lock.lock_file).unlink(missing_ok=True)
