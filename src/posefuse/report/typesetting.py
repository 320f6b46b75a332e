"""A table as Markdown and LaTeX, in which users' text stays text."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from posefuse.plumbing.files import write_text

LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, these would be read as options of the line break before it.
    **{sign: f"{{{sign}}}" for sign in "[*"},
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}
MOST_PLAIN_COLUMNS = 8  # a wider table is scaled to fit the page


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(LATEX_WORDS))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)


@dataclass(frozen=True)
class Block:
    """Rows by name, which compete for the highest value in each column of `scores`."""

    texts: pd.DataFrame
    scores: pd.DataFrame
    heading: str = ""

    def marked(self) -> Iterator[tuple[str, list[tuple[str, bool]]]]:
        """Each row's name, and its cells' texts with whether they are the best. Those that read the same tie."""
        as_read = self.scores.map(lambda score: float(f"{score:.1f}"))
        has_rivals = len(as_read) > 1
        is_best = as_read.eq(as_read.max()) & has_rivals
        is_best = is_best.reindex(index=self.texts.index, columns=self.texts.columns, fill_value=False)
        for name, texts, marks in zip(self.texts.index, self.texts.to_numpy(), is_best.to_numpy(), strict=True):
            yield name, list(zip(texts, marks, strict=True))

    def lines(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        return [
            [escape(name), *(bold % escape(text) if is_best else escape(text) for text, is_best in cells)]
            for name, cells in self.marked()
        ]


def text_block(rows: dict[str, list[str]]) -> Block:
    """One in which nothing is best."""
    return Block(pd.DataFrame.from_dict(rows, orient="index"), pd.DataFrame())


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    header: list[str]
    blocks: list[Block]

    def as_markdown(self) -> str:
        rows = [list(map(_markdown, self.header)), [":--", *["--:"] * (len(self.header) - 1)]]
        for block in self.blocks:
            if block.heading:
                rows.append([f"*{_markdown(block.heading)}*"])
            rows += block.lines(_markdown, "**%s**")
        lines = [f"**{self.name}.** {_markdown(self.caption)}", "", *(f"| {' | '.join(row)} |" for row in rows)]
        return "\n".join(lines) + "\n"

    def _tabular(self) -> list[str]:
        count = len(self.header)
        lines = [rf"\begin{{tabular}}{{l{'r' * (count - 1)}}}", r"\toprule"]
        lines.append(" & ".join(map(_latex, self.header)) + r" \\")
        for block in self.blocks:
            lines.append(r"\midrule")
            if block.heading:
                lines.append(rf"\multicolumn{{{count}}}{{l}}{{\emph{{{_latex(block.heading)}}}}} \\")
            lines += [" & ".join(row) + r" \\" for row in block.lines(_latex, r"\textbf{%s}")]
        return [*lines, r"\bottomrule", r"\end{tabular}"]

    def as_latex(self, label: str) -> str:
        body = self._tabular()
        if len(self.header) > MOST_PLAIN_COLUMNS:
            body = [r"\resizebox{\textwidth}{!}{%", *body, "}"]
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}\centering\small",
            rf"\caption{{{_latex(self.caption)}}}\label{{tab:{label}}}",
            *body,
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"

    def write(self, stem: Path) -> None:
        write_text(stem.with_suffix(".md"), self.as_markdown())
        write_text(stem.with_suffix(".tex"), self.as_latex(stem.name))
