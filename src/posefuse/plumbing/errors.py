"""Expected failures, and how a command reports them."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

BLAME = "[in "


class UserError(Exception):
    """A fault that the user can mend. The message names the cause."""


@contextmanager
def exit_on_expected_failure() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def first_line(error: BaseException) -> str:
    """A library's failure, short enough for a one-line message."""
    lines = str(error).strip().splitlines()
    kept = 2 if lines and lines[0].endswith(":") else 1  # the cause is then on the next line
    return " ".join([f"{type(error).__name__}:", *lines[:kept], *blame_of(error)])


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """A failure inside is noted as this part's, which is code that the user has chosen."""
    try:
        yield
    except Exception as error:
        error.add_note(f"{BLAME}{part}]")
        raise


def blame_of(error: BaseException | None) -> list[str]:
    return [note for note in getattr(error, "__notes__", ()) if note.startswith(BLAME)]


def suggestion(typed: str, valid: Iterable[str]) -> str:
    """A sentence that proposes the nearest valid name, or nothing when none is near."""
    names = {name.casefold(): name for name in valid}
    wanted = typed.casefold()
    near = difflib.get_close_matches(wanted, names, n=1) or [name for name in names if wanted in name]
    return f" Did you mean {names[near[0]]!r}?" if near else ""


class UnknownChoice(UserError, ValueError):
    """Also a ValueError, so that a settings validator can raise it."""


def unknown_choice(typed: object, valid: list[str], what: str, advice: str = "") -> UnknownChoice:
    hint = suggestion(str(typed), valid) or f" {advice}".rstrip()
    return UnknownChoice(f"unknown {what} {typed!r}; valid: {', '.join(valid)}.{hint}")


def require_choice(typed: object, valid: Iterable[str], what: str) -> None:
    valid = list(valid)
    if typed not in valid:
        raise unknown_choice(typed, valid, what)
