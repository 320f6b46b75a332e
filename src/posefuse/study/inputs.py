"""A study's source data: where it lies, and what it holds."""

import os
from pathlib import Path

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, project_root, value_digest
from posefuse.plumbing.settings import Settings
from posefuse.sources import download
from posefuse.sources.annotations import Person
from posefuse.sources.locate import locate
from posefuse.sources.readers import read_annotations
from posefuse.sources.source import Source, annotations_digest
from posefuse.study.plans import Plans

# DVC deletes what is in these before it runs the stages that make them.
OUTPUT_PATTERNS = ("data/*.zarr", "models/*", "results/*", ".plans")


class Location(Settings):
    """No stage depends on this: the same content in another place is the same data."""

    # Without it, MPII is downloaded.
    mpii_dir: str | None
    validation_list: str | None

    @staticmethod
    def _resolve(key: str, given: str) -> Path:
        root = project_root()
        path = root / Path(given).expanduser()
        for output in (found for pattern in OUTPUT_PATTERNS for found in root.glob(pattern)):
            if path.resolve().is_relative_to(output.resolve()):
                raise UserError(f"{key} lies in {output}, which the pipeline replaces; move it elsewhere")
        return path

    def path(self) -> Path:
        """Of `mpii_dir`, without any `..`, so that it ends in the data set's name."""
        return Path(os.path.normpath(self._resolve("mpii_dir", self.mpii_dir or "")))

    def source(self) -> Source:
        unpacked, downloads = project_root() / "data/unpacked", project_root() / "data/downloads"
        if self.mpii_dir:
            return locate(self._resolve("mpii_dir", self.mpii_dir), unpacked)
        download.download_mpii(downloads, unpacked)
        return locate(downloads / download.ARCHIVES[0].name, unpacked)

    def lists(self) -> list[Path]:
        paths = [self._resolve("validation_list", self.validation_list)] if self.validation_list else []
        for path in paths:
            if not path.is_file():
                raise UserError(f"validation_list: there is no file {path}")
        return paths

    def listed(self) -> list[Person]:
        return read_annotations(self.lists()).people if self.validation_list else []

    def digest(self) -> str:
        """The download is known by its pinned digests, so a store that was pulled needs no download."""
        content = self.source().digest() if self.mpii_dir else [archive.sha256 for archive in download.ARCHIVES]
        return value_digest([content, annotations_digest(self.lists())])


def split_file_digest(name: str) -> str | None:
    file = project_root() / name
    return file_digest(file) if file.exists() else None


def has_same_data(plans: Plans) -> bool:
    """Whether the source data and its split file are still what these plans were made for."""
    split_file = plans.by_name.get("split-file")
    if split_file and split_file_digest(split_file["name"]) != split_file["digest"]:
        return False
    return "source" not in plans["convert"] or Location(**plans["location"]).digest() == plans["convert"]["source"]
