"""Matching that links each target row to particular rows: in disjoint sets, or with replacement."""

from dataclasses import replace

import numpy as np

from psformula.errors import counted
from psformula.estimators.base import Asked, OwnInference, OwnVariance, Widenable
from psformula.estimators.matching import variance
from psformula.estimators.matching.estimator import DISTANCES, LevelMatching, Matching
from psformula.estimators.matching.matches import Matches, find_matches
from psformula.estimators.strata.stratification import LevelStrata, score_correction
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, raw, total
from psformula.study.exposure import Binary, MultiValued
from psformula.study.stage import Stage

# Past this, matching covered 93% without widening, and cutting strata for it would add a sixth to its time.
MOST_ROWS_TO_WIDEN = 20_000


class Pairs(LevelMatching, OwnVariance):
    def obstacle(self, stage: Stage) -> str | None:
        if stage.outcome is not None and not stage.outcome.has_averages and len(stage.study.exposure.arms) > 2:
            return "its error for a hazard ratio is for two levels only"
        return super().obstacle(stage)

    def found(self, stage: Stage) -> Matches:
        return find_matches(stage, Matching(**vars(self)))

    def links(self, stage: Stage) -> dict[str, np.ndarray]:
        return self.found(stage).links()

    def means(self, stage: Stage) -> list[Traced]:
        return stage.arm_means(stage.weights * self.implied_weights(stage))

    def method_notes(self, stage: Stage) -> list[Note]:
        imputations, texts = self.found(stage).by_level.values(), []
        if caliper := self.calipers.get("distance"):
            widths = " and ".join(dict.fromkeys(f"{found.width:.4g}" for found in imputations))
            texts.append(f"Caliper of {caliper:g} SD of {DISTANCES[self.distance]}, a width of {widths}.")
        sizes = np.concatenate([found.neighbours.size for found in imputations])
        if short := int(((sizes > 0) & (sizes < self.neighbors)).sum()):
            texts.append(f"{short:,} rows found fewer than {self.neighbors} matches.")
        return [Note("method", text) for text in texts]


class SetMatching(Pairs):
    """No row is in two sets."""

    has_independent_sets = True

    def sets(self, stage: Stage) -> np.ndarray:
        return self.found(stage).sets

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference | None:
        return None


class WithoutReplacement(SetMatching):
    support, uses_each_row_once = replace(Pairs.support, estimands=("ATT", "ATC")), True

    def obstacle(self, stage: Stage) -> str | None:
        if isinstance(stage.study.exposure, self.support.exposures) and stage.study.target.focal is None:
            return 'without replacement it needs estimand="ATT" or "ATC"'
        return super().obstacle(stage)


class GreedyMatching(WithoutReplacement):
    @property
    def suits_options(self) -> bool:
        return self.method == "nearest" and not self.replace

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference | None:
        return variance.paired(stage, self.found(stage)) if stage.study.sampling.is_simple else None


class OptimalMatching(WithoutReplacement):
    citation = "Rosenbaum 1989"

    @property
    def suits_options(self) -> bool:
        return self.method == "optimal"


class FullMatching(SetMatching):
    support, citation = replace(Pairs.support, exposures=(Binary,)), "Rosenbaum 1991"

    @property
    def suits_options(self) -> bool:
        return self.method == "full"

    def particulars(self, stage: Stage) -> str:
        return counted(len(np.unique(self.sets(stage)[self.implied_weights(stage) > 0])), "set")

    def total_distance(self, stage: Stage) -> float:
        """For the ATE each pair is linked in both directions."""
        return super().total_distance(stage) / len(self.found(stage).by_level)


class NearestMatching(Pairs, Widenable):
    support = replace(Pairs.support, exposures=(Binary,))

    @property
    def suits_options(self) -> bool:
        return bool(self.replace) and self.kernel is None

    @property
    def is_inexact(self) -> bool:
        return self.distance == "mahalanobis"

    def _amounts_to_weighting(self, stage: Stage) -> bool:
        """Whether it matches on the score alone, and leaves no row out."""
        matches = self.found(stage)
        on_score = not self.grouping() and self.distance != "mahalanobis"
        return on_score and bool((matches.matched == matches.target).all())

    def _credits_the_score(self, stage: Stage, asked: Asked) -> bool:
        fitted = asked.inference != "naive" and self._amounts_to_weighting(stage)
        return fitted and stage.score.linearisation is not None

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference | None:
        if not stage.study.sampling.is_simple:
            return None
        return variance.abadie_imbens(stage, self.found(stage), self._credits_the_score(stage, asked), asked.thin)

    def baseline(self, stage: Stage) -> list[np.ndarray] | None:
        wanted = stage.study.n <= MOST_ROWS_TO_WIDEN and self._amounts_to_weighting(stage)
        return LevelStrata().stratum_means(stage) if wanted else None

    def holds_its_weights(self, stage: Stage) -> bool:
        return not (stage.outcome.is_plain and self._amounts_to_weighting(stage))

    def strata_count(self, stage: Stage) -> int:
        """On a simple sample, thin data get Abadie and Imbens' error, which has no strata."""
        has_strata = not (stage.study.sampling.is_simple or self.holds_its_weights(stage))
        return LevelStrata().strata_count(stage) if has_strata else 1

    def means(self, stage: Stage) -> list[Traced]:
        """The estimate, with the derivative of its asymptotically equivalent form where it has one.

        That form is AIPW with the matching weights, and with the means within small strata of each score as the
        outcome model.
        """
        if self.holds_its_weights(stage):
            return super().means(stage)
        codes, weights, strata = stage.study.exposure.codes, self.implied_weights(stage), LevelStrata()
        following = stage.restored(stage.weights, strata.own_cells(stage)) * weights * score_correction(stage)
        size, means = total(stage.target), []
        for level, (value, model) in enumerate(
            zip(super().means(stage.full), strata.stratum_means(stage), strict=True)
        ):
            linear = stage.average(model) + total(following, (stage.y - model) * (codes == level)) / size
            means.append(linear - raw(linear) + value)
        return means


class MultiValuedMatching(NearestMatching):
    support = replace(Pairs.support, exposures=(MultiValued,))

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference | None:
        linear = self._credits_the_score(stage, asked) and not (asked.thin or asked.linearised)
        if linear or not stage.study.sampling.is_simple:
            return None
        return variance.abadie_imbens(stage, self.found(stage), False, asked.thin)
