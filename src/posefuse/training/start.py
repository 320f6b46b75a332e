"""Starting from a saved model, whose joints, activities and fusion site may differ from the new one's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from posefuse.data.geometry import Array
from posefuse.data.names import loose_name
from posefuse.data.store import MPII_DATASET, Store
from posefuse.models.fusion import Form, FusionBlock
from posefuse.models.network import Network
from posefuse.models.saved import Card, load_weights, read_card
from posefuse.plumbing.content import pinned_folder
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import value_digest

MARK_LENGTH = 12  # hexadecimal digits


def _shapes(card: Card, **changes: Any) -> dict[str, torch.Size]:
    with torch.device("meta"):
        network = card.model_copy(update=changes).build()
    return {name: value.shape for name, value in network.state_dict().items()}


def _entries_by_name(saved: Tensor, fresh: Tensor, axis: int, old: Sequence[str], new: Sequence[str]) -> Tensor:
    """`fresh`, with the saved entries of the names that both have."""
    known = saved.unflatten(axis, (len(old), -1))
    merged = fresh.unflatten(axis, (len(new), -1)).clone()
    for name in set(old) & set(new):
        merged.select(axis, new.index(name)).copy_(known.select(axis, old.index(name)))
    return merged.flatten(axis, axis + 1)


def _without(weights: dict[str, Tensor], network: Network, kind: type[nn.Module]) -> dict[str, Tensor]:
    """All but the weights of the network's modules of one kind."""
    modules = network.named_modules(remove_duplicate=False)
    left_out = tuple(f"{name}." for name, module in modules if isinstance(module, kind))
    return {name: value for name, value in weights.items() if not name.startswith(left_out)}


def _weights_that_fit(start: Card, trained: Network, card: Card) -> dict[str, Tensor]:
    """All but those of a fusion block that lies elsewhere, or that reads the activity in another way."""
    saved = trained.state_dict()
    if start.fusion.site != card.fusion.site:
        return _without(saved, trained, FusionBlock)
    if (start.fusion.form, start.fusion.labels) != (card.fusion.form, card.fusion.labels):
        return _without(saved, trained, Form)
    return saved


def _grown_axes(shape: torch.Size, grown: torch.Size) -> list[int]:
    return [axis for axis in range(len(shape)) if grown[axis] != shape[axis]]


def carry_weights(digest: str, card: Card, network: Network) -> None:
    """Copy the pinned model's weights into `network`. Those of new joints and activities keep their fresh start."""
    start_card = read_card(pinned_folder(digest))
    trained = load_weights(pinned_folder(digest), start_card)  # an edited network may go on from its old weights
    saved, weights = _weights_that_fit(start_card, trained, card), network.state_dict()

    # To find the axes that run over joints, build the network with one joint more, and see which axes grow. The same
    # is done for activities. Along such an axis, entries are copied by name, and not by position.
    joints, activities = start_card.skeleton.joints, start_card.fusion.activities
    longer_skeleton = start_card.skeleton.model_copy(update={"joints": (*joints, ""), "mirror": None})
    longer_fusion = start_card.fusion.model_copy(update={"activities": (*activities, "")})
    named_axes = [
        (_shapes(start_card, skeleton=longer_skeleton), joints, card.skeleton.joints),
        (_shapes(start_card, fusion=longer_fusion), activities, card.fusion.activities),
    ]
    for key in saved.keys() & weights.keys():
        value = saved[key]
        for grown_shapes, old_names, new_names in named_axes:
            for axis in _grown_axes(saved[key].shape, grown_shapes[key]):
                value = _entries_by_name(value, weights[key], axis, old_names, new_names)
        weights[key] = value
    network.load_state_dict(weights)


def _marks(store: Store, row: int) -> set[str]:
    """What a person is known by in any store: their photo's content, its name with their pose, and an MPII video."""
    file_name = loose_name(store.image[row]).rpartition("/")[2]
    stem = file_name.rpartition(".")[0]
    signs: list[Any] = [int(store.photo_digest[row])]
    if store.dataset == MPII_DATASET:
        signs += [stem, store.name("video", row)]
    else:  # names recur among data sets; the pose, in twentieths of the photo, also survives resizing
        coarse_pose = (20 * store.joints[row] / store.photo_size[row]).astype(int)
        signs.append([stem, coarse_pose.tolist()])
    return {value_digest(sign)[:MARK_LENGTH] for sign in signs}


def _marks_of_all(store: Store, rows: Array) -> set[str]:
    return {mark for row in rows for mark in _marks(store, row)}


def trained_on(store: Store, rows: Array, start_from: str | None) -> str:
    """For the card: marks of everyone that this model, or one that it started from, was trained on."""
    marks = _marks_of_all(store, rows)
    if start_from:
        marks.update(read_card(pinned_folder(start_from)).training.get("trained_on", "").split())
    return " ".join(sorted(marks))


def _rows_trained_on(training: dict[str, Any], store: Store) -> set[int]:
    """If it was trained on this very store. That is all that a card of format 1, which has no marks, can tell."""
    if training.get("store") != store.digest:
        return set()
    return set(store.rows("train", training["fold"]).tolist())


def require_unseen_test_people(digest: str, store: Store, fold: int) -> None:
    """Refuse a starting model that was trained on this run's test or validation people."""
    training = read_card(pinned_folder(digest)).training
    seen_rows = _rows_trained_on(training, store)
    seen_marks = set(training.get("trained_on", "").split())
    if seen_marks:  # what this run also trains on is no new leak: a split by image shares its videos on purpose
        seen_marks -= _marks_of_all(store, store.rows("train", fold))

    def was_seen(row: int) -> bool:
        shares_a_mark = not seen_marks.isdisjoint(_marks(store, row))
        return shares_a_mark or row in seen_rows

    for split in ("test", "validation"):
        rows = store.rows(split, fold).tolist()
        leaked = [row for row in rows if was_seen(row)]
        if leaked:
            raise UserError(
                f"start_from was trained on {len(leaked):,} of the {len(rows):,} {split} people, or on their videos, "
                f"such as {store.image[leaked[0]]} of {store.name('video', leaked[0])}. Use the split and fold that "
                "it was trained with, or give such clips the split train in the study's file under splits/."
            )
