"""Imai and van Dyk's (2004) stratification for a dose: the outcome formula fitted within each stratum."""

import math
from dataclasses import replace

import autograd.numpy as anp
import numpy as np

from psformula.errors import Note, PsformulaError
from psformula.estimators.ranking import merged, quantile_strata, ranking
from psformula.models import fitting
from psformula.models.autodiff import Traced, attach, raw, total
from psformula.models.design import Operator, Stacked
from psformula.models.glm import GLM
from psformula.study.stage import Stage

ROWS_PER_COEFFICIENT, EVENTS_PER_COEFFICIENT, FEWEST_STRATA = 10, 20, 5
MOST_EXPLAINED = 0.05


def _strata(stage: Stage, count: int, replicate: int | None = None) -> np.ndarray:
    weights = raw(stage.weights)[replicate or 0]
    strata = quantile_strata(ranking(stage, replicate=replicate), weights, min(count, stage.study.n), weights.sum())
    return merged(strata, np.bincount(strata, weights > 0)[:, None], stage.study.written.observed.width + 2)


def _count(stage: Stage, asked: int | None) -> int:
    """The number asked for, else as near √n as leaves every stratum enough to fit the formula."""
    study = stage.study

    def search() -> int:
        enough = study.n / ROWS_PER_COEFFICIENT
        if stage.question.family.name == "binomial":
            enough = min(study.y.sum(), (1 - study.y).sum()) / EVENTS_PER_COEFFICIENT
        count = asked or max(min(math.isqrt(study.n), int(enough / study.written.observed.width)), FEWEST_STRATA)
        plain = Stage(study)
        while not np.isfinite(_curve(plain, _strata(plain, count), study.weights, study.weights)).all():
            if asked or count <= FEWEST_STRATA:
                raise PsformulaError(
                    "The outcome formula cannot be fitted within every stratum of the score.",
                    f"With {count} strata, one has too few rows or doses to predict at every dose asked for.",
                    "Use fewer strata, or fewer terms in the dose.",
                )
            count = max(count // 2, FEWEST_STRATA)
        return count

    return study.once(("dose strata count", asked), search)


def dose_strata(stage: Stage, asked: int | None) -> np.ndarray:
    return stage.study.once(("dose strata", asked), lambda: _strata(stage, _count(stage, asked)))


def confounding_left(stage: Stage, groups: np.ndarray, name: str) -> list[Note]:
    """A warning if the score still predicts the dose within groups that should be alike in it."""
    sizes, both = np.bincount(groups), (stage.study.sample.dose, raw(stage.dose_score.mean)[0])
    dose, score = (np.sum((x - (np.bincount(groups, x) / sizes)[groups]) ** 2) for x in both)
    if score <= MOST_EXPLAINED * dose:
        return []
    text = (
        f"Within the {name}, the score still explains {min(score / dose, 1):.0%} of the dose's variance, so "
        "this estimate remains confounded and cannot be trusted. Prefer ps_regression or g_estimation."
    )
    return [Note(text, warn=True)]


def stratified_curve(stage: Stage, asked: int | None) -> list[Traced]:
    if stage.kind == "full":
        return _curve(stage, dose_strata(stage, asked), stage.weights, stage.weights * stage.score_correction)
    restratified = stage.kind == "bootstrap"
    within = stage.weights if restratified else stage.weights * stage.score_correction
    curves = []
    for r in range(len(within)):
        strata = _strata(stage, _count(stage, asked), r) if restratified else dose_strata(stage, asked)
        curves.append(_curve(stage, strata, stage.weights[[r]], within[[r]]))
    return list(np.concatenate(curves, axis=1))


def _curve(stage: Stage, strata: np.ndarray, shares: Traced, within: Traced) -> list[Traced]:
    """Fit with the weights `within`, and average each stratum's predictions for its own rows by `shares`."""
    study, family, model = stage.study, stage.question.family, stage.study.written
    pooled = study.once(
        "pooled", lambda: fitting.fit(GLM(model.observed, family, study.weights, study.y, model.offset))
    )
    count = int(strata.max()) + 1
    start = pooled.start._replace(hessian=pooled.start.hessian / count, scale=pooled.start.scale / count)
    sums = [0.0] * len(stage.question.points)
    for rows, present in _padded(strata):

        def stacked(design: Operator, rows: np.ndarray = rows) -> Stacked:
            return Stacked(design.times(np.eye(model.observed.width))[:, rows].transpose(1, 0, 2))

        weights, share = _gathered(within, rows, present), _gathered(shares, rows, present)
        offset = None if model.offset is None else model.offset[rows]
        equations = GLM(stacked(model.observed), family, raw(weights), study.y[0, rows], offset)
        fit = fitting.fit(equations, replace(pooled, start=start), differentiable=True).linked(equations, [weights])
        for k, point in enumerate(stage.question.points):
            view = stacked(model.at(point))
            index = view.dot(fit.coef)
            sums[k] = sums[k] + anp.sum(total(share, family.mean(index if offset is None else index + offset)))
            if fit.free is not None and (np.abs(view.times(fit.free)) * raw(share)).max() > 1e-4:
                sums[k] = sums[k] + np.nan
    size = total(shares)
    return [value / size for value in sums]


def _padded(strata: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Strata of like size side by side: their rows, (strata, largest size), and which of those are real."""
    order, sizes = (np.argsort(strata.astype(np.min_scalar_type(strata.max())), kind="stable"), np.bincount(strata))
    starts, classes = np.cumsum(sizes) - sizes, np.round(np.log(sizes / np.median(sizes)))
    groups = []
    for size_class in np.unique(classes):
        chosen = classes == size_class
        place = np.arange(sizes[chosen].max())
        present = place < sizes[chosen, None]
        groups.append((order[starts[chosen, None] + place * present], present))
    return groups


def _gathered(weights: Traced, rows: np.ndarray, present: np.ndarray) -> Traced:
    plain = raw(weights)[0]
    return attach(
        plain[rows] * present, (weights, lambda g: np.bincount(rows.ravel(), (g * present).ravel(), len(plain))[None])
    )
