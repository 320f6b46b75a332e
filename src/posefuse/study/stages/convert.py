"""Write the store."""

import shutil

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_json
from posefuse.plumbing.runtime import Runtime
from posefuse.sources.convert import convert
from posefuse.sources.division import DataSettings
from posefuse.sources.locate import locate
from posefuse.sources.readers import read_source
from posefuse.study.inputs import Location
from posefuse.study.plans import Plans
from posefuse.study.stages import draw


def main(plans: Plans) -> None:
    plan, paths, location = plans.start("convert"), plans.paths, None
    if "drawing" in plan:
        draw.main(plans)
        source, listed = locate(paths.drawn, paths.drawn), []
    else:
        location = Location.model_validate(plans["location"])
        source, listed = location.source(), location.listed()
        print(source, flush=True)
    convert(
        read_source(source),
        source.photos,
        paths.store,
        DataSettings.model_validate(plan["data"]),
        workers=Runtime.from_environment().workers,
        partial_photos=plan.get("partial_photos", False),
        listed=listed,
        recorded=plan.get("folds"),
    )
    if location and location.digest() != plan["source"]:
        shutil.rmtree(paths.store)
        raise UserError("the photos or annotations changed during the conversion; run the command again")
    write_json(paths.store_plan, plan)
