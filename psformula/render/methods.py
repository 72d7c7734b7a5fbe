"""A methods paragraph that can be pasted into a paper. Every number and claim in it comes from the result."""

from collections.abc import Iterable, Iterator
from importlib.metadata import version
from math import isnan
from typing import Any

import numpy as np

from psformula.analysis.counts import exclusions, rows_used, rows_used_by_arm
from psformula.analysis.findings import Findings
from psformula.analysis.plan import Plan
from psformula.analysis.run import Analysis
from psformula.errors import counted
from psformula.estimators.base import Estimator
from psformula.estimators.matching.pairs import Pairs
from psformula.estimators.matching.sample import InMatchedSample
from psformula.inference.estimate import Estimate
from psformula.render.header import (
    arm_counts,
    arm_names,
    censoring_model,
    folds_text,
    implied_model,
    quantity,
    survey_text,
)
from psformula.render.labels import Labels
from psformula.render.references import REFERENCES
from psformula.study.learning.options import name_of

_INTERVALS = {
    "sandwich": "the sandwich variance of the stacked equations of all models (Stefanski and Boos 2002)",
    "bell_mccaffrey": "the stacked sandwich with a correction for leverage, and Student's t (psformula's own extension "
    "to several models of Bell and McCaffrey 2002)",
    "mover": "Jeffreys limits for each mean, at an effective sample size (psformula's own variant of Korn and "
    "Graubard 1998), combined by the method of variance estimates recovery (Zou and Donner 2008)",
    "jackknife": "the jackknife, with every parametric model refitted",
    "bootstrap": "percentiles of {draws} bootstrap replicates, with every parametric model refitted (Efron 1979)",
    "bayesian_bootstrap": "percentiles of {draws} Bayesian bootstrap replicates (Rubin 1981)",
    "matched_pairs": "the variance among matched sets",
    "posterior": "percentiles of {draws} posterior draws",
    "naive": "a variance that treats the score as known",
}
_ESTIMANDS = {
    "ATE": "the average treatment effect in the whole sample (ATE)",
    "ATT": "the average treatment effect among those with {focal} (ATT)",
    "ATC": "the average treatment effect among those with {focal} (ATC)",
    "ATO": "the average treatment effect in the overlap population (ATO)",
}


def joined(items: Iterable[str], separator: str = ", ") -> str:
    *others, last = [*dict.fromkeys(items)] or [""]
    separator = "; " if len(others) > 1 and any(", " in item for item in (*others, last)) else separator
    return f"{separator.join(others)}{separator if separator != ', ' else ' '}and {last}" if others else last


@np.errstate(all="ignore")
def methods(result: Findings, labels: Labels) -> str:
    sentences = (
        _rows,
        _gaps,
        _score,
        _estimand,
        _estimators,
        _outcome_model,
        _marginal_hazards,
        _learners,
        _censoring,
        _sampling,
        _intervals,
        _checks,
    )
    return " ".join(sentence for part in sentences for sentence in part(result, labels))


def references(methods: str) -> list[str]:
    return [f"{short[:-5]} ({short[-4:]}). {rest}" for short, rest in REFERENCES.items() if short in methods]


def _rows(result: Findings, labels: Labels) -> Iterator[str]:
    analysis = result.analysis
    total, arms = len(analysis.plan.table.index), joined(f"{n:,} with {arm}" for arm, n in arm_counts(analysis, labels))
    if analysis.plan.course:
        histories: list[Any] = [stage.study.exposure for _, stage in analysis.stages()]
        stayed = sum(len(history.completers) for history in histories)
        arms = f"{stayed:,} were followed to the end, among them {arms}"
    arms = f" ({arms})" * bool(arms)
    if excluded := exclusions(analysis):
        causes = joined(f"{count:,} {cause}" for cause, count in excluded.items())
        yield f"Of {counted(total, 'observation')}, {causes}, which left {analysis.n:,}{arms}."
    else:
        yield f"The data held {counted(total, 'observation')}{arms}."


