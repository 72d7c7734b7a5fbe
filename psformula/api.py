"""The front door."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from psformula.analysis.comparison import SideBySide
from psformula.analysis.entry import analyse
from psformula.analysis.findings import Findings, tabulate
from psformula.analysis.matched_design import matched_request
from psformula.diagnostics import sensitivity
from psformula.errors import PsformulaError, is_number, label_of, require, require_choice, require_positive
from psformula.estimators.catalogue import Choice
from psformula.formula.scope import caller_names
from psformula.notes import warn_of
from psformula.render.labels import require_known
from psformula.results.comparison import Comparison
from psformula.results.matched import MatchedSample
from psformula.results.propensity import Propensity
from psformula.results.result import Result
from psformula.study.learning.options import Learners
from psformula.study.request import (
    SCALES,
    USUAL_SCALE,
    Estimand,
    ExposureKind,
    Inference,
    Link,
    Measure,
    Missing,
    Request,
    Scale,
    Trim,
)


def ate(
    propensity: str | Sequence[str] | Propensity | MatchedSample,
    outcome: str | Sequence[str],
    data: Any = None,
    *,
    estimators: Choice = None,
    estimand: Estimand | None = None,
    scale: Scale | None = None,
    family: Any = None,
    event: Any = None,
    times: float | Sequence[float] | None = None,
    measure: Measure | None = None,
    censoring: str | Sequence[str] | None = None,
    link: Link | None = None,
    exposure: ExposureKind | None = None,
    reference: Any = None,
    focal: Any = None,
    at: Any = None,
    scores: Any = None,
    learners: Learners | Literal["auto"] | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    survey_strata: str | None = None,
    by: str | Sequence[str] | None = None,
    missing: Missing | None = None,
    trim: Trim | None = None,
    labels: Mapping[Any, str] | None = None,
    inference: Inference = "auto",
    draws: int | None = None,
    seed: int | None = None,
    conf_level: float = 0.95,
    n_jobs: int | None = None,
) -> Result:
    """The effect of an exposure, by every estimator that applies, side by side.

    Parameters
    ----------
    propensity : str, list of str, Propensity or MatchedSample
        The exposure's model, such as ``"treat ~ x1*x2 + x3"``, or a design from `propensity`, whose
        data and options then stand in for any that are not given here. A matched sample gives the effect in that
        sample, adjusted for any covariates in `outcome`. A list has a formula for each of several times; `outcome` and
        `censoring` may then be lists too, and `at` gives histories such as ``[(0, 0), (1, 1)]``.
    outcome : str
        ``"y ~ treat"`` only names the contrast: estimators that need an outcome model then cross the
        exposure with the propensity terms. With covariates, it is the outcome model as written.
    data : DataFrame
        From pandas, polars or Arrow. It is never changed. A list of frames is of completed data sets, to be pooled.
    estimators : optional
        A name, a configured estimator, a list of these, a dict from row label to either, or ``"all"``.
    estimand : {"ATE", "ATT", "ATC", "ATO"}, default "ATE"
        The population averaged over.
    scale : {"difference", "ratio", "odds_ratio", "hazard_ratio"}
        How the average potential outcomes are compared: by default their difference or, for a time to event
        without `times`, the hazard ratio.
    family : str or statsmodels family, optional
        ``"gaussian"``, ``"binomial"``, ``"poisson"`` or ``"gamma"`` (with a log link). By default binomial
        for an event, poisson for a rate such as ``events ~ treat + offset(log(years))``, else gaussian.
    event : optional
        The outcome's value that is the event. Two numbers other than 0 and 1 need it, or ``family="gaussian"``.
    times : float or list of float, optional
        For an outcome such as ``"Surv(years, died) ~ treat"``, the horizons. Without them `apo` gives whole curves.
    measure : {"risk", "survival", "rmst", "time_lost"}, default "risk"
        What is estimated at each of the `times`. The last two are the mean time before the event, and after it.
    censoring : str, optional
        The right side of a model for being censored, such as ``"~ treat + age"``. ``"~ treat"`` means one model
        for each arm, on the propensity terms. A left side, as in ``"lost ~ treat + age"``, names the dropouts
        among the censored. For other outcomes than a time, it keeps the rows where the outcome is missing.
    link : {"logit", "probit", "cloglog"}, default "logit"
        Of a binary exposure's model.
    exposure : {"binary", "multi", "continuous"}, optional
        By default read from the column.
    reference : optional
        The level or dose that the others are compared with.
    focal : optional
        The level whose members an ATT averages over; by default the one that is not the reference.
    at : list, optional
        The exposure values to compare with `reference`, or else with the first of them. By default every
        level or, for a dose, the slope per unit.
    scores : optional
        Known scores in place of fitted ones: a column name, an array or one number. Several levels need
        a column each; for a dose, give its expected value. A dict such as ``{"drug": "p"}`` names their levels.
    learners : "auto" or Learners, optional
        Learn the score and the outcome model by cross-fitted machine learning, from the formulas' columns.
    weights, cluster, by : str, optional
        Columns of sampling weights, cluster labels and subgroups. `by` may be an expression, as in ``"I(age > 65)"``,
        or a list, whose combinations are the subgroups.
    survey_strata : str, optional
        A column of sampling strata, within which the clusters, or else the rows, were drawn.
    missing : {"drop", "indicator", "impute"} or Impute, optional
        What to do about gaps. By default their rows are dropped, unless that loses over half of the data.
    labels : dict, optional
        Display names for every table, plot and report: of columns, estimators, and levels such as ``"treat = 1"``.
    trim : (float, float) or "crump", optional
        Drop the rows with scores outside these limits, and refit.
    inference : {"auto", "sandwich", "jackknife", "bootstrap", "bayesian_bootstrap", "naive"}
        ``"auto"`` is the sandwich, corrected where an arm has few rows, clusters or events, or lacks
        its most heavily weighted rows. ``"naive"`` treats the score as known.
    draws : int, default 2000
        Bootstrap replicates or posterior draws.
    seed : int, optional
        By default a fresh one, which the result records.
    conf_level : float
    n_jobs : int, optional
        Processes for replicates, and threads for neighbour searches, as in joblib. It never changes a number.

    Examples
    --------
    >>> import psformula as psf
    >>> result = psf.ate("qsmk ~ sex + age + wt71", "wt82_71 ~ qsmk", psf.datasets.nhefs(), estimators="aipw")
    >>> result.tidy()[["estimator", "estimate", "std_error"]].round(2)
      estimator  estimate  std_error
    0      aipw      3.14       0.46
    """
    if scale is not None:
        require_choice("scale", scale, SCALES)
    findings = _findings(caller=caller_names(), **locals() | {"scale": scale or USUAL_SCALE})
    warn_of(findings.notes)
    return Result(findings)


def apo(
    propensity: str | Sequence[str] | Propensity | MatchedSample,
    outcome: str | Sequence[str],
    data: Any = None,
    *,
    estimators: Choice = None,
    estimand: Estimand | None = None,
    family: Any = None,
    event: Any = None,
    times: float | Sequence[float] | None = None,
    measure: Measure | None = None,
    censoring: str | Sequence[str] | None = None,
    link: Link | None = None,
    exposure: ExposureKind | None = None,
    focal: Any = None,
    at: Any = None,
    scores: Any = None,
    learners: Learners | Literal["auto"] | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    survey_strata: str | None = None,
    by: str | Sequence[str] | None = None,
    missing: Missing | None = None,
    trim: Trim | None = None,
    labels: Mapping[Any, str] | None = None,
    inference: Inference = "auto",
    draws: int | None = None,
    seed: int | None = None,
    conf_level: float = 0.95,
    n_jobs: int | None = None,
) -> Result:
    """The average potential outcome, E[Y(z)], at each level or along a dose-response curve.

    It takes the options of `ate`, but for `scale` and `reference`. For a dose, `at` defaults to 20 values
    from its 5th to its 95th percentile.

    Examples
    --------
    >>> import psformula as psf
    >>> result = psf.apo("qsmk ~ sex + age + wt71", "wt82_71 ~ qsmk", psf.datasets.nhefs(), estimators="naive")
    >>> result.tidy()[["level", "estimate"]].round(2)
       level  estimate
    0      0      1.98
    1      1      4.53
    """
    findings = _findings(caller=caller_names(), **locals())
    warn_of(findings.notes)
    return Result(findings)


def propensity(
    formula: str | Sequence[str],
    data: Any,
    *,
    estimand: Estimand | None = None,
    link: Link | None = None,
    exposure: ExposureKind | None = None,
    reference: Any = None,
    focal: Any = None,
    scores: Any = None,
    learners: Learners | Literal["auto"] | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    survey_strata: str | None = None,
    by: str | Sequence[str] | None = None,
    missing: Missing | None = None,
    trim: Trim | None = None,
    labels: Mapping[Any, str] | None = None,
    seed: int | None = None,
    n_jobs: int | None = None,
) -> Propensity:
    """Fit the score without seeing the outcome, to check and repair it first. The options are those of `ate`.

    Examples
    --------
    >>> import psformula as psf
    >>> design = psf.propensity("qsmk ~ sex + age + wt71", psf.datasets.nhefs())
    >>> balance = design.balance().tidy()
    >>> balance.query("variable == 'age'")["smd"].round(2).tolist()
    [0.28, -0.01]
    """
    options = {name: value for name, value in locals().items() if name not in ("formula", "data")}
    _require_in_order('propensity("treat ~ x", data)', formula=formula)
    for name in ("seed", "n_jobs") if missing in (None, "drop", "indicator") and learners is None else ():
        require(options[name] is None, name, options[name], 'it only with missing="impute" or `learners`, in a design')
    design = analyse(Request.checked(propensity=formula, **options), data, caller_names())
    require_known(labels or {}, [design])
    warn_of(design.notes)
    return Propensity(design)


def compare(
    results: Mapping[Any, Result],
    *,
    estimators: str | Sequence[str] | None = None,
    layout: Literal["rows", "columns"] | None = None,
    labels: Mapping[Any, str] | None = None,
) -> Comparison:
    """Outcomes, scales, specifications or subgroup analyses in one table and one forest plot.

    Parameters
    ----------
    results : dict
        From each analysis's name to its result.
    estimators : str or list of str, optional
        The rows to show, or ``"all"``. By default each result's primary one.
    layout : {"rows", "columns"}, optional
        A line for each analysis and subgroup, with N, events and the p for interaction; or a column for each, with
        errors in parentheses. By default columns, if all are of one quantity and none has subgroups.

    Examples
    --------
    >>> import psformula as psf
    >>> design = psf.propensity("qsmk ~ sex + age + wt71", psf.datasets.nhefs())
    >>> both = psf.compare({"Weight": psf.ate(design, "wt82_71 ~ qsmk"), "Death": psf.ate(design, "death ~ qsmk")})
    >>> both.tidy().query("primary")["analysis"].tolist()
    ['Weight', 'Death']
    """
    valid = isinstance(results, Mapping) and all(isinstance(result, Result) for result in results.values())
    require(valid and bool(results), "results", type(results).__name__, 'a dict of results, as in {"Death": result}')
    if layout is not None:
        require_choice("layout", layout, ("rows", "columns"))
    analyses = {label_of(name): result._findings for name, result in results.items()}
    require(len(analyses) == len(results), "results", list(results), "names that print differently")
    return Comparison(SideBySide.of(analyses, estimators), layout, labels)


def evalue(
    estimate: float,
    low: float | None = None,
    high: float | None = None,
    *,
    scale: Scale = "ratio",
    rare: bool = False,
    sd: float | None = None,
) -> pd.Series:
    """The E-value of a published estimate, and of its confidence limit nearer to no effect.

    An odds ratio counts as a risk ratio if the outcome is `rare`, and otherwise its square root does, and a
    hazard ratio is converted likewise. A difference of means needs the outcome's `sd` (VanderWeele and Ding 2017).

    Examples
    --------
    >>> import psformula as psf
    >>> psf.evalue(3.9, 1.8, 8.7).round(2).tolist()
    [7.26, 3.0]
    """
    require_choice("scale", scale, SCALES)
    require_positive("sd", sd)
    require(not rare or scale != "difference", "rare", rare, "it only for a ratio")
    require(
        (sd is None) != (scale == "difference"), "sd", sd, 'the outcome\'s SD with scale="difference", and only then'
    )
    given = [value for value in (low, estimate, high) if value is not None]
    valid = all(is_number(v) and (v > 0 or scale == "difference") for v in (estimate, *given)) and given == sorted(
        given
    )
    require(valid, "estimate", given, "an estimate between its limits, all positive for a ratio")
    ratios = sensitivity.as_risk_ratio(np.array([estimate, low, high], dtype=float), scale, rare, sd or 1.0)
    return pd.Series(np.array(sensitivity.evalues(*ratios)), ["evalue", "evalue_limit"])


def _require_in_order(example: str, **formulas: Any) -> None:
    for name, given in formulas.items():
        if hasattr(type(given), "columns"):
            raise PsformulaError(
                f"A data frame stands where `{name}` should have a formula.",
                "The data come after the formulas.",
                f"Write {example}.",
            )


def _findings(propensity: Any, data: Any, caller: Mapping[str, Any], **options: Any) -> Findings:
    _require_in_order('ate("treat ~ x", "y ~ treat", data)', propensity=propensity, outcome=options["outcome"])
    require(options["outcome"] is not None, "outcome", None, 'a formula such as "y ~ treat"')
    design = propensity._analysis if isinstance(propensity, Propensity | MatchedSample) else None
    if design is not None and (design.completed or design.plan.study.learning) and options["seed"] is None:
        options["seed"] = design.plan.request.seed
    request = Request.checked(propensity=propensity, **options)
    if isinstance(propensity, MatchedSample):
        request = matched_request(request, propensity._analysis)
    analysis = analyse(request, data, caller, design)
    require_known(options["labels"] or {}, [analysis])
    return tabulate(analysis)
