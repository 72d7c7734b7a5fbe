"""A Table 1 as journals print it."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.description import Characteristics
from psformula.analysis.inspection import by_column
from psformula.diagnostics.balance import statistics_for
from psformula.render.document import Document, Grid, fixed, number_format
from psformula.render.labels import Labels


def document(found: Characteristics, labels: Labels) -> Document:
    table, analysis, by = found.table, found.analysis, by_column(found.analysis)
    parts = table.groupby(by, sort=False) if by else [(None, table)] * bool(len(table))
    grids = [_grid(found, part, labels.subgroup(analysis, value), labels) for value, part in parts]
    return Document("Characteristics before and after adjustment", grids=grids, notes=list(_notes(found, labels)))


def _grid(found: Characteristics, table: pd.DataFrame, caption: str, labels: Labels) -> Grid:
    exposure = found.analysis.plan.study.exposure
    measure, arms = statistics_for(exposure).measure, len(exposure.arms)
    headers, rows = [""], list[list[str]]()
    for name, of_variable in table.groupby("variable", sort=False):
        records, by_category = list(of_variable.itertuples()), of_variable.groupby("category", sort=False, dropna=False)
        lines = [[records[k] for k in places] for places in sorted(by_category.indices.values(), key=min)]
        rows += [[labels.term(str(name))]] * (len(lines) > 1)
        for cells in lines:
            title = f"  {labels.category(str(name), cells[0].category)}" if len(lines) > 1 else _title(cells[0], labels)
            rows.append(_row(title, _texts(cells), [fixed(getattr(c, measure), 2) for c in cells], arms))
        if any(cell.missing for cell in cells):
            rows.append(_row("  missing, n", [f"{cell.missing:,}" for cell in cells], [""] * len(cells), arms))
    names = [textwrap.fill(labels.level(exposure.label, level), 13) for level in exposure.levels] or ["all"]
    arm_headers = [f"{c.sample.capitalize()}\n{name}\nn = {c.n:,}" for c, name in zip(cells, names * 2, strict=True)]
    headers = _row("", arm_headers, ["\n\n" + ("SMD" if measure == "smd" else "r")] * len(cells), arms)
    return Grid(caption, headers, rows, "l" + "r" * (len(headers) - 1))


def _row(title: str, cells: list[str], imbalances: list[str], arms: int) -> list[str]:
    return [title, *cells[:arms], imbalances[0], *cells[arms:], imbalances[-1]]


def _title(cell: Any, labels: Labels) -> str:
    return labels.covariate(cell.variable, cell.category) + ", median" * bool(np.isfinite(cell.median))


def _texts(cells: list[Any]) -> list[str]:
    """One line's cells, all to the same decimals."""
    spread, size = max(cell.sd for cell in cells), max(abs(cell.mean) for cell in cells)
    number = number_format(spread, digits=2, fewest_decimals=int(size < 1000))
    return [_cell(cell, number) for cell in cells]


def _cell(cell: Any, number: Callable[[float], str]) -> str:
    if np.isfinite(cell.percent):
        return f"{cell.count:,.0f} ({cell.percent:.1f})"
    if np.isfinite(cell.median):
        return f"{number(cell.median)} ({number(cell.q1)} to {number(cell.q3)})"
    return f"{number(cell.mean)} ({number(cell.sd)})" if np.isfinite(cell.mean) else ""


def _notes(found: Characteristics, labels: Labels) -> Iterator[str]:
    table, study = found.table, found.analysis.plan.study
    numeric = table["percent"].isna()
    kinds = {"n (%)": ~numeric, "mean (SD)": numeric & table["median"].isna(), "median (IQR)": table["median"].notna()}
    among = ", among the rows with a value" * bool(table["missing"].any() and not found.imputations)
    yield f"Cells are {', or '.join(kind for kind, rows in kinds.items() if rows.any())}{among}."
    statistics = statistics_for(study.exposure)
    if statistics.measure == "smd":
        largest = "largest " * (len(study.exposure.levels) > 2)
        yield f"SMD is the {largest}absolute difference of means over {statistics.denominator(study)}."
    else:
        yield f"r is the absolute correlation with {labels(study.exposure.label)}."
    yield (
        f"After: weighted as for {found.estimator.description()}, for the {study.target.name}. Counts are of the "
        "actual rows that have any weight, and all other figures are weighted."
    )
    if found.imputations:
        yield f"Figures are means over {found.imputations} completed data sets, and include the values imputed."
        yield from ["The lines for missing values count those that were imputed."] * bool(table["missing"].any())
    if study.sampling.weighted:
        yield f"Both sides are weighted by {labels(study.rows.roles['weights'])}."
    if study.rows.gaps:
        gaps = ", ".join(f"{labels.term(name)}: {count:,}" for name, count in study.rows.gaps.items())
        yield f"Not shown are the rows that were dropped for missing values ({gaps})."
    yield from (note.text for note in found.analysis.notes if note.code == "trimming")
