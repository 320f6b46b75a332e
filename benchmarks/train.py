"""Training throughput of the full-size network: our real loop against `hg8` from pytorch-stacked-hourglass."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from harness import (
    FULL_SIZE,
    full_size_study,
    in_own_process,
    job_in,
    median_seconds,
    seconds,
    skip_backend_timing,
    write_params,
)

from posefuse.data.store import Store
from posefuse.plumbing.hardware import Hardware
from posefuse.training.trainer import Trainer

ON_GPU = torch.cuda.is_available()
STEPS_PER_TIMING = 10 if ON_GPU else 1
# The environment variables that select each. Only Hopper has a default other than the pointer kernels.
BACKENDS = {"default": {}, "pointers": {"TRITON_OVERRIDE_ARCH": "sm86"}, "compiled": {"POSEFUSE_KERNELS": "plain"}}


def timing(step: Callable[[], object]) -> None:
    for _ in range(STEPS_PER_TIMING):
        step()
    if ON_GPU:
        torch.cuda.synchronize()


def measure(step: Callable[[], object], batch: int, started: float) -> dict[str, float]:
    step()
    start_up = time.perf_counter() - started
    result = {"samples/s": batch * STEPS_PER_TIMING / median_seconds(partial(timing, step)), "start-up s": start_up}
    return {**result, "GB": torch.cuda.max_memory_reserved() / 1e9} if ON_GPU else result


def our_step(folder: Path, variant: str, batch: int, backend: str = "default") -> Callable[[], int]:
    """With the store, augmentation, targets, the optimiser and weight averaging."""
    os.environ.update(BACKENDS[backend])
    store, job = Store(folder / "data/mpii.zarr"), job_in(folder, variant)
    job = job.model_copy(update={"recipe": job.recipe.model_copy(update={"batch_size": batch, "steps": 10**6})})
    trainer = Trainer(job, store, Hardware())
    graph = " as a CUDA graph" if trainer.step.is_recorded else ""
    print(f"batch {batch}, path of {variant}: {trainer.step.path}{graph}", flush=True)
    return trainer.steps().__next__


def ours(folder: Path, variant: str, batch: int, backend: str = "default") -> dict[str, float]:
    started = time.perf_counter()
    return measure(our_step(folder, variant, batch, backend), batch, started)


def peer(batch: int, tuned: bool, compiled: bool) -> dict[str, float]:
    """On tensors that are already on the device, so its loader costs it nothing."""
    from stacked_hourglass import hg8

    started, device = time.perf_counter(), "cuda" if ON_GPU else "cpu"
    layout = torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = True
    network = hg8().to(device, memory_format=layout).train()
    optimiser = torch.optim.RMSprop(network.parameters(), lr=2.5e-4)
    forward = torch.compile(network) if compiled else network
    images = torch.rand(batch, 3, 256, 256, device=device).contiguous(memory_format=layout)
    target = torch.rand(batch, 16, 64, 64, device=device)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=tuned):
            loss = torch.stack([torch.nn.functional.mse_loss(output, target) for output in forward(images)]).sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return measure(step, batch, started)


def fusion_cost(folder: Path, batch: int) -> float:
    """In percent: the median ratio of C's steps to the baseline's, taken in turns."""
    baseline, fused = (partial(timing, our_step(folder, variant, batch)) for variant in ("baseline", "C"))
    ratios = [seconds(fused) / seconds(baseline) for _ in range(27)][2:]
    return 100 * (statistics.median(ratios) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with each contender's best samples/s as JSON")
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 32, 128] if ON_GPU else [4])
    parser.add_argument("--tuned", action="store_true", help="also the peer in bf16 and channels-last")
    parser.add_argument("--expert", action="store_true", help="also that with torch.compile, which takes minutes")
    parser.add_argument("--fusion", action="store_true", help="also fusion's cost, and a later variant's start-up")
    parser.add_argument("--network", default="hourglass", help="ours; the peer is always the hourglass")
    parser.add_argument("--backends", nargs="+", default=[], choices=list(BACKENDS)[1:], help="also these of ours")
    options = parser.parse_args()
    skip_backend_timing()

    best: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "compiled")  # the first start-up is a cold one
        full_size_study(folder)
        write_params(folder, FULL_SIZE | {"network": options.network})
        for batch in options.batches:
            contenders = {
                "ours": partial(ours, folder, "C", batch),
                **{backend: partial(ours, folder, "C", batch, backend) for backend in options.backends},
                "peer": partial(peer, batch, False, False),
                **({"tuned peer": partial(peer, batch, True, False)} if options.tuned else {}),
                **({"expert peer": partial(peer, batch, True, True)} if options.expert else {}),
                **({"later variant": partial(ours, folder, "A", batch)} if options.fusion and not best else {}),
            }
            for name, contender in contenders.items():
                try:
                    result = in_own_process(contender)
                except torch.OutOfMemoryError:
                    print(f"batch {batch}, {name}: out of memory")
                    continue
                best[name] = max(best.get(name, 0), round(result["samples/s"], 3))
                figures = ", ".join(f"{value:.2f} {unit}" for unit, value in result.items())
                print(f"batch {batch}, {name}: {figures}", flush=True)
        if options.fusion:
            print(f"C costs {in_own_process(fusion_cost, folder, options.batches[0]):+.1f}% over the baseline")
    print(f"{Hardware()}, torch {torch.__version__}: ours is {best['ours'] / best['peer']:.2f} times the peer")
    if options.json:
        print(json.dumps(best))


if __name__ == "__main__":
    main()
