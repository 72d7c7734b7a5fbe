"""Learned scores and outcome models, as estimators see them: predictions that no case weight changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from psformula.errors import PsformulaError, require
from psformula.formula.columns import Column
from psformula.models.multinomial import FLOOR
from psformula.numerics.autodiff import Traced
from psformula.study.exposure import Exposure
from psformula.study.fitter import Fitter
from psformula.study.learning.crossfit import Predictions, Task, cross_fit, with_one
from psformula.study.learning.folds import folds_of, halves_of
from psformula.study.learning.options import Learners, is_auto, name_of
from psformula.study.learning.protocol import offers
from psformula.study.sampling import child_seed
from psformula.study.scores import LevelScore
from psformula.study.stage import Stage, per_outcome, per_study
from psformula.study.study import Study


def _features(study: Study, columns: Sequence[Column], role: str) -> np.ndarray:
    """The covariates' part of each column, once each."""
    products = dict.fromkeys(tuple(part for part in c.parts if part.variable.uses_covariates) for c in columns)
    mixed = [part.variable.label for parts in products for part in parts if part.variable.uses_exposure]
    require(
        not mixed, "outcome", mixed[:1], "terms without the exposure inside them: the learner is fitted in each arm"
    )
    features = list(filter(None, products))
    require(bool(features), "learners", role, f"a formula with covariates for the {role} to be learned from")
    study.encoder.check_size(len(features))
    return np.ascontiguousarray(study.encoder.in_data_order(np.array(list(map(study.encoder.product, features)))).T)


def _cross_fitted(
    stage: Stage, role: str, columns: Sequence[Column], y: np.ndarray, classes: int, subsets: Sequence[np.ndarray]
) -> list[Predictions]:
    """Arguments and predictions are in the study's order; the latter have shape (k, n)."""
    study, in_data_order = stage.study, stage.study.encoder.in_data_order
    assert study.learning is not None
    weights = in_data_order(study.sampling.weights[0]) if study.sampling.weighted else None
    y, seed = in_data_order(y.astype(int) if classes else y), child_seed(study.learning.seed, study.learning.split)
    x, (folds, usable) = (
        _features(study, columns, role),
        halves_of(stage) if study.learning.halved else (folds_of(stage), None),
    )
    task = Task(role, x, y, classes, weights, in_data_order(folds), seed, list(map(in_data_order, subsets)))
    task = task if usable is None else task._replace(usable=in_data_order(usable))
    if is_auto(learner := getattr(study.learning.learners, role)):
        from psformula.study.learning.stack import stacked

        found = stacked(task)
    else:
        found = cross_fit(partial(with_one, learner), task)
    return [{name: study.encoder.sorted(own.T) for name, own in by_name.items()} for by_name in found]


def _final(predictions: Predictions) -> np.ndarray:
    return list(predictions.values())[-1]


@per_study
def learned_scores(stage: Stage) -> Predictions:
    study, exposure = stage.study, stage.study.exposure
    columns, everyone = study.encoder.columns(study.terms), np.ones(study.n, dtype=bool)
    return _cross_fitted(stage, "score", columns, exposure.codes, len(exposure.arms), [everyone])[0]


@per_outcome
def learned_outcomes(stage: Stage, by_arm: bool) -> list[Predictions]:
    """In each arm, or once without the exposure. Each has shape (1, n)."""
    study, outcome = stage.study, stage.outcome
    assert study.learning is not None
    learner, is_event = study.learning.learners.outcome, outcome.event is not None
    classifies = is_event if is_auto(learner) else offers(learner, "predict_proba")
    if classifies and not is_event:
        raise PsformulaError(
            "The learner for the outcome is a classifier.", f"{outcome.label} is not binary.", "Give a regressor."
        )
    columns = study.encoder.columns(study.terms if outcome.models.is_bare else outcome.formula.terms)
    subsets = (
        np.equal.outer(range(len(study.exposure.arms)), study.exposure.codes) if by_arm else [np.ones(study.n, bool)]
    )
    found = _cross_fitted(stage, "outcome", columns, stage.y[0], 2 * classifies, list(subsets))
    return [{name: own[-1:] for name, own in by_name.items()} for by_name in found]


@dataclass(frozen=True, eq=False)
class LearnedScore:
    learners: Learners

    @property
    def prose(self) -> str:
        return f"machine learning ({name_of(self.learners.score)})"

    def describe(self, exposure: Exposure) -> str:
        return f"learned by {name_of(self.learners.score)}"

    def take(self, subset: np.ndarray) -> Self:
        return self

    def fit(self, study: Study, fitter: Fitter, weights: Traced) -> LevelScore:
        chances: Any = _final(learned_scores(Stage(study)))[:, None]
        if clip := self.learners.clip:
            chances = chances.clip(clip, 1 - clip)
            chances /= chances.sum(axis=0)
        no_chance = None if chances.all() else chances == 0
        return LevelScore(list(np.maximum(chances, FLOOR)), study.exposure, study.target, None, no_chance)  # type: ignore[arg-type]


class LearnedStage(Stage):
    """Its outcome model is learned."""

    @property
    def predictions(self) -> list[Traced]:
        return list(map(_final, learned_outcomes(self, True)))

    @property
    def fitted(self) -> Traced:
        return self.at_own_level(self.predictions)

    def coefficients(self, model: str) -> int:
        return 0

    @property
    def expected_outcome(self) -> Traced:
        return _final(learned_outcomes(self, False)[0])
