"""Writing a study's report to a file."""

import base64
import io
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from psformula.analysis import inspection
from psformula.analysis.findings import Findings
from psformula.errors import PsformulaError, require
from psformula.render import balance, estimates, overlap
from psformula.render import report_text as text
from psformula.render.document import escape_markdown

#: Written into each figure, so that a later report overwrites no file but its own.
SIGNATURE = "a psformula report"


class Picture(NamedTuple):
    name: str
    caption: str
    png: bytes

    @classmethod
    def of(cls, name: str, caption: str, plot: Callable[[Any], Any]) -> "Picture":
        figure, stream = Figure(), io.BytesIO()
        plot(figure)
        figure.savefig(stream, format="png", dpi=140, metadata={"Software": SIGNATURE})
        return cls(name, caption, stream.getvalue())

    def encoded(self) -> str:
        return base64.b64encode(self.png).decode()


def _sections(result: Findings) -> dict[str, list[Any]]:
    """Each heading's paragraphs, tables and pictures."""
    analysis, methods = result.analysis, text.methods(result)
    balanced = inspection.balance(analysis, None, None, lambda: analysis.plan.table, {})
    overlapping = inspection.overlap(analysis, None, lambda: analysis.plan.table)
    balance_tables = balance.document(balanced, [])
    return {
        "Question": text.question(result),
        "Rows": [text.flow(result)],
        "Overlap": [
            text.tables_of(overlap.document(overlapping, [])),
            Picture.of("overlap", "The propensity score by exposure.", partial(overlap.plot, overlapping)),
        ],
        "Balance before and after adjustment": [
            ": ".join(balance_tables.header[-1]) + ".",
            text.tables_of(balance_tables),
            Picture.of(
                "balance",
                "Balance of each covariate. The grey band is the usual limit.",
                partial(balance.plot, balanced),
            ),
        ],
        "Estimates": [
            text.tables_of(estimates.document(result)),
            Picture.of("estimates", f"{result.outcome.quantity}.", partial(estimates.plot, result)),
        ],
        "Sensitivity to unmeasured confounding": text.sensitivity(result),
        "Assumptions": [text.assumptions(result, balanced, overlapping)],
        "Methods": [methods],
        "References": text.references(methods),
        "Reproducibility": [text.versions(result)],
    }


def write_report(result: Findings, path: str | PathLike[str]) -> Path:
    suffix = Path(path).suffix.lower() if isinstance(path, str | PathLike) else ""
    require(suffix in (".html", ".htm", ".md", ".markdown"), "path", path, "a file name that ends in .html or .md")
    path, as_html = Path(path).expanduser(), suffix.startswith(".htm")
    environment = Environment(
        loader=PackageLoader("psformula.render"), autoescape=as_html, trim_blocks=True, undefined=StrictUndefined
    )
    environment.filters["markdown"] = escape_markdown
    sections = _sections(result)
    template = environment.get_template("report.html.jinja" if as_html else "report.md.jinja")
    folder = path.with_name(f"{path.stem}-figures")
    pictures = [block for blocks in sections.values() for block in blocks if isinstance(block, Picture)]
    figures = {} if as_html else {folder / f"{picture.name}.png": picture.png for picture in pictures}
    try:
        for file in figures:
            if file.exists() and SIGNATURE.encode() not in file.read_bytes():
                raise FileExistsError(f"{file} exists, and is not a figure of an earlier report")
        page = template.render(title=text.title(result), sections=sections, folder=folder.name)
        for file, png in figures.items():
            folder.mkdir(exist_ok=True)
            file.write_bytes(png)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise PsformulaError(
            "The report cannot be written.", f"{error}.", "Give another name, in a folder that exists and is writable."
        ) from error
    return path
