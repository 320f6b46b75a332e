"""The models that a study can train. This file needs no torch."""

from typing import NamedTuple


class Variant(NamedTuple):
    site: str | None = None
    is_contextual: bool = False  # whether it is told the activity


SITES = ("A", "B", "C")
ABLATIVE = {site: f"{site}-ablative" for site in SITES}
VARIANTS = {
    "baseline": Variant(),
    **{name: Variant(site, name == site) for site in SITES for name in (site, ABLATIVE[site])},
}
# The regression study's models, and each one's recipe.
REGRESSION_MODELS = {f"alexnet-{recipe}": recipe for recipe in ("plain", "visible", "adam")}
# The values of `fusion` that select several models.
STUDIES = {"all": list(VARIANTS), "regression": list(REGRESSION_MODELS)}


def featured_model(chosen: str) -> str:
    """The one that metrics/pckh.json describes, for a value of `fusion`."""
    return {"all": "baseline", "regression": "alexnet-adam"}.get(chosen, chosen)
