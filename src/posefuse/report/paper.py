"""Table I of Poulton and Klein (arXiv 2111.02500), from their own test split of MPII."""

from posefuse.data.skeleton import MPII
from posefuse.models.variants import ABLATIVE, SITES

_ROWS = {
    "baseline": (91.6, 97.2, 98.0, 92.7, 93.5, 91.1, 88.7, 88.7, 83.2, 55.9, 87.6),
    "A": (93.5, 98.1, 99.1, 93.7, 95.3, 92.1, 90.1, 90.8, 86.0, 58.8, 89.4),
    "A-ablative": (92.8, 97.7, 98.8, 94.2, 94.6, 91.7, 89.9, 90.6, 86.4, 60.9, 89.3),
    "B": (94.0, 97.9, 99.3, 94.5, 95.1, 92.4, 90.1, 91.3, 86.9, 63.3, 90.0),
    "B-ablative": (92.2, 98.1, 99.0, 94.2, 95.0, 92.5, 89.9, 90.7, 86.9, 60.8, 89.5),
    "C": (93.7, 98.0, 99.2, 95.3, 96.0, 92.7, 90.2, 91.7, 86.5, 63.5, 90.3),
    "C-ablative": (92.4, 96.1, 97.1, 94.1, 93.2, 88.0, 85.2, 88.4, 78.8, 56.8, 86.2),
}
# The paper has no `official` column.
PUBLISHED = {variant: dict(zip(MPII.groups, row, strict=False)) for variant, row in _ROWS.items()}


def paper_name(variant: str) -> str:
    if variant in SITES:
        return f"{variant}-Form"
    if variant in ABLATIVE.values():
        return f"{variant[0]}-Form Ablative"
    return "Baseline" if variant == "baseline" else variant
