"""The package's fits as statsmodels results, for users to inspect."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.completed import over_imputations
from psformula.analysis.plan import Plan
from psformula.analysis.run import Analysis
from psformula.errors import PsformulaError
from psformula.formula.expression import Expression
from psformula.formula.tree import States
from psformula.formula.variables import left_side
from psformula.numerics.stacks import written_out
from psformula.study.gaps.indicators import middle_row
from psformula.study.regressors import Regressors
from psformula.study.scores import Linearisation
from psformula.study.stage import Stage
from psformula.study.study import Study


@over_imputations(list)
@np.errstate(all="ignore")
def by_subgroup(analysis: Analysis, build: Callable[[Plan, Stage], Any]) -> Any:
    analysis.plan.require_one_time("A statsmodels result")
    models = {part.value: build(analysis.plan, stage) for part, stage in analysis.stages()}
    return models if analysis.parts[0].where else models[None]


def propensity_model(plan: Plan, stage: Stage) -> Any:
    study: Any = stage.study
    if stage.score.linearisation is None:
        raise PsformulaError(
            "There is no propensity model.", "The scores were supplied or learned.", "Leave `scores` or `learners` out."
        )
    y = study.score_model.response(study)
    if y.ndim > 1:
        return _multinomial(plan, stage, y)
    return _glm(plan, study, stage.score.linearisation, study.terms.offsets, y, study.exposure.label)


def outcome_model(plan: Plan, stage: Stage) -> Any:
    outcome = stage.outcome
    if stage.study.learns_outcome:
        raise PsformulaError("There is no one outcome model.", "It was learned, in each fold.", "See losses().")
    if plan.request.matched:
        raise PsformulaError(
            "`outcome_model` is not supported for a matched sample.",
            "Its weights and sets are no part of a statsmodels result.",
            "Fit the model to the sample's `data`, with `match_weight` as weights and `match_set` as clusters.",
        )
    if not outcome.is_plain:
        raise PsformulaError(
            "`outcome_model` is not supported for a time to event, or where outcomes are missing.",
            "Those models are not statsmodels results.",
            "For a Cox model use statsmodels' PHReg. With missing outcomes, it is the model without `censoring`.",
        )
    fitted = Linearisation(outcome.models.implied, stage.model.fit, outcome.family)
    return _glm(plan, stage.study, fitted, outcome.formula.offsets, stage.y[0], outcome.label)


def _frame(study: Study, regressors: Regressors) -> pd.DataFrame:
    names = [column.name for column in regressors.kept_columns]
    return pd.DataFrame(study.encoder.in_data_order(regressors.matrix()).T, study.index, names)


def _finished(
    results: Any,
    plan: Plan,
    study: Study,
    regressors: Regressors,
    offsets: Sequence[Expression],
    residuals: np.ndarray,
    bread: np.ndarray,
) -> Any:
    """Give `results` its formula and, under sampling weights or clusters, the sandwich errors of R's ``svyglm``.

    `residuals` are the likelihood's derivatives in each linear predictor; `bread` takes scores to coefficients.
    """
    from psformula.analysis.statsmodels_results import RawColumns

    states: States = {}
    left_side(plan.formulas.exposure, plan.study.rows.columns, states)
    variables = list(map(study.encoder.variable, offsets))
    fills = {
        name: plan.table.column(name).iloc[middle_row(values)]
        for name, values in study.rows.unfilled.items()
        if name in plan.table
    }
    results.encoder = RawColumns(regressors.kept_columns, variables, plan.formulas.exposure, states, fills)
    if not study.sampling.is_simple:
        columns = regressors.observed.columns()
        scores = np.concatenate([columns * residual for residual in residuals * study.sampling.weights])
        influence = bread @ study.sampling.by_unit(scores)
        results.cov_params_default = (
            influence @ influence.T if study.sampling.df else np.atleast_2d(np.cov(influence)) * influence.shape[1]
        )
        results.cov_type = "cluster" if study.sampling.clustered else "HC1"
    return results


def _glm(
    plan: Plan, study: Study, fitted: Linearisation, offsets: Sequence[Expression], y: np.ndarray, label: str
) -> Any:
    """Built from the coefficients, because ``GLM.fit`` can go wrong, silently, on unscaled columns."""
    from statsmodels.genmod.generalized_linear_model import GLM, GLMResultsWrapper

    from psformula.analysis.statsmodels_results import FormulaGLMResults

    regressors, fit, family = fitted
    restore, exog = study.encoder.in_data_order, _frame(study, regressors)
    offset, weights = study.encoder.offset(offsets), study.sampling.weights[0]
    with warnings.catch_warnings(action="ignore"):
        model = GLM(
            pd.Series(restore(y), exog.index, name=label),
            exog,
            family.to_statsmodels(),
            offset=None if offset is None else restore(offset),
            var_weights=restore(weights),
        )
    model.df_model, model.df_resid = exog.shape[1] - 1, study.n - exog.shape[1]
    index = regressors.observed.times(fit.coef) + (0 if offset is None else offset)
    mean = family.inverse(index)
    information = weights * np.nan_to_num(family.derivative(index, mean) ** 2 / family.variance(mean), posinf=0)
    transform = regressors.transform_of(regressors.kept)
    bread = transform @ np.linalg.pinv(written_out(regressors.observed.gram(np.atleast_2d(information)))[0], 1e-15)
    model.scaletype, model.mu = None, restore(mean[0])
    model.scale = model.estimate_scale(model.mu)
    results = FormulaGLMResults(model, transform @ fit.coef[0], bread @ transform.T, model.scale)
    results.method, results.fit_history, results.converged = "Newton", {"iteration": 1}, fit.drift is None
    return GLMResultsWrapper(_finished(results, plan, study, regressors, offsets, family.residual(index, y), bread))


def _multinomial(plan: Plan, stage: Stage, indicators: np.ndarray) -> Any:
    """``MNLogit`` takes no weights, so its likelihood is that of unweighted rows at these coefficients."""
    from statsmodels.base.model import LikelihoodModelResults
    from statsmodels.discrete.discrete_model import MNLogit, MultinomialResultsWrapper

    from psformula.analysis.statsmodels_results import FormulaMultinomialResults

    study, (regressors, fit, _) = stage.study, stage.score.linearisation
    exog = _frame(study, regressors)
    levels = pd.Series(study.encoder.in_data_order(study.exposure.codes), exog.index, name=study.exposure.label)
    model = MNLogit(levels, exog, check_rank=False)
    model._ynames_map = dict(enumerate(map(str, study.exposure.levels)))
    transform = np.kron(np.eye(len(study.exposure.arms) - 1), regressors.transform_of(regressors.kept))
    params, bread = (transform @ fit.coef[0]).reshape(exog.shape[1], -1, order="F"), transform @ fit.inverse[0]
    found = LikelihoodModelResults(model, params, bread @ transform.T)
    found.mle_retvals, found.mle_settings = {"converged": fit.drift is None}, {"optimizer": "newton"}
    residuals = (indicators - np.concatenate(stage.score.probabilities))[1:]
    results = _finished(FormulaMultinomialResults(model, found), plan, study, regressors, (), residuals, bread)
    return MultinomialResultsWrapper(results)