def _gaps(result: Findings, labels: Labels) -> Iterator[str]:
    analysis, plan = result.analysis, result.analysis.plan
    if unfilled := plan.study.rows.unfilled:
        yield f"Missing values of {joined(map(labels, unfilled))} were given a constant and an indicator."
    if plan.table.filled:
        held = ["the terms of the formulas", "the outcome", *_imputed_with(plan, labels)]
        cells = ["arm"] * bool(plan.study.exposure.levels) + ["subgroup"] * ("by" in plan.study.rows.roles)
        within = f" within each {joined(cells)}" * bool(cells)
        yield (
            f"Missing values of {joined(map(labels, plan.table.filled))} were imputed by chained equations"
            f"{within} (van Buuren and Groothuis-Oudshoorn 2011), from {joined(held)}."
        )
        if by_regression := joined(
            labels(name) for name in plan.table.filled if name not in plan.imputed_by_likelihood
        ):
            yield f"For {by_regression}, numbers came from predictive mean matching, categories from logistic models."
        if plan.imputed_by_likelihood:
            yield (
                f"Values of {joined(map(labels, plan.imputed_by_likelihood))} were drawn so as to be compatible with "
                "the models of the analysis, by psformula's own semiparametric variant of the "
                "substantive-model-compatible method (Bartlett, Seaman, White and Carpenter 2015)."
            )
    if analysis.completed:
        yield (
            f"Each of {len(analysis.completed)} completed data sets was analysed alone, and the results were pooled by "
            "Rubin's rules (Barnard and Rubin 1999)."
        )


def _imputed_with(plan: Plan, labels: Labels) -> Iterator[str]:
    """What the imputation model held beside the formulas."""
    roles = plan.study.rows.roles
    yield from map(labels, plan.request.missing.auxiliary)
    yield from ["the sampling weights"] * ("weights" in roles) + ["the supplied scores"] * (
        plan.request.scores is not None
    )
    if grouping := roles.get("cluster") or roles.get("survey_strata"):
        yield f"a random intercept for {labels(grouping)}"


def _score(result: Findings, labels: Labels) -> Iterator[str]:
    analysis, study = result.analysis, result.analysis.plan.study
    if course := analysis.plan.course:
        if any(estimator.uses_score for estimator in analysis.estimators.values()):
            yield f"The chance of each exposure was estimated by {study.score_model.prose}: {course.propensity_text}."
        return
    terms = joined(
        labels.term(":".join(e.unwrapped.column or e.label for e in term)) for term in study.terms.terms if term
    )
    terms += "".join(f", with {offset.label}" for offset in study.terms.offsets)
    trimmings = [(part, stage.study.trimming) for part, stage in analysis.stages() if stage.study.trimming]
    if not (trimmings or study.target.overlap or any(e.uses_score for e in analysis.estimators.values())):
        if terms and any(e.support.adjusts and not e.support.model for e in analysis.estimators.values()):
            yield f"The covariates were {terms}."
        return
    model = study.score_model.prose
    if model is None:
        yield "The propensity scores (Rosenbaum and Rubin 1983) were supplied, and held fixed."
    else:
        on = f"of {labels(study.exposure.label)} on {terms or 'a constant'}"
        yield f"The propensity score (Rosenbaum and Rubin 1983) was estimated by {model} {on}."
    if trimmings:
        rules = _by_subgroup({labels.subgroup(analysis, part.value): found.rule for part, found in trimmings})
        source = " (Crump, Hotz, Imbens and Mitnik 2009)" * isinstance(analysis.plan.request.trim, str)
        refitted = ", and the score was then fitted again" * bool(model)
        yield f"Trimming removed the observations with {rules}{source}{refitted}."


def _by_subgroup(texts: dict[str, str]) -> str:
    if len(set(texts.values())) == 1:
        return next(iter(texts.values()))
    return joined(f"{text} where {where}" for where, text in texts.items() if text)


def _estimand(result: Findings, labels: Labels) -> Iterator[str]:
    analysis, outcome, target = result.analysis, result.outcome, result.analysis.plan.study.target
    focal = "" if target.focal is None else arm_names(analysis, labels)[target.focal]
    estimand = _ESTIMANDS[target.name].format(focal=focal)
    estimand = estimand.replace("whole sample", "sample that was left") if exclusions(analysis) else estimand
    if result.scale is None:
        estimand = estimand.replace("treatment effect", "potential outcome").rpartition(" (")[0]
    exposure = analysis.plan.study.exposure.label
    contrasts = list(dict.fromkeys(labels.contrast(exposure, row.level, row.reference) for row in result.rows))
    compared = joined(contrasts) if len(contrasts) <= 4 else f"{len(contrasts)} values of {labels(exposure)}"
    measure = quantity(outcome, labels)
    times = list(dict.fromkeys(f"{row.time:g}" for row in result.rows if row.when))
    measure += f" at {'time ' + joined(times) if len(times) <= 6 else f'{len(times)} times'}" * bool(times)
    preposition = "" if compared.startswith("per unit") else "for "
    yield f"We estimated {estimand}, as the {measure[0].lower()}{measure[1:]}, {preposition}{compared}."


