"""The package's fits as statsmodels results, for users to inspect."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from psformula.errors import PsformulaError
from psformula.formula.expression import Expression
from psformula.models.families import Family
from psformula.models.fitting import Fit
from psformula.study.regressors import Regressors
from psformula.study.stage import Stage
from psformula.study.study import Study


def propensity_model(study: Study) -> Any:
    if study.known_scores is not None:
        raise PsformulaError(
            "There is no propensity model.", "The scores were supplied.", "Leave `scores` out to fit one."
        )
    fit, offsets = Stage(study).score_fit, study.cohort.formulas.propensity_terms.offsets
    if study.exposure.kind == "multi":
        return _multinomial(study, fit)
    y, family = study.score_response
    return _glm(study, study.propensity, offsets, fit, family, y, study.exposure.label)


def outcome_model(study: Study) -> Any:
    assert study.cohort.outcome is not None
    fit, label = Stage(study).outcome.fit, study.cohort.outcome.label
    return _glm(study, study.outcome, study.cohort.outcome_offsets, fit, study.question.family, study.y[0], label)


def _frame(study: Study, regressors: Regressors) -> pd.DataFrame:
    names = [column.name for column in regressors.kept_columns]
    return pd.DataFrame(study.sample.in_data_order(regressors.matrix()).T, study.sample.index, names)


def _finished(
    results: Any,
    study: Study,
    regressors: Regressors,
    offsets: Sequence[Expression],
    residuals: np.ndarray,
    bread: np.ndarray,
) -> Any:
    """Give `results` its formula and, under sampling weights or clusters, the sandwich errors of R's ``svyglm``.

    `residuals` are the likelihood's derivatives in each linear predictor; `bread` takes scores to coefficients.
    """
    from psformula.study.statsmodels_results import Encoder

    cohort, variables = study.cohort, [study.sample.variable(offset) for offset in offsets]
    results.encoder = Encoder(regressors.kept_columns, variables, cohort.formulas.exposure, cohort.exposure_states)
    if study.weighted or study.clusters is not None:
        columns = regressors.observed.times(np.eye(regressors.observed.width))
        influence = bread @ np.concatenate([columns * residual for residual in residuals * study.weights])
        if study.clusters is not None:
            influence = np.array([np.bincount(study.clusters, row) for row in influence])
        results.cov_params_default = np.atleast_2d(np.cov(influence)) * influence.shape[1]
        results.cov_type = "HC1" if study.clusters is None else "cluster"
    return results


def _glm(
    study: Study,
    regressors: Regressors,
    offsets: Sequence[Expression],
    fit: Fit,
    family: Family,
    y: np.ndarray,
    label: str,
) -> Any:
    """Built from the coefficients, because ``GLM.fit`` can go wrong, silently, on unscaled columns."""
    from statsmodels.genmod.generalized_linear_model import GLM, GLMResultsWrapper

    from psformula.study.statsmodels_results import FormulaGLMResults

    restore, exog = study.sample.in_data_order, _frame(study, regressors)
    offset, weights = study.sample.offset(offsets), study.weights[0]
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
    transform = regressors.transform[regressors.kept]
    bread = transform @ np.linalg.pinv(regressors.observed.gram(np.atleast_2d(information))[0], 1e-15)
    model.scaletype, model.mu = None, restore(mean[0])
    model.scale = model.estimate_scale(model.mu)
    results = FormulaGLMResults(model, transform @ fit.coef[0], bread @ transform.T, model.scale)
    results.method, results.fit_history, results.converged = "Newton", {"iteration": 1}, fit.drift is None
    return GLMResultsWrapper(_finished(results, study, regressors, offsets, family.residual(index, y), bread))


def _multinomial(study: Study, fit: Fit) -> Any:
    """``MNLogit`` takes no weights, so its likelihood is that of unweighted rows at these coefficients."""
    from statsmodels.base.model import LikelihoodModelResults
    from statsmodels.discrete.discrete_model import MNLogit, MultinomialResultsWrapper

    from psformula.study.statsmodels_results import FormulaMultinomialResults

    regressors, exog = study.propensity, _frame(study, study.propensity)
    levels = pd.Series(study.sample.in_data_order(study.codes), exog.index, name=study.exposure.label)
    model = MNLogit(levels, exog, check_rank=False)
    model._ynames_map = dict(enumerate(map(str, study.exposure.levels)))
    transform = np.kron(np.eye(len(study.arms) - 1), regressors.transform[regressors.kept])
    params, bread = (transform @ fit.coef[0]).reshape(exog.shape[1], -1, order="F"), transform @ fit.inverse[0]
    found = LikelihoodModelResults(model, params, bread @ transform.T)
    found.mle_retvals, found.mle_settings = {"converged": fit.drift is None}, {"optimizer": "newton"}
    probabilities = Stage(study).score.probabilities
    residuals = np.concatenate([(study.codes == level) - p for level, p in enumerate(probabilities)][1:])
    results = _finished(FormulaMultinomialResults(model, found), study, regressors, (), residuals, bread)
    return MultinomialResultsWrapper(results)
