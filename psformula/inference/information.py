"""How much each arm can tell: its effective rows, its degrees of freedom, and its events."""

from functools import cached_property
from typing import Any

import numpy as np

from psformula.models.scores import effective_size
from psformula.numerics.stacks import ridge_solved
from psformula.study.contrasts import Comparison
from psformula.study.events import Events
from psformula.study.stage import Stage, per_outcome


@per_outcome
def regression_df(stage: Stage, model: Any) -> np.ndarray:
    """For each comparison, the degrees of freedom that Bell and McCaffrey (2002) give it in the outcome's `model`.

    They count the clusters by their shares of its variance. With a term for each cluster, only those count in which
    the exposure varies. A bare formula's model compares whole arms, and so is left to them.
    """
    outcome, sampling = stage.outcome, stage.study.sampling
    if outcome.models.is_bare or not stage.coefficients(model):
        return np.full(len(outcome.contrasts.comparisons), np.inf)
    regressors, weights = outcome.models.written, outcome.among_seen(stage.weights)
    at_points = np.concatenate([regressors.at(point).transposed_times(stage.target) for point in outcome.points])
    contrasts = [
        at_points[c.point] - (0 if c.reference is None else at_points[c.reference])
        for c in outcome.contrasts.comparisons
    ]
    gram, found = regressors.observed.gram(weights), []
    for contrast in contrasts:
        loadings = weights * regressors.observed.times(ridge_solved(gram, contrast[None], 1e-10))
        found.append(effective_size(sampling.totals_in(slice(None), np.square(loadings[0]))) - 1)
    return np.maximum(np.round(found, 6), 1)


class Information:
    """Under an estimator's `weights`, of shape (n,)."""

    def __init__(self, stage: Stage, weights: np.ndarray, arms: list[Any]) -> None:
        self.stage, self.arms, self.weights = stage, arms, weights

    @cached_property
    def effective_rows(self) -> float:
        return min(effective_size(self.weights[arm]) for arm in self.arms)

    @cached_property
    def _spreads(self) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's variance, were all units' outcomes alike in spread, and how many units carry it."""
        study = self.stage.study
        by_arm = [
            study.sampling.totals_in(arm, part)
            for arm, part in zip(self.arms, study.exposure.loadings(self.weights, self.arms), strict=True)
        ]
        squares = [np.square(loadings) for loadings in by_arm]
        return np.array([own.sum() for own in squares]), np.array([effective_size(own) for own in squares])

    def df(self, comparison: Comparison) -> float:
        """Satterthwaite's, from the design and not from the outcomes, as Bell and McCaffrey (2002) advise."""
        arms = list({min(point, len(self.arms) - 1) for point in comparison[:2] if point is not None})
        variances, units = (values[arms] for values in self._spreads)
        pooled = variances.sum() ** 2 / (variances**2 / np.maximum(units - 1, 1)).sum()
        return float(min(pooled, self.stage.study.sampling.unit_count - 1))

    @cached_property
    def events(self) -> Events:
        return self.stage.outcome.events(self.weights, self.arms)

    @cached_property
    def event_counts(self) -> np.ndarray:
        return self.stage.outcome.event_counts(self.weights, self.arms)
