"""How well each learner predicts rows that it did not see, beside the parametric model on the same folds."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from psformula.errors import PsformulaError
from psformula.study.learning.folds import folds_of
from psformula.study.learning.models import learned_outcomes, learned_scores
from psformula.study.nuisance import parametric_score
from psformula.study.stage import Stage

#: So that one impossible row does not make a log loss infinite.
LEAST_CHANCE = 1e-15


def _parametric(stage: Stage, predict: Callable[[Stage], np.ndarray]) -> np.ndarray:
    """Each row's prediction by a fit without its fold; NaN if there is none."""
    full, folds = Stage(stage.study, stage.outcome), folds_of(stage)
    try:
        predict(full)
        without_each = full.under(full.weights * (folds != np.arange(folds.max() + 1)[:, None]), "jackknife")
        return predict(without_each)[folds, np.arange(len(folds))]
    except PsformulaError:
        return np.full(len(folds), np.nan)


def _chance_of_own_level(stage: Stage) -> np.ndarray:
    model = parametric_score(stage.study.exposure, None)
    return stage.at_own_level(model.fit(stage.study, stage.fitter(of_design=True), stage.weights).probabilities)


def _losses(stage: Stage, by_arm: bool, pooled: bool) -> Iterator[tuple[str, str, str, np.ndarray]]:
    if stage.study.learns_score:
        chances = {name: stage.at_own_level(list(own[:, None]))[0] for name, own in learned_scores(stage).items()}
        for name, own in (chances | {"parametric": _parametric(stage, _chance_of_own_level)}).items():
            yield "score", name, "log loss", -np.log(np.maximum(own, LEAST_CHANCE))
    if stage.study.learns_outcome and by_arm:
        arms = learned_outcomes(stage, True)
        fitted = {name: stage.at_own_level([arm[name] for arm in arms])[0] for name in arms[0]}
        for name, own in (fitted | {"parametric": _parametric(stage, lambda of: of.model.predict())}).items():
            yield "outcome", name, "mean squared error", (stage.y[0] - own) ** 2
    if stage.study.learns_outcome and pooled:
        for name, own in learned_outcomes(stage, False)[0].items():
            yield "outcome, without the exposure", name, "mean squared error", (stage.y[0] - own[0]) ** 2


def loss_table(stage: Stage, by_arm: bool, pooled: bool) -> pd.DataFrame:
    """`by_arm` and `pooled` say which of the outcome's models were used."""
    weights = stage.study.sampling.weights[0]
    rows = [(*names, np.average(by_row, weights=weights)) for *names, by_row in _losses(stage, by_arm, pooled)]
    return pd.DataFrame(rows, columns=["model", "learner", "measure", "loss"])
