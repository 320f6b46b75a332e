"""The look of every figure, and what each says about its origin."""

import textwrap
from functools import cache
from pathlib import Path

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure

from posefuse.plumbing.files import replacing
from posefuse.scoring.scored import Scored

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PURPLE, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#666666"
FEATURED_COLOURS = (BLUE, ORANGE, GREEN)
PAGE_WIDTH, COLUMN_WIDTH = 7.0, 3.4  # inches
STYLE = {
    "font.size": 7,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E4E4E4",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # users' names may hold dollar signs
}
LETTERS_PER_INCH = 20  # in a caption
_families = ["DejaVu Sans"]  # grows by the fonts that users' names need


def origin_of(scored: Scored) -> dict[str, str]:
    about = scored.predictions.about
    return {"profile": about["profile"], "dataset": scored.store.dataset, "network": about["network"]}


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def stamp(scored: Scored) -> str:
    about, people = scored.predictions.about, scored.errors.scored_people
    seeds, folds, videos = len(about["seeds"]), len(about["folds"]), len(set(scored.truth.video[people]))
    parts = [
        "Profile {profile}; {network} on {dataset}".format(**origin_of(scored)),
        f"{people.sum():,} test people "
        + (f"in {_counted(videos, 'video')}" if scored.store.videos_are_known else "from unknown videos"),
        _counted(seeds, "seed"),
        *([f"{folds} folds pooled"] if folds > 1 else []),
        *([f"{scored.normaliser} normaliser"] if scored.normaliser == "neck-to-head" else []),
    ]
    return "; ".join(parts) + "."


@cache
def _drawable(letter: str) -> str:
    """The letter, once a font that has it is in use; or its code point, which is better than an empty box."""
    installed = sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name not in _families, font.name))
    for font in installed:
        is_plain = font.style == "normal" and font.weight in (400, "normal") and "Last Resort" not in font.name
        if is_plain and Path(font.fname).exists() and font_manager.get_font(font.fname).get_char_index(ord(letter)):
            _families.extend({font.name} - set(_families))
            mpl.rcParams["font.family"] = list(_families)
            return letter
    return f"<{ord(letter):X}>"


def readable(name: str, width: int, lines: int = 2) -> str:
    """A user's name, wrapped. One that is too long loses its middle, since such names tend to differ at their ends."""
    name = "".join(letter if letter.isascii() else _drawable(letter) for letter in " ".join(name.split()))
    if sum(ord(letter) >= 0x2E80 for letter in name) > len(name) / 2:  # East Asian letters are twice as wide
        width //= 2
    if len(wrapped := textwrap.wrap(name, width)) > lines:
        wrapped = [*wrapped[: lines - 1], "…" + name[1 - width :].lstrip()]
    return "\n".join(wrapped)


def new_figure(height: float, width: float = PAGE_WIDTH) -> Figure:
    mpl.rcParams.update({**STYLE, "font.family": list(_families)})  # type: ignore[dict-item]
    return Figure(figsize=(width, height), dpi=200 if width > COLUMN_WIDTH else 300, layout="constrained")


def save_figure(figure: Figure, stem: Path, caption: str, with_pdf: bool = True) -> None:
    """A PDF goes into a paper, so its caption is only in its metadata. A PNG travels alone, so it shows it too."""
    if with_pdf:
        with replacing(stem.with_suffix(".pdf")) as scratch:
            # Without a date, the same figure is the same file.
            figure.savefig(
                scratch, metadata={"Subject": caption, "CreationDate": None, "Creator": None, "Producer": None}
            )
    shown = readable(caption, round(figure.get_figwidth() * LETTERS_PER_INCH), lines=8)
    figure.set_figheight(figure.get_figheight() + 0.1 * len(shown.splitlines()))
    figure.supxlabel(shown, fontsize=5.5, color=GREY)
    with replacing(stem.with_suffix(".png")) as scratch:
        figure.savefig(scratch, metadata={"Description": caption, "Software": None})
