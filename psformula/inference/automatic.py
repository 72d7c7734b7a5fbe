"""The rules behind ``inference="auto"``. The manual's page on intervals has them as one table."""

from functools import cached_property

import numpy as np

from psformula.estimators.base import BOOTSTRAPS, Estimator, ImpliesWeights, Matcher, Stratifies
from psformula.inference.estimate import Estimate
from psformula.inference.information import Information, regression_df
from psformula.inference.mover import Mover
from psformula.numerics.autodiff import Traced, raw
from psformula.study.exposure import Shift
from psformula.study.stage import Stage

FEWEST_ROWS, ROWS_PER_COEFFICIENT, ROWS_PER_STRATUM, FEWEST_DF = 100, 15, 5, 100
#: Cochran's (1977) rule for a normal interval: rows above 25 times the squared skewness.
FEWEST_EVENTS = 25
#: Past this correlation of two means, their shared covariates carry the variance, and not their events.
MOST_CORRELATION = 0.75


def _is_under(count: float, needed: float) -> bool:
    """A count from weighted sums can miss a whole number by rounding alone."""
    return bool(count < needed * (1 - 1e-9))


class Automatic:
    """What the data of a traced `stage` lack, for each estimator."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._information: dict[Estimator | bool, Information] = {}

    @cached_property
    def corrected(self) -> Traced:
        """The stage whose derivatives are corrected for leverage."""
        return self.stage.full.under(self.stage.weights, corrected=True)

    def information(self, estimator: Estimator, its_own: bool = False) -> Information:
        """Under the estimator's own weights, the inverse probability weights, or the sampling weights alone."""
        stage, is_matched = self.stage, isinstance(estimator, Matcher) and estimator.holds_its_weights(self.stage)
        has_its_own = is_matched or estimator.support.weighting == "balancing" or its_own
        weighted, groups = estimator.support.weighting is not None, estimator.groups(stage)
        key = estimator if has_its_own or groups is not stage.study.exposure.arms else weighted
        if key not in self._information:
            if has_its_own:
                weights = stage.followed(stage.full.weights * estimator.implied_weights(stage))  # type: ignore[attr-defined]
            else:
                weights = (
                    stage.followed(stage.balanced_weights) if weighted else stage.outcome.among_seen(stage.weights)
                )
            self._information[key] = Information(stage, raw(weights)[0], groups)
        return self._information[key]

    @cached_property
    def survey_df(self) -> int | None:
        """The design's, unless an arm lies in fewer of its clusters."""
        sampling = self.stage.study.sampling
        return sampling.df and max(
            min(sampling.df, *(sampling.units_in(arm) - 1 for arm in self.stage.study.exposure.groups)), 1
        )

    def design_df(self, estimator: Estimator) -> np.ndarray:
        """For each comparison, the fewer of those that its arms promise and of those that its outcome model does."""
        # Strata cap an outlier's weight, so they may hold more than the inverse probability weights promise.
        has_strata = isinstance(estimator, Stratifies) and isinstance(estimator, ImpliesWeights)
        comparisons = self.stage.outcome.contrasts.comparisons
        by_arms = np.max(
            [list(map(self.information(estimator, own).df, comparisons)) for own in {False, has_strata}], 0
        )
        if not (estimator.support.reads_covariates and self.stage.study.sampling.clustered):
            return by_arms
        return np.minimum(by_arms, regression_df(self.stage, estimator.support.model))

    def is_thin(self, estimator: Estimator) -> bool:
        """Whether an arm has too few rows, clusters or events for the plain sandwich.

        A survey's variance has a correction of its own for few clusters, so there only rows count.
        """
        information, (score, outcome) = self.information(estimator), self._coefficients(estimator)
        needed = max(
            FEWEST_ROWS,
            ROWS_PER_COEFFICIENT * max(score, outcome // len(information.arms)),
            ROWS_PER_STRATUM * estimator.strata_count(self.stage.full),
        )
        if estimator.is_always_thin or _is_under(information.effective_rows, needed):
            return True
        if self.survey_df is not None:
            return False
        return _is_under(self.design_df(estimator).min(), FEWEST_DF) or self.lacks_events(estimator)

    def _coefficients(self, estimator: Estimator) -> tuple[int, int]:
        """Those of its score and of its outcome model."""
        return self.stage.score.coefficients if estimator.uses_score else 0, estimator.outcome_coefficients(self.stage)

    def lacks_events(self, estimator: Estimator) -> bool:
        is_slope = isinstance(self.stage.outcome.points[0], Shift)
        return not is_slope and _is_under(self.information(estimator).event_counts.min(), FEWEST_EVENTS)

    def use_mover(self, estimator: Estimator, estimate: Estimate) -> None:
        if (
            estimate.covariance is None
            or estimate.kind in (*BOOTSTRAPS, "posterior")
            or not self.stage.outcome.has_averages
            or not self.lacks_events(estimator)
        ):
            return
        outcome = self.stage.outcome
        events, shape = self.information(estimator).events, estimate.means.shape
        spread = np.broadcast_to(np.sqrt(events.lacking), shape)
        covariance = estimate.covariance * np.outer(spread, spread)
        mover = Mover(estimate.means, covariance, np.broadcast_to(events.step, shape), outcome.range, outcome.contrasts)
        if mover.holds_its_means and max(map(mover.correlation, outcome.contrasts.comparisons)) < MOST_CORRELATION:
            estimate.mover = mover
