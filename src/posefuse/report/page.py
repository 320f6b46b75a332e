"""A run's results as one HTML file that needs no other: the seven variants compared, or a close look at one model."""

import base64
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from posefuse.data.store import DRAWN_DATASET
from posefuse.data.summary import caveats
from posefuse.plumbing.files import write_text
from posefuse.report.paper import paper_name
from posefuse.report.style import stamp
from posefuse.report.typesetting import Table
from posefuse.scoring.comparison import Comparison
from posefuse.scoring.scored import Scored
from posefuse.scoring.verdicts import settling_command

TEMPLATE = Path(__file__).with_name("page.html")
DRAWN_WARNING = "These numbers come from drawn figures. They show that the pipeline works, and say nothing about MPII."
RECIPE_SECTIONS = ("architecture", "fusion", "recipe", "losses", "augmentation", "evaluation")


class Picture(NamedTuple):
    address: str
    caption: str


def _recipe(scored: Scored) -> dict[str, str]:
    sections = {name: scored.predictions.about[name] for name in RECIPE_SECTIONS}
    sections["framing"] = scored.store.framing.model_dump()
    if not scored.controls:  # its fusion settings are only defaults
        del sections["fusion"]
    return {
        section: ", ".join(f"{key} {json.dumps(value)}" for key, value in values.items() if value not in (None, {}))
        for section, values in sections.items()
    }


@dataclass
class Page:
    comparison: Comparison | None = None
    tables: dict[str, Table] = field(default_factory=dict)
    pictures: dict[str, Picture] = field(default_factory=dict)
    label_findings: list[str] = field(default_factory=list)

    def add_figure(self, stem: Path, caption: str) -> None:
        content = base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
        self.pictures[stem.name] = Picture(f"data:image/png;base64,{content}", caption)

    def _settling_command(self) -> str | None:
        if self.comparison and any(effect.verdict == "undecided" for effect in self.comparison.effects):
            return settling_command(self.comparison.seeds)
        return None

    def write(self, shown: Scored, path: Path) -> None:
        warnings = [DRAWN_WARNING] if shown.store.dataset == DRAWN_DATASET else []
        environment = Environment(autoescape=True, undefined=StrictUndefined)
        page = environment.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
            **vars(self),
            shown=shown,
            name=paper_name(shown.name),
            total=shown.interval(),
            recipe=_recipe(shown),
            origin=stamp(shown),
            warnings=warnings + caveats(shown.store),
            command=self._settling_command(),
        )
        write_text(path, page)
