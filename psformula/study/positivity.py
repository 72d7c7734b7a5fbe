"""Whether the estimand exists: every row of its population must have a chance of every exposure."""

import numpy as np

from psformula.errors import PsformulaError, counted, listing
from psformula.models.autodiff import raw
from psformula.models.scores import Target
from psformula.study.prediction import leading_terms
from psformula.study.stage import Stage


def check_positivity(stage: Stage) -> None:
    """Refuse separation that reaches the target population, and note separation that does not."""
    study, estimand = stage.study, stage.question.estimand
    if not study.discrete:
        if raw(stage.dose_score.variance).item() <= 1e-14 * study.sample.dose.var():
            raise PsformulaError(
                "The effect cannot be estimated: the covariates determine the dose.",
                f"The propensity model predicts {study.exposure.label} without error.",
                "Remove the term that is a copy or a function of the dose.",
            )
        return
    if stage.no_chance is None or not stage.no_chance.any():
        return
    harmed = stage.outside_overlap(stage.question.target)[0]
    lacking = stage.no_chance[:, 0] & (harmed if harmed.any() else True)
    labels, positions = study.cohort.table.index, study.sample.positions
    found = " and ".join(
        f"{counted(int(rows.sum()))} (such as {listing(labels[np.sort(positions[rows])[:3]])}) "
        f"with no chance of {study.exposure.describe(level)}"
        for level, rows in enumerate(lacking)
        if rows.any()
    )
    cause = "The supplied scores leave"
    if study.known_scores is None:
        assert stage.score_fit.drift is not None
        terms = leading_terms(study.propensity, stage.score_fit.drift)
        cause = f"Separation by {listing(terms, 4, quote=False)} leaves"
    if not harmed.any():
        study.note(f"{cause} {found}. They are outside the {estimand}'s population and get no weight.")
        return
    existing = [text for text, target in _alternatives(stage) if not stage.outside_overlap(target).any()]
    raise PsformulaError(
        f"The {estimand} cannot be estimated: the exposure groups do not overlap.",
        f"{cause} {found}.",
        f"Use {' or '.join(existing)}, merge rare categories, or leave those rows out."
        if existing
        else "No estimand exists on these data: remove any term that is a copy or a consequence of the exposure.",
    )


def _alternatives(stage: Stage) -> list[tuple[str, Target]]:
    exposure = stage.study.exposure
    focal = [(f'estimand="ATT", focal={level!r}', Target(k)) for k, level in enumerate(exposure.levels)]
    if exposure.kind == "binary":
        treated = 1 - exposure.reference
        focal = [('estimand="ATT"', Target(treated)), ('estimand="ATC"', Target(1 - treated))]
    return [*focal, ('estimand="ATO"', Target(overlap=True))]
