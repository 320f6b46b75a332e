"""Draw the demo data."""

from pathlib import Path

from posefuse.data.store import DRAWN_DATASET
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import scratch_beside
from posefuse.sources.demo.scenes import ANNOTATION_FILE, Drawing, draw_demo
from posefuse.sources.matlab import text
from posefuse.sources.mpii import read_release
from posefuse.study.plans import Plans


def _is_drawn(folder: Path) -> bool:
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    if ANNOTATION_FILE not in names:
        return not names
    release = read_release(folder / ANNOTATION_FILE)
    photos = {f"images/{index:09d}.jpg" for index in range(release["annolist"].size)}
    return text(release.get("version")) == DRAWN_DATASET and names <= {ANNOTATION_FILE, ".DS_Store", *photos}


def main(plans: Plans) -> None:
    plan, folder = plans.start("convert"), plans.paths.drawn
    if "drawing" not in plan:
        raise UserError(f"profile {plans.profile} has no `drawing` section")
    if not _is_drawn(folder):
        raise UserError(f"{folder} holds files that the demo did not draw; they were left alone. Move them elsewhere.")
    with scratch_beside(folder) as scratch, scratch_beside(folder) as retired:
        draw_demo(scratch, Drawing.model_validate(plan["drawing"]))
        if folder.exists():
            folder.rename(retired)
        scratch.rename(folder)
