"""Writing a study's report to a file."""

import base64
import io
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from psformula.analysis import description, inspection
from psformula.analysis.findings import Findings
from psformula.analysis.run import Analysis
from psformula.data.table import Table
from psformula.errors import PsformulaError, require
from psformula.render import balance, estimates, overlap, table1
from psformula.render import report_text as text
from psformula.render.assumptions import assumptions
from psformula.render.document import Document, escape_markdown
from psformula.render.labels import Labels
from psformula.render.methods import methods as methods_paragraph
from psformula.render.methods import references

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


def _sections(result: Findings, labels: Labels) -> dict[str, list[Any]]:
    """Each heading's paragraphs, tables and pictures."""
    analysis, methods = result.analysis, methods_paragraph(result, labels)

    def source() -> Table:
        return analysis.plan.table

    balanced, overlapping = (
        inspection.balance(analysis, None, None, source, {}),
        inspection.overlap(analysis, None, source),
    )
    table, sensitivity = estimates.document(result, labels, text.PAGE_WIDTH), text.sensitivity(result, labels)
    return {
        "Answer": [
            *text.answer(result, labels),
            Picture.of("estimates", f"{table.title}, by each estimator.", partial(estimates.plot, result, labels)),
        ],
        "Question": text.question(result, labels),
        "Estimates": [replace(text.tables_of(table), grids=table.grids[len(estimates.arms_grid(result, labels)) :])],
        "Rows": [text.flow(result, labels)],
        "Overlap": [
            text.tables_of(overlap.document(overlapping, [], labels)),
            Picture.of("overlap", "The propensity score by exposure.", partial(overlap.plot, overlapping, labels)),
        ],
        "Balance before and after adjustment": [
            _who_was_studied(analysis, labels),
            Picture.of(
                "balance",
                "Balance of each covariate. The grey band is the usual limit.",
                partial(balance.plot, balanced, labels),
            ),
        ],
        "Sensitivity to unmeasured confounding": sensitivity,
        "Assumptions": [assumptions(result, balanced, overlapping)],
        "Methods": [methods],
        "References": references(" ".join([methods, *(block for block in sensitivity if isinstance(block, str))])),
        "Reproducibility": [text.versions(result)],
    }


def _who_was_studied(analysis: Analysis, labels: Labels) -> Document | str:
    try:
        found = description.table1(analysis, None, False, None, lambda: analysis.plan.table, {})
    except PsformulaError as error:
        return f"No table of characteristics can be made. {error.args[0]}"
    return text.tables_of(table1.document(found, labels))


def write_report(result: Findings, labels: Labels, path: str | PathLike[str]) -> Path:
    suffix = Path(path).suffix.lower() if isinstance(path, str | PathLike) else ""
    require(suffix in (".html", ".htm", ".md", ".markdown"), "path", path, "a file name that ends in .html or .md")
    path, as_html = Path(path).expanduser(), suffix.startswith(".htm")
    environment = Environment(
        loader=PackageLoader("psformula.render"), autoescape=as_html, trim_blocks=True, undefined=StrictUndefined
    )
    environment.filters["markdown"] = escape_markdown
    sections = _sections(result, labels)
    template = environment.get_template("report.html.jinja" if as_html else "report.md.jinja")
    folder = path.with_name(f"{path.stem}-figures")
    pictures = [block for blocks in sections.values() for block in blocks if isinstance(block, Picture)]
    figures = {} if as_html else {folder / f"{picture.name}.png": picture.png for picture in pictures}
    try:
        for file in figures:
            if file.exists() and SIGNATURE.encode() not in file.read_bytes():
                raise FileExistsError(f"{file} exists, and is not a figure of an earlier report")
        page = template.render(title=text.title(result, labels), sections=sections, folder=folder.name)
        for file, png in figures.items():
            folder.mkdir(exist_ok=True)
            file.write_bytes(png)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise PsformulaError(
            "The report cannot be written.", f"{error}.", "Give another name, in a folder that exists and is writable."
        ) from error
    return path
