"""Imai and van Dyk's (2004) stratification for a dose: the outcome formula fitted within each stratum."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import DOSE, Remarks, Support
from psformula.estimators.ranked import ranking
from psformula.estimators.strata.stratification import Stratification, score_correction
from psformula.models import fitting
from psformula.models.glm import GLM
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, attach, raw, sum_along, total
from psformula.numerics.operators import Operator, Stacked
from psformula.numerics.ranking import merged, quantile_strata
from psformula.numerics.stacks import written_out
from psformula.study.exposure import Point
from psformula.study.stage import Stage, per_outcome

ROWS_PER_COEFFICIENT, EVENTS_PER_COEFFICIENT, FEWEST_STRATA = 10, 20, 5
MOST_EXPLAINED = 0.05


def _strata(stage: Stage, count: int, replicate: int | None = None) -> np.ndarray:
    weights = raw(stage.weights)[replicate or 0]
    strata = quantile_strata(ranking(stage, replicate=replicate), weights, min(count, stage.study.n), weights.sum())
    return merged(strata, np.bincount(strata, weights > 0)[:, None], stage.outcome.models.written.observed.width + 2)


@per_outcome
def _count(stage: Stage, asked: int | None) -> int:
    """The number asked for, else as near √n as leaves every stratum enough to fit the formula."""
    enough = stage.study.n / ROWS_PER_COEFFICIENT
    if stage.outcome.family.name == "binomial":
        enough = min(stage.y.sum(), (1 - stage.y).sum()) / EVENTS_PER_COEFFICIENT
    most = int(enough / stage.outcome.models.written.observed.width)
    count = asked or max(min(math.isqrt(stage.study.n), most), FEWEST_STRATA)
    while not np.isfinite(_curve(stage, _strata(stage, count), stage.weights, stage.weights)).all():
        if asked or count <= FEWEST_STRATA:
            raise PsformulaError(
                "The outcome formula cannot be fitted within every stratum of the score.",
                f"With {count} strata, one has too few rows or doses to predict at every dose asked for.",
                "Use fewer strata, or fewer terms in the dose.",
            )
        count = max(count // 2, FEWEST_STRATA)
    return count


_full_strata = per_outcome(_strata)


@per_outcome
def _pooled_fit(stage: Stage) -> fitting.Fit:
    model = stage.outcome.models.written
    return fitting.fit(GLM(model.observed, stage.outcome.family, stage.weights, stage.y, model.offset))


class DoseStrata(Stratification):
    support = Support(DOSE, model="written", gaps=False)
    citation = "Imai and van Dyk 2004"
    is_always_thin = True

    def partitions(self, stage: Stage) -> list[np.ndarray]:
        if stage.outcome is None:
            raise PsformulaError(
                "The strata of a dose depend on the outcome formula.",
                "Each must hold enough rows to fit it, and a design has none.",
                "Call strata() on a result of ate() or apo().",
            )
        return [_full_strata(stage, _count(stage, self.strata))]

    def means(self, stage: Stage) -> list[Traced]:
        if stage.kind == "full":
            return _curve(stage, self.partitions(stage)[0], stage.weights, stage.weights * score_correction(stage))
        restratified = stage.kind == "bootstrap"
        within, curves = stage.weights if restratified else stage.weights * score_correction(stage), []
        for r in range(len(within)):
            strata = _strata(stage, _count(stage, self.strata), r) if restratified else self.partitions(stage)[0]
            curves.append(_curve(stage, strata, stage.weights[[r]], within[[r]]))
        return list(np.concatenate(curves, axis=1))

    def remarks(self, stage: Stage) -> Remarks:
        return Remarks((*super().remarks(stage).notes, *confounding_left(stage, self.partitions(stage)[0], "strata")))


def confounding_left(stage: Stage, groups: np.ndarray, name: str) -> list[Note]:
    """A mark, if the score still predicts the dose within groups that should be alike in it."""
    sizes, both = np.bincount(groups), (stage.score.doses, raw(stage.score.conditional.mean)[0])
    dose, score = (np.sum((x - (np.bincount(groups, x) / sizes)[groups]) ** 2) for x in both)
    if score <= MOST_EXPLAINED * dose:
        return []
    text = (
        f"Within the {name}, the score still explains {min(score / dose, 1):.0%} of the dose's variance, so "
        "this estimate remains confounded and cannot be trusted. Prefer ps_regression."
    )
    return [Note("mark", text, warn=True)]


def _curve(stage: Stage, strata: np.ndarray, shares: Traced, within: Traced) -> list[Traced]:
    """Fit with the weights `within`, and average each stratum's predictions for its own rows by `shares`."""
    family, model, pooled = stage.outcome.family, stage.outcome.models.written, _pooled_fit(stage)
    count = int(strata.max()) + 1
    start = pooled.start._replace(hessian=written_out(pooled.start.hessian) / count, scale=pooled.start.scale / count)
    size, fitted = total(shares), []

    def stacked(design: Operator, rows: np.ndarray) -> Stacked:
        return Stacked(design.columns()[:, rows].transpose(1, 0, 2))

    for rows, present in _padded(strata):
        weights, offset = _gathered(within, rows, present), None if model.offset is None else model.offset[rows]
        equations = GLM(stacked(model.observed, rows), family, raw(weights), stage.y[0, rows], offset)
        fit = fitting.fit(equations, replace(pooled, start=start), differentiable=True)
        fit = fit.linked(equations, [_with_leverage(stage, weights, equations, fit, rows)])
        fitted.append((rows, fit, _gathered(shares, rows, present), 0 if offset is None else offset))

    def mean_at(point: Point) -> Traced:
        found = 0.0
        for rows, fit, share, offset in fitted:
            view = stacked(model.at(point), rows)
            found = found + sum_along(total(share, family.mean(view.dot(fit.coef) + offset)))
            if fit.free is not None and (np.abs(view.times(fit.free)) * raw(share)).max() > 1e-4:
                found = found + np.nan
        return found / size

    return stage.at_each_point(mean_at)


def _with_leverage(stage: Stage, weights: Traced, equations: Any, fit: fitting.Fit, rows: np.ndarray) -> Traced:
    """The same `weights`, of shape (strata, rows). On a corrected stage their derivative is divided by 1 - leverage.

    That is HC3. Each stratum's regression has so few rows that HC2 falls short.
    """
    if not stage.corrects_leverage:
        return weights
    columns, curvature = equations.design.matrices, equations.linearised(fit.coef)[1]
    own = np.einsum("spn,spn->sn", columns, fit.inverse @ columns) * curvature(raw(weights))
    parts = np.unique(
        np.arange(len(rows))[:, None] * stage.study.n + stage.study.sampling.units[rows], return_inverse=True
    )[1]
    spare = 1 - np.bincount(parts.ravel(), own.ravel())[parts].clip(0, 0.9)
    return attach(raw(weights), (weights, lambda g: g / spare))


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
