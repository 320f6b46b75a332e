"""The loop over a store's rows that validation and evaluation share."""

from collections.abc import Callable

import torch
from torch import Tensor

from posefuse.data.geometry import Array
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.progress import progress
from posefuse.training.feed import Crops, Feed, Request

# A CPU is quickest while a batch's activations stay in its cache; a GPU needs filling.
CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 2 * 256**2, 32 * 256**2


def get_inference_batch_size(input_size: int, hardware: Hardware) -> int:
    """Return the batch size for passes without gradients. On a GPU it is a power of two, which needs no padding."""
    if not hardware.is_gpu:
        return max(1, CPU_BATCH_PIXELS // input_size**2)
    max_batch_size = max(1, GPU_BATCH_PIXELS // input_size**2)
    return 1 << (max_batch_size.bit_length() - 1)


@torch.no_grad()
def map_batches(
    function: Callable[[Crops], tuple[Tensor, ...]],
    feed: Feed,
    rows: Array,
    activity: Array,
    batch_size: int,
    description: str | None = None,
) -> list[Tensor]:
    """Apply `function` to unaugmented batches of `rows`, without reading anything back from the device.

    Args:
        function: Returns tensors whose first axis is the batch.
        feed: Loads the crops.
        rows: (N,): indices into the store.
        activity: (..., N): the activity labels of these rows.
        batch_size: The size of every batch but the last, which may be smaller.
        description: The label of the progress bar. Without one, no bar is shown.

    Returns:
        Each output of `function`, concatenated to (N, ...), on the device. The list is empty if N is 0.
    """
    slices = [slice(start, start + batch_size) for start in range(0, len(rows), batch_size)]
    requests = (Request(rows[batch_slice], activity[..., batch_slice]) for batch_slice in slices)
    batch_outputs = []
    with progress(description or "", len(rows), "person", disable=description is None) as bar:
        for crops in feed.batches(requests):
            batch_outputs.append(function(crops))
            bar.update(len(crops.pixels))
    return [torch.cat(outputs) for outputs in zip(*batch_outputs, strict=True)]
