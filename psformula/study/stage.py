"""A study and an outcome under one set of case weights: all that an estimator sees."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial, wraps
from typing import Any, Literal, Self, TypeVar

import numpy as np

from psformula.errors import PsformulaError, counted, listing
from psformula.models.families import LOGIT, Family
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, gradient, mean, raw, recomputed, slice_totals, splice, trace
from psformula.study.fitter import Fitter, ReplicateFitter, Store
from psformula.study.leverage import CorrectedFitter, Leverage
from psformula.study.outcome_models import OutcomeModels
from psformula.study.prediction import FittedRegression, Population
from psformula.study.regressors import Regressors
from psformula.study.scores import Score
from psformula.study.study import Study

#: Under separation, a chance below this is none.
NO_CHANCE = 1e-5
MOST_POINTS_KEPT = 32
Kind = Literal["full", "jackknife", "bootstrap"]
Means = Callable[["Stage"], list[Traced]]
F = TypeVar("F", bound=Callable[..., Any])


def _shared(compute: Callable[[Any], Any]) -> Any:
    """A property that does not depend on the outcome, and that a stage shares with those of other outcomes."""

    @wraps(compute)
    def remembered(stage: "Stage") -> Any:
        if compute.__name__ not in stage._design:
            stage._design[compute.__name__] = compute(stage)
        return stage._design[compute.__name__]

    return property(remembered)


class Stage:
    """`weights`, of shape (R, n), are the case weights: by default the study's own. A design has no `outcome`."""

    def __init__(self, study: Study, outcome: Any = None) -> None:
        self.study, self.outcome, self.kind = study, outcome, "full"
        self.weights: Traced = study.sampling.weights
        #: The weights under which the score, or any other balancing weights, are fitted.
        self.design_weights: Traced = self.weights
        self._design: dict[str, Any] = {}
        self._full: Stage | None = None
        self._fitter: Fitter | None = None
        self._leverage: Leverage | None = None

    @property
    def full(self) -> "Stage":
        """The stage of the full data, untraced."""
        return self._full or self

    @property
    def corrects_leverage(self) -> bool:
        return self._leverage is not None

    def under(
        self,
        weights: Traced,
        kind: Kind = "full",
        *,
        score_known: bool = False,
        corrected: bool = False,
        score: Score | None = None,
        fitter: Fitter | None = None,
    ) -> Self:
        """This stage under other case weights: the full data's traced, or replicates.

        With `score_known` the score does not depend on them. If `corrected`, their derivatives allow for leverage.
        A `score` or the outcome's `fitter` replace its own.
        """
        stage = type(self)(self.study, self.outcome)
        stage.weights, stage.kind, stage._full, stage._fitter = weights, kind, self.full, fitter
        stage.design_weights = self.full.weights if score_known else weights
        stage._leverage = Leverage(self.study.sampling, weights) if corrected else None
        stage._design = {} if score is None else {"score": score}
        return stage

    def of(self, outcome: Any) -> "Stage":
        """A plain stage of another outcome, or of none, with these weights and this score."""
        stage = Stage(self.study, outcome)
        stage.weights, stage.design_weights, stage.kind = self.weights, self.design_weights, self.kind
        stage._leverage = self._leverage
        stage._design, stage._full = self._design, self._full and self._full.of(outcome)
        return stage

    def reweighted(self, factors: np.ndarray, models: OutcomeModels, store: Store) -> Self:
        """With each case weight multiplied, for fitting the outcome's `models`, whose fits go in their own `store`."""
        stage = self.under(self.weights * factors, self.kind)  # type: ignore[arg-type]
        stage._design["target"] = stage.weights * self.study.in_target  # The factors hold any tilt.
        stage.outcome = replace(self.outcome)
        stage.outcome.models, stage.outcome.store = models, store
        if self.outcome.seen is not None:
            stage._retention = self._retention
        return stage

    def at_each_time(self) -> list[Self]:
        """A stage for each horizon of a time to event. Any other outcome has one."""
        return [self]

    def fitter(self, of_design: bool = False, corrected: bool = True) -> Fitter:
        """Fits that do not read the outcome are `of_design`: the study keeps them for every outcome."""
        if self._fitter is not None and not of_design:
            return self._fitter
        store = (self.study if of_design else self.outcome).store
        if self._leverage is not None and corrected:
            return CorrectedFitter(store, self._leverage)
        return Fitter(store) if self.kind == "full" else ReplicateFitter(store)

    @_shared
    def score(self) -> Any:
        """A `LevelScore` or a `DoseScore`."""
        return self.study.score_model.fit(self.study, self.fitter(of_design=True), self.design_weights)

    @_shared
    def score_as_covariate(self) -> Any:
        """The score for a regression to hold. Its coefficients are corrected for leverage, and its rows are not.

        That correction moves each unit's own score. A regression sees only how scores differ, and where they hardly
        do, as when whole clusters are exposed at random, those moves would swamp the differences.
        """
        fitted = self.score.linearisation
        if fitted is None or fitted.fit.own_pull is None:
            return self.score
        return self.study.score_model.at(self.study, fitted.fit.coef, self.design_weights)  # type: ignore[attr-defined]

    @property
    def balancing(self) -> Traced:
        """The inverse probability weights: h(X) / f(Z | X), or f(Z) / f(Z | X) for a dose."""
        return self.score.weights

    @_shared
    def balanced_weights(self) -> Traced:
        return self.weights * self.balancing

    @_shared
    def target(self) -> Traced:
        """Each row's weight in the population that is averaged over."""
        if self.study.target.overlap:
            return self.weights * self.score.tilt
        return self.weights if self.study.target.focal is None else self.weights * self.study.in_target

    @property
    def y(self) -> np.ndarray:
        return self.outcome.y

    @property
    def population(self) -> Population:
        return Population(self.target, self.kind != "full")

    def regress(
        self,
        key: Hashable,
        regressors: Regressors | None,
        weights: Traced = None,
        *,
        y: Traced = None,
        family: Family | None = None,
        extras: Sequence[Traced] = (),
        first_prediction: Traced = None,
        crude: bool = False,
    ) -> FittedRegression:
        """A weighted GLM, by default of the outcome. A `first_prediction`, on the link's scale, is its offset.

        Unless it is `crude`, the rows whose outcome was seen stand in for the others.
        """
        weights = (self.outcome.among_seen if crude else self.followed)(self.weights if weights is None else weights)
        offset = regressors.offset if regressors and first_prediction is None else first_prediction
        return self.glm(key, regressors, weights, y, family, extras, offset, first_prediction is not None)

    def glm(
        self,
        key: Hashable,
        regressors: Regressors | None,
        weights: Traced,
        y: Traced,
        family: Family | None,
        extras: Sequence[Traced],
        offset: Traced,
        from_zero: bool = False,
    ) -> FittedRegression:
        weights, y, chosen = (
            self.weights if weights is None else weights,
            self.y if y is None else y,
            family or self.outcome.family,
        )

        def failure(_: Any) -> PsformulaError:
            return PsformulaError(
                f"A {chosen.name} model of the outcome has no solution on these data.",
                f"Its fit with the {chosen.link} link did not converge.",
                "Use fewer terms, or another family or link.",
            )

        fit, standard = self.fitter().glm(key, regressors, chosen, weights, y, failure, offset, extras, from_zero)
        return FittedRegression(regressors, chosen, fit, standard, offset, self.population)

    @cached_property
    def observation(self) -> FittedRegression:
        """The model of the chance that the outcome is seen."""
        regressors, sought = self.outcome.models.of_censoring.implied, self.outcome.sought
        model = self.glm("censoring", regressors, self.weights * sought, self.outcome.seen, LOGIT, (), None)
        if self.kind != "full" or model.fit.drift is None:
            return model
        if hopeless := int(((raw(model.predict()) < NO_CHANCE) & (raw(self.target) * sought > 0)).sum()):
            terms = listing(regressors.leading_terms(model.fit.drift), 4, quote=False)
            raise PsformulaError(
                "Some rows have no chance that their outcome is seen.",
                f"Separation by {terms} leaves {counted(hopeless)} with none like them observed.",
                "Merge rare categories in `censoring`, or leave those rows out.",
            )
        return model

    @cached_property
    def _retention(self) -> Traced:
        sought = self.outcome.sought
        return self.outcome.seen * sought / (self.observation.predict() + (1 - sought))

    def followed(self, weights: Traced) -> Traced:
        """Where outcomes are missing, `weights` over the chance of being seen for those who were, and else 0."""
        return weights if self.outcome is None or self.outcome.seen is None else weights * self._retention

    @property
    def censoring_weights(self) -> np.ndarray | float:
        """For a time to event, what a model of censoring multiplies each row's weight by."""
        return 1.0

    def of_those_seen(self) -> "Stage":
        """A stage in which every model, the score's too, is fitted with the `followed` weights."""
        if self.outcome.seen is None:
            return self
        study, outcome = _without_fits(self)
        stage = Stage(study, outcome)
        stage.weights, stage.kind, stage._leverage = self.followed(self.weights), self.kind, self._leverage
        stage.design_weights = stage.weights if self.design_weights is self.weights else raw(stage.weights)
        return stage

    @cached_property
    def model(self) -> FittedRegression:
        """The outcome model."""
        return self.regress("outcome model", self.outcome.models.implied, crude=True)

    @property
    def model_notes(self) -> list[Note]:
        """Of the outcome model, if it was needed."""
        if "model" not in vars(self) or self.model.fit.drift is None:
            return []
        terms = listing(self.outcome.models.implied.leading_terms(self.model.fit.drift), 4, quote=False)
        text = (
            f"The outcome model predicts some rows perfectly (through {terms}), as for a category with no events. "
            "Their predictions are taken at the limit."
        )
        return [Note("model", text)]

    @cached_property
    def predictions(self) -> list[Traced]:
        """The outcome model's prediction for every row, at each level."""
        return [self.model.predict(point) for point in self.outcome.points]

    @property
    def fitted(self) -> Traced:
        """The outcome model's prediction at each row's own level."""
        by_splicing = self._leverage is None and len(self.outcome.points) == 2
        return self.at_own_level(self.predictions) if by_splicing else self.model.predict()

    def coefficients(self, model: str) -> int:
        """How many the outcome's `model`, "implied", "written" or "marginal", has."""
        return getattr(self.outcome.models, model).observed.width

    @property
    def expected_outcome(self) -> Traced:
        """Given the covariates alone."""
        return sum(chance * mean for chance, mean in zip(self.score.probabilities, self.predictions, strict=True))

    def average(self, values: Traced) -> Traced:
        """The mean over the target population."""
        return self.corrected(mean(self.target, values), self.target, values)

    def corrected(self, means: Traced, weights: Traced, values: Traced, groups: np.ndarray | None = None) -> Traced:
        """The `means` of `values`, in all rows or within `groups`, with this stage's correction for leverage if any."""
        if self._leverage is None:
            return means
        groups = np.zeros(self.study.n, dtype=np.intp) if groups is None else groups
        return self._leverage.of_means(means, weights, np.atleast_2d(raw(values)), groups)

    def restored(self, weights: Traced, groups: np.ndarray | None = None) -> Traced:
        """The same correction for a weighted statistic that is no mean, within the arms or `groups`."""
        if self._leverage is None:
            return weights
        return self._leverage.of_weights(weights, self.study.exposure.codes if groups is None else groups)

    def standardised(self, regression: FittedRegression) -> list[Traced]:
        """The mean prediction over the target population, at each point."""
        return self.at_each_point(lambda point: self.average(regression.predict(point)))

    def at_each_point(self, mean_at: Callable[[Any], Traced]) -> list[Traced]:
        """So that memory does not grow with the points of a long curve, their derivatives are computed afresh."""
        if len(self.outcome.points) <= MOST_POINTS_KEPT:
            return list(map(mean_at, self.outcome.points))
        return [recomputed(partial(mean_at, point), self.weights) for point in self.outcome.points]

    def arm_totals(self, values: Traced) -> Traced:
        return slice_totals(values, self.study.exposure.bounds)

    def arm_means(self, weights: Traced) -> list[Traced]:
        return self._weighted_means(self.followed(weights))

    def _weighted_means(self, weights: Traced) -> list[Traced]:
        means = self.arm_totals(weights * self.y) / self.arm_totals(weights)
        return by_level(self.corrected(means, weights, self.y, self.study.exposure.codes))

    def crude_means(self) -> list[Traced]:
        """With no adjustment of any kind."""
        return self._weighted_means(self.outcome.among_seen(self.weights))

    def at_own_level(self, by_point: Sequence[Traced]) -> Traced:
        return splice(by_point, self.study.exposure.arms)

    def estimate(self, means: Means) -> list[Traced]:
        """The outcome's measure at each point, from an estimator's `means`."""
        return means(self)

    def as_mean(
        self, means: Callable[["Stage"], np.ndarray], weights: Callable[[], np.ndarray]
    ) -> tuple["Stage", np.ndarray | None]:
        """A stage whose plain means vary as this outcome's measure does, and that measure if it differs from them.

        An estimator is given by its `means`, and by the `weights` that it implies.
        """
        if self.outcome.is_plain:
            return self, None
        values, influences = self._influences(weights(), sum)
        return self._linear(values[self.study.exposure.codes] + influences), values

    def _linear(self, values: np.ndarray) -> "Stage":
        return self.of(self.outcome.with_values(values, self.outcome.family))

    def _influences(
        self, weights: np.ndarray, of_means: Callable[[list[Traced]], Traced]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The means under `weights`, and what each row's weight does to a function of them, per share of its arm."""
        with trace(weights[None]) as traced:
            means = self.arm_means(traced)
            derivative = gradient(of_means(means))
        totals = self.arm_totals(weights[None])[:, self.study.exposure.codes]
        return np.concatenate(list(map(raw, means))), derivative * totals

    def notes_on(self, weights: np.ndarray, means: np.ndarray) -> list[Note]:
        """What a reader must know of the `means` that these `weights` gave."""
        return []


def by_level(values: Traced) -> list[Traced]:
    return [values[:, level] for level in range(values.shape[1])]


def _stored(function: Any, reads_outcome: bool) -> Any:
    @wraps(function)
    def remembered(stage: Stage, *arguments: Hashable) -> Any:
        store = (stage.outcome if reads_outcome else stage.study).store
        key = (function.__module__, function.__qualname__, *arguments)
        if key not in store:
            store[key] = function(stage.full if reads_outcome else stage.full.of(None), *arguments)
        return store[key]

    return remembered


def per_study(function: F) -> F:
    """Compute it once for each study and arguments. It is given the full data and no outcome, so it is never stale."""
    return _stored(function, reads_outcome=False)


def per_outcome(function: F) -> F:
    """Likewise, once for each of a study's outcomes."""
    return _stored(function, reads_outcome=True)


@per_outcome
def _without_fits(stage: Stage) -> tuple[Study, Any]:
    study, outcome = stage.study.reading(stage.study.rows), copy.copy(stage.outcome)
    study.store, outcome.store, outcome.seen = {}, {}, None
    return study, outcome
