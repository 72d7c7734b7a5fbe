"""The estimators of a matched sample that is passed as a design. They take its weights and sets as they are."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from psformula.estimators.base import ANY_OUTCOME, Matcher, Remarks, Support
from psformula.numerics.autodiff import Traced
from psformula.study.stage import Stage


class Kept(NamedTuple):
    """A design's match, by the rows' positions in the table."""

    weights: np.ndarray
    sets: np.ndarray | None
    remarks: dict[int, Remarks]
    #: Which of the `remarks`, one for each subgroup, are each row's.
    subgroups: np.ndarray
    #: The design's own `score_logits`.
    logits: np.ndarray


def score_logits(stage: Stage) -> np.ndarray:
    """The log odds of each level but one, against the focal level or else the rest; of shape (levels - 1, n)."""
    levels, focal = range(len(stage.study.exposure.arms)), stage.study.target.focal
    return np.array([stage.score.balancing_index(level) for level in levels if level != (focal or 0)])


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

    @property
    def uses_each_row_once(self) -> bool:  # type: ignore[override]
        return self.matcher.uses_each_row_once

    @property
    def is_inexact(self) -> bool:
        return self.matcher.is_inexact

    def logits(self, stage: Stage) -> np.ndarray:
        """Of the score that the rows were matched on."""
        return self.kept.logits[:, stage.study.positions] if self.kept else score_logits(stage)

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
