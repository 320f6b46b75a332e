"""CSV files as spreadsheets save them: with any delimiter, decimal commas, a title and blank rows."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posefuse.data.names import snake_name
from posefuse.plumbing.errors import UserError

EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
LINES_BEFORE_HEADER = 20
DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Sheet:
    names: list[str]  # of the columns, in snake case
    rows: dict[int, list[str]]  # by line number
    delimiter: str

    def named_rows(self) -> dict[int, dict[str, str]]:
        return {line: dict(zip(self.names, cells, strict=False)) for line, cells in self.rows.items()}


def find_header(lines: list[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str, list[str]] | None:
    """The header's position, delimiter and column names. A title may stand above it."""
    for position, line in enumerate(lines[:LINES_BEFORE_HEADER]):
        for delimiter in DELIMITERS:
            names = [snake_name(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if len(names) > 1 and is_header(names):
                return position, delimiter, names
    return None


def _parse_sheet(lines: list[str], is_header: Callable[[list[str]], bool], path: Path) -> Sheet | None:
    header = find_header(lines, is_header)
    if header is None:
        return None
    position, delimiter, names = header
    reader = csv.reader(lines[position + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    for raw in reader:
        line, cells = position + 1 + reader.line_num, [cell.strip() for cell in raw]
        repeats_header = any(cells) and snake_name(cells[0]) == names[0] and list(map(snake_name, cells)) == names
        if not any(cells) or repeats_header:
            continue
        if any(cells[len(names) :]) or any(names[len(cells) :]):
            raise UserError(f"{path}, line {line}: {len(cells)} cells under a header of {len(names)}")
        rows[line] = cells
    return Sheet(names, rows, delimiter)


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """None if no row near the top is such a header."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
        return _parse_sheet(lines, is_header, path)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV: {error}") from error


class Numbers:
    """Reads a file's numbers with one decimal mark, and refuses those that can be read two ways."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        marks = {mark for cell in cells if not MAYBE_THOUSANDS.fullmatch(cell) for mark in ".," if mark in cell}
        self.mark: str | None = "."
        if len(marks) == 1:
            self.mark = marks.pop()
        elif not marks and delimiter == ";":
            self.mark = None

    def parse(self, name: str, cell: str) -> float:
        """NaN for an empty cell. `name` is the column's."""
        digits = cell.casefold().replace("\N{MINUS SIGN}", "-")
        if digits in EMPTY:
            return np.nan
        if not NUMBER.fullmatch(digits) or any(mark in digits for mark in ".," if mark != self.mark):
            raise ValueError(f"{name} is {cell!r}; write a plain number, with no thousands separator")
        return float(digits.replace(",", "."))
