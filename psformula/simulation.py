"""Simulation studies of the estimators."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.findings import Row
from psformula.api import ate
from psformula.errors import PsformulaError, PsformulaWarning, is_number, require, require_choice, require_whole
from psformula.formula.scope import caller_names, lending
from psformula.parallel import run_tasks
from psformula.results.result import Result
from psformula.study.request import SEED_SOURCE, check_jobs, fresh_seed

MEASURES = ("bias", "sd", "rmse", "coverage")
KEYS = ["analysis", "n", "estimator", "contrast", "subgroup", "time"]
_FROM_EACH_ROW = (
    "estimator",
    "estimand",
    "contrast",
    "level",
    "time",
    "estimate",
    "std_error",
    "conf_low",
    "conf_high",
    "inference",
)


class Simulation(pd.DataFrame):
    """The table of a simulation study: a DataFrame whose `plot` shows one measure."""

    _metadata = ["replicates_table", "conf_level", "seed"]

    def tidy(self) -> pd.DataFrame:
        """The same table as a plain DataFrame."""
        return pd.DataFrame(self).copy()

    def plot(self, measure: str = "bias", ax: Any = None) -> Any:
        """``"bias"``, ``"sd"``, ``"rmse"`` or ``"coverage"`` for each row, with its Monte Carlo interval."""
        from psformula.render import estimate_plots

        require_choice("measure", measure, MEASURES)
        table = self.tidy()
        varying = [key for key in KEYS if key != "n" and key in table and table[key].nunique() > 1] or ["estimator"]
        if "analysis" in varying and (table.groupby("analysis")["estimator"].nunique() == 1).all():
            varying = [key for key in varying if key != "estimator"]
        table["name"] = table[varying].astype(str).agg(": ".join, axis=1)
        table["series"] = [f"n = {n:,}" for n in table["n"]]
        return estimate_plots.simulation(table, measure, self.conf_level if measure == "coverage" else 0, ax)


def simulate(
    generate: Callable[..., Any],
    analyses: Any,
    *,
    truth: Any,
    n: int | Sequence[int] = 500,
    replicates: int = 1000,
    seed: int | None = None,
    n_jobs: int | None = None,
) -> Simulation:
    """Run analyses on many generated data sets, and compare them with the truth.

    Parameters
    ----------
    generate : callable
        ``generate(n, rng)`` returns one data set, given a NumPy generator. Those of `datasets` fit.
    analyses : callable, tuple, dict or list
        An analysis is a function from data to a result of `ate` or `apo`, or `ate`'s two formulas as a
        tuple, or a dict of `ate`'s arguments. Give one, or a dict from label to analysis, or a list.
    truth : float, dict or callable
        One value, or a dict by estimand, level or label of the analysis, or a function of the level.
    n : int or list of int
        The sample sizes.
    replicates : int
        Data sets for each size. All analyses see the same ones.
    seed : int, optional
        It also seeds every analysis that has no seed of its own.
    n_jobs : int, optional
        As in joblib. It never changes a number.

    Returns
    -------
    Simulation
        A DataFrame with a row for each analysis, size, estimator and contrast: `bias`, `sd`, `rmse` and
        `coverage`, each with its Monte Carlo error (Morris, White and Crowther 2019); the mean standard
        error and width; and how many data sets gave an estimate, failed, or were marked as not to be trusted.
        Its `replicates_table` holds every single estimate.

    Examples
    --------
    >>> import psformula as psf
    >>> naive = {"propensity": "z ~ x1", "outcome": "y ~ z", "estimators": "naive"}
    >>> study = psf.simulate(psf.datasets.continuous_design, naive, truth=5, n=200, replicates=20, seed=1)
    >>> study[["estimator", "bias", "coverage"]].round(1)
      estimator  bias  coverage
    0     naive   2.1       0.0
    """
    sizes = np.ravel(n).tolist()
    require(callable(generate), "generate", generate, "a function of the size and a random generator")
    for size in sizes or [n]:
        require_whole("n", size, 3)
    require_whole("replicates", replicates, 2)
    require(
        is_number(truth) or callable(truth) or isinstance(truth, Mapping), "truth", truth, "a number, dict or function"
    )
    check_jobs(n_jobs)
    seed = fresh_seed(seed)
    tasks = [(int(size), replicate) for replicate in range(replicates) for size in dict.fromkeys(sizes)]
    caller = caller_names()
    names = {name: caller[name] for name in ["__name__", *_words(analyses)] if name in caller}
    work = partial(_one_data_set, generate, _named(analyses), names, truth, seed)
    outcomes = run_tasks(work, tasks, n_jobs, "simulation")
    table = pd.DataFrame([row for rows, _ in outcomes for row in rows])
    errors = {label: error for _, failed in outcomes for label, error in failed.items()}
    for label, error in errors.items():
        if table.empty or label not in set(table["analysis"]):
            raise PsformulaError(f"The analysis {label!r} failed on every data set.", *error.args)
    order = {label: place for place, label in enumerate(_named(analyses))}
    table = table.sort_values(
        ["analysis", "n"], key=lambda c: c.map(order) if c.name == "analysis" else c, kind="stable"
    )
    summary = pd.DataFrame(
        [_summary(key, rows, replicates) for key, rows in table.groupby(KEYS, sort=False, dropna=False)]
    )
    study = Simulation(summary.drop(columns=[key for key in ("subgroup", "time") if not summary[key].any()]))
    table = table if "time" in study else table.drop(columns="time")
    study.replicates_table, study.conf_level, study.seed = (
        table.reset_index(drop=True),
        table["conf_level"].iloc[0],
        seed,
    )
    if failed := int(study["failed"].max()):
        example = f" For example: {next(iter(errors.values())).args[0]}" if errors else ""
        text = f"Up to {failed:,} of {replicates:,} data sets gave no estimate; see the column `failed`.{example}"
        warnings.warn(text, PsformulaWarning, stacklevel=2)
    return study


def _named(analyses: Any) -> dict[str, Callable[[Any], Any]]:
    def as_function(analysis: Any) -> Callable[[Any], Any]:
        if isinstance(analysis, tuple | list) and len(analysis) == 2:
            return partial(ate, *analysis)
        if isinstance(analysis, Mapping) and {"propensity", "outcome"} <= set(analysis):
            return lambda data: ate(data=data, **analysis)
        require(callable(analysis), "analyses", analysis, "a function of the data, two formulas, or ate's arguments")
        return analysis

    if isinstance(analyses, list | tuple) and not all(isinstance(item, str) for item in analyses):
        analyses = {str(k + 1): analysis for k, analysis in enumerate(analyses)}
    elif not isinstance(analyses, Mapping) or {"propensity", "outcome"} <= set(analyses) or not analyses:
        analyses = {"analysis": analyses}
    return {str(label): as_function(analysis) for label, analysis in analyses.items()}


def _words(analyses: Any) -> list[str]:
    """The names in any formulas among the analyses."""
    if isinstance(analyses, partial):
        analyses = [analyses.args, analyses.keywords]
    if isinstance(analyses, Mapping):
        analyses = list(analyses.values())
    if isinstance(analyses, list | tuple):
        return [word for item in analyses for word in _words(item)]
    return re.findall(r"\w+", analyses) if isinstance(analyses, str) and "~" in analyses else []


def _true_value(truth: Any, label: str, row: Row) -> float:
    if isinstance(truth, Mapping):
        keys = [key for key in (label, row.estimand, row.estimand.split()[0], row.level) if key in truth]
        require(bool(keys), "truth", truth, f"a value for the estimand {row.estimand!r} or the level {row.level!r}")
        return _true_value(truth[keys[0]], label, row)
    return float(truth(row.level) if callable(truth) else truth)


def _one_data_set(
    generate: Callable[..., Any],
    analyses: dict[str, Callable[[Any], Any]],
    names: Mapping[str, Any],
    truth: Any,
    seed: int,
    task: tuple[int, int],
) -> tuple[list[dict[str, Any]], dict[str, PsformulaError]]:
    data, rows, failed = generate(task[0], np.random.default_rng([seed, *task, 0])), [], {}
    for label, analysis in analyses.items():
        token = SEED_SOURCE.set(np.random.default_rng([seed, *task, 1]))
        try:
            with warnings.catch_warnings(action="ignore", category=PsformulaWarning), lending(names):
                result = analysis(data)
        except PsformulaError as error:
            failed[label] = error
            continue
        finally:
            SEED_SOURCE.reset(token)
        require(
            isinstance(result, Result),
            "analyses",
            type(result).__name__,
            "functions that return a result of ate or apo",
        )
        rows += [
            {
                "analysis": label,
                "n": task[0],
                "replicate": task[1],
                "subgroup": row.where,
                **{key: getattr(row, key) for key in _FROM_EACH_ROW},
                "truth": _true_value(truth, label, row),
                "marked": row.marked,
                "conf_level": result.conf_level,
            }
            for row in result._findings.rows
        ]
    return rows, failed


def _summary(key: tuple[Any, ...], rows: pd.DataFrame, replicates: int) -> dict[str, Any]:
    found, bounded = rows.dropna(subset="estimate"), rows.dropna(subset="conf_low")
    error, count = found["estimate"] - found["truth"], len(found)
    covered = (bounded["conf_low"] <= bounded["truth"]) & (bounded["truth"] <= bounded["conf_high"])
    with np.errstate(all="ignore"):
        sd, rmse, coverage = np.array([error.std(), np.sqrt((error**2).mean()), covered.mean()])
        described = found if count else rows
        return {
            **dict(zip(KEYS, key, strict=True)),
            "estimand": described["estimand"].mode()[0],
            "level": rows["level"].iloc[0],
            "truth": described["truth"].iloc[0],
            "bias": error.mean(),
            "bias_mcse": sd / np.sqrt(count),
            "sd": sd,
            "sd_mcse": sd / np.sqrt(2 * (count - 1)),
            "rmse": rmse,
            "rmse_mcse": (error**2).std() / np.sqrt(count) / (2 * rmse),
            "coverage": coverage,
            "coverage_mcse": np.sqrt(coverage * (1 - coverage) / len(bounded)),
            "mean_std_error": bounded["std_error"].mean(),
            "mean_width": (bounded["conf_high"] - bounded["conf_low"]).mean(),
            "replicates": count,
            "failed": replicates - count,
            "marked": int(found["marked"].sum()),
        }
