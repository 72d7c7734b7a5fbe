"""The front door."""

import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from psformula.analysis.options import DesignOptions, full_question, read_family, read_settings
from psformula.analysis.subgroup import analyse, by_subgroup
from psformula.diagnostics import sensitivity
from psformula.errors import Note, PsformulaWarning, counted, is_number, require, require_choice, require_positive
from psformula.estimators.catalogue import Choice, Selection, select
from psformula.formula.cohort import Cohort, ColumnOptions
from psformula.formula.roles import ExposureKind
from psformula.formula.scope import caller_names
from psformula.formula.table import Table
from psformula.inference.contrasts import SCALES
from psformula.inference.estimates import Settings
from psformula.output.design_stage import Propensity
from psformula.output.result import Result
from psformula.study.trimming import Trim

Scale = Literal["difference", "ratio", "odds_ratio"]
Link = Literal["logit", "probit", "cloglog"]
Inference = Literal["auto", "sandwich", "jackknife", "bootstrap", "bayesian_bootstrap", "naive"]


def ate(
    propensity: str | Propensity,
    outcome: str,
    data: Any = None,
    *,
    estimators: Choice = None,
    estimand: str | None = None,
    scale: Scale = "difference",
    family: Any = None,
    event: Any = None,
    link: Link | None = None,
    exposure: ExposureKind | None = None,
    reference: Any = None,
    focal: Any = None,
    at: Any = None,
    scores: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    by: str | None = None,
    trim: Trim | None = None,
    inference: Inference = "auto",
    draws: int | None = None,
    seed: int | None = None,
    conf_level: float = 0.95,
    n_jobs: int | None = None,
) -> Result:
    """The effect of an exposure, by every estimator that applies, side by side.

    Parameters
    ----------
    propensity : str or Propensity
        The exposure's model, such as ``"treat ~ x1*x2 + x3"``, or a design from `propensity`, whose
        data and options then stand in for any that are not given here.
    outcome : str
        ``"y ~ treat"`` only names the contrast: estimators that need an outcome model then cross the
        exposure with the propensity terms. With covariates, it is the outcome model as written.
    data : DataFrame
        From pandas, polars or Arrow. It is never changed. Rows where a term has no value are dropped.
    estimators : optional
        A name, a configured estimator, a list of these, a dict from row label to either, or ``"all"``.
    estimand : {"ATE", "ATT", "ATC", "ATO"}, default "ATE"
        The population averaged over.
    scale : {"difference", "ratio", "odds_ratio"}
        How the average potential outcomes are compared.
    family : str or statsmodels family, optional
        ``"gaussian"``, ``"binomial"``, ``"poisson"`` or ``"gamma"`` (with a log link). By default binomial
        for an event, poisson for a rate such as ``events ~ treat + offset(log(years))``, else gaussian.
    event : optional
        The outcome's value that is the event. Two numbers other than 0 and 1 need it, or ``family="gaussian"``.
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
    weights, cluster, by : str, optional
        Columns of sampling weights, cluster labels and subgroups.
    trim : (float, float) or "crump", optional
        Drop the rows with scores outside these limits, and refit.
    inference : {"auto", "sandwich", "jackknife", "bootstrap", "bayesian_bootstrap", "naive"}
        ``"auto"`` is the sandwich, or the jackknife where the data are too thin for it, widened if
        the sample lacks its most heavily weighted rows. ``"naive"`` treats the score as known.
    draws : int, default 2000
        Bootstrap replicates or posterior draws.
    seed : int, optional
        By default a fresh one, which the result records.
    conf_level : float
    n_jobs : int, optional
        Processes for replicates, as in joblib. It never changes a number.

    Examples
    --------
    >>> import psformula as psf
    >>> result = psf.ate("qsmk ~ sex + age + wt71", "wt82_71 ~ qsmk", psf.datasets.nhefs(), estimators="aipw")
    >>> result.tidy()[["estimator", "estimate", "std_error"]].round(2)
      estimator  estimate  std_error
    0      aipw      3.14       0.46
    """
    options = DesignOptions(estimand, link, exposure, reference, focal, scores, weights, cluster, by, trim)
    settings = read_settings(inference, draws, seed, conf_level, n_jobs)
    require_choice("scale", scale, SCALES)
    return _analyse(
        propensity, outcome, data, caller_names(), select(estimators), options, settings, family, event, scale, at
    )


