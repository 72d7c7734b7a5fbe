"""The package's fits as statsmodels results, for users to inspect."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from psformula.errors import PsformulaError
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
    fit = Stage(study).score_fit
    if study.exposure.kind == "multi":
        return _multinomial(study, fit)
    y, family = study.score_response
    return _glm(study, study.propensity, fit, family, y, study.exposure.label)


def outcome_model(study: Study) -> Any:
    assert study.cohort.outcome is not None
    fit, label = Stage(study).outcome.fit, study.cohort.outcome.label
    return _glm(study, study.outcome, fit, study.question.family, study.y[0], label)


def _frame(study: Study, regressors: Regressors) -> pd.DataFrame:
    names = [column.name for column, kept in zip(regressors.columns, regressors.kept, strict=True) if kept]
    return pd.DataFrame(study.sample.in_data_order(regressors.matrix()).T, study.sample.index, names)


def _glm(study: Study, regressors: Regressors, fit: Fit, family: Family, y: np.ndarray, label: str) -> Any:
    """Built from the coefficients, because ``GLM.fit`` can go wrong, silently, on unscaled columns."""
    from statsmodels.genmod.generalized_linear_model import GLM, GLMResults, GLMResultsWrapper

    restore, exog = study.sample.in_data_order, _frame(study, regressors)
    offset = regressors.offset
    weights = np.ones(study.n) if study.cohort.weights is None else study.cohort.weights[study.sample.rows]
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
    covariance = transform @ np.linalg.pinv(regressors.observed.gram(information)[0], 1e-15) @ transform.T
    model.scaletype, model.mu = None, restore(mean[0])
    model.scale = model.estimate_scale(model.mu)
    results = GLMResults(model, transform @ fit.coef[0], covariance, model.scale)
    results.method, results.fit_history, results.converged = "Newton", {"iteration": 1}, fit.drift is None
    return GLMResultsWrapper(results)


def _multinomial(study: Study, fit: Fit) -> Any:
    from statsmodels.base.model import LikelihoodModelResults
    from statsmodels.discrete.discrete_model import MNLogit, MultinomialResults, MultinomialResultsWrapper

    regressors, exog = study.propensity, _frame(study, study.propensity)
    levels = pd.Series(study.sample.in_data_order(study.codes), exog.index, name=study.exposure.label)
    model = MNLogit(levels, exog, check_rank=False)
    model._ynames_map = dict(enumerate(map(str, study.exposure.levels)))
    transform = np.kron(np.eye(len(study.arms) - 1), regressors.transform[regressors.kept])
    params = (transform @ fit.coef[0]).reshape(exog.shape[1], -1, order="F")
    found = LikelihoodModelResults(model, params, transform @ fit.inverse[0] @ transform.T)
    found.mle_retvals, found.mle_settings = {"converged": fit.drift is None}, {"optimizer": "newton"}
    return MultinomialResultsWrapper(MultinomialResults(model, found))
