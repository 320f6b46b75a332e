"""`posefuse convert` and `posefuse labels`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from posefuse.commands.console import tell
from posefuse.data.store import Store
from posefuse.data.store_writer import require_own_store
from posefuse.data.summary import summarise
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import scratch_beside
from posefuse.plumbing.runtime import Runtime
from posefuse.sources.convert import convert
from posefuse.sources.division import DataSettings
from posefuse.sources.labels import write_labels
from posefuse.sources.locate import locate
from posefuse.sources.readers import read_source
from posefuse.sources.source import Source
from posefuse.study.parameters import TEMPLATE, Parameters


@contextmanager
def located(mpii_dir: Path, output: Path) -> Iterator[Source]:
    """Archives are unpacked beside the output, where there is more likely to be room than in /tmp."""
    with scratch_beside(output.absolute()) as scratch:
        source = locate(mpii_dir, scratch)
        tell([str(source)])
        yield source


def convert_to_store(mpii_dir: Path, store: Path, partial_photos: bool, split_by: str) -> None:
    require_own_store(store)
    defaults = Parameters(TEMPLATE / "params.yaml").profiles["mpii"].section("data", DataSettings)
    settings = defaults.model_copy(update={"split_by": split_by})
    workers = Runtime.from_environment().workers
    with located(mpii_dir, store) as source:
        convert(read_source(source), source.photos, store, settings, workers=workers, partial_photos=partial_photos)
    print(json.dumps(summarise(Store(store)), indent=2))


def export_labels(source: Path, file: Path, doubtful: int | None, category: str) -> None:
    from posefuse.inference.model_labels import write_model_labels  # converting has no need of the video libraries
    from posefuse.inference.past_run import is_run

    if is_run(source):
        print(write_model_labels(source, file, doubtful, category))
    elif doubtful:
        raise UserError(f"--doubtful needs the folder of a `predict` run, and {source} has no predictions.json")
    else:
        write_labels(Store(source), file, category)
