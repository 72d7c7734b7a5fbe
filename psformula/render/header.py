"""The lines above a table: what was fitted, to which rows, and for whom."""

import numpy as np

from psformula.analysis.findings import Findings
from psformula.analysis.run import Analysis
from psformula.errors import label_of
from psformula.study.selection import gaps_text

Header = list[tuple[str, str]]


def estimand_text(analysis: Analysis) -> str:
    study = analysis.plan.study
    population = (
        "all rows" if study.target.focal is None else f"the rows with {study.exposure.describe(study.target.focal)}"
    )
    if study.target.overlap:
        population = "the overlap population, those who could well have had any exposure"
    return f"{study.target.name}, averaged over {population}"


def arm_counts(analysis: Analysis) -> dict[str, int]:
    """The rows analysed at each level."""
    exposure, counts = (
        analysis.plan.study.exposure,
        np.sum([s.study.exposure.counts for _, s in analysis.stages()], axis=0),
    )
    return {exposure.describe(level): int(counts[level]) for level in range(len(exposure.levels))}


def design_header(analysis: Analysis) -> Header:
    study = analysis.plan.study
    used = f"{analysis.n:,} used, {len(study.rows.table.index) - analysis.n:,} dropped"
    used += f" (missing {gaps_text(study.rows.gaps)})" * bool(study.rows.gaps)
    arms = ", ".join(f"{count:,} with {arm}" for arm, count in arm_counts(analysis).items())
    header = [
        ("Propensity", f"{analysis.plan.formulas.propensity_text}  ({study.score_model.describe(study.exposure)})"),
        ("Rows", "; ".join(filter(None, [used, arms]))),
        ("Estimand", estimand_text(analysis)),
    ]
    if study.sampling.weighted:
        header.append(("Weights", f"sampling weights {study.rows.roles['weights']}"))
    if study.sampling.clustered:
        header.append(("Clusters", f"{study.sampling.unit_count:,}, by {study.rows.roles['cluster']}"))
    return header


def result_header(findings: Findings) -> Header:
    analysis, outcome, request = findings.analysis, findings.outcome, findings.analysis.plan.request
    (propensity, *others), (part, stage) = design_header(analysis), next(analysis.stages())
    details = f"{outcome.family.name}, {outcome.family.link} link"
    if outcome.event is not None:
        details += f"; the event is {outcome.label} = {label_of(outcome.event)}"
    header = [propensity, ("Outcome", f"{outcome.formula.text}  ({details})")]
    users = [label for label, estimator in part.estimators.items() if estimator.support.model == "implied"]
    if users and (implied := stage.outcome.models.implied_text) != outcome.formula.text:
        header.append(("Implied", f"{implied}  (for {', '.join(users)})"))
    if any(row.source.is_drawn for row in findings.rows):
        others.append(("Draws", f"{request.draw_count:,}, with seed {request.seed}"))
    return [*header, *others]
