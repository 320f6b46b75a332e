"""Files for a study's `networks` folder: the docs' examples, and losses of one line."""

import re
from pathlib import Path

from harness import REPO
from helpers import forget_own_modules

BLOCKS = re.findall(r"```py\n(.*?)```", (REPO / "docs/own-ideas.md").read_text(), re.S)
DOCS = dict(zip(("visibility", "plain", "gate", "grey"), BLOCKS, strict=True))
VISIBILITY = {"network": "visibility", "losses.visibility": 0.1}
OCCLUSION = {"demo.augment.extra.occlusion": 0.5}


def write(name, text):
    path = Path(name if "." in name else f"networks/{name}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    forget_own_modules(Path.cwd())


def write_loss(expression, start="pass"):
    lines = [
        "import torch",
        "from posefuse.training.losses import Loss",
        "class Mine(Loss):",
        f"    def __init__(self, *arguments): super().__init__(*arguments); {start}",
        f"    def forward(self, outputs, batch): return {expression}",
    ]
    write("mine", "\n".join(lines))
    return {"losses.mine": 1}
