"""The table of estimators as a document, and as plots."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from psformula.analysis.counts import arm_outcomes, is_matched
from psformula.analysis.findings import Findings, Row, draws, heterogeneity_tests
from psformula.analysis.learned import losses
from psformula.errors import PsformulaError, label_of, require
from psformula.render import estimate_plots, time_curves
from psformula.render.document import WIDTH, Document, Grid, number_format
from psformula.render.estimates_table import EstimatesTable, effect_format, heterogeneity_grid
from psformula.render.header import arm_names, quantity, result_header
from psformula.render.labels import Labels

MOST_TIMES_IN_A_FOREST = 4


def document(findings: Findings, labels: Labels, width: int = WIDTH) -> Document:
    plan, table = findings.analysis.plan, EstimatesTable(findings, labels, width)
    grids = [*arms_grid(findings, labels), *table.grids()]
    first = [note for note in findings.analysis.notes if note.code == "overlap"]
    notes = [*map(str, first), *table.footnotes, *(str(note) for note in findings.analysis.notes if note not in first)]
    if findings.analysis.completed:
        notes.append(
            "FMI, the fraction of missing information, is the share of a row's variance that is due to the gaps. "
            "Counts are means over the data sets, and the figures in a note are those of one."
        )
    if plan.request.inference == "naive":
        notes.append('Note: inference="naive" treats the score as known. It is for teaching and comparison.')
    if findings.scale and (by := plan.study.rows.roles.get("by")):
        grids.append(heterogeneity_grid(heterogeneity_tests(findings), by, labels))
    if plan.study.learning:
        grids += losses_grid(losses(findings.analysis), labels)
    return Document(quantity(findings.outcome, labels), result_header(findings, labels), grids, notes)


def losses_grid(table: pd.DataFrame, labels: Labels) -> list[Grid]:
    rows = [
        [*(labels(label_of(name)) for name in names), f"{loss:#.4g}".replace("nan", "").rstrip(".")]
        for *names, loss in table.to_numpy()
    ]
    sides = "l" * (table.shape[1] - 1) + "r"
    return [Grid("Loss on held-out rows: less is better", list(table.columns), rows, sides)] * bool(rows)


def arms_grid(findings: Findings, labels: Labels) -> list[Grid]:
    """What each arm shows as it stands, and the primary row's adjusted average. A dose has no arms."""
    analysis, rows, headers, when = findings.analysis, [], [], ""
    number, names = effect_format(findings.rows), arm_names(analysis, labels)
    for part, _ in analysis.stages() if names else ():
        observed, estimate = arm_outcomes(part, analysis.primary), part.estimates[analysis.primary]
        for arm in observed if analysis.plan.course else ():  # A history's followers all have the outcome.
            arm.pop("missing", None)
        adjusted = findings.scale and not estimate.has_failed and part.gives_averages(analysis.primary)
        if findings.is_ratio:
            number = number_format(estimate.means if adjusted else [list(arm.values())[-1] for arm in observed])
        rows += [[labels.subgroup(analysis, part.value)]] * bool(part.where)
        for k, (name, arm) in enumerate(zip(names, observed, strict=True)):
            cells = [f"{value:,}" if isinstance(value, int) else number(value) for value in arm.values()]
            rows.append([name, *cells, number(estimate.means[k]) if adjusted else ""])
        headers, when = list(observed[0]), next(row.when for row in findings.rows[::-1] if row.part.study is part.study)
    if analysis.plan.study.sampling.weighted:
        headers = [f"weighted {header}" if header in ("mean", "risk", "rate") else header for header in headers]
    headers = ["arm", *headers, f"adjusted ({labels(analysis.primary)})"]
    shown = len(headers) - (not any(row[-1] for row in rows if len(row) > 1))
    matched = "among the matched rows" * any(is_matched(part, analysis.primary) for part, _ in analysis.stages())
    caption = ", ".join(filter(None, [when.replace("at", "by time"), matched])).capitalize()
    return [Grid(caption, headers[:shown], [row[:shown] for row in rows], "l" + "r" * (shown - 1))] * bool(rows)


def plot(findings: Findings, labels: Labels, ax: Any, estimators: str | Sequence[str] | None = None) -> Any:
    rows, study, comparisons = findings.rows, findings.analysis.plan.study, findings.outcome.contrasts.comparisons
    measure = quantity(findings.outcome, labels)
    if estimators is not None:
        chosen = [estimators] if isinstance(estimators, str) else list(estimators)
        require(set(chosen) <= {row.estimator for row in rows}, "estimators", estimators, "labels of this table's rows")
        rows = [row for row in rows if row.estimator in chosen]

    def name(row: Row) -> str:
        is_primary = len(findings.analysis.estimators) > 1 and row.estimator == findings.analysis.primary
        return (
            labels(row.estimator)
            + " (primary)" * is_primary
            + f" [{row.estimand}]" * (row.estimand != study.target.name)
            + " (!)" * row.marked
        )

    def contrast(row: Row) -> str:
        return labels.contrast(study.exposure.label, row.level, row.reference)

    def contrast_in_time(row: Row) -> str:
        return f"{contrast(row)} {row.when}".strip()

    def where(row: Row) -> str:
        return labels.subgroup(findings.analysis, row.part.value)

    is_a_dose_curve = not study.exposure.levels and len(comparisons) > 2
    if is_a_dose_curve and estimators is None and len(findings.analysis.parts) > 1:
        rows = [row for row in rows if row.estimator == findings.analysis.primary]
    table = pd.DataFrame(
        {key: [getattr(row, key) for row in rows] for key in ("level", "estimate", "conf_low", "conf_high", "marked")}
    )
    if is_a_dose_curve:
        reference = comparisons[0].labels[1]
        label = measure + ("" if reference is None else f", against {label_of(reference)}")
        table["name"] = [", ".join(filter(None, [name(row), where(row)])) for row in rows]
        return estimate_plots.curves(table, study.exposure.values.data, (labels(study.exposure.label), label), ax)
    if len({row.when for row in rows}) > (MOST_TIMES_IN_A_FOREST if findings.scale else 2):
        rows = rows if estimators is not None else [row for row in rows if row.estimator == findings.analysis.primary]
        rows = [row for row in rows if row.part.study is not None]
        several = len({row.estimator for row in rows}) > 1
        names = [
            ", ".join(filter(None, [contrast(row), name(row) * several, where(row)]))
            + " (!)" * (row.marked and not several)
            for row in rows
        ]
        label = measure + f" ({labels(rows[0].estimator)})" * (not several)
        return time_curves.plot(findings, rows, names, label, labels, ax)
    several = len({row.comparison_text for row in rows}) > 1
    table["name"] = list(map(name, rows))
    table["series"] = [", ".join(filter(None, [where(row), contrast_in_time(row) * several])) for row in rows]
    label = f"{measure}{'' if several else f', {contrast_in_time(rows[0])}'} ({100 * findings.conf_level:g}% CI)"
    return estimate_plots.forest(table, label, findings.null, ax)


def plot_draws(findings: Findings, labels: Labels, ax: Any) -> Any:
    if not any(row.source.is_drawn for row in findings.rows):
        raise PsformulaError(
            "There are no draws to plot.",
            "No row comes from a bootstrap or a posterior.",
            'Pass inference="bayesian_bootstrap".',
        )
    return estimate_plots.draws(
        draws(findings).rename(columns=labels.term),
        quantity(findings.outcome, labels),
        findings.null,
        findings.conf_level,
        ax,
    )
