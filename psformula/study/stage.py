"""A study under one choice of case weights. Each model is fitted once here and shared by the estimators."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import autograd.numpy as anp
import numpy as np

from psformula import limits
from psformula.errors import PsformulaError, counted, listing, require
from psformula.models import fitting
from psformula.models.autodiff import Traced, attach, mean, raw, slice_totals, splice
from psformula.models.families import Family
from psformula.models.fitting import Fit
from psformula.models.glm import GLM, ExtraColumns, plain
from psformula.models.multinomial import FLOOR, Multinomial
from psformula.models.scores import DiscreteScore, NormalScore, Target, binary_probabilities, multinomial_probabilities
from psformula.study.prediction import FittedRegression, leading_terms
from psformula.study.regressors import Regressors
from psformula.study.study import Study

Kind = Literal["full", "jackknife", "bootstrap"]


class Stage:
    """`weights`, of shape (R, n), are the case weights: the study's own, those traced, or replicates.

    With `score_known` the score does not depend on them. With `noise`, a traced vector of standard
    normal errors, regressions carry their conventional covariance instead. `score_coef` replaces the
    score's coefficients, as by posterior draws.
    """

    def __init__(
        self,
        study: Study,
        weights: Traced = None,
        kind: Kind = "full",
        *,
        score_known: bool = False,
        noise: Traced = None,
        score_coef: np.ndarray | None = None,
    ) -> None:
        self.study, self.question, self.kind = study, study.question, kind
        self.weights = study.weights if weights is None else weights
        self.score_weights = raw(self.weights) if score_known else self.weights
        self.noise, self.score_coef = noise, score_coef
        self.residual_df: int | None = None

    def fit(self, key: Hashable, equations: Any, inputs: Sequence[Traced], failure: PsformulaError) -> Fit:
        """Solve `equations`, which hold the plain values of `inputs`. Replicates start from the full fit."""
        full = self.study.once(key, lambda: fitting.fit(equations)) if self.kind == "full" else None
        if full is None:
            return fitting.fit(equations, self.study.recalled(key))
        if not (np.isfinite(full.coef).all() and np.isfinite(full.inverse).all()):
            raise self._separation(full.drift) or failure if key == "score" else failure
        return full.linked(equations, inputs)

    def _separation(self, reached: np.ndarray | None) -> PsformulaError | None:
        """In large data the rows nearest a separating line are so close to it that the fit never settles."""
        stranded = 0 if reached is None else int((np.min(self._probabilities_at(reached), axis=0) < 1e-100).sum())
        if reached is None or not stranded:
            return None
        terms = listing(leading_terms(self.study.propensity, reached), 4, quote=False)
        return PsformulaError(
            f"The {self.question.estimand} cannot be estimated: the exposure groups do not overlap.",
            f"Separation by {terms} leaves at least {counted(stranded)} with no chance of some level.",
            "No estimand exists where a threshold decides the exposure. Remove any term that is a copy or a "
            "consequence of it.",
        )

    def regress(
        self,
        key: Hashable,
        regressors: Regressors | None,
        weights: Traced = None,
        *,
        y: Traced = None,
        family: Family | None = None,
        extras: Sequence[Traced] = (),
        offset: Traced = None,
        failure: PsformulaError | None = None,
    ) -> FittedRegression:
        """A weighted GLM, by default of the outcome. An `offset` given here must be a first prediction."""
        weights, time = self.weights if weights is None else weights, None
        if y is None and self.study.time is not None:
            time = self.person_time.regress(key, regressors, weights, extras=extras)
        y, family = self.study.y if y is None else y, family or self.question.family
        design, from_zero = None if regressors is None else regressors.observed, offset is not None
        offset = regressors.offset if regressors and offset is None else offset
        if time is not None:
            offset = np.log(self.study.time) + (0 if offset is None else offset)  # type: ignore[arg-type]
        equations = GLM(design, family, raw(weights), plain(y), plain(offset), tuple(map(plain, extras)), from_zero)
        standard = ExtraColumns()
        if extras:
            centred = regressors is not None and regressors.has_intercept
            standard = self.study.once((key, "extras"), lambda: ExtraColumns.choose(equations, centred))
            extras = standard.of(extras)
            if regressors is not None:
                self.study.require_room("outcome", regressors, len(extras))
            equations = replace(equations, extras=tuple(map(plain, extras)))
        failure = failure or PsformulaError(
            f"A {family.name} model of the outcome has no solution on these data.",
            f"Its fit with the {family.link} link did not converge.",
            "Use fewer terms, or another family or link.",
        )
        fit = self.fit(key, equations, [weights, y, offset, *extras], failure)
        if self.noise is not None and key != "score":
            fit = self._with_conventional_covariance(fit, equations)
        return FittedRegression(self, regressors, family, fit, standard, offset, time)

    @cached_property
    def person_time(self) -> "Stage":
        """For a rate, this stage with the person-time as its outcome."""
        study = self.study.once("person-time", lambda: self.study.with_outcome(self.study.time))  # type: ignore[arg-type]
        stage = Stage(study, self.weights, self.kind)
        stage.score_weights = self.score_weights
        if self.study.known_scores is None and "score_fit" in vars(self):
            stage.score_fit = self.score_fit
        return stage

    def _with_conventional_covariance(self, fit: Fit, equations: GLM) -> Fit:
        width, dispersion = fit.coef.shape[1], 1.0
        if equations.family.free_dispersion:
            self.residual_df = self.study.n - width
            dispersion = equations.pearson(fit.coef) / self.residual_df
        values, vectors = np.linalg.eigh(fit.inverse[0] * dispersion)
        root = vectors * np.sqrt(np.abs(values))
        padding = ((0, 0), (0, self.study.n - width))
        return replace(fit, coef=attach(fit.coef, (self.noise, lambda g: np.pad(g @ root, padding))))

    @cached_property
    def score_fit(self) -> Fit:
        study, weights = self.study, self.score_weights
        failure = PsformulaError(
            "The propensity model cannot be fitted.",
            "Its likelihood has no maximum that Newton's method finds.",
            "Use fewer terms, and check the covariates for extreme values.",
        )
        if study.exposure.kind != "multi":
            y, family = study.score_response
            return self.regress("score", study.propensity, weights, y=y, family=family, failure=failure).fit
        return self.fit("score", Multinomial(*self.multinomial_inputs()), [weights], failure)

    def multinomial_inputs(self) -> tuple[Any, np.ndarray, np.ndarray]:
        study = self.study
        limits.COLUMNS.check(study.propensity.observed.width * (len(study.arms) - 1), "The propensity model")
        require(study.propensity.offset is None, "offset", "offset()", "none in the model of several levels")
        limits.CELLS.check(study.n * len(study.arms) * 10, "The propensity model")
        observed = study.once("levels", lambda: np.equal.outer(range(len(study.arms)), study.codes) * 1.0)
        return study.propensity.observed, raw(self.score_weights), observed

    def _score_index(self, coef: Traced) -> Traced:
        regressors = self.study.propensity
        index = regressors.observed.dot(coef)
        return index if regressors.offset is None else index + regressors.offset

    def multinomial_at(self, coef: Traced) -> list[Traced]:
        index = self._score_index(anp.reshape(coef, (-1, self.study.propensity.observed.width)))
        return multinomial_probabilities(anp.reshape(index, (len(coef), -1, self.study.n)))

    def _probabilities_at(self, coef: Traced) -> list[Traced]:
        if self.study.exposure.kind == "multi":
            return self.multinomial_at(coef)
        return binary_probabilities(self._score_index(coef), self.question.link)

    @cached_property
    def no_chance(self) -> Any:
        """Under separation, which rows have no chance of each level; of shape (K, R, n)."""
        if self.study.known_scores is not None:
            impossible = self.study.known_scores[:, None] == 0
            return impossible if impossible.any() else None
        fit = self.score_fit
        if fit.drift is None:
            return None
        now, later = (np.array(self._probabilities_at(raw(fit.coef) + step)) for step in (0, fit.drift))
        vanishing = ((later < 0.99 * now) & (now < 1e-5)) | (now < 1e-100)
        return vanishing & (raw(self.weights) > 0) & fit.drift.any(axis=1, keepdims=True)

    def outside_overlap(self, target: Target) -> Any:
        """The rows of `target`'s population that have no chance of some level; of shape (R, n)."""
        assert self.no_chance is not None
        stranded = self.no_chance.any(axis=0)
        if target.overlap:
            return stranded & (stranded | (raw(self.weights) == 0)).all(axis=1, keepdims=True)
        return stranded if target.focal is None else stranded & ~self.no_chance[target.focal]

    @cached_property
    def score(self) -> DiscreteScore:
        study = self.study
        if study.known_scores is not None:
            probabilities = list(np.maximum(study.known_scores[:, None], FLOOR))
        elif self.score_coef is not None:
            probabilities = self._probabilities_at(self.score_coef)
        else:
            coef = self.score_fit.coef
            if self.kind != "full" and self.no_chance is not None:
                coef = np.where(self.outside_overlap(self.question.target).any(axis=1)[:, None], np.nan, coef)
            probabilities = self._probabilities_at(coef)
        return DiscreteScore(probabilities, study.arms, self.question.target)

    @cached_property
    def dose_score(self) -> NormalScore:
        expected = self.study.known_scores
        if expected is None:
            expected = self._score_index(self.score_fit.coef if self.score_coef is None else self.score_coef)
        return self._normal_around(expected)

    def _normal_around(self, expected: Traced) -> NormalScore:
        residual = self.study.sample.dose - expected
        return NormalScore(expected, mean(self.score_weights, residual * residual)[:, None])

    @cached_property
    def balancing(self) -> Traced:
        """The inverse probability weights: h(X) / f(Z | X), or f(Z) / f(Z | X) for a dose."""
        if self.study.discrete:
            return self.score.weights
        dose = self.study.sample.dose
        marginal = self._normal_around(mean(self.score_weights, dose)[:, None])
        return anp.exp(marginal.log_density(dose) - self.dose_score.log_density(dose))

    @cached_property
    def balanced_weights(self) -> Traced:
        return self.weights * self.balancing

    @cached_property
    def score_correction(self) -> Traced:
        """A factor of 1 whose derivative carries the score's uncertainty into strata held fixed.

        Reweighting within strata by it is, to first order, what moving the strata with the score does.
        """
        base = self if self.kind == "full" else self.study.once("full stage", lambda: Stage(self.study))
        if self.study.discrete:
            return self.balancing / raw(base.balancing)
        dose, variance = self.study.sample.dose, raw(base.dose_score.variance)
        log_density = NormalScore(self.dose_score.mean, variance).log_density(dose)
        return anp.exp(raw(base.dose_score.log_density(dose)) - log_density)

    @cached_property
    def target(self) -> Traced:
        """Each row's weight in the population that is averaged over."""
        target = self.question.target
        if target.overlap:
            return self.weights * self.score.tilt
        return self.weights if target.focal is None else self.weights * (self.study.codes == target.focal)

    def arm_totals(self, values: Traced) -> Traced:
        return slice_totals(values, self.study.sample.bounds)

    def arm_means(self, weights: Traced) -> list[Traced]:
        return by_level(self.arm_totals(weights * self.study.y) / self.arm_totals(weights))

    @cached_property
    def outcome(self) -> FittedRegression:
        regression = self.regress("outcome", self.study.outcome)
        if self.kind == "full" and regression.fit.drift is not None:
            terms = listing(leading_terms(self.study.outcome, regression.fit.drift), 4, quote=False)
            self.study.note(
                f"The outcome model predicts some rows perfectly (through {terms}), as for a category with "
                "no events. Their predictions are taken at the limit."
            )
        return regression

    @cached_property
    def predictions(self) -> list[Traced]:
        """The outcome model's prediction for every row, at each level of a discrete exposure."""
        return [self.outcome.predict(point) for point in self.question.points]

    def at_own_level(self, by_point: Sequence[Traced]) -> Traced:
        return splice(by_point, self.study.arms)

    def average(self, values: Traced) -> Traced:
        return mean(self.target, values)


def by_level(values: Traced) -> list[Traced]:
    return [values[:, level] for level in range(values.shape[1])]
