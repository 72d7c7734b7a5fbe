"""How much each arm can tell: its effective rows, its degrees of freedom, and its events."""

from functools import cached_property
from typing import Any

import numpy as np

from psformula.models.scores import effective_size
from psformula.study.contrasts import Comparison
from psformula.study.events import Events
from psformula.study.stage import Stage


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
