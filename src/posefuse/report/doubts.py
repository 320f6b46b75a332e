"""The training labels that the model most disagrees with: as a list, and as pictures."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from posefuse.data.store import Store
from posefuse.plumbing.spreadsheets import write_csv
from posefuse.report.pictures import SIDES, Tile, in_lines, sheet
from posefuse.report.style import readable, stamp
from posefuse.report.typesetting import Table, text_block
from posefuse.scoring.doubtful_labels import Doubt
from posefuse.scoring.scored import Scored

COLUMNS = ("rank", "image", "row", "reason", "joints")


def _joint_names(store: Store, doubt: Doubt) -> str:
    return ", ".join(store.skeleton.joints[joint] for joint in doubt.joints)


def write_list(store: Store, doubts: Sequence[Doubt], path: Path) -> None:
    rows = (
        [rank, str(store.image[doubt.row]), doubt.row, doubt.reason, _joint_names(store, doubt)]
        for rank, doubt in enumerate(doubts, start=1)
    )
    write_csv(path, COLUMNS, rows)


def doubts_table(store: Store, doubts: Sequence[Doubt]) -> Table:
    rows = {
        f"{rank}. {store.image[doubt.row]}": [doubt.reason, _joint_names(store, doubt)]
        for rank, doubt in enumerate(doubts, start=1)
    }
    caption = "The same people, as metrics/doubtful-labels.csv lists them."
    return Table("Their photos", caption, ["Photo", "Looks", "Joints"], [text_block(rows)])


def doubts_sheet(scored: Scored, doubts: Sequence[Doubt], stem: Path) -> str:
    store, tiles = scored.store, []
    for rank, doubt in enumerate(doubts, start=1):
        joints = [joint for joint in doubt.joints if store.labelled[doubt.row, joint]]
        arrows = np.stack([store.joints[doubt.row, joints], doubt.predicted[joints]], axis=1)
        name = readable(PurePosixPath(store.image[doubt.row]).stem, 18, lines=1)
        tiles.append(Tile(doubt.row, f"{rank}. {name}", arrows=arrows))
    caption = (
        f"Training people with their labels. {SIDES} An arrow runs from a label to where the model puts that joint. "
        f"The model may be the one that is wrong. {stamp(scored)}"
    )
    return sheet(store, in_lines(tiles), stem, caption)
