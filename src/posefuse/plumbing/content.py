"""Knowing input files by their content, without reading them all again at every run."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, project_root, read_json, scratch_beside, value_digest, write_json
from posefuse.plumbing.progress import progress
from posefuse.plumbing.threads import map_ahead, usable_cores


def cache_folder() -> Path:
    return project_root() / ".cache/posefuse"


def _state(path: Path) -> str:
    state = path.stat()
    return f"{state.st_size} {state.st_mtime_ns} {state.st_ctime_ns} {state.st_ino}"


def remembered_digests(paths: Sequence[Path]) -> list[str]:
    """Each file's SHA-256. A file is read only if it has been touched since the last time."""
    memo_file = cache_folder() / "digests.json"
    memo: dict[str, list[str]] = {}
    with suppress(OSError, UserError):
        memo = read_json(memo_file)
    states = {str(path.absolute()): _state(path) for path in paths}
    if unknown := [name for name, state in states.items() if memo.get(name, [""])[0] != state]:
        digests = map_ahead(file_digest, map(Path, unknown), usable_cores(), 64)
        with progress("Reading the inputs", len(unknown), "file") as bar:
            for name, digest in zip(unknown, digests, strict=True):
                memo[name] = [states[name], digest]
                bar.update()
        write_json(memo_file, memo)
    return [memo[str(path.absolute())][1] for path in paths]


def pinned_folder(digest: str) -> Path:
    return cache_folder() / "pinned" / digest


def pin(files: dict[str, Path]) -> str:
    """Keep a copy of these files, under these names, that no later edit reaches. `pinned_folder` finds it again."""
    digests = dict(zip(files, remembered_digests(list(files.values())), strict=True))
    digest = value_digest(digests)[:32]
    if not (folder := pinned_folder(digest)).exists():
        with scratch_beside(folder) as scratch:
            scratch.mkdir()
            for name, path in files.items():
                if file_digest(shutil.copyfile(path, scratch / name)) != digests[name]:
                    raise UserError(f"{path} changed while it was being read; run the command again")
            if not folder.exists():
                scratch.rename(folder)
    return digest
