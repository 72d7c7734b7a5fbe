"""The estimators of a matched sample that is passed as a design. They take its weights and sets as they are."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from psformula.estimators.base import ANY_OUTCOME, Matcher, Remarks, Support
from psformula.estimators.regression import Regression
from psformula.estimators.survival.modelled import CoxStandardisation
from psformula.numerics.autodiff import Traced
from psformula.study.stage import Stage


class Kept(NamedTuple):
    """A design's match, by the rows' positions in the table."""

    weights: np.ndarray
    sets: np.ndarray | None
    remarks: dict[int, Remarks]
    #: Which of the `remarks`, one for each subgroup, are each row's.
    subgroups: np.ndarray


@dataclass(frozen=True)
class InMatchedSample(Matcher):
    """The `matcher`'s rows or, if unmatched rows have since been dropped for their gaps, those that it `kept`."""

    matcher: Matcher
    kept: Kept | None = field(default=None, compare=False)

    name, title = "matching", "matching"
    support = Support(outcomes=ANY_OUTCOME, inference=("sandwich",), needs_overlap=False, weighting="like rows")

    @property
    def citation(self) -> str:  # type: ignore[override]
        return self.matcher.citation

    @property
    def has_independent_sets(self) -> bool:  # type: ignore[override]
        return self.matcher.has_independent_sets

    @property
    def uses_score(self) -> bool:
        return self.matcher.uses_score

    def description(self) -> str:
        return self.matcher.description() + ", done before any row was dropped for its outcome" * bool(self.kept)

    def particulars(self, stage: Stage) -> str:
        return "" if self.kept else self.matcher.particulars(stage)

    def implied_weights(self, stage: Stage) -> np.ndarray:
        return self.kept.weights[stage.study.positions] if self.kept else self.matcher.implied_weights(stage)

    def sets(self, stage: Stage) -> np.ndarray | None:
        if not self.kept:
            return self.matcher.sets(stage)
        return None if self.kept.sets is None else self.kept.sets[stage.study.positions]

    def links(self, stage: Stage) -> dict[str, np.ndarray]:
        return super().links(stage) if self.kept else self.matcher.links(stage)

    def total_distance(self, stage: Stage) -> float:
        return super().total_distance(stage) if self.kept else self.matcher.total_distance(stage)

    def remarks(self, stage: Stage) -> Remarks:
        if not self.kept:
            return self.matcher.remarks(stage)
        return self.kept.remarks[self.kept.subgroups[stage.study.positions].max()]

    def means(self, stage: Stage) -> list[Traced]:
        return stage.arm_means(stage.weights * self.implied_weights(stage))


class RegressionInMatchedSample(InMatchedSample):
    """The outcome model, fitted with the matching weights and standardised over the matched target rows."""

    title = "regression in the matched sample"
    support = replace(InMatchedSample.support, model="implied")

    @staticmethod
    def _regression(stage: Stage) -> Regression:
        return Regression() if stage.outcome.is_mean else CoxStandardisation()

    def obstacle(self, stage: Stage) -> str | None:
        if not stage.outcome.has_averages:
            return "covariates would make its hazard ratio a conditional one; leave them out, or give `times`"
        return self._regression(stage).obstacle(stage)

    def description(self) -> str:
        return f"regression standardisation after {super().description()}"

    def models_censoring(self, stage: Stage) -> bool:
        return False

    def means(self, stage: Stage) -> list[Traced]:
        return self._regression(stage).means(stage.reweighted(self.implied_weights(stage)))