def apo(
    propensity: str | Propensity,
    outcome: str,
    data: Any = None,
    *,
    estimators: Choice = None,
    estimand: str | None = None,
    family: Any = None,
    event: Any = None,
    link: Link | None = None,
    exposure: ExposureKind | None = None,
    focal: Any = None,
    at: Any = None,
    scores: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    by: str | None = None,
    trim: Trim | None = None,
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
    options = DesignOptions(estimand, link, exposure, None, focal, scores, weights, cluster, by, trim)
    settings = read_settings(inference, draws, seed, conf_level, n_jobs)
    return _analyse(
        propensity, outcome, data, caller_names(), select(estimators), options, settings, family, event, None, at
    )


def propensity(
    formula: str,
    data: Any,
    *,
    estimand: str | None = None,
    link: Link | None = None,
    exposure: ExposureKind | None = None,
    reference: Any = None,
    focal: Any = None,
    scores: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    by: str | None = None,
    trim: Trim | None = None,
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
    options = DesignOptions(estimand, link, exposure, reference, focal, scores, weights, cluster, by, trim)
    with np.errstate(all="ignore"):
        design = Propensity(Cohort(formula, None, Table(data), caller_names(), _columns(options)), options)
    _warn((note.text for note in design.notes if note.warn), stacklevel=3)
    return design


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

    An odds ratio counts as a risk ratio if the outcome is `rare`, and otherwise its square root does. A
    difference of means needs the outcome's `sd` (VanderWeele and Ding 2017).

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


def _columns(options: DesignOptions, selection: Selection | None = None) -> ColumnOptions:
    estimators = selection.estimators.values() if selection else ()
    return ColumnOptions(
        *(
            options.weights,
            options.cluster,
            options.by,
            options.scores,
            options.exposure,
            options.reference,
            options.focal,
        ),
        score_terms=[terms for estimator in estimators for terms in estimator.score_terms()],
        grouping=[name for estimator in estimators for name in estimator.grouping()],
    )


def _analyse(
    first: Any,
    outcome: Any,
    data: Any,
    caller: Mapping[str, Any],
    selection: Selection,
    options: DesignOptions,
    settings: Settings,
    family: Any,
    event: Any,
    scale: str | None,
    at: Any,
) -> Result:
    formula, earlier = first, first._cohort if isinstance(first, Propensity) else None
    if earlier is not None:
        formula, options = earlier.formulas.propensity_text, options.over(first._options)
        caller = ChainMap(earlier.borrowed, caller)  # type: ignore[arg-type]
    require(outcome is not None, "outcome", outcome, 'a formula such as "y ~ treat"')
    own_data = earlier is not None and (data is None or data is earlier.table.source)
    table, family = earlier.current_table() if earlier and own_data else Table(data), read_family(family)
    columns = replace(
        _columns(options, selection),
        event=event,
        family=family and (family.name, family.link),
        earlier=None if earlier is None else earlier.exposure,
    )
    with np.errstate(all="ignore"):
        cohort = Cohort(formula, outcome, table, caller, columns)
        if earlier is not None and cohort.n != earlier.n:
            text = f"The score was refitted on the {counted(cohort.n)} of this analysis; its design had {earlier.n:,}."
            cohort.notes.append(Note(text, warn=True))
        elif earlier is not None and not own_data and (changes := table.changes_from(earlier.table, earlier.used)):
            cohort.notes.append(Note(f"The score was refitted on `data`, which is not its design's. {changes}.", True))
        with cohort.explaining_errors():
            question, comparisons = full_question(cohort, options, family, scale, at)
        run = partial(
            analyse, selection=selection, comparisons=comparisons, settings=settings, was_trimmed=bool(options.trim)
        )
        subgroups = by_subgroup(cohort, question, options.trim, run, selection.named)
    result = Result(cohort, question, subgroups, comparisons, settings)
    _warn(result._warnings(), stacklevel=4)
    return result


def _warn(texts: Iterable[str], stacklevel: int) -> None:
    for text in texts:
        warnings.warn(text, PsformulaWarning, stacklevel=stacklevel)
