"""The mark for learners that are still learning: what they have yet to find biases the estimate."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator
from psformula.inference.estimate import Estimate
from psformula.inference.shift import shift_and_its_error
from psformula.notes import Note
from psformula.study.learning.options import is_auto
from psformula.study.outcome import Outcome
from psformula.study.stage import Stage
from psformula.study.stages import stage_of

#: In standard errors of the estimate: the most by which halving may move it, and the most for that move's own error.
MOST_SHIFT, MOST_NOISE = 1.0, 0.4
#: A right linear model with no penalty is noisy too, by under this times √(columns / rows), to no harm.
NOISE_OF_A_LINE = 4.0


def mark_unsettled(
    stage: Stage, outcome: Outcome, estimators: Mapping[str, Estimator], estimates: Mapping[str, Estimate]
) -> None:
    """Refit the learners of a traced `stage` to half as many rows. `outcome` is the plan's, not yet on any study."""
    labels = [label for label, e in estimators.items() if e.support.learners and not estimates[label].has_failed]
    if not labels:
        return
    with suppress(PsformulaError):  # A learner that cannot be fitted to so few rows shows nothing.
        study = stage.study.with_half_the_training()
        halved = stage_of(study, outcome.on(study)).under(stage.weights)
        learners: Any = study.learning and study.learning.learners
        columns = len(study.encoder.columns(study.terms)) - 1
        is_penalised = all(learner is None or is_auto(learner) for learner in (learners.score, learners.outcome))
        most_noise = MOST_NOISE if is_penalised else max(MOST_NOISE, NOISE_OF_A_LINE * np.sqrt(columns / study.n))
        for label in labels:
            means = estimators[label].means
            shift, noise = np.abs(shift_and_its_error(stage, means(stage), means(halved))) / estimates[label].errors
            if (shift > MOST_SHIFT).any() or (noise > most_noise).any():
                text = (
                    "It cannot be trusted: the learners have not settled. Half as many training rows change their "
                    "predictions enough to move it, so what they have yet to learn may bias it. Write the steps, "
                    "curves and products that you know of into the formulas."
                )
                estimates[label].notes.append(Note("mark", text))
