"""The rule behind ``inference="auto"``. The coverage study in the manual sets its numbers."""

from psformula.estimators.base import Support
from psformula.study.study import Study

FEWEST_ROWS, FEWEST_ROWS_UNDER_POOR_OVERLAP, ROWS_PER_COEFFICIENT = 100, 300, 15
EVENTS_PER_COEFFICIENT = 5
FEWEST_CLUSTERS = 50
# In larger data a small effective size comes from a few extreme weights, which no interval mends.
MOST_ROWS_TO_MEND = 10_000


def is_thin(study: Study, support: Support, effective_rows: float, poor_overlap: bool) -> bool:
    """Whether the sandwich would be too narrow. `effective_rows` is the smallest arm's, after weighting."""
    if study.clusters is not None and study.clusters.max() + 1 < FEWEST_CLUSTERS:
        return True
    rows, needed = study.sample.counts.min(), FEWEST_ROWS
    if not support.needs_overlap:
        return bool(rows < needed)
    outcome = len(study.arms)
    if support.outcome_model or not (study.is_bare and study.discrete):
        outcome = (study.outcome if support.outcome_model else study.written).observed.width
    score = study.propensity.observed.width if study.known_scores is None else 0
    needed = max(needed, ROWS_PER_COEFFICIENT * max(score, outcome // len(study.arms)))
    if study.n <= MOST_ROWS_TO_MEND and support.strained_by_weights(study):
        rows, needed = min(rows, effective_rows), max(needed, FEWEST_ROWS_UNDER_POOR_OVERLAP * poor_overlap)
    events = min(study.y.sum(), (1 - study.y).sum()) if study.question.family.name == "binomial" else study.n
    return bool(rows < needed or events < EVENTS_PER_COEFFICIENT * outcome)
