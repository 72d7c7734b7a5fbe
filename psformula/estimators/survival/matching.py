"""Matching among several levels, whose usual linear form needs an outcome that is a mean."""

from dataclasses import replace

from psformula.estimators.base import Asked, OwnInference
from psformula.estimators.matching import variance
from psformula.estimators.matching.nearest import MultiValuedMatching
from psformula.study.stage import Stage
from psformula.study.survival.outcome import AT_A_HORIZON


class MultiValuedMatchedCurves(MultiValuedMatching):
    support = replace(MultiValuedMatching.support, outcomes=AT_A_HORIZON)

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference:
        return variance.abadie_imbens(stage, self.matches(stage), False, asked.thin)
