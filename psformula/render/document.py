"""A titled set of tables with notes, as text, Markdown, LaTeX or HTML. Users' text stays text in each."""

import html
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

WIDTH = 100
_LATEX = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    **{symbol: "{" + symbol + "}" for symbol in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # Common in labels such as age groups and units, and unknown to pdfLaTeX.
    **{sign: f"${code}$" for sign, code in zip("≥≤≠−μ", (r"\geq", r"\leq", r"\neq", "-", r"\mu"), strict=True)},
}
# Markdown leaves an underscore inside a word alone, and a star or tilde between spaces.
_MARKDOWN = re.compile(r"[\\`\[\]|$#]|(?<![^\W_])_|_(?![^\W_])|(?<! )[*~]|[*~](?! )")


def one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", text)


def escape_markdown(text: str) -> str:
    return html.escape(_MARKDOWN.sub(lambda match: "\\" + match[0], one_line(text)), quote=False)


def escape_latex(text: str) -> str:
    return one_line(text).translate(str.maketrans(_LATEX))


def number_format(scales: Any) -> Callable[[float], str]:
    """A format with decimals for three digits of a typical one of `scales`, or two if it is under 0.1."""
    usable = [abs(scale) for scale in np.ravel(scales) if np.isfinite(scale) and scale != 0]
    magnitude = int(np.floor(np.log10(np.median(usable)))) if usable else -1
    decimals = max(2 - magnitude - (magnitude < -1), 0)

    def formatted(value: float) -> str:
        if np.isnan(value):
            return ""
        return f"{value:.3e}" if decimals > 6 or abs(value) >= 10 ** (10 - decimals) else f"{value:z.{decimals}f}"

    return formatted


def fixed(value: float, decimals: int = 3) -> str:
    return "" if np.isnan(value) else f"{value:z.{decimals}f}" if abs(value) < 1e7 else f"{value:.2e}"


def p_text(value: float) -> str:
    return "<0.001" if value < 0.001 else fixed(value)


@dataclass(frozen=True)
class Grid:
    """One table of formatted cells. `align` has an l or r for each column."""

    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str

    def render(self, style: str, escape: Callable[[str], str]) -> str:
        from tabulate import tabulate

        return tabulate(
            [[escape(cell) for cell in row] for row in self.rows],
            [escape(header) for header in self.headers],
            tablefmt=style,
            colalign=["left" if side == "l" else "right" for side in self.align] if self.rows else None,
            disable_numparse=True,
        )


@dataclass(frozen=True)
class Document:
    title: str
    header: Sequence[tuple[str, str]] = ()
    grids: Sequence[Grid] = ()
    notes: Sequence[str] = field(default_factory=tuple)

    def text(self) -> str:
        def wrapped(start: str, text: str, indent: int) -> str:
            return textwrap.fill(
                one_line(text), WIDTH, initial_indent=start, subsequent_indent=" " * indent, break_on_hyphens=False
            )

        indent = max((len(key) for key, _ in self.header), default=0) + 2
        top = [
            wrapped("", self.title, 0),
            *(wrapped(f"{key}:".ljust(indent), value, indent) for key, value in self.header),
        ]
        tables = [
            f"{wrapped('', grid.caption, 0)}\n{grid.render('simple', one_line)}".lstrip("\n") for grid in self.grids
        ]
        return "\n\n".join(
            filter(None, ["\n".join(top), *tables, "\n".join(wrapped("", note, 4) for note in self.notes)])
        )

    def markdown(self) -> str:
        safe = escape_markdown
        blocks = [
            f"**{safe(self.title)}**" if self.title else "",
            "\n".join(f"- {safe(key)}: {safe(value)}" for key, value in self.header),
        ]
        for grid in self.grids:
            blocks += [safe(grid.caption), grid.render("pipe", safe)]
        return "\n\n".join(filter(None, [*blocks, *map(safe, self.notes)])) + "\n"

    def latex(self) -> str:
        safe = escape_latex
        top = [rf"\textbf{{{safe(self.title)}}}", *(f"{safe(key)}: {safe(value)}" for key, value in self.header)]
        blocks = [" \\\\\n".join(top)]
        for grid in self.grids:
            blocks += [safe(grid.caption), grid.render("latex_raw", safe)]
        blocks += [rf"{{\footnotesize {safe(note)}\par}}" for note in self.notes]
        return "\n\n".join(rf"\noindent {block}" for block in blocks if block) + "\n"

    def html(self) -> str:
        def safe(text: str) -> str:
            return html.escape(one_line(text))

        top = [f"<strong>{safe(self.title)}</strong>"] * bool(self.title) + [
            f"{safe(k)}: {safe(v)}" for k, v in self.header
        ]
        blocks = [f"<p>{'<br>'.join(top)}</p>"] * bool(top)
        for grid in self.grids:
            caption = f"<table>\n<caption>{safe(grid.caption)}</caption>" if grid.caption else "<table>"
            blocks.append(grid.render("unsafehtml", safe).replace("<table>", caption, 1))
        blocks += [f"<p><small>{safe(note)}</small></p>" for note in self.notes]
        # The classes keep MathJax from reading dollar signs in a notebook.
        return '<div class="psformula tex2jax_ignore mathjax_ignore">\n' + "\n".join(blocks) + "\n</div>"


class Printable:
    """Prints, and shows in a notebook, as its document."""

    def _document(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._document().text()

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_markdown(self) -> str:
        """The header, table and notes as Markdown."""
        return self._document().markdown()

    def to_latex(self) -> str:
        """The header, table and notes as LaTeX that needs no package."""
        return self._document().latex()

    def to_html(self) -> str:
        """The header, table and notes as a fragment of HTML."""
        return self._document().html()
