"""Matching for a dose: rows that are close in the expected dose are compared."""

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import DOSE, Asked, Basis, OwnInference, OwnVariance, Remarks, Support
from psformula.estimators.dose.strata import confounding_left
from psformula.estimators.matching.estimator import Matching
from psformula.estimators.ranked import ranking
from psformula.notes import Note
from psformula.study.exposure import Shift
from psformula.study.stage import Stage


class DoseMatching(Matching, OwnVariance):
    support = Support(DOSE, inference=("sandwich",), survey=False, gaps=False)
    citation = ""

    def description(self) -> str:
        return "matching of rows that are close in their expected dose"

    def obstacle(self, stage: Stage) -> str | None:
        return (
            super().obstacle(stage)
            if self == DoseMatching()
            else "its options are for binary and multi-valued exposures"
        )

    def remarks(self, stage: Stage) -> Remarks:
        if not isinstance(stage.outcome.points[0], Shift):
            return Remarks()
        note = Note("estimand", "It fits one straight line in the dose, for everyone.")
        return Remarks((note,), "ATE (if constant)", Basis.SCORE_AND_EFFECT)

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference:
        points = stage.outcome.points
        if isinstance(points[0], Shift):
            fitted_score = stage.score.linearisation is not None and asked.inference != "naive"
            return _slope(stage, np.array(points).ravel(), fitted_score)
        note = Note("interval", "No interval: no valid one is known for matching on a dose and its score.")
        return OwnInference("none", _curve(stage), notes=[note])


def _slope(stage: Stage, steps: np.ndarray, fitted_score: bool) -> OwnInference:
    """The slope within pairs of neighbours, with the pairs as clusters. Tied rows stay in one set."""
    study, ranked = stage.study, ranking(stage)
    sizes = np.bincount(ranked.ranks)
    sets = np.unique((np.cumsum(sizes) - sizes) // 2, return_inverse=True)[1][ranked.ranks]
    counts = np.bincount(sets)
    y, dose = stage.y[0], stage.score.doses
    within_y, within_dose = (x - (np.bincount(sets, x) / counts)[sets] for x in (y, dose))
    spread = within_dose @ within_dose
    if spread <= 1e-12 * study.n * dose.var():
        raise PsformulaError("Matching finds no contrast.", "Matched rows have equal doses.", "Use fewer covariates.")
    slope = within_dose @ within_y / spread
    residual = within_y - slope * within_dose
    influence = within_dose * residual / spread
    if fitted_score:
        # Fitting the score removes the part of the residual that the covariates explain.
        design = study.propensity.observed
        explained = design.times(design.transposed_times(residual[None]) / study.n)[0]
        influence -= (dose - stage.score.conditional.mean[0]) * explained / spread
    # The two rows of a pair carry the same information; the rows of a larger set are nearly independent.
    units = np.where(counts[sets] <= 3, sets, len(counts) + np.arange(study.n))
    variance = np.sum(np.bincount(units, influence) ** 2)
    notes = confounding_left(stage, sets, "matched pairs")
    return OwnInference("matched_pairs", y.mean() + slope * steps, np.outer(steps, steps) * variance, notes=notes)


def _curve(stage: Stage) -> np.ndarray:
    """For each dose z and row i, the outcome of the row nearest to (z, b_i), in standard deviations.

    The nearest rows along such a line are the lower convex hull of (b, b² + (Z - z)²), which isotonic
    regression of the slopes between neighbours finds in linear time.
    """
    from scipy.optimize import isotonic_regression

    study, ranked = stage.study, ranking(stage)
    order, sizes = np.argsort(ranked.ranks), np.bincount(ranked.ranks)
    starts, reached = np.cumsum(sizes) - sizes, np.concatenate([[0], np.cumsum(sizes)])
    dose, y = stage.score.doses[order], stage.y[0, order]
    scores = ranked.values / (ranked.values[ranked.ranks].std() or 1)
    gaps, sums, unit = np.diff(scores), scores[1:] + scores[:-1], dose.std()
    means = []
    for point in stage.outcome.points:
        height, outcome = ((dose - point) / unit) ** 2, y
        if len(sizes) < study.n:
            lowest = np.minimum.reduceat(height, starts)
            tied = height <= np.repeat(lowest, sizes) * (1 + 1e-9)
            height, outcome = lowest, np.add.reduceat(y * tied, starts) / np.add.reduceat(tied * 1.0, starts)
        if len(sizes) > 1:
            hull = isotonic_regression(sums + np.diff(height) / gaps, weights=gaps)
            borders = reached[np.searchsorted(scores, hull.x[hull.blocks[:-1]] / 2)]
            means.append(np.diff(borders, prepend=0, append=study.n) @ outcome[hull.blocks] / study.n)
        else:
            means.append(outcome[0])
    return np.array(means)
