"""The models of the exposure: fitted by maximum likelihood, or supplied."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from psformula import limits
from psformula.errors import PsformulaError, counted, listing, require
from psformula.models.families import GAUSSIAN, LINKS, LOGIT, Family
from psformula.models.fitting import Fit
from psformula.models.multinomial import FLOOR, Multinomial
from psformula.models.scores import binary_probabilities, multinomial_probabilities
from psformula.numerics.autodiff import Traced, raw, reshape
from psformula.study.exposure import Binary, Dose, Exposure, MultiValued
from psformula.study.fitter import Fitter
from psformula.study.scores import DoseScore, LevelScore, Linearisation, outside_overlap
from psformula.study.study import Nuisance, Study

#: Under separation, a probability below the first that is still falling, or one below the second, is no chance.
VANISHING, VANISHED = 1e-5, 1e-100


@dataclass(frozen=True)
class ParametricScore:
    family: Any

    name: ClassVar[str]

    def describe(self, exposure: Exposure) -> str:
        return self.name

    @property
    def prose(self) -> str | None:
        return self.family.prose

    def take(self, subset: np.ndarray) -> Self:
        return self

    def response(self, study: Study) -> np.ndarray:
        raise NotImplementedError

    def _fitted(self, study: Study, fitter: Fitter, weights: Traced) -> Fit:
        regressors, y = study.propensity, self.response(study)
        return fitter.glm(
            self, regressors, self.family, weights, y, lambda fit: self._failure(study, fit), regressors.offset
        )[0]

    def _failure(self, study: Study, fit: Fit) -> PsformulaError:
        return PsformulaError(
            "The propensity model cannot be fitted.",
            "Its likelihood has no maximum that Newton's method finds.",
            "Use fewer terms, and check the covariates for extreme values.",
        )


class NormalModel(ParametricScore):
    name = "normal"

    def response(self, study: Study) -> np.ndarray:
        return study.exposure.values.data

    def fit(self, study: Study, fitter: Fitter, weights: Traced) -> DoseScore:
        fit = self._fitted(study, fitter, weights)
        return self.at(study, fit.coef, weights, Linearisation(study.propensity, fit, self.family))

    def at(self, study: Study, coef: Traced, weights: Traced, linearisation: Linearisation | None = None) -> DoseScore:
        return DoseScore(
            study.propensity.index(coef, linearisation and linearisation.fit.own_pull),
            self.response(study),
            weights,
            linearisation,
        )


class LevelModel(ParametricScore):
    def chances(self, study: Study, coef: Traced, own_pull: Traced = None) -> tuple[list[Traced], Traced]:
        """Of each level and, unless that is None, of each row's own."""
        raise NotImplementedError

    def probabilities(self, study: Study, coef: Traced) -> list[Traced]:
        return self.chances(study, coef)[0]

    def at(
        self,
        study: Study,
        coef: Traced,
        weights: Traced,
        linearisation: Linearisation | None = None,
        no_chance: Any = None,
    ) -> LevelScore:
        """The score at any coefficients, such as posterior draws."""
        probabilities, own = self.chances(study, coef, linearisation and linearisation.fit.own_pull)
        return LevelScore(probabilities, study.exposure, study.target, linearisation, no_chance, own)  # type: ignore[arg-type]

    def fit(self, study: Study, fitter: Fitter, weights: Traced) -> LevelScore:
        fit = self._fitted(study, fitter, weights)
        coef, no_chance = fit.coef, None
        if fit.drift is not None:
            now, later = (np.array(self.probabilities(study, raw(coef) + step)) for step in (0, fit.drift))
            vanishing = ((later < 0.99 * now) & (now < VANISHING)) | (now < VANISHED)
            no_chance = vanishing & (raw(weights) > 0) & fit.drift.any(axis=1, keepdims=True)
            if fitter.is_replicate:  # In the full data this is refused, with its cause.
                coef = np.where(
                    outside_overlap(no_chance, study.target, weights).any(axis=1, keepdims=True), np.nan, coef
                )
        return self.at(study, coef, weights, Linearisation(study.propensity, fit, self.family), no_chance)

    def _failure(self, study: Study, fit: Fit) -> PsformulaError:
        """In large data the rows nearest a separating line are so close to it that the fit never settles."""
        if fit.drift is None:
            return super()._failure(study, fit)
        stranded = int((np.min(self.probabilities(study, fit.drift), axis=0) < VANISHED).sum())
        if not stranded:
            return super()._failure(study, fit)
        return PsformulaError(
            f"The {study.target.name} cannot be estimated: the exposure groups do not overlap.",
            f"Separation by {listing(study.propensity.leading_terms(fit.drift), 4, quote=False)} leaves at least "
            f"{counted(stranded)} with no chance of some level.",
            "No estimand exists where a threshold decides the exposure. Remove any term that is a copy or a "
            "consequence of it.",
        )