def _described(analysis: Analysis, label: str, labels: Labels) -> str:
    estimator, parts = (
        analysis.estimators[label],
        [p for p in analysis.stages() if not p[0].estimates[label].has_failed],
    )
    if not parts:
        return f"{estimator.description()}, which gave no estimate on these data"
    found = _by_subgroup({labels.subgroup(analysis, part.value): estimator.particulars(stage) for part, stage in parts})
    text = estimator.description() + f" ({'; '.join(filter(None, [found, estimator.citation]))})" * bool(
        found or estimator.citation
    )
    if (used := rows_used(analysis, label)) < analysis.n:
        text += f", which used {used:,} of the {analysis.n:,} observations"
        if label == analysis.primary and (arms := arm_names(analysis, labels)) and not analysis.plan.course:
            by_arm = zip(rows_used_by_arm(analysis, label), arms, strict=True)
            text += f" ({joined(f'{n:,} with {arm}' for n, arm in by_arm)}{', on average' * bool(analysis.completed)})"
    estimands = " ".join(part.estimates[label].estimand for part, _ in parts)
    if "restricted" in estimands:
        text += " and describes only those of the target population who had a counterpart"
    if "ATO" in estimands and not analysis.plan.study.target.overlap:
        text += ", which estimates the overlap-weighted effect"
    return text


def _estimators(result: Findings, labels: Labels) -> Iterator[str]:
    analysis = result.analysis
    others = [_described(analysis, label, labels) for label in analysis.estimators if label != analysis.primary]
    yield f"The {'primary ' * bool(others)}estimator was {_described(analysis, analysis.primary, labels)}."
    if others:
        yield f"For comparison we also report {joined(others, '; ')}."


def _outcome_model(result: Findings, labels: Labels) -> Iterator[str]:
    estimators, outcome = result.analysis.estimators.values(), result.outcome
    models = next(result.analysis.stages())[1].outcome.models
    regression, study = outcome.model_prose, result.analysis.plan.study
    if course := result.analysis.plan.course:
        if course.marginal and any(e.support.model == "marginal" for e in estimators):
            yield f"The marginal model was the {regression} {outcome.formula.text}."
        if any(e.support.model == "implied" for e in estimators):
            terms = f"on {implied_model(result)}" if course.marginal else f"({outcome.formula.text})"
            yield f"The iterated models, from the last time to the first, were each a {regression} {terms}."
        return
    if study.learning and study.learns_outcome:
        if users := joined(e.title for e in estimators if e.support.learners):
            columns = f"the terms of {'the propensity model' if models.is_bare else outcome.formula.text}"
            pooled = ", and once without the exposure for g-estimation" * any(
                e.support.learners and not e.support.averages for e in estimators
            )
            learner = name_of(study.learning.learners.outcome)
            yield f"For {users}, the outcome was learned from {columns} by {learner}, for each arm{pooled}."
        return
    if implied := implied_model(result):
        terms = implied.replace("the propensity terms", "the terms of the propensity model").replace(
            ", in", ", fitted in"
        )
        users = joined(e.title or e.name for e in estimators if e.support.model == "implied")
        yield f"For {users}, the outcome model was a {regression} of {labels(outcome.label)} on {terms}."
    elif not models.is_bare and (
        users := joined(e.title or e.name for e in estimators if e.support.reads_covariates and e.uses_family)
    ):
        yield f"For {users}, the outcome model was the {regression} {outcome.formula.text}."


def _marginal_hazards(result: Findings, labels: Labels) -> Iterator[str]:
    if not result.outcome.has_averages and any(e.support.model for e in result.analysis.estimators.values()):
        yield (
            "A hazard ratio from a Cox model of the outcome is the marginal one of its standardised survival curves "
            "(Daniel, Zhang and Farewell 2021)."
        )


def _learners(result: Findings, labels: Labels) -> Iterator[str]:
    study = result.analysis.plan.study
    if study.learning:
        yield f"The learners were cross-fitted in {folds_text(result.analysis)} (Chernozhukov and others 2018)."
        if study.learning.learners.repeats > 1:
            yield "Estimates are means over the splits, and their variances include that between splits."
        if clip := study.learning.learners.clip:
            yield f"Learned scores were clipped at {clip:g} and {1 - clip:g}."


