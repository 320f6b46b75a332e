"""Which people each step sees, and how their crops reach the device."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from posefuse.data.crops import fit_to_network
from posefuse.data.geometry import Array, compose, invert, transform
from posefuse.data.store import Store
from posefuse.data.views import input_to_photo, sampling_affines
from posefuse.plumbing.progress import progress
from posefuse.plumbing.threads import map_ahead
from posefuse.training.distortion import Distortion

# Each use of chance has its own stream, so that none shifts the numbers of another.
ORDER_STREAM, DISTORTION_STREAM, TORCH_STREAM = range(3)
ROWS_PER_READ = 64
BATCHES_AHEAD_PER_WORKER = 2
# The crops that were last held stay, since a worker's next training most likely wants the same.
_last_held: dict[tuple[object, ...], Tensor] = {}


class Crops(NamedTuple):
    """A step's stored crops and how to view them. `batch.py` makes images of them, and explains the labels."""

    pixels: Tensor  # (N, S, S, 3)
    affines: Tensor  # (N, 2, 3)
    gains: Tensor  # (N, 3)
    joints: Tensor
    wanted: Tensor
    visible: Tensor
    activity: Tensor
    told: Tensor
    progress: Tensor

    def take(self, samples: slice | Tensor) -> "Crops":
        return Crops(*(tensor[samples] for tensor in self))


@dataclass(frozen=True)
class Request:
    rows: Array
    activity: Array  # (N,), or (labellings, N) in evaluation
    distortion: Distortion | None = None
    # The labels that the network is given, if they are not the true ones.
    told: Array | None = None
    progress: float = 1

    def share(self, rank: int, ranks: int) -> "Request":
        mine = slice(rank, None, ranks)
        whole = self.distortion
        distortion = whole and Distortion(whole.warp[mine], whole.mirrored[mine], whole.gains[mine])
        told = None if self.told is None else self.told[mine]
        return Request(self.rows[mine], self.activity[mine], distortion, told, self.progress)


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> Array:
    return np.random.default_rng([seed, ORDER_STREAM, epoch]).permutation(count)


def step_rows(rows: Array, batch_size: int, seed: int, step: int) -> Array:
    """Shuffled epochs laid end to end, so that every batch is full and depends on seed and step alone."""
    epochs, places = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), len(rows))
    pieces = []
    for epoch in np.unique(epochs).tolist():  # a batch may straddle two epochs
        order = _epoch_order(seed, epoch, len(rows))
        own_places = places[epochs == epoch]
        pieces.append(rows[order[own_places]])
    return np.concatenate(pieces)


class Feed:
    """Turns requests into batches, reading ahead from the store unless `hold` has put the crops on the device."""

    def __init__(
        self, store: Store, wanted: Array, input_size: int, padded: bool, device: torch.device, workers: int
    ) -> None:
        self.store, self.wanted, self.input_size, self.device, self.workers = store, wanted, input_size, device, workers
        self.input_to_photo = input_to_photo(store.box, store.photo_size, store.framing, input_size, padded)
        self._mirrored = store.skeleton.mirrored or slice(None)
        self._held: Tensor | None = None
        self._place = np.full(len(store), len(store))

    def hold(self, rows: Array, has_room: Callable[[int], bool]) -> None:
        """Put these people's crops on the device, if there is room for so many bytes."""
        key = (self.store.content_digest, self.input_size, self.device, rows.tobytes())
        if key not in _last_held:
            _last_held.clear()
            if not has_room(len(rows) * self._read(rows[:1]).nbytes):
                return
            _last_held[key] = self._load(rows)
        self._held = _last_held[key]
        self._place[rows] = np.arange(len(rows))

    def _load(self, rows: Array) -> Tensor:
        held = torch.empty((len(rows), *self._read(rows[:1]).shape[1:]), dtype=torch.uint8, device=self.device)
        parts = [slice(start, start + ROWS_PER_READ) for start in range(0, len(rows), ROWS_PER_READ)]
        read = map_ahead(lambda part: self._read(rows[part]), parts, self.workers, self.workers + 1)
        with progress("Loading the store", len(rows), "person") as bar:
            for part, crops in zip(parts, read, strict=True):
                held[part] = torch.from_numpy(crops)
                bar.update(len(crops))
        return held

    def batches(self, requests: Iterable[Request]) -> Iterator[Crops]:
        held = self._held
        prepared: Iterator[tuple[Array, ...]]
        if held is None:
            prepared = map_ahead(self._prepare, requests, self.workers, BATCHES_AHEAD_PER_WORKER * self.workers)
        else:
            prepared = map(self._prepare, requests)
        for arrays in prepared:
            crops, *others = map(self._upload, arrays)
            yield Crops(crops if held is None else held[crops], *others)

    def _read(self, rows: Array) -> Array:
        return fit_to_network(self.store.crops(rows), self.store.framing, self.input_size)

    def _prepare(self, request: Request) -> tuple[Array, ...]:
        """A batch on the host. Held crops are named by their places."""
        store, rows = self.store, request.rows
        view_to_photo = self.input_to_photo[rows]
        joints, wanted, visible = store.joints[rows], self.wanted[rows], store.visible[rows]
        gains = np.ones((len(rows), 3))
        if distortion := request.distortion:
            view_to_photo = compose(view_to_photo, distortion.warp)
            gains = distortion.gains
            joints = np.where(distortion.mirrored[:, None, None], joints[:, self._mirrored], joints)
            wanted = np.where(distortion.mirrored[:, None], wanted[:, self._mirrored], wanted)
            visible = np.where(distortion.mirrored[:, None], visible[:, self._mirrored], visible)
        affines = sampling_affines(view_to_photo, store.to_photo[rows], store.framing.crop_size)
        joints_in_view = transform(invert(view_to_photo), joints)  # (N, joints, 2), in the network's input pixels
        pixels_or_places = self._read(rows) if self._held is None else self._place[rows]
        told = request.activity if request.told is None else request.told
        return (  # in the order of the fields of `Crops`
            pixels_or_places,
            affines.astype(np.float32),
            gains.astype(np.float32),
            joints_in_view.astype(np.float32),
            wanted,
            visible,
            request.activity.astype(np.int64),
            told.astype(np.int64),
            np.full(len(rows), request.progress, np.float32),
        )

    def _upload(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        # A copy from pageable memory would make the host wait for the GPU.
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
