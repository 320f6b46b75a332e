"""The plan of the convert stage: its settings, its code, the content of the source data, and each clip's split."""

import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from posefuse.plumbing.content import cache_folder
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import project_root, read_json, value_digest, write_json
from posefuse.sources.demo.scenes import Drawing
from posefuse.sources.division import DataSettings, divide
from posefuse.sources.readers import read_source
from posefuse.sources.roster import Roster
from posefuse.study.fingerprints import fingerprint
from posefuse.study.inputs import Location, split_file_digest
from posefuse.study.parameters import Parameters
from posefuse.study.plans import Plan
from posefuse.study.split_file import record_splits, split_file_name


def _update_split_file(location: Location, plan: Plan, file: Path) -> dict[str, int]:
    """Returns the clips' folds. MPII has no such file, since its data never grows."""
    source = location.source()
    if source.annotations[0].suffix.lower() == ".mat":
        return {}
    annotations = read_source(source)
    if annotations.is_mpii:
        return {}
    settings = DataSettings.model_validate(plan["data"])
    roster = Roster(annotations, source.photos, settings, plan["partial_photos"], location.listed())
    return record_splits(file, lambda recorded: divide(roster.people, roster.twins, settings, recorded, is_mpii=False))


def _folds_of_clips(location: Location, plan: Plan, name: str) -> tuple[dict[str, int], Plan]:
    """The clips' folds, and the split file's name and digest once it has them all.

    The file lies in the main checkout, since the files of an experiment in a temporary copy vanish. The annotations
    are read only if they, the settings or the file have changed.
    """
    memo, code = cache_folder() / "folds.json", fingerprint([record_splits.__module__])
    memo.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(memo.with_suffix(".lock")):  # experiments may plan side by side
        state = {"name": name, "digest": split_file_digest(name)}
        with suppress(OSError, UserError, KeyError):
            return read_json(memo)[value_digest([plan, code, state])], state
        folds = _update_split_file(location, plan, project_root() / name)
        state = {"name": name, "digest": split_file_digest(name)}
        write_json(memo, {value_digest([plan, code, state]): folds})
    return folds, state


def _refresh_temporary_copy(name: str) -> None:
    """An experiment records its copy of the split file, which `dvc exp apply` later puts in the main one's place."""
    main, own = project_root() / name, Path(name)
    if own.exists() and main.exists() and not own.samefile(main):
        shutil.copyfile(main, own)


def conversion_plans(parameters: Parameters) -> dict[str, Plan]:
    choices, profile = parameters.choices, parameters.profile
    settings = profile.section("data", DataSettings)
    plan: Plan = {"data": settings.model_dump()}
    code = ["posefuse.sources.convert", "posefuse.sources.readers"]
    if profile.is_drawn:
        drawing = profile.section("drawing", Drawing).model_dump()
        return {"convert": {**plan, "drawing": drawing, "code": fingerprint([*code, Drawing.__module__])}}
    if not choices.mpii_dir and not profile.downloads:
        raise UserError(
            f"profile={profile.name} needs mpii_dir, the folder of photos and annotations, or `download: true`"
        )
    location = Location(mpii_dir=choices.mpii_dir, validation_list=choices.validation_list)
    plan |= {"source": location.digest(), "partial_photos": choices.partial_photos, "code": fingerprint(code)}
    plans = {"convert": plan, "location": location.model_dump()}
    if choices.mpii_dir:
        name = split_file_name(location.path(), settings)
        folds, plans["split-file"] = _folds_of_clips(location, plan, name)
        _refresh_temporary_copy(name)
        plans["convert"] = {**plan, "folds": folds}
    return plans
