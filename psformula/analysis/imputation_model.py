"""The imputation model of a plan. It holds all that the analysis does: its terms, its design and its outcome."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy

from psformula import limits
from psformula.analysis.plan import Plan
from psformula.data.cleaning import Values
from psformula.diagnostics.covariates import named_as_factors
from psformula.formula.columns import Encoder, Part
from psformula.formula.expression import Expression
from psformula.formula.syntax import RightSide
from psformula.models.families import FAMILIES, GAUSSIAN, LOGIT, POISSON, Family
from psformula.numerics.risk_sets import RiskSets
from psformula.study.gaps.chained import ImputationModel, Incomplete, Observed
from psformula.study.gaps.donors import Response
from psformula.study.gaps.predictors import Predictor, Predictors, curves_and_products, with_their_factors
from psformula.study.nuisance import SuppliedScore
from psformula.study.survival.hazards import Baseline
from psformula.study.survival.status import COMPETING, EVENT

#: With learners, curves and products are added while each arm keeps so many rows for each, up to so many of them.
ROWS_PER_ADDED_TERM, MOST_ADDED_TERMS = 10, 150


def imputation_model(plan: Plan, columns: Mapping[str, Values]) -> ImputationModel:
    """`columns` may have gaps, and include the auxiliary ones. The `plan` was made with stand-ins in those gaps."""
    study, outcome, exposure = plan.study, plan.outcome, plan.study.exposure
    inputs: Any = ChainMap({name: _first_fill(values) for name, values in columns.items()}, study.rows.columns)  # type: ignore[arg-type]
    encoder = Encoder(inputs, exposure.values, None, exposure.is_factor)
    of_outcome = [] if outcome is None or not outcome.is_mean else list(outcome.formula.response.columns)
    gaps = {name: values.gaps() for name, values in columns.items()}
    seen = ~np.any([np.zeros(study.n, dtype=bool), *(gaps[name] for name in of_outcome if name in gaps)], axis=0)

    found = [
        *_terms(plan, encoder, columns, of_outcome),
        *_of_the_design(plan),
        *_of_the_outcome(plan, encoder, of_outcome, seen),
    ]
    factors = {name for side in plan.formulas.right_sides for name in named_as_factors(encoder, side)}
    responses = {name: _response(columns[name], name in factors) for name in columns if gaps[name].any()}
    if len(of_outcome) == 1 and of_outcome[0] in responses:
        responses[of_outcome[0]] = _outcome_response(plan)
    categories = max(int(r.data.max()) if r.is_categorical else 1 for r in responses.values())
    limits.COLUMNS.check(len(found) * max(categories, 1), "An imputation model")
    limits.CELLS.check(study.n * (4 * len(found) + 8 * plan.request.missing.m * len(responses)), "Imputation")

    is_log_linear = outcome is not None and outcome.family.link == "log"  # As a Cox model and a rate's are.
    predictors, incomplete = Predictors(encoder, found), {}
    for name, response in responses.items():
        is_outcome = name in of_outcome and len(of_outcome) == 1
        by_likelihood = name not in of_outcome and (is_log_linear or not predictors.is_linear_in(name))
        incomplete[name] = Incomplete(
            _as_normal_scores(response, gaps[name]) if by_likelihood else response,
            gaps[name],
            is_outcome,
            by_likelihood,
        )
    outcomes = [Observed(_outcome_response(plan), seen)] if of_outcome else []
    if plan.request.censoring is not None and not seen.all():
        outcomes.append(Observed(Response(1 * seen, True), np.ones(study.n, dtype=bool)))
    arms, clusters = study.encoder.in_data_order(exposure.codes), study.sampling.alike_rows
    return ImputationModel(
        incomplete,
        predictors,
        Response(arms, True) if exposure.levels else Response(exposure.values.data),
        outcomes,
        getattr(outcome, "follow_up", None),
        _endings(outcome),
        None if clusters is None else study.encoder.in_data_order(clusters),
    )


def _first_fill(values: Values) -> Values:
    """The observed values, spread evenly over the gaps, so that knots and cuts fall where they should."""
    gaps = values.gaps()
    known = np.flatnonzero(~gaps)[np.argsort(values.data[~gaps], kind="stable")]
    rows = np.arange(len(gaps))
    rows[gaps] = known[((np.arange(gaps.sum()) + 0.5) * len(known) / max(gaps.sum(), 1)).astype(int)]
    return values.take(rows)


def _main_effects(encoder: Encoder, name: str) -> list[tuple[Part, ...]]:
    return [column.parts for column in encoder.columns(RightSide(((), (Expression.of_column(name),))))[1:]]


def _terms(plan: Plan, encoder: Encoder, columns: Mapping[str, Values], of_outcome: list[str]) -> list[Predictor]:
    """Those of every formula, and the auxiliary columns. Each arm has its own models, so levels need no terms."""
    exposure, products = plan.study.exposure, []
    for side in plan.formulas.right_sides:
        terms = tuple(term for term in side.terms if not any(e.reads_the_score for e in term))
        products += [column.parts for column in encoder.columns(RightSide(((), *filter(None, terms))))]
        products += [(Part(encoder.variable(offset), 0),) for offset in side.offsets]
    if exposure.levels:
        products = [tuple(part for part in parts if part.variable.uses_covariates) for parts in products]
    products = with_their_factors(products)
    alone = {
        p.variable.expression.inputs[0] for parts in products for p in parts if len(p.variable.expression.inputs) == 1
    }
    products += [
        parts for name in columns if name not in {*alone, *of_outcome} for parts in _main_effects(encoder, name)
    ]
    if plan.request.learners is not None:
        singles = [parts[0] for parts in products if len(parts) == 1]
        room = min(int(exposure.counts.min()) // ROWS_PER_ADDED_TERM, MOST_ADDED_TERMS)
        products = with_their_factors([*products, *curves_and_products(singles, room)])
    return [Predictor(parts, reveals="exposure" * any(p.variable.uses_exposure for p in parts)) for parts in products]


def _of_the_design(plan: Plan) -> Iterator[Predictor]:
    """Sampling weights and supplied scores."""
    study, rows = plan.study, plan.study.rows
    if study.sampling.weighted:
        weights = rows.numeric(rows.roles["weights"])
        yield from (Predictor(values=values) for values in (weights, np.log(weights)))
    if isinstance(study.score_model, SuppliedScore):
        scores = study.score_model.values
        if not study.exposure.levels:
            yield Predictor(values=scores[0])
            return
        scores = scores.clip(1e-6, 1)
        yield from (Predictor(values=np.log(own / scores[0])) for own in scores[1:])
        yield Predictor(values=1 / scores[study.exposure.by_row, np.arange(study.n)], reveals="exposure")  # type: ignore[attr-defined]


def _of_the_outcome(plan: Plan, encoder: Encoder, of_outcome: list[str], seen: np.ndarray) -> Iterator[Predictor]:
    """What stands for the outcome in the regression of a covariate."""
    outcome: Any = plan.outcome
    if outcome is None:
        return
    if not outcome.is_mean:
        if (start := outcome.follow_up.start) is not None:
            # Late entrants are survivors, so their covariates differ by the hazard that they have come through.
            sets = outcome.follow_up.risk_sets(slice(0, len(start)), "any event")
            survived = Baseline.of(sets.times, sets.hazards(np.ones((1, len(start))))).at(start)[0]
            yield from (Predictor(values=values) for values in (survived, np.sqrt(survived)))
        # White and Royston (2009): each kind of event, and its cumulative hazard at the row's own time.
        for fails in _endings(outcome):
            sets = RiskSets(outcome.follow_up.start, outcome.follow_up.stop, fails)
            lived = sets.while_at_risk(sets.hazards(np.ones((1, len(fails)))))[0]
            yield from (Predictor(values=values, reveals="outcome") for values in (1.0 * fails, lived))
        return
    if len(of_outcome) == 1:
        parts = [column.parts for column in encoder.columns(RightSide(((), (outcome.formula.response,))))[1:]]
    else:
        parts = [parts for name in of_outcome for parts in _main_effects(encoder, name)]
    yield from (Predictor(own, reveals="outcome") for own in parts)
    if not outcome.predicts_as_fitted:
        yield Predictor(values=outcome.time[0], reveals="outcome")
    if plan.request.censoring is not None and not seen.all():
        yield Predictor(values=1.0 * seen, reveals="outcome")


def _endings(outcome: Any) -> list[np.ndarray]:
    """For a time to event, which rows had the event, a competing event, and a dropout before the last event."""
    if outcome is None or outcome.is_mean:
        return []
    follow_up = outcome.follow_up
    had_event = follow_up.status == EVENT
    endings = (had_event, follow_up.status == COMPETING, follow_up.dropouts(follow_up.stop[had_event].max()))
    return [fails for fails in endings if fails.any()]


def _response(values: Values, is_factor: bool) -> Response:
    known = ~values.gaps()
    if values.levels is None and not is_factor and len(np.unique(values.data[known])) > 2:
        return Response(np.where(known, values.data, np.median(values.data[known])))
    codes = np.zeros(len(known), dtype=np.intp)
    codes[known] = values.take(known).categories().data
    return Response(codes, True)


def _outcome_response(plan: Plan) -> Response:
    """The outcome on the scale of the analysis, with the family whose likelihood is nearest to its own."""
    outcome: Any = plan.outcome
    if outcome.event is not None and outcome.predicts_as_fitted:
        return Response(outcome.y[0].astype(np.intp), True)
    family: Family = GAUSSIAN
    if outcome.family.name == "binomial":
        family = LOGIT
    elif outcome.family.link == "log" and outcome.y.min() >= 0:
        family = FAMILIES["gamma"] if outcome.family.name == "gamma" else POISSON
    return Response(outcome.y[0], family=family)


def _as_normal_scores(response: Response, gaps: np.ndarray) -> Response:
    """Candidates are sought by the ranks of a number, so that a few extreme values do not decide who is like whom."""
    if response.is_categorical:
        return response
    ranks = pd.Series(response.data).mask(gaps).rank().to_numpy()
    return Response(scipy.special.ndtri(ranks / (np.count_nonzero(~gaps) + 1)))
