"""The table of estimators as a document, and as plots."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from psformula.analysis.findings import Findings, Row, draws, heterogeneity_tests
from psformula.errors import PsformulaError, label_of, require
from psformula.render import estimate_plots
from psformula.render.document import Document
from psformula.render.estimates_table import EstimatesTable, heterogeneity_grid
from psformula.render.header import result_header


def document(findings: Findings) -> Document:
    plan = findings.analysis.plan
    table = EstimatesTable(findings.rows, plan.study.exposure.label, findings.conf_level, findings.scale)
    grids = table.grids()
    notes = [*table.footnotes, *map(str, findings.analysis.notes)]
    if plan.request.inference == "naive":
        notes.append('Note: inference="naive" treats the score as known. It is for teaching and comparison.')
    if findings.scale and (by := plan.study.rows.roles.get("by")):
        grids.append(heterogeneity_grid(heterogeneity_tests(findings), by))
    return Document(findings.outcome.quantity, result_header(findings), grids, notes)


def _null(findings: Findings) -> float | None:
    return None if findings.scale is None else float(findings.is_ratio)


def plot(findings: Findings, ax: Any, estimators: str | Sequence[str] | None = None) -> Any:
    rows, study, comparisons = findings.rows, findings.analysis.plan.study, findings.outcome.contrasts.comparisons
    if estimators is not None:
        chosen = [estimators] if isinstance(estimators, str) else list(estimators)
        require(set(chosen) <= {row.estimator for row in rows}, "estimators", estimators, "labels of this table's rows")
        rows = [row for row in rows if row.estimator in chosen]

    def name(row: Row) -> str:
        return row.estimator + f" [{row.estimand}]" * (row.estimand != study.target.name) + " (!)" * row.marked

    def contrast(row: Row) -> str:
        return row.contrast if pd.isna(row.level) else f"{study.exposure.label} = {row.contrast}"

    table = pd.DataFrame(
        {key: [getattr(row, key) for row in rows] for key in ("level", "estimate", "conf_low", "conf_high", "marked")}
    )
    if not study.exposure.levels and len(comparisons) > 2:
        reference = comparisons[0].labels[1]
        label = findings.outcome.quantity + ("" if reference is None else f", against {label_of(reference)}")
        table["name"] = [", ".join(filter(None, [name(row), row.where])) for row in rows]
        return estimate_plots.curves(table, study.exposure.values.data, (study.exposure.label, label), ax)
    several = len(comparisons) > 1
    table["name"] = list(map(name, rows))
    table["series"] = [", ".join(filter(None, [row.where, contrast(row) * several])) for row in rows]
    label = (
        f"{findings.outcome.quantity}{'' if several else f', {contrast(rows[0])}'} ({100 * findings.conf_level:g}% CI)"
    )
    return estimate_plots.forest(table, label, _null(findings), ax)


def plot_draws(findings: Findings, ax: Any) -> Any:
    if not any(row.source.is_drawn for row in findings.rows):
        raise PsformulaError(
            "There are no draws to plot.",
            "No row comes from a bootstrap or a posterior.",
            'Pass inference="bayesian_bootstrap".',
        )
    return estimate_plots.draws(draws(findings), findings.outcome.quantity, _null(findings), findings.conf_level, ax)
