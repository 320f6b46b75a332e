"""What commands say besides their results."""

import sys
from collections.abc import Iterable


def tell(notes: Iterable[str]) -> None:
    """On standard error, so that JSON can be piped. A file's name need not be valid Unicode."""
    for note in notes:
        print(note.encode(errors="backslashreplace").decode(), file=sys.stderr)


def finish(summary: str, failures: list[str]) -> None:
    """Any failure makes the exit status 1."""
    tell(f"error: {failure}" for failure in failures)
    print(summary)
    if failures:
        sys.exit(1)
