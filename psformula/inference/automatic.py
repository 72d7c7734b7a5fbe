"""The rule behind ``inference="auto"``. The coverage study in the manual sets its numbers."""

import numpy as np

from psformula.estimators.base import Support
from psformula.study.study import Study

ROWS_PER_COEFFICIENT = 15
EVENTS_PER_COEFFICIENT = 5
FEWEST_EFFECTIVE_ROWS = 100
FEWEST_CLUSTERS = 50


def is_thin(study: Study, support: Support, effective_rows: float) -> bool:
    """Whether the sandwich would be too narrow. `effective_rows` is the smallest arm's, after weighting."""
    if study.clusters is not None and study.clusters.max() + 1 < FEWEST_CLUSTERS:
        return True
    smallest = study.sample.counts.min()
    if smallest < FEWEST_EFFECTIVE_ROWS and not support.needs_overlap:
        return True
    if not support.needs_overlap:
        return False
    model = study.outcome if support.outcome_model else study.written
    width = model.observed.width
    coefficients = max(
        width / len(study.arms), 0 if study.known_scores is not None else study.propensity.observed.width
    )
    rows = min(smallest, effective_rows) if support.inverse_weights else smallest
    if rows < max(ROWS_PER_COEFFICIENT * coefficients, FEWEST_EFFECTIVE_ROWS):
        return True
    if study.question.family.name != "binomial":
        return False
    return bool(np.minimum(study.y.sum(), (1 - study.y).sum()) < EVENTS_PER_COEFFICIENT * width)
