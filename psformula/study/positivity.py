"""Whether the estimand exists: every row of its population must have a chance of every exposure."""

from functools import singledispatch

import numpy as np

from psformula.errors import PsformulaError, counted, listing
from psformula.notes import Note
from psformula.numerics.autodiff import raw
from psformula.study.exposure import Target
from psformula.study.scores import DoseScore, LevelScore, Score, outside_overlap
from psformula.study.study import Study


@singledispatch
def check_positivity(score: Score, study: Study) -> list[Note]:
    """Refuse separation that reaches the target population, and note separation that does not."""
    raise NotImplementedError


@check_positivity.register
def _(score: DoseScore, study: Study) -> list[Note]:
    if raw(score.conditional.variance).item() <= 1e-14 * score.doses.var():
        raise PsformulaError(
            "The effect cannot be estimated: the covariates determine the dose.",
            f"The propensity model predicts {study.exposure.label} without error.",
            "Remove the term that is a copy or a function of the dose.",
        )
    return []


@check_positivity.register
def _(score: LevelScore, study: Study) -> list[Note]:
    if score.no_chance is None or not score.no_chance.any():
        return []

    def harmed_by(target: Target) -> np.ndarray:
        return outside_overlap(score.no_chance, target, study.sampling.weights)[0]

    harmed, labels, estimand = harmed_by(study.target), study.rows.table.index, study.target.name
    found = " and ".join(
        f"{counted(int(rows.sum()))} (such as {listing(labels[np.sort(study.positions[rows])[:3]])}) "
        f"with no chance of {study.exposure.describe(level)}"
        for level, rows in enumerate(score.no_chance[:, 0] & (harmed if harmed.any() else True))
        if rows.any()
    )
    cause = f"The {'learned' if study.learns_score else 'supplied'} scores leave"
    if study.learns_score and harmed.any():
        raise PsformulaError(
            "A learned score is exactly 0 or 1, and would be divided by.",
            f"{cause} {found}.",
            "Smooth the learner, as with a larger min_samples_leaf; calibrate it; or pass clip=0.01 to psf.Learners.",
        )
    if score.linearisation is not None:
        terms = study.propensity.leading_terms(score.linearisation.fit.drift)
        cause = f"Separation by {listing(terms, 4, quote=False)} leaves"
    if not harmed.any():
        return [Note("separation", f"{cause} {found}. They are outside the {estimand}'s population and get no weight.")]
    others = {text: Target(focal=level) for text, level in score.exposure.focal_choices().items()}
    others['estimand="ATO"'] = Target(overlap=True)
    existing = [text for text, target in others.items() if not harmed_by(target).any()]
    raise PsformulaError(
        f"The {estimand} cannot be estimated: the exposure groups do not overlap.",
        f"{cause} {found}.",
        f"Use {' or '.join(existing)}, merge rare categories, or leave those rows out."
        if existing
        else "No estimand exists on these data: remove any term that is a copy or a consequence of the exposure.",
    )
