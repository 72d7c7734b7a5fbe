"""The report's words. Every number in them comes from the result."""

import platform
from dataclasses import replace
from importlib.metadata import version
from math import isnan

import numpy as np

from psformula.analysis.counts import exclusions, rows_used, rows_used_by_arm
from psformula.analysis.findings import Findings, Row, evalues
from psformula.analysis.hidden_bias import GAMMAS, bounds_of, paired_row
from psformula.analysis.run import Analysis
from psformula.errors import PsformulaError, counted
from psformula.render.document import Document, Grid, fixed, p_text
from psformula.render.estimates import arms_grid
from psformula.render.estimates_table import effect_format
from psformula.render.header import arm_counts, arm_names, estimand_text, quantity, result_header
from psformula.render.labels import Labels
from psformula.study.selection import gaps_text

#: The characters across that fit a printed page.
PAGE_WIDTH = 88
MOST_ANSWERS = 8


def title(result: Findings, labels: Labels) -> str:
    return f"The effect of {labels(result.analysis.plan.study.exposure.label)} on {labels(result.outcome.label)}"


def answer(result: Findings, labels: Labels) -> list[str | Document]:
    analysis, measure = result.analysis, quantity(result.outcome, labels)
    rows = [row for row in result.rows if row.estimator == analysis.primary]
    number, estimator = effect_format(rows), analysis.estimators[analysis.primary]

    def sentence(row: Row) -> str:
        contrast = labels.contrast(analysis.plan.study.exposure.label, row.level, row.reference)
        start = ", ".join(
            filter(
                None, [measure, contrast, row.when, row.where and f"where {labels.subgroup(analysis, row.part.value)}"]
            )
        )
        if row.source.has_failed:
            return f"{start}: no estimate."
        interval = f"{100 * result.conf_level:g}% CI {number(row.conf_low)} to {number(row.conf_high)}"
        interval += f"; p {'= ' * (row.p_value >= 0.001)}{p_text(row.p_value).replace('<', '< ')}" * bool(result.scale)
        return f"{start}: {number(row.estimate)} ({'no interval' if isnan(row.conf_low) else interval})."

    found = (
        list(map(sentence, rows))
        if len(rows) <= MOST_ANSWERS
        else [f"{measure}: see the figure, and the table of estimates."]
    )
    estimands = " or ".join(dict.fromkeys(row.estimand for row in rows))
    used = counted(rows_used(analysis, analysis.primary))
    basis = f"This is the {estimands} by {estimator.title or estimator.name}, from {used}."
    cautions = [
        f"Where {row.where}: " * bool(row.where) + note.text
        for row in rows
        for note in row.notes
        if note.warn or note.code in ("mark", "failure")
    ]
    cautions += [note.text for note in analysis.notes if note.warn]
    return [
        *found,
        basis,
        Document("", grids=arms_grid(result, labels)),
        *(f"Caution: {text}" for text in dict.fromkeys(cautions)),
    ]


def tables_of(document: Document) -> Document:
    return replace(document, title="", header=())


def question(result: Findings, labels: Labels) -> list[str | Document]:
    plan, contrasts = result.analysis.plan, list(dict.fromkeys(row.contrast for row in result.rows))
    exposure, target = labels(plan.study.exposure.label), plan.study.target
    among = " in the overlap population" * target.overlap
    if target.focal is not None:
        among = f" among those with {arm_names(result.analysis, labels)[target.focal]}"
    whose = "their" if among else "everyone's"
    if result.outcome.contrasts.comparisons[0].labels[0] is None:
        setting = f"for each unit added to everyone's {exposure}"
    elif len(contrasts) > 4:
        setting = f"had {whose} {exposure} been set to each of {len(contrasts)} values"
    else:
        setting = f"had {whose} {exposure} been set to {', or to '.join(contrasts)}"
    estimand = estimand_text(result.analysis, labels) + ", after trimming" * (plan.request.trim is not None)
    header = [(key, value) for key, value in result_header(result, labels) if key not in ("Rows", "Estimand")]
    return [
        f"{quantity(result.outcome, labels)}{among}, {setting}. The estimand is the {estimand}.",
        Document("", header),
    ]


