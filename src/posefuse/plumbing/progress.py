"""Progress bars that stay short in a log file."""

import sys
from typing import Any

from tqdm import tqdm

_is_hidden = False


def hide_progress() -> None:
    """For a worker, whose progress the user sees in another process."""
    global _is_hidden
    _is_hidden = True


def progress(description: str, total: int | None, unit: str, **options: Any) -> "tqdm[Any]":
    if _is_hidden:
        options["disable"] = True
    interval = 0.2 if sys.stderr.isatty() else 15.0
    return tqdm(desc=description, total=total, unit=unit, mininterval=interval, maxinterval=60, delay=1, **options)
