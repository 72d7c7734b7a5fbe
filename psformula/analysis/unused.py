"""Whatever the user gave either changes a row, or the row says why not."""

from psformula.errors import Note, listing
from psformula.estimators.base import Estimator
from psformula.study.study import Study


def unused_by(estimator: Estimator, study: Study) -> list[Note]:
    support, question, formulas = estimator.support_in(study), study.question, study.cohort.formulas
    regresses, texts = support.outcome_model or support.written_model, []
    if not regresses and not study.is_bare:
        texts.append("It has no outcome model, so it does not use the outcome formula's covariates.")
    if "family" in question.given and not estimator.uses_family(study) and study.time is None:
        texts.append("It does not use `family`: it fits no model of that kind.")
    if () not in formulas.outcome_terms.terms and not support.written_model and (study.is_bare or not regresses):
        texts.append("It keeps the intercept that the outcome formula removes.")
    adjusts = support.score or regresses or estimator.name != "naive"
    if not support.score and not (question.target.overlap and adjusts):
        about_score = [f"`{name}`" for name in ("link", "scores") if name in question.given]
        about_score += [offset.label for offset in formulas.propensity_terms.offsets]
        texts += [f"It does not use the score, and so not {' or '.join(about_score)}."] * bool(about_score)
    if not adjusts and question.estimand != "ATE":
        texts.append("It adjusts for nothing, so it is the same for every estimand.")
    omitted = [name for name in formulas.propensity_terms.inputs if name not in formulas.outcome_terms.inputs]
    if regresses and not support.score and not study.is_bare and omitted:
        hint = "" if study.effect_is_constant(study.written) else " For the effect in each group, pass by=."
        texts.append(
            f"Its outcome model leaves out {listing(omitted, quote=False)}, which the score adjusts for, so it may "
            f"be confounded.{hint}"
        )
    return list(map(Note, texts))
