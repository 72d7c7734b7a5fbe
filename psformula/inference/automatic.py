"""The rule behind ``inference="auto"``. The coverage study in the manual sets its numbers."""

from psformula.estimators.base import Estimator
from psformula.study.stage import Stage

FEWEST_ROWS, FEWEST_ROWS_UNDER_POOR_OVERLAP, ROWS_PER_COEFFICIENT = 100, 300, 15
EVENTS_PER_COEFFICIENT = 5
FEWEST_CLUSTERS = 50
# In larger data a small effective size comes from a few extreme weights, which no interval mends.
MOST_ROWS_TO_MEND = 10_000


def is_thin(stage: Stage, estimator: Estimator, effective_rows: float, poor_overlap: bool) -> bool:
    """Whether the sandwich would be too narrow. `effective_rows` is the smallest arm's, after weighting."""
    study, support, models, arms = stage.study, estimator.support, stage.outcome.models, len(stage.study.exposure.arms)
    if study.sampling.clustered and study.sampling.unit_count < FEWEST_CLUSTERS:
        return True
    rows, needed = study.exposure.counts.min(), FEWEST_ROWS
    if not support.needs_overlap:
        return bool(rows < needed)
    outcome = arms
    if support.model == "implied" or not (models.is_bare and study.exposure.has_arm_models):
        outcome = (models.implied if support.model == "implied" else models.written).observed.width
    needed = max(needed, ROWS_PER_COEFFICIENT * max(stage.score.coefficients, outcome // arms))
    if study.n <= MOST_ROWS_TO_MEND and support.weighting:
        rows, needed = min(rows, effective_rows), max(needed, FEWEST_ROWS_UNDER_POOR_OVERLAP * poor_overlap)
    events = min(stage.y.sum(), (1 - stage.y).sum()) if stage.outcome.family.name == "binomial" else study.n
    return bool(rows < needed or events < EVENTS_PER_COEFFICIENT * outcome)
