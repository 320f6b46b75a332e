"""MATLAB files, whose fields hold one value, several or none."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import replacing
from posefuse.sources.annotations import require_small_enough

LARGEST_MAT = 250_000_000  # twenty times MPII's
HEADER_TEXT_BYTES = 116
SIGNATURE = b"written by posefuse"

Struct = dict[str, Any]


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    require_small_enough(path, LARGEST_MAT)
    with path.open("rb") as file:
        if file.read(512).lstrip().startswith(b"<"):
            raise UserError(f"{path} is a saved HTML page, not a MATLAB file; download it again")
        file.seek(0)
        try:
            yield file
        except NotImplementedError as error:
            raise UserError(f"{path} is in MATLAB's v7.3 format; save it again with -v7") from error
        except Exception as error:  # SciPy reports damage through a dozen exception types
            raise UserError(f"{path} is truncated or is not a MATLAB file ({error})") from error


def mat_variables(path: Path) -> list[str]:
    with _opened(path) as file:
        return [name for name, _, _ in scipy.io.whosmat(file)]


def read_mat(path: Path, *required: str, squeeze: bool = True) -> Struct:
    with _opened(path) as file:
        content: Struct = scipy.io.loadmat(file, squeeze_me=squeeze)
    for name in required:
        if name not in content:
            raise UserError(f"{path} has no variable {name}")
    return content


def write_mat(path: Path, variables: Struct) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        scipy.io.savemat(file, variables, do_compression=True)
        # SciPy's header holds the time of day, which would make equal files differ.
        file.seek(0)
        file.write((b"MATLAB 5.0 MAT-file, " + SIGNATURE).ljust(HEADER_TEXT_BYTES))


def structs(value: Any) -> list[Struct]:
    if not isinstance(value, np.ndarray):
        return []
    if names := value.dtype.names:
        return [dict(zip(names, row, strict=True)) for row in value.ravel().tolist()]
    return [struct for cell in value.ravel() for struct in structs(cell)]


def struct(value: Any) -> Struct:
    return next(iter(structs(value)), {})


def struct_array(rows: list[Struct]) -> Any:
    """What `write_mat` saves as a 1 x N struct array. Absent fields are left empty."""
    if not rows:
        return np.zeros((0, 0))
    names = list(dict.fromkeys(name for row in rows for name in row))
    array = np.empty((1, len(rows)), dtype=[(name, object) for name in names])
    for index, row in enumerate(rows):
        array[0, index] = tuple(row.get(name, np.zeros((0, 0))) for name in names)
    return array


def _scalar(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ravel()[0] if value.size else None
    return value


def number(value: Any) -> float:
    """NaN when absent or empty. Digits saved as text count as numbers."""
    value = _scalar(value)
    return np.nan if value is None else float(value)


def text(value: Any) -> str:
    value = _scalar(value)
    return "" if value is None else str(value).strip()
