"""What a training is known by. This file needs no torch."""

from typing import Any

from posefuse.data.store import Store


def run_name(variant: str, seed: int, fold: int) -> str:
    """As folders and all messages spell it: C/seed0, or C/seed0-fold3."""
    suffix = f"-fold{fold}" if fold else ""
    return f"{variant}/seed{seed}{suffix}"


def training_inputs(job: dict[str, Any], store: Store, code: dict[str, str]) -> dict[str, Any]:
    """All that decides a training. Their digest names its checkpoints, its card and its place on the shelf."""
    return {**job, "store": store.content_digest, "code": code}
