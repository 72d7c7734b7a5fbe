"""A titled set of tables with notes, as text, Markdown or HTML. Users' text stays text in each."""

import html
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

WIDTH = 100
# Markdown leaves an underscore inside a word alone, and a star or tilde between spaces.
_MARKDOWN = re.compile(r"[\\`\[\]|$#]|(?<![^\W_])_|_(?![^\W_])|(?<! )[*~]|[*~](?! )")


def one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", text)


def escape_html(text: str) -> str:
    return html.escape(one_line(text))


def escape_markdown(text: str) -> str:
    return html.escape(_MARKDOWN.sub(lambda match: "\\" + match[0], one_line(text)), quote=False)


def number_format(scales: Any, digits: int = 3, fewest_decimals: int = 0) -> Callable[[float], str]:
    """A format with decimals for so many `digits` of a typical one of `scales`, or two if it is under 0.1."""
    usable = [abs(scale) for scale in np.ravel(scales) if np.isfinite(scale) and scale != 0]
    magnitude = int(np.floor(np.log10(np.median(usable)))) if usable else -1
    decimals = max((2 if magnitude < -1 else digits) - 1 - magnitude, fewest_decimals)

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
    """One table of formatted cells. `align` has an l or r for each column.

    A header may have several lines, and a first cell may be indented. A row of one cell heads the rows below it.
    """

    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str

    def is_heading(self, row: Sequence[str]) -> bool:
        return len(row) < len(self.headers)

    @property
    def header_lines(self) -> list[tuple[str, ...]]:
        """Each header ends on the last line."""
        upwards = zip_longest(*(header.split("\n")[::-1] for header in self.headers), fillvalue="")
        return list(upwards)[::-1]

    @property
    def widths(self) -> list[int]:
        rows = [*self.header_lines, *(row for row in self.rows if not self.is_heading(row))]
        return [max(map(len, column)) for column in zip(*rows, strict=True)]

    def _tabulated(self, style: str, rows: list[list[str]], headers: list[str]) -> list[str]:
        from tabulate import tabulate

        sides = ["left" if side == "l" else "right" for side in self.align] if rows else None
        padded = [row + [""] * (len(headers) - len(row)) for row in rows]
        options = {"colalign": sides, "disable_numparse": True, "preserve_whitespace": True}
        return tabulate(padded, headers, tablefmt=style, **options).split("\n")

    def text(self) -> str:
        headers = ["\n".join(map(one_line, lines)) for lines in zip(*self.header_lines, strict=True)]
        rows = [[] if self.is_heading(row) else [_indented(cell, one_line, "  ") for cell in row] for row in self.rows]
        # The last row keeps tabulate from dropping empty ones.
        *lines, _ = self._tabulated(
            "simple", [[cell or "\u00a0" for cell in row] or ["\u00a0"] for row in rows] + [["."]], headers
        )
        for place, row in enumerate(self.rows, start=len(lines) - len(rows)):
            lines[place] = (
                f"{one_line(row[0])}:" if self.is_heading(row) else lines[place].replace("\u00a0", " ").rstrip()
            )
        return "\n".join(lines)

    def markdown(self) -> str:
        rows = [
            [f"*{escape_markdown(row[0])}*"]
            if self.is_heading(row)
            else [_indented(cell, escape_markdown, "&emsp;") for cell in row]
            for row in self.rows
        ]
        headers = [escape_markdown(", ".join(filter(None, header.split("\n")))) for header in self.headers]
        return "\n".join(self._tabulated("pipe", rows, headers))

    def html(self) -> str:
        def line(tag: str, cells: Iterable[str]) -> str:
            sides = ("right" if side == "r" else "left" for side in self.align)
            tagged = (f'<{tag} style="text-align: {s};">{cell}</{tag}>' for s, cell in zip(sides, cells, strict=True))
            return f"<tr>{''.join(tagged)}</tr>"

        rows = [
            f'<tr><td colspan="{len(self.headers)}" style="text-align: left;"><em>{escape_html(row[0])}</em></td></tr>'
            if self.is_heading(row)
            else line("td", (_indented(cell, escape_html, "&emsp;") for cell in row))
            for row in self.rows
        ]
        caption = [f"<caption>{escape_html(self.caption)}</caption>"] * bool(self.caption)
        head = line("th", ("<br>".join(map(escape_html, header.strip().split("\n"))) for header in self.headers))
        return "\n".join(["<table>", *caption, "<thead>", head, "</thead>", "<tbody>", *rows, "</tbody>", "</table>"])


def _indented(cell: str, escape: Callable[[str], str], indent: str) -> str:
    return indent * cell.startswith("  ") + escape(cell.strip())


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
        tables = [f"{wrapped('', grid.caption, 0)}\n{grid.text()}".lstrip("\n") for grid in self.grids]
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
            blocks += [safe(grid.caption), grid.markdown()]
        return "\n\n".join(filter(None, [*blocks, *map(safe, self.notes)])) + "\n"

    def html(self) -> str:
        safe = escape_html
        top = [f"<strong>{safe(self.title)}</strong>"] * bool(self.title) + [
            f"{safe(k)}: {safe(v)}" for k, v in self.header
        ]
        blocks = [f"<p>{'<br>'.join(top)}</p>"] * bool(top)
        blocks += [grid.html() for grid in self.grids]
        blocks += [f"<p><small>{safe(note)}</small></p>" for note in self.notes]
        # The classes keep MathJax from reading dollar signs in a notebook.
        return '<div class="psformula tex2jax_ignore mathjax_ignore">\n' + "\n".join(blocks) + "\n</div>"
