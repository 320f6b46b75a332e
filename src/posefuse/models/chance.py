"""The random generators that a network may draw from."""

import random

import numpy as np
import torch


def seed_generators(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def host_draws(with_torch: bool = True) -> tuple[object, ...]:
    """It changes with every draw on the host. Neither a trace nor a CUDA graph would make such a draw again."""
    _, keys, position, *_ = np.random.get_state()
    torch_state = torch.get_rng_state().tolist() if with_torch else None
    return random.getstate(), np.asarray(keys).tobytes(), position, torch_state
