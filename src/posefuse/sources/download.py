"""Fetching the official MPII archives."""

import os
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock

from posefuse.plumbing.content import remembered_digests
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import require_free_space
from posefuse.plumbing.progress import progress
from posefuse.sources.archives import DamagedArchive, unpack

OFFICIAL_URL = "https://datasets.d2.mpi-inf.mpg.de/andriluka14cvpr/"
TERMS = (
    "MPII Human Pose is by Andriluka, Pishchulin, Gehler and Schiele (CVPR 2014). Its annotations are under a "
    "simplified BSD licence. Its photos are YouTube frames, for non-commercial research only."
)
FRUITLESS_TRIES = 5
RETRY_PAUSE = 2.0
TIMEOUT = 60
BLOCK = 1 << 16


@dataclass(frozen=True)
class Archive:
    name: str
    sha256: str


# The digests are those that TensorFlow Datasets pins.
ARCHIVES = (
    Archive("mpii_human_pose_v1_u12_2.zip", "3e8bd6b61d39bc2e2bc5cd33a17b0bd08cd2d06c302f24f552042e53a35bcb76"),
    Archive("mpii_human_pose_v1.tar.gz", "6d26fbf89f49a7aeff4aa5f98123763f334693806b98eb15630f57a0b50998ce"),
)


def _transfer(url: str, partial: Path) -> None:
    """Append the rest of the file, or start again if the server cannot resume."""
    held = partial.stat().st_size
    headers = {"Range": f"bytes={held}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        if response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            response.raise_for_status()
        if not response.ok or "html" in response.headers.get("Content-Type", ""):
            answer = "a web page" if response.ok else f"{response.status_code} {response.reason}"
            raise UserError(f"{url} answered with {answer}, not the archive.\nGet MPII by hand and set mpii_dir.")
        start = held if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        left = int(response.headers.get("Content-Length", 0))
        require_free_space(partial.parent, start + 2 * left, f"{url}, with its unpacked copy,")
        bar = progress(partial.stem, start + left, "B", unit_scale=True, initial=start)
        with bar, partial.open("ab" if start else "wb") as file:
            for block in response.iter_content(BLOCK):
                bar.update(file.write(block))


def _fetch(url: str, destination: Path) -> None:
    partial = destination.with_name(f"{destination.name}.part")
    partial.touch()
    fruitless, furthest = 0, partial.stat().st_size
    while True:
        try:
            _transfer(url, partial)
            break
        except requests.RequestException as error:
            held = partial.stat().st_size
            fruitless, furthest = (0, held) if held > furthest else (fruitless + 1, furthest)
            if fruitless == FRUITLESS_TRIES:
                raise UserError(
                    f"cannot download {url} ({type(error).__name__}).\n"
                    f"The same command resumes from byte {held:,}; or get MPII by hand and set mpii_dir."
                ) from error
            time.sleep(RETRY_PAUSE * fruitless)
    partial.rename(destination)


def download_mpii(folder: Path, unpack_into: Path) -> None:
    """Leave the verified archives in `folder`, unpacked under `unpack_into`."""
    base = os.environ.get("POSEFUSE_MPII_URL", OFFICIAL_URL).rstrip("/")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for archive in ARCHIVES:
            path = folder / archive.name
            if not path.exists():
                print(f"Downloading {archive.name} to {folder}. {TERMS}", flush=True)
                _fetch(f"{base}/{archive.name}", path)
            try:
                if remembered_digests([path]) != [archive.sha256]:
                    raise DamagedArchive(f"{path} is damaged: it does not have the expected SHA-256")
                unpack(path, unpack_into)
            except DamagedArchive as error:
                path.replace(folder / f"{archive.name}.rejected")
                raise UserError(f"{error}.\nIt was set aside; the same command downloads it anew.") from error
