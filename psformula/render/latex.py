"""A document as LaTeX, with booktabs' rules where that package is loaded."""

import re
from collections.abc import Iterator
from dataclasses import replace

from psformula.errors import require
from psformula.render.document import Document, Grid, one_line

_ESCAPES = {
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
_RULES = "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom"))
#: The most characters across that fit an article's page in each size.
_SIZES = {68: r"\normalsize", 74: r"\small", 80: r"\footnotesize", 88: r"\scriptsize"}
#: A float cannot break across pages, so a longer table continues in another.
ROWS_ON_A_PAGE = 40


def escape(text: str) -> str:
    return one_line(text).translate(str.maketrans(_ESCAPES))


def latex(document: Document, caption: str | None, label: str | None) -> str:
    """With a `caption` or `label` it is a float, whose header joins the notes."""
    require(isinstance(caption, str | None), "caption", caption, "text")
    valid = label is None or (isinstance(label, str) and bool(re.fullmatch(r"[\w:./ -]+", label)))
    require(valid, "label", label, 'a key of letters, digits and ":._-", such as "tab:main"')
    header = [f"{escape(key)}: {escape(value)}" for key, value in document.header]
    notes = [rf"{{\footnotesize {note}\par}}" for note in map(escape, document.notes)]
    if caption is None and label is None:
        top = " \\\\\n".join([rf"\textbf{{{escape(document.title)}}}", *header])
        blocks = [top, *(block for page in _pages(document) for grid in page for block in _blocks(grid)), *notes]
        return _RULES + "\n" + "\n\n".join(rf"\noindent {block}" for block in blocks) + "\n"
    title, pages, floats = escape(caption or document.title), list(_pages(document)), []
    for number, page in enumerate(pages):
        heading = rf"\caption{{{title}}}" + rf"\label{{{label}}}" * bool(label)
        lines = [r"\begin{table}[htbp]", r"\centering", f"{title} (continued)" if number else heading]
        lines += [rf"\par\smallskip {block}" for grid in page for block in _blocks(grid)]
        if number == len(pages) - 1:
            lines += [r"\par\smallskip\raggedright", *notes, *(rf"{{\footnotesize {line}\par}}" for line in header)]
        floats.append("\n".join([*lines, r"\end{table}"]))
    return _RULES + "\n" + "\n\n".join(floats) + "\n"


def _pages(document: Document) -> Iterator[list[Grid]]:
    page: list[Grid] = []
    for grid in document.grids:
        for start in range(0, max(len(grid.rows), 1), ROWS_ON_A_PAGE):
            piece = replace(grid, rows=grid.rows[start : start + ROWS_ON_A_PAGE])
            if page and sum(len(other.rows) + 3 for other in page) + len(piece.rows) > ROWS_ON_A_PAGE:
                yield page
                page = []
            page.append(piece)
    yield page


def _blocks(grid: Grid) -> list[str]:
    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    def cell(text: str) -> str:
        return r"\quad " * text.startswith(" ") + escape(text.strip())

    across = sum(grid.widths) + 2 * len(grid.widths)
    size = next((size for most, size in _SIZES.items() if across <= most), r"\tiny")
    rows = [
        line(
            [rf"\multicolumn{{{len(grid.headers)}}}{{l}}{{\emph{{{escape(row[0])}}}}}"]
            if grid.is_heading(row)
            else list(map(cell, row))
        )
        for row in grid.rows
    ]
    headers = [line(list(map(escape, cells))) for cells in grid.header_lines]
    start = rf"{{{size}\setlength{{\tabcolsep}}{{0.4em}}\begin{{tabular}}{{{grid.align}}}"
    table = [start, r"\toprule", *headers, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}"]
    return [*filter(None, [escape(grid.caption)]), "\n".join(table)]
