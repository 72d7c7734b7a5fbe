"""Regression of the outcome on the score."""

from dataclasses import dataclass

import numpy as np

from psformula.errors import Note, require, require_choice
from psformula.estimators.base import Estimator, Remarks, Support
from psformula.estimators.curves import curve_over_everyone
from psformula.formula.sample import Column
from psformula.formula.tree import SCORE
from psformula.models.autodiff import Traced, clip, raw
from psformula.models.scores import NormalScore
from psformula.study.regressors import Point, Regressors, exposure_at
from psformula.study.stage import Stage
from psformula.study.study import Study
from psformula.study.varying import varying_columns

RELATIVE_STEP = 1e-5


def additive_remarks(stage: Stage, additive: bool, otherwise: str | None = None) -> Remarks:
    """With a binary exposure, one coefficient for the effect estimates the overlap-weighted one."""
    question = stage.question
    if additive and stage.study.exposure.kind == "binary" and question.scale == "difference":
        asked = "ATE" if question.estimand == "ATO" else question.estimand
        return Remarks(
            "ATO", (Note(f"The overlap-weighted effect, which is the {asked} when the effect is constant."),)
        )
    notes = [Note(otherwise)] if otherwise else []
    if additive and question.scale == "difference" and question.estimand != "ATE":
        notes.append(Note("With one coefficient for each level, it is the same for every estimand."))
    return Remarks(question.estimand, tuple(notes))


@dataclass(frozen=True)
class PSRegression(Estimator):
    r"""The outcome formula with terms in the score added, standardised: the mean of :math:`\hat\mu(z, e(X))`.

    Parameters
    ----------
    terms : str
        Formula terms in the score, which is called ``ps``, such as ``"treat * bs(ps, df=4)"``. With K
        levels ``ps`` stands for the K - 1 probabilities of the levels other than the reference.
    score : {"mean", "density"}
        For a dose: its expected value, or its density, taken at the target dose in predictions.
    """

    terms: str = "ps"
    score: str = "mean"

    name = "ps_regression"
    support = Support(conventional=True, written_model=True)
    citation = "Rosenbaum and Rubin 1983"

    def __post_init__(self) -> None:
        require(isinstance(self.terms, str) and "ps" in self.terms, "terms", self.terms, "formula terms in `ps`")
        require_choice("score", self.score, ("mean", "density"))

    def obstacle(self, study: Study) -> str | None:
        if self.score == "density" and study.discrete:
            return 'score="density" is for a continuous exposure'
        return super().obstacle(study)

    def score_terms(self) -> tuple[str, ...]:
        return () if self.terms == "ps" else (self.terms,)

    def _scores(self, stage: Stage, point: Point | None) -> list[Traced]:
        if stage.study.discrete:
            base = stage.question.reference if stage.study.exposure.kind == "multi" else 0
            return [p for level, p in enumerate(stage.score.probabilities) if level != base]
        if self.score == "mean":
            return [stage.dose_score.mean]
        return [stage.dose_score.density(stage.study.sample.dose if point is None else point)]  # type: ignore[arg-type]

    def _model(self, stage: Stage) -> tuple[Regressors, list[list[Column]]]:
        """The columns that do not read the score and, for each score, those that do."""
        study = stage.study
        if self.terms == "ps":
            return study.written, []
        added = study.cohort.formulas.score_terms[self.terms]
        require(SCORE in added.inputs, "terms", self.terms, "formula terms in `ps`")
        side = study.cohort.formulas.outcome_terms.plus(added)
        by_score = [study.sample.columns(side, raw(score)[0]) for score in self._scores(stage, None)]
        fixed = [column for column in by_score[0] if not column.uses_score]
        varying = [[column for column in columns if column.uses_score] for columns in by_score]
        study.sample.check_size(len(fixed) + sum(map(len, varying)))
        return Regressors(study.bases, fixed, study.sample.offset(side.offsets)), varying

    def _extras(self, stage: Stage, by_score: list[list[Column]], point: Point | None) -> list[Traced]:
        scores, sample = self._scores(stage, point), stage.study.sample
        if not by_score:
            return scores
        exposure = None if point is None else exposure_at(sample, point)
        ranges = stage.study.once((self, "range"), lambda: [(raw(s).min(), raw(s).max()) for s in scores])
        extras = []
        for columns, score, limits in zip(by_score, scores, ranges, strict=True):
            if any(part.variable.uses_score and part.variable.levels for c in columns for part in c.parts):
                score = clip(score, *limits)  # Categories of the score end where the data's scores do.
            value = raw(score)
            if stage.study.discrete:
                scale = np.maximum(value * (1 - value), 1e-9 * value)
            else:
                scale = value + 1e-300 if self.score == "density" else np.ptp(sample.dose)
            extras += varying_columns(sample, columns, SCORE, score, RELATIVE_STEP * scale, exposure)
        return extras

    def means(self, stage: Stage) -> list[Traced]:
        regressors, by_score = stage.study.once((self, "model"), lambda: self._model(stage))
        model = stage.regress(self, regressors, extras=self._extras(stage, by_score, None))

        def mean_at(point: Point) -> Traced:
            return stage.average(model.predict(point, self._extras(stage, by_score, point)))

        if self.score == "density":
            return curve_over_everyone(stage, mean_at)
        return [mean_at(point) for point in stage.question.points]

    def remarks(self, stage: Stage) -> Remarks:
        regressors, by_score = stage.study.recalled((self, "model"))
        crossed = any(column.uses_exposure for columns in by_score for column in columns)
        additive = stage.question.family.linear and stage.study.effect_is_constant(regressors) and not crossed
        return additive_remarks(stage, additive, "Its model for the outcome, given the score, must be right.")


@dataclass(frozen=True)
class HiranoImbens(Estimator):
    r"""The outcome formula plus :math:`R`, :math:`R^2` and :math:`Z R`, for the density :math:`R = f(Z \mid X)`.

    A bare formula also gets :math:`Z^2`. As in causaldrf, the score's variance is divided by n - p.
    """

    name = "hirano_imbens"
    support = Support(("continuous",), conventional=True, written_model=True)
    citation = "Hirano and Imbens 2004"

    def means(self, stage: Stage) -> list[Traced]:
        study, dose = stage.study, stage.study.sample.dose
        fitted = study.propensity.observed.width if study.known_scores is None else 0
        score = NormalScore(stage.dose_score.mean, stage.dose_score.variance * (study.n / (study.n - fitted)))
        centre = dose.mean()

        def extras(at: float | np.ndarray) -> list[Traced]:
            density, centred = score.density(at), np.atleast_2d(at - centre)
            return [density, density * density, density * centred, *([centred**2] if study.is_bare else [])]

        model = stage.regress(self, study.written, extras=extras(dose))
        return curve_over_everyone(stage, lambda at: stage.average(model.predict(at, extras(at))))

    def remarks(self, stage: Stage) -> Remarks:
        return additive_remarks(stage, False, "Its model for the outcome, given the score, must be right.")
