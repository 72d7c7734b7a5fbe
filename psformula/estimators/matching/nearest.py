"""Matching to the nearest rows, with and without replacement."""

from dataclasses import replace

import numpy as np

from psformula.estimators.base import Asked, OwnInference, OwnVariance, Widenable
from psformula.estimators.matching import variance
from psformula.estimators.matching.estimator import DISTANCES, LevelMatching
from psformula.estimators.matching.matches import Matches, find_matches, scored_level
from psformula.estimators.ranked import ranking
from psformula.estimators.strata.stratification import LevelStrata, score_correction
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, raw, total
from psformula.numerics.greedy import greedy, ties_shuffled
from psformula.numerics.neighbours import Neighbours, Space, nearest
from psformula.study.exposure import Binary, MultiValued
from psformula.study.stage import Stage, per_study

# Past this, matching covered 93% without widening, and cutting strata for it would add a sixth to its time.
MOST_ROWS_TO_WIDEN = 20_000


@per_study
def _matches(stage: Stage, matcher: "Pairs") -> Matches:
    def search(space: Space, query: np.ndarray, level: int, width: float) -> Neighbours:
        return matcher.search(stage, space, query, level, width)

    return find_matches(stage, search, matcher.distance, matcher.caliper, matcher.grouping())


class Pairs(LevelMatching, OwnVariance):
    """Matching that pairs each target row with particular rows."""

    def search(self, stage: Stage, space: Space, query: np.ndarray, level: int, width: float) -> Neighbours:
        raise NotImplementedError

    def obstacle(self, stage: Stage) -> str | None:
        if stage.outcome is not None and not stage.outcome.has_averages and len(stage.study.exposure.arms) > 2:
            return "its error for a hazard ratio is for two levels only"
        return super().obstacle(stage)

    def matches(self, stage: Stage) -> Matches:
        return _matches(stage, self)

    found = matches

    def method_notes(self, stage: Stage) -> list[Note]:
        imputations, texts = self.matches(stage).by_level.values(), []
        if self.caliper is not None:
            widths = " and ".join(dict.fromkeys(f"{found.width:.4g}" for found in imputations))
            texts.append(f"Caliper of {self.caliper:g} SD of {DISTANCES[self.distance]}, a width of {widths}.")
        sizes = np.concatenate([found.neighbours.size for found in imputations])
        if short := int(((sizes > 0) & (sizes < self.neighbors)).sum()):
            texts.append(f"{short:,} rows found fewer than {self.neighbors} matches.")
        return [Note("method", text) for text in texts]


class GreedyMatching(Pairs):
    support = replace(Pairs.support, estimands=("ATT", "ATC"))

    @property
    def suits_options(self) -> bool:
        return not self.replace

    def obstacle(self, stage: Stage) -> str | None:
        if isinstance(stage.study.exposure, self.support.exposures) and stage.study.target.focal is None:
            return 'without replacement it needs estimand="ATT" or "ATC"'
        return super().obstacle(stage)

    def search(self, stage: Stage, space: Space, query: np.ndarray, level: int, width: float) -> Neighbours:
        turns = np.arange(len(query)) if self.order == "data" else self._turns(stage, query, level)
        return greedy(space, query, stage.study.exposure.arms[level], turns, self.neighbors, width)

    def _turns(self, stage: Stage, query: np.ndarray, level: int) -> np.ndarray:
        """By default the rows most likely to be in the focal level, which are the hardest to match, go first."""
        scored = scored_level(stage, level)
        toward_focal = ranking(stage, scored).ranks[query] * (-1 if scored == level else 1)
        return ties_shuffled(-toward_focal if self.order == "descending" else toward_focal)

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference:
        return variance.paired(stage, self.matches(stage))


class NearestMatching(Pairs, Widenable):
    support = replace(Pairs.support, exposures=(Binary,))

    @property
    def suits_options(self) -> bool:
        return self.replace and self.kernel is None

    def search(self, stage: Stage, space: Space, query: np.ndarray, level: int, width: float) -> Neighbours:
        return nearest(space, query, stage.study.exposure.arms[level], self.neighbors, width)

    def _amounts_to_weighting(self, stage: Stage) -> bool:
        """Whether every target row has its nearest neighbours on the score alone."""
        matches = self.matches(stage)
        return not self.exact and self.distance != "mahalanobis" and bool((matches.matched == matches.target).all())

    def _credits_the_score(self, stage: Stage, asked: Asked) -> bool:
        fitted = asked.inference != "naive" and self._amounts_to_weighting(stage)
        return fitted and stage.score.linearisation is not None

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference | None:
        return variance.abadie_imbens(stage, self.matches(stage), self._credits_the_score(stage, asked), asked.thin)

    def baseline(self, stage: Stage) -> list[np.ndarray] | None:
        wanted = stage.study.n <= MOST_ROWS_TO_WIDEN and self._amounts_to_weighting(stage)
        return LevelStrata().stratum_means(stage) if wanted else None


class MultiValuedMatching(NearestMatching):
    support = replace(Pairs.support, exposures=(MultiValued,))

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference | None:
        if self._credits_the_score(stage, asked) and not (asked.thin or asked.linearised):
            return None
        return variance.abadie_imbens(stage, self.matches(stage), False, asked.thin)

    def means(self, stage: Stage) -> list[Traced]:
        """The estimate, with the derivative of its asymptotically equivalent form.

        With a score for each of several levels, that form is AIPW with the matching weights, and with
        the means within small strata of each score as the outcome model.
        """
        exposure, weights = stage.study.exposure, self.matches(stage).weights
        size, means = total(stage.target), []
        for level, (arm, model) in enumerate(zip(exposure.arms, LevelStrata().stratum_means(stage), strict=True)):
            residual = weights * (stage.y - model) * (exposure.codes == level)
            linear = stage.average(model) + total(stage.weights * score_correction(stage), residual) / size
            means.append(linear - raw(linear) + np.average(stage.y[0, arm], weights=weights[arm]))
        return means
