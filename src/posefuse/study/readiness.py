"""What would fail or mislead after training is refused before it."""

import numpy as np

from posefuse.data.store import LISTED, SPLITS, Store
from posefuse.data.summary import shared_between_splits
from posefuse.models.variants import SITES
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json
from posefuse.plumbing.settings import differences
from posefuse.scoring.pckh import Normaliser, Truth, measure
from posefuse.study.plans import Plans


def _require_scorable(store: Store, fold: int, normaliser: Normaliser) -> None:
    if fold and (store.fold == LISTED).any():
        raise UserError("your annotation files fix the test people, so extra_folds cannot rotate them")
    for split in SPLITS:
        if not len(store.rows(split, fold)):
            raise UserError(f"rotation {fold} has nobody in {split}: the data has too few videos for extra_folds")
    for split in ("test", "validation"):
        truth = Truth.of_store(store, store.rows(split, fold))
        if split == "test" and truth.fitting(normaliser) != normaliser and (store.head_size > 0).any():
            raise UserError(
                "some people have a head rectangle, but nobody in the test split does, so PCKh cannot be computed.\n"
                "Add more of them, or set evaluate.normaliser: box."
            )
        try:
            score = measure(truth.joints, truth, normaliser).score("official")
        except UserError as error:
            raise UserError(f"in the {split} split, {error}. Set evaluate.normaliser: box.") from error
        if score is None:
            raise UserError(f"in the {split} split, no joint can be scored: `official` leaves out pelvis and thorax")


def current_store(plans: Plans) -> Store:
    """DVC keeps the store up to date, but a stage that is run by hand may find a stale one."""
    store, planned = Store(plans.paths.store), plans["convert"]
    if plans.paths.store_plan.exists():
        changed = differences(read_json(plans.paths.store_plan), planned)
    else:  # `posefuse convert` made it, so only its settings are known
        changed = differences({key: store.attributes[key] for key in planned["data"]}, planned["data"])
    if changed:
        raise UserError(
            f"the store {store.path} is stale: since it was made, {changed}.\n"
            "Run `python pipeline/run.py convert`, or `dvc repro`."
        )
    return store


def require_ready(plans: Plans, store: Store, named: list[str]) -> None:
    """For the variants that are named and all that the parameters select, so that no baseline is trained in vain."""
    study = plans["study"]
    if shared := shared_between_splits(store.photo_digest, store.split):
        raise UserError(f"{shared:,} photos have identical copies in other splits: the data has too few distinct ones")
    for fold in study["folds"]:
        _require_scorable(store, fold, study["evaluation"]["normaliser"])
    if set(SITES) & {*named, *study["selected"]}:
        kind = plans[f"train-{SITES[0]}"]["job"]["fusion"]["labels"]
        if len(labels := np.unique(store.labels(kind)[store.rows("train")])) < 2:
            has_finer_labels = kind == "category" and len(set(store.activity)) > 1
            finer = " Set fusion.labels: activity." if has_finer_labels else ""
            raise UserError(
                f"everyone in training has a single activity label ({store.names[kind][labels[0]]!r}), so there is "
                f"nothing to fuse.{finer} To train without labels, set fusion=baseline."
            )