def _censoring(result: Findings, labels: Labels) -> Iterator[str]:
    part, stage = next(result.analysis.stages())
    if any(e.support.model is None for e in part.estimators.values()):
        yield from filter(None, [result.outcome.weighted_prose])
    if model := censoring_model(result):
        users = joined(e.title or e.name for e in part.estimators.values() if e.models_censoring(stage))
        what = (
            "censoring"
            if result.outcome.seen is None
            else "the chance that the outcome was observed, whose inverse was a weight,"
        )
        yield f"For {users}, {what} was modelled by {model}."


def _scales_its_matches(estimator: Estimator) -> bool:
    return isinstance(estimator.matcher if isinstance(estimator, InMatchedSample) else estimator, Pairs)


def _sampling(result: Findings, labels: Labels) -> Iterator[str]:
    study = result.analysis.plan.study
    roles = {role: labels.term(name) for role, name in study.rows.roles.items()}
    if "weights" in roles:
        yield f"Sampling weights ({roles['weights']}) entered every fit and mean."
        if any(map(_scales_its_matches, result.analysis.estimators.values())):
            yield "By a step of psformula's own, the matches' weights were scaled within strata of the score."
    if "survey_strata" in roles:
        yield f"Errors follow the survey's design of {survey_text(result.analysis, labels)}."
    elif "cluster" in roles:
        yield f"Errors allow for dependence within {study.sampling.unit_count:,} clusters ({roles['cluster']})."
    if "by" in roles:
        compared = ", and the subgroups were compared by a Wald test" * bool(result.scale)
        yield f"Every model was fitted separately for each value of {roles['by']}{compared}."


def _interval_source(estimate: Estimate, draws: int) -> str:
    source = estimate.source or _INTERVALS[estimate.kind].format(draws=f"{draws:,}")
    source = source if estimate.df is None else source.replace("percentiles of", "the variance of")
    return source if estimate.mover is None else f"{_INTERVALS['mover']}" + f", with {source}" * bool(estimate.source)


def _intervals(result: Findings, labels: Labels) -> Iterator[str]:
    estimators, draws = result.analysis.estimators, result.analysis.plan.request.draw_count
    by_source: dict[str, list[Estimator]] = {}
    rows = sorted(result.rows, key=lambda row: row.estimator != result.analysis.primary)
    for row in (row for row in rows if not isnan(row.std_error)):
        by_source.setdefault(_interval_source(row.source, draws), []).append(estimators[row.estimator])

    def titles(chosen: Iterable[Estimator]) -> str:
        """In full where the short name would also cover another row."""
        chosen = list(chosen)
        others = {e.title for e in estimators.values() if e not in chosen}
        return joined(e.description() if e.title in others else e.title or e.name for e in chosen)

    if by_source:
        commonest = max(by_source, key=lambda source: len(by_source[source]))
        some = "in some subgroups" if len(result.analysis.parts) > 1 else "at some times"
        exceptions = [
            f"for {titles(users)}{f' {some}' * any(user in by_source[commonest] for user in users)}, from {source}"
            for source, users in by_source.items()
            if source != commonest
        ]
        sources = "; ".join([commonest, *exceptions])
        held = ", with the learners' predictions held fixed" * bool(result.analysis.plan.study.learning)
        yield f"The {100 * result.conf_level:g}% confidence intervals come from {sources}{held}."
    if widened := titles(estimators[row.estimator] for row in rows if row.source.widened):
        yield (
            f"Those of {widened} were widened by the variance expected of heavily weighted rows absent by chance, a "
            "step of psformula's own."
        )
    if lacking := titles(estimators[r.estimator] for r in rows if isnan(r.std_error) and not r.source.has_failed):
        yield f"No interval could be given for {lacking}."
    if marked := titles(estimators[row.estimator] for row in rows if row.marked):
        labels_marked = {row.estimator for row in rows if row.marked}
        all_or_some = "the" if all(row.marked for row in rows if row.estimator in labels_marked) else "some"
        yield f"The package marked {all_or_some} estimates of {marked} as not to be trusted on these data."


def _checks(result: Findings, labels: Labels) -> Iterator[str]:
    by_levels = result.analysis.plan.study.exposure.levels
    measure = "standardised differences (Austin 2009)" if by_levels else "correlations with the dose"
    if result.analysis.plan.study.terms.inputs and any(e.support.adjusts for e in result.analysis.estimators.values()):
        yield f"Balance was judged by {measure}."
    if result.scale:
        yield "Sensitivity to unmeasured confounding was judged by the E-value (VanderWeele and Ding 2017)."
    yield f"The analysis used psformula {version('psformula')}."
