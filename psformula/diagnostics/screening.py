"""What the main table must say of overlap and balance, in plain words."""

import numpy as np

from psformula.diagnostics.balance import IMBALANCE, worst_imbalance
from psformula.diagnostics.overlap import Strain
from psformula.errors import Note, counted
from psformula.estimators.base import Estimator
from psformula.study.stage import Stage
from psformula.study.study import Study

SEVERE_IMBALANCE = 0.25
LEAST_SHARE, ROOTS_OF_ROWS = 0.35, 30
LEAST_ATO_SHARE = 0.2
FEW_CLUSTERS = 30
RARE_LEVEL = 20


def poor_overlap(stage: Stage, strains: list[Strain]) -> Strain | None:
    """The arm, if any, whose expected effective size is too small a share of the rows that it could use.

    The share is 35%, falling as 30/√rows in large arms, where the normal approximation copes with more.
    The overlap weights are bounded, so the ATO is never strained.
    """
    target = stage.question.target
    most = stage.study.n if target.focal is None else strains[target.focal].rows

    def shortfall(strain: Strain) -> float:
        rows = min(strain.rows, most)
        return strain.expected / min(LEAST_SHARE * rows, ROOTS_OF_ROWS * np.sqrt(rows))

    worst = min(strains, key=shortfall)
    return worst if shortfall(worst) < 1 and not target.overlap else None


def small_overlap_population(stage: Stage, strains: list[Strain]) -> list[Note]:
    """The ATO exists however little the groups overlap, but may then describe only a few rows."""
    fewest = min(strain.rows for strain in strains)
    if not stage.question.target.overlap or min(strain.effective for strain in strains) >= LEAST_ATO_SHARE * fewest:
        return []
    return [Note(f"Poor overlap: the ATO describes few of the rows. {_sizes(stage.study, strains)}", warn=True)]


def _sizes(study: Study, strains: list[Strain]) -> str:
    sizes = "; ".join(f"{s.effective:,.0f} of {s.rows:,} at {study.exposure.describe(s.level)}" for s in strains[:6])
    return f"Effective sample sizes after weighting: {sizes}."


def mark(study: Study) -> Note:
    instead = (
        'estimand="ATO", or aipw with a sound outcome model' if study.discrete else "ps_regression or g_estimation"
    )
    return Note(f"Poor overlap: this estimate and its interval cannot be trusted. Prefer {instead}.")


def overlap_note(stage: Stage, strain: Strain, strains: list[Strain]) -> Note:
    study = stage.study
    if not study.discrete:
        return Note(
            f"Poor overlap: the covariates largely determine the dose. The weights leave an effective sample size of "
            f"{strain.effective:,.0f} from {counted(study.n)}, and the weighting rows cannot be trusted. Prefer "
            "ps_regression or g_estimation.",
            warn=True,
        )
    return Note(
        f"Poor overlap: some rows have almost no chance of {study.exposure.describe(strain.level)}. "
        f"{_sizes(study, strains)} Even the doubly robust rows then lean on their outcome model. "
        'Try estimand="ATO" or trim="crump", and see overlap().',
        warn=True,
    )


def balance_note(stage: Stage, balancing: np.ndarray, method: str) -> list[Note]:
    name, size = worst_imbalance(stage, balancing)
    if not size > IMBALANCE:
        return []
    measure = "a standardised difference" if stage.study.discrete else "a correlation with the dose"
    text = (
        f"Poor balance after {method}: {name} keeps {measure} of {size:.2f}. See balance(), and try squares or "
        "interactions in the propensity formula."
    )
    return [Note(text, warn=size > SEVERE_IMBALANCE)]


def comparison_note(stage: Stage, estimator: Estimator) -> list[Note]:
    """Whether strata or matches leave the groups unlike."""
    weights = estimator.balancing_weights(stage)
    return [] if weights is None else balance_note(stage, weights, estimator.name)


def sample_notes(stage: Stage) -> list[Note]:
    study, notes = stage.study, []
    if study.clusters is not None and (clusters := int(study.clusters.max()) + 1) < FEW_CLUSTERS:
        notes.append(Note(f"Only {clusters} clusters: with so few, the intervals are approximate at best.", warn=True))
    if study.discrete and (rarest := int(study.sample.counts.min())) < RARE_LEVEL:
        level = study.exposure.describe(int(study.sample.counts.argmin()))
        remedy = "Merge it with another level." if len(study.arms) > 2 else "Keep the models small."
        notes.append(
            Note(f"A rare level: only {counted(rarest)} have {level}, so its results are fragile. {remedy}", warn=True)
        )
    if study.discrete and study.known_scores is not None:
        for level, scores in reversed(list(enumerate(study.known_scores))):
            if scores[study.codes == level].mean() < scores[study.codes != level].mean() - 0.02:
                where = study.exposure.describe(level)
                text = f"The supplied scores are read as the probability of {where}, yet are lower there."
                notes.append(Note(text + " To say which level they describe, pass scores={level: column}.", warn=True))
                break
    if not study.discrete:
        dose = study.sample.dose
        outside = [p for p in study.question.points if isinstance(p, float) and not dose.min() <= p <= dose.max()]
        if outside:
            text = (
                f"{', '.join(f'{p:g}' for p in outside[:6])} in `at` lies outside the observed doses "
                f"({dose.min():g} to {dose.max():g}): estimates there are extrapolation."
            )
            notes.append(Note(text, warn=True))
    return notes