def flow(result: Findings, labels: Labels) -> Document:
    """The first line, less those that start with "Left out", is the line that starts with "Analysed"."""
    analysis, rows = result.analysis, result.analysis.plan.study.rows
    steps = [("In the data", len(rows.table.index))]
    steps += [(f"Left out: {cause}", count) for cause, count in exclusions(analysis).items()]
    used = {label: rows_used(analysis, label) for label in analysis.estimators}
    if 0 < (analysed := used.pop(analysis.primary)) < analysis.n:
        steps += [("Left out: not matched", analysis.n - analysed), ("Analysed", analysed)]
        by_arm = zip(arm_names(analysis, labels), rows_used_by_arm(analysis, analysis.primary), strict=False)
        steps += [(f"  with {arm}", n) for arm, n in by_arm]
    else:
        steps += [("Analysed", analysis.n), *((f"  with {arm}", n) for arm, n in arm_counts(analysis, labels))]
    notes = [f"Missing values, some perhaps in the same rows: {gaps_text(rows.gaps)}."] * bool(rows.gaps)
    notes += [
        f"{labels(label)} used {count:,} of {analysis.n:,} rows; the other {analysis.n - count:,} were not matched."
        for label, count in used.items()
        if 0 < count < analysis.n and count != analysed
    ]
    return Document("", [], [Grid("", ["step", "rows"], [[step, f"{n:,}"] for step, n in steps], "lr")], notes)


def sensitivity(result: Findings, labels: Labels) -> list[str | Document]:
    if result.scale is None:
        return ["An E-value needs a contrast, and this is a table of average potential outcomes."]
    rows = [
        [labels(row.estimator), ", ".join(filter(None, [row.comparison_text, row.where]))]
        + [fixed(value, 2) for value in values]
        for row, values in zip(result.rows, evalues(result).to_numpy()[:, -3:], strict=True)
    ]
    headers = ["estimator", "contrast", "as a risk ratio", "E-value", "E-value of the nearer limit"]
    words = (
        "The E-value is the least risk ratio that an unmeasured confounder would need, with both the exposure and the "
        "outcome, to explain the estimate away. A value of 1 for the limit means that the interval already includes no "
        "effect. Differences of means and odds ratios are converted to risk ratios approximately."
    )
    return [words, Document("", grids=[Grid("", headers, rows, "llrrr")]), *_hidden_bias(result.analysis, labels)]


def _critical(gamma: float) -> str:
    return fixed(gamma, 2) if gamma > 1 else "already past it"


def _hidden_bias(analysis: Analysis, labels: Labels) -> list[str | Document]:
    """Nothing, unless a row has matched pairs."""
    try:
        label = paired_row(analysis)
    except PsformulaError:
        return []
    found = {
        labels.subgroup(analysis, part.value): bounds_of(part.estimators[label], stage)
        for part, stage in analysis.stages()
    }
    rows = [
        [where or "all", *map(p_text, bounds.p_upper(np.array(GAMMAS))), _critical(bounds.critical_gamma())]
        for where, bounds in found.items()
    ]
    words = (
        f"These bounds (Rosenbaum 2002) are for the pairs of {labels(label)}. Suppose that an unmeasured confounder "
        "could give one of a pair Γ times the other's odds of exposure. The table gives the largest one-sided p-value "
        f"that {next(iter(found.values())).test} could then have, and the Γ at which it reaches 0.05."
    )
    headers = ["pairs", *(f"Γ = {gamma:g}" for gamma in GAMMAS), "Γ for 0.05"]
    return [words, Document("", grids=[Grid("", headers, rows, "l" + "r" * (len(headers) - 1))])]


def versions(result: Findings) -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("psformula", "formulaic", "numpy", "pandas", "scipy"))
    return f"Python {platform.python_version()}, {packages}. Seed {result.analysis.plan.request.seed}."
