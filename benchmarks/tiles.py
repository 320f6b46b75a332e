"""On a GPU: time every tile shape that fits, for the given keys of the kernels' table. It compiles on all cores.

On Hopper, TRITON_OVERRIDE_ARCH=sm86 searches the tiles of the pointer kernels.
"""

import itertools
import multiprocessing
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import offline
import torch
from triton.testing import do_bench_cudagraph

from posefuse.kernels import launches
from posefuse.kernels.tiles import FEW_ROWS, Tile, uses_tensor_descriptors

POINTER_SHARED_BYTES = 99 * 1024  # one table serves all GPUs without descriptors, so it keeps to the smallest limit
MAX_SPILL_BYTES = 64


def launcher(key: str, rows: int, device: str) -> Callable[[Tile], object]:
    direction, *numbers, flags = key.split()
    (source, width), given, side = map(int, numbers), [flag == "1" for flag in flags], 16 if rows <= FEW_ROWS else 64

    def maps(channels: int, wanted: bool = True, shrink: int = 1) -> Any:
        shape = rows // side**2, side // shrink, side // shrink, channels
        return torch.randn(shape, device=device).bfloat16().permute(0, 3, 1, 2) if wanted else None

    def floats(*shape: int, wanted: bool = True) -> Any:
        return torch.randn(shape, device=device) if wanted else None

    first = maps(source), floats(4, source, wanted=given[0]), floats(width, source)
    if direction == "forward":
        rest = floats(width, wanted=given[1]), maps(width, given[1]), maps(width, given[2], 2)
        return partial(launches.pointwise_forward, *first, *rest)
    output = maps(width), maps(width), floats(2, width, wanted=given[1])
    return partial(launches.pointwise_backward, *output, *first, maps(source, given[2]), given[3], 4)


def fits(key: str, tile: Tile, shared: int) -> bool:
    offline.COMPILED.clear()
    launcher(key, 512, "cpu")(tile)
    needs = offline.resources(next(iter(offline.COMPILED.values())))
    return needs["spill"] <= MAX_SPILL_BYTES and needs["shared"] <= shared


if __name__ == "__main__":
    card: Any = torch.cuda.get_device_properties(0)
    shared_bytes = card.shared_memory_per_block_optin if uses_tensor_descriptors() else POINTER_SHARED_BYTES
    shapes = itertools.product((32, 64, 128), (16, 32, 64, 128), (2, 3, 4), (0, 1), (0, 1), (4, 8), (1,))
    tiles = [tile for tile in map(Tile._make, shapes) if 8 <= tile.BM * tile.BC // (32 * tile.num_warps) <= 64]
    context = multiprocessing.get_context("spawn")
    with context.Pool(initializer=offline.compile_only, initargs=(10 * card.major + card.minor,)) as pool:
        for key in sys.argv[1:]:
            limit = int(key.split()[2 if key.startswith("forward") else 1])
            tried = [tile for tile in tiles if limit >= tile.BC and (tile.BC >= 64 or not tile.TRANS)]
            fitting = pool.starmap(fits, [(key, tile, shared_bytes) for tile in tried], 1)
            for rows, waves in ((131072, (1, 2, 4)), (2048, (1,))):
                launch = launcher(key, rows, "cuda")
                candidates = [
                    one._replace(waves=count) for one in itertools.compress(tried, fitting) for count in waves
                ]
                timed = sorted((do_bench_cudagraph(partial(launch, tile), rep=0.5), tile) for tile in candidates)
                print(key, rows, *(f"{1000 * time:.0f} us {tuple(tile)}" for time, tile in timed[:3]), flush=True)