class BinaryModel(LevelModel):
    def describe(self, exposure: Exposure) -> str:
        return f"{self.family.link}, for {exposure.describe(1)}"

    def response(self, study: Study) -> np.ndarray:
        return study.exposure.codes * 1.0

    def chances(self, study: Study, coef: Traced, own_pull: Traced = None) -> tuple[list[Traced], Traced]:
        return binary_probabilities(study.propensity.index(coef, own_pull), self.family), None


class MultinomialModel(LevelModel):
    name, prose = "multinomial logit", "multinomial logistic regression"

    def response(self, study: Study) -> np.ndarray:
        """Each level's indicator, of shape (K, n)."""
        regressors, levels = study.propensity, len(study.exposure.levels)
        regressors.check_size(levels - 1, "The propensity model")
        require(regressors.offset is None, "offset", "offset()", "none in the model of several levels")
        limits.CELLS.check(study.n * levels * 10, "The propensity model")
        return np.equal.outer(range(levels), study.exposure.codes) * 1.0

    def _fitted(self, study: Study, fitter: Fitter, weights: Traced) -> Fit:
        equations = Multinomial(study.propensity.observed, raw(weights), self.response(study))
        return fitter.fit(self, equations, [weights], lambda fit: self._failure(study, fit))

    def chances(self, study: Study, coef: Traced, own_pull: Traced = None) -> tuple[list[Traced], Traced]:
        index = study.propensity.index(reshape(coef, (-1, study.propensity.observed.width)), own_pull)
        return multinomial_probabilities(reshape(index, (len(coef), -1, study.n)), study.exposure.arms)


def parametric_score(exposure: Exposure, link: str | None) -> Nuisance:
    family: Family = LINKS[link or "logit"]
    models = {Binary: BinaryModel(family), MultiValued: MultinomialModel(LOGIT), Dose: NormalModel(GAUSSIAN)}
    model: Any = models[type(exposure)]
    require(family is LOGIT or model.family is family, "link", link, "it only for a binary exposure")
    return model


@dataclass(frozen=True, eq=False)
class SuppliedScore:
    """`values` are in the data's order: each level's probability, of shape (K, n), or the expected dose."""

    values: np.ndarray
    meaning: str

    prose = None

    def describe(self, exposure: Exposure) -> str:
        return f"scores supplied, and treated as fixed: {self.meaning}"

    def take(self, subset: np.ndarray) -> Self:
        return replace(self, values=self.values[:, subset])


class SuppliedProbabilities(SuppliedScore):
    def fit(self, study: Study, fitter: Fitter, weights: Traced) -> LevelScore:
        probabilities = study.encoder.sorted(self.values)[:, None]
        no_chance = probabilities == 0 if not probabilities.all() else None
        return LevelScore(list(np.maximum(probabilities, FLOOR)), study.exposure, study.target, None, no_chance)  # type: ignore[arg-type]


class SuppliedDoses(SuppliedScore):
    def fit(self, study: Study, fitter: Fitter, weights: Traced) -> DoseScore:
        return DoseScore(self.values, study.exposure.values.data, weights)
