"""Whatever the user gave either changes a row, or the row says why not."""

from psformula.errors import listing
from psformula.estimators.base import Estimator
from psformula.notes import Note
from psformula.study.request import Request
from psformula.study.stage import Stage


def unused_by(estimator: Estimator, stage: Stage, request: Request) -> list[Note]:
    support, study, models, texts = estimator.support, stage.study, stage.outcome.models, []
    terms = stage.outcome.formula.terms
    if not support.reads_covariates and not models.is_bare:
        texts.append("It has no outcome model, so it does not use the outcome formula's covariates.")
    # The family of a rate says that the offset is person-time, which every row uses.
    if request.family is not None and not estimator.uses_family and terms.offsets == stage.outcome.formula.offsets:
        texts.append("It does not use `family`: it fits no model of that kind.")
    if () not in terms.terms and support.model != "written" and (models.is_bare or support.model != "implied"):
        texts.append("It keeps the intercept that the outcome formula removes.")
    if not estimator.uses_score and not (study.target.overlap and support.adjusts):
        about_score = [f"`{name}`" for name in ("link", "scores") if getattr(request, name) is not None]
        about_score += [offset.label for offset in study.terms.offsets]
        texts += [f"It does not use the score, and so not {' or '.join(about_score)}."] * bool(about_score)
    if study.learning and not support.learners and support.adjusts:
        texts.append("It does not use the learners.")
    if stage.outcome.formula.censoring is not None and not estimator.models_censoring(stage):
        texts.append("It does not use the model for `censoring`.")
    if not support.adjusts and study.target.name != "ATE":
        texts.append("It adjusts for nothing, so it is the same for every estimand.")
    omitted = [name for name in study.terms.inputs if name not in terms.inputs]
    if support.reads_covariates and not estimator.uses_score and not models.is_bare and omitted:
        hint = "" if models.written.effect_is_constant else " For the effect in each group, pass by=."
        texts.append(
            f"Its outcome model leaves out {listing(omitted, quote=False)}, which the score adjusts for, so it may "
            f"be confounded.{hint}"
        )
    return [Note("unused", text) for text in texts]
