"""The lines above a table: what was fitted, to which rows, and for whom."""

import numpy as np

from psformula.analysis.counts import exclusions, rows_used
from psformula.analysis.findings import Findings
from psformula.analysis.run import Analysis
from psformula.estimators.base import BOOTSTRAPS
from psformula.render.labels import Labels
from psformula.study.learning.options import name_of
from psformula.study.outcome import Outcome
from psformula.study.selection import gaps_text

Header = list[tuple[str, str]]


def quantity(outcome: Outcome, labels: Labels) -> str:
    """What the table's numbers are."""
    name = labels(outcome.label)
    if name == outcome.label:
        return outcome.quantity
    coded_as_yes = (
        outcome.subject.replace(f"{outcome.label} = 1", outcome.label) if outcome.event == 1 else outcome.subject
    )
    return f"{outcome.measure} {coded_as_yes.replace(outcome.label, name, 1)}"


def arm_names(analysis: Analysis, labels: Labels) -> list[str]:
    exposure = analysis.plan.study.exposure
    return [labels.level(exposure.label, level) for level in exposure.levels]


def estimand_text(analysis: Analysis, labels: Labels) -> str:
    target = analysis.plan.study.target
    population = "all rows" if target.focal is None else f"the rows with {arm_names(analysis, labels)[target.focal]}"
    if target.overlap:
        population = "the overlap population, those who could well have had any exposure"
    if causes := exclusions(analysis):
        rows = analysis.plan.study.rows
        has_filled_gaps = analysis.completed or rows.unfilled or analysis.plan.request.censoring is not None
        kept = (
            "with complete data" if list(causes) == ["had a missing value"] and not has_filled_gaps else "that are left"
        )
        population = population.replace("all rows", "the rows") + f", among the {analysis.n:,} {kept}"
    return f"{target.name}, averaged over {population}"


def arm_counts(analysis: Analysis, labels: Labels) -> list[tuple[str, int]]:
    """The rows analysed at each level."""
    counts = np.sum([stage.study.exposure.group_sizes for _, stage in analysis.stages()], axis=0)
    return list(zip(arm_names(analysis, labels), counts.tolist(), strict=False))


def sample_header(analysis: Analysis, labels: Labels, with_arms: bool = True) -> Header:
    study = analysis.plan.study
    used = f"{analysis.n:,} used, {len(study.rows.table.index) - analysis.n:,} dropped"
    used += f" (missing {gaps_text(study.rows.gaps)})" * bool(study.rows.gaps)
    arms = ", ".join(f"{count:,} with {arm}" for arm, count in arm_counts(analysis, labels)) * with_arms
    if not with_arms and 0 < (matched := rows_used(analysis, analysis.primary)) < analysis.n:
        arms = f"{analysis.primary} rests on {matched:,} of them"
    header = [("Rows", "; ".join(filter(None, [used, arms]))), ("Estimand", estimand_text(analysis, labels))]
    if study.sampling.weighted:
        header.append(("Weights", f"sampling weights {study.rows.roles['weights']}"))
    if study.rows.survey is not None:
        header.append(("Survey", survey_text(analysis, labels)))
    elif study.sampling.clustered:
        header.append(("Clusters", f"{study.sampling.unit_count:,}, by {study.rows.roles['cluster']}"))
    if study.learning:
        header.append(("Learners", f"cross-fitted in {folds_text(analysis)}"))
    if analysis.completed:
        header.append(("Imputed", f"{len(analysis.completed)} completed data sets, pooled"))
    return header


def folds_text(analysis: Analysis) -> str:
    learning = next(analysis.stages())[1].study.learning
    assert learning is not None
    folds, repeats = learning.learners.folds, learning.learners.repeats
    text = f"the folds of {folds}" if isinstance(folds, str) else f"{folds} folds"
    return text + f", over {repeats} splits" * (repeats > 1) + f", with seed {learning.seed}"


def survey_text(analysis: Analysis, labels: Labels) -> str:
    rows = analysis.plan.study.rows
    assert rows.survey is not None
    units = f"clusters ({labels(rows.roles['cluster'])})" if "cluster" in rows.roles else "rows"
    strata = f"{len(rows.survey.sizes):,} strata ({labels(rows.roles['survey_strata'])})"
    return (
        f"{len(rows.survey.strata):,} {units} in {strata}, with {analysis.plan.study.sampling.df:,} degrees of freedom"
    )


def score_line(analysis: Analysis) -> tuple[str, str]:
    study = analysis.plan.study
    return "Propensity", f"{analysis.plan.formulas.propensity_text}  ({study.score_model.describe(study.exposure)})"


def implied_model(findings: Findings) -> str:
    """How a bare formula's outcome model is made, if some row has one."""
    analysis, models = findings.analysis, next(findings.analysis.stages())[1].outcome.models
    course, is_used = analysis.plan.course, any(e.support.model == "implied" for e in analysis.estimators.values())
    if not (is_used and (course.marginal if course else models.adds_covariates)):
        return ""
    if course:
        return "the propensity terms so far, in each arm of each time"
    return "the propensity terms" + ", in each arm" * analysis.plan.study.exposure.has_arm_models


def censoring_model(findings: Findings) -> str:
    """If some row has one."""
    (part, stage), outcome = next(findings.analysis.stages()), findings.outcome
    if not any(estimator.models_censoring(stage) for estimator in part.estimators.values()):
        return ""
    is_bare = stage.outcome.models.of_censoring.is_bare
    terms = "the propensity terms, in each arm" if is_bare else outcome.formula.censoring_text
    whose = "" if outcome.formula.dropout is None else f", for the dropouts ({outcome.formula.dropout.label})"
    return f"{outcome.censoring_prose} on {terms}{whose or outcome.censoring_period}"


def result_header(findings: Findings, labels: Labels) -> Header:
    analysis, outcome, request = findings.analysis, findings.outcome, findings.analysis.plan.request
    learning = analysis.plan.study.learning
    is_learned = learning and analysis.plan.study.learns_outcome
    details = f"learned by {name_of(learning.learners.outcome)}" if learning and is_learned else outcome.details
    if implied := implied_model(findings):
        details += f"; the iterated models have {implied}" if analysis.plan.course else f"; its model adds {implied}"
    if outcome.event is not None:
        details += f"; the event is {outcome.event_text}"
    header = [score_line(analysis), ("Outcome", f"{outcome.formula.text}  ({details})")]
    if censoring := censoring_model(findings):
        header.append(("Censoring", censoring))
    header += sample_header(analysis, labels, with_arms=False)
    if any(row.source.kind in (*BOOTSTRAPS, "posterior") for row in findings.rows):
        header.append(("Draws", f"{request.draw_count:,}, with seed {request.seed}"))
    return header
