"""The stages of a time to event: their Cox models, and the risks that are read from an arm's weighted curve."""

import copy
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from psformula import limits
from psformula.errors import PsformulaError, listing
from psformula.models.cox import Cox
from psformula.models.families import POISSON
from psformula.models.glm import ExtraColumns
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, clip, log, raw, total
from psformula.numerics.risk_sets import RiskSets
from psformula.study.outcome_models import OutcomeModels
from psformula.study.prediction import FittedRegression
from psformula.study.stage import Stage, per_outcome
from psformula.study.survival.follow_up import Failure
from psformula.study.survival.hazards import Baseline, Hazards
from psformula.study.survival.status import CENSORED, EVENT
from psformula.study.survival.steps import Steps, censoring_weights_at, weighted_for_dropout

FEW_AT_RISK = 5
#: Nobody stands in for a dropout whose chance of staying was under the first. Past the second, a share, that matters.
NO_CHANCE_OF_STAYING, MOST_UNFOLLOWABLE = 1e-4, 0.02


class SurvivalStage(Stage):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._hazards: dict[str, Hazards] = {}
        #: The latest models of dropout, by their key. A whole curve has one for each horizon, too many to keep.
        self._dropout: dict[Hashable, list[Hazards]] = {}

    def _cox(self, key: Hashable, what: str, models: OutcomeModels, sets_of: Callable[[slice], RiskSets]) -> Hazards:
        """A bare formula gives one model for each arm, with its own baseline."""
        regressors, weights = models.implied, self.restored(self.weights)
        limits.COX_CELLS.check(self.study.n * regressors.observed.width, f"The Cox model of {what}")
        runs = self.study.exposure.arms if models.is_bare else [slice(0, self.study.n)]
        strata = [(rows, sets_of(rows)) for rows in runs]

        def no_solution(_: Any) -> PsformulaError:
            return PsformulaError(
                f"A Cox model of {what} has no solution.", "Its fit did not converge.", "Use fewer terms."
            )

        equations = Cox(regressors.observed, raw(weights), strata)
        fit = self.fitter(corrected=False).fit(key, equations, [weights], no_solution)
        regression = FittedRegression(regressors, POISSON, fit, ExtraColumns(), None, self.population)
        return Hazards(regression, weights, strata)

    def hazards(self, failure: Failure = "event") -> Hazards:
        """The outcome formula's Cox model of the event, or of the competing events together."""
        if failure not in self._hazards:
            self._hazards[failure] = self._cox(
                failure, f"the {failure}", self.outcome.models, lambda rows: self.follow_up.risk_sets(rows, failure)
            )
        return self._hazards[failure]

    @property
    def follow_up(self) -> Any:
        return self.outcome.follow_up

    @property
    def dropouts(self) -> np.ndarray:
        """Which rows' censoring is modelled on covariates: the outcome's dropouts, where that can be done.

        Unless the user asked for the model, it is left without covariates if they decide who can be followed.
        """
        dropouts = self.outcome.dropouts
        if self.outcome.formula.censoring is None and self.has_unfollowable_rows:
            return np.zeros_like(dropouts)
        return dropouts & _dropout_fit(self, self.outcome.last_time).arms[self.study.exposure.codes]

    @property
    def has_unfollowable_rows(self) -> bool:
        """Whether the covariates leave some no chance of being followed to the end, as a late year of entry does."""
        return _dropout_fit(self, self.outcome.last_time).unfollowable > MOST_UNFOLLOWABLE

    def dropout_periods(self, count: int) -> np.ndarray:
        """For each row that dropped out, in which of up to `count` periods with equal numbers of dropouts; else -1."""
        dropouts, stop = self.dropouts, self.follow_up.stop
        if count == 1 or not dropouts.any():
            return np.where(dropouts, 0, -1)
        ordered = np.sort(stop[dropouts])
        starts = np.unique(ordered[np.arange(count) * len(ordered) // count])
        return np.where(dropouts, np.searchsorted(starts, stop, "right") - 1, -1)

    def dropout_models(self, periods: int = 1) -> list[Hazards]:
        """The Cox model of `censoring`, fitted once for each of so many `periods`."""
        key = (np.packbits(self.dropouts).tobytes(), periods)
        if key not in self._dropout:
            in_period = self.dropout_periods(periods)
            models = [self.model_of_dropout(in_period == k) for k in range(max(in_period.max(), 0) + 1)]
            self._dropout.clear()
            self._dropout[key] = models
        return self._dropout[key]

    def model_of_dropout(self, dropouts: np.ndarray) -> Hazards:
        key, models = ("dropout", np.packbits(dropouts).tobytes()), self.outcome.models.of_censoring
        return self._cox(key, "censoring", models, lambda rows: self.follow_up.dropout_sets(rows, dropouts))

    def arm_means(self, weights: Traced) -> list[Traced]:
        if self.outcome.formula.censoring is None:
            return self._weighted_means(weights)
        return self.censoring_weighted_means(weights, self.dropout_models())

    @property
    def censoring_weights(self) -> np.ndarray | float:
        """Each row's stabilised weight for dropout, as it leaves or reaches the horizon."""
        if self.outcome.formula.censoring is None:
            return 1.0
        stop, rows = self.follow_up.stop, np.arange(self.study.n)
        last = self.outcome.time if self.outcome.has_averages else stop[self.follow_up.status == EVENT].max()
        by_arm = (
            censoring_weights_at(self, level, self.dropout_models(), rows[arm], np.minimum(stop[arm], last))
            for level, arm in enumerate(self.study.exposure.arms)
        )
        return np.hstack(list(by_arm))[0]

    def censoring_weighted_means(self, weights: Traced, dropout: list[Hazards]) -> list[Traced]:
        """Each arm's measure, with the `weights` divided by the chance of staying under the `dropout` models."""
        raise NotImplementedError

    @property
    def model_notes(self) -> list[Note]:
        fitted = {f"the {failure}": model for failure, model in self._hazards.items()}
        notes = []
        if self.outcome.formula.censoring is not None:
            with suppress(PsformulaError):  # The estimators that need it say why it cannot be fitted.
                fitted["censoring"] = self.dropout_models()[0]
                few = int((self.outcome.dropouts & ~self.dropouts).sum())
                text = (
                    f"There are too few dropouts to fit the terms of `censoring`, so {few:,} of them are taken to be "
                    "unrelated to the covariates."
                )
                notes += [Note("model", text)] * bool(few)
        for what, model in fitted.items():
            if model.regression.regressors and (drift := model.regression.fit.drift) is not None:
                terms = listing(model.regression.regressors.leading_terms(drift), 4, quote=False)
                notes.append(Note("model", f"The Cox model of {what} gives some rows no hazard, through {terms}."))
        return notes


class _DropoutFit(NamedTuple):
    #: For each arm, whether its Cox model has more dropouts than covariates, and a solution.
    arms: np.ndarray
    #: The largest share of an arm that dropped out, and had next to no chance of staying until the last time.
    unfollowable: float


@per_outcome
def _dropout_fit(stage: Any, last_time: float) -> _DropoutFit:
    """An early horizon may have only one or two dropouts, too few for any covariates."""
    models, dropouts, exposure = stage.outcome.models.of_censoring, stage.outcome.dropouts, stage.study.exposure
    counts = np.bincount(exposure.codes, dropouts)
    if not counts.any():
        return _DropoutFit(counts > 0, 0.0)
    width = models.implied.observed.width
    enough = counts >= width // len(counts) if models.is_bare else np.full(len(counts), counts.sum() >= width)
    try:
        model = stage.model_of_dropout(dropouts & enough[exposure.codes])
    except limits.PastLimit:
        raise
    except PsformulaError:
        return _DropoutFit(np.zeros_like(enough), 0.0)
    reached = np.array([model.baseline(level).before(np.array([last_time])).item() for level in range(len(counts))])
    hopeless = dropouts & (model.relative[0] * reached[exposure.codes] > -np.log(NO_CHANCE_OF_STAYING))
    return _DropoutFit(enough, float((np.bincount(exposure.codes, hopeless) / exposure.counts).max()))


class RiskStage(SurvivalStage):
    def at_each_time(self) -> list[Self]:
        return [*map(self._at, self.outcome.earlier), self]

    def _at(self, outcome: Any) -> Self:
        """It shares this stage's fits."""
        stage = copy.copy(self)
        stage.outcome, stage._full = outcome, self._full and self._full._at(outcome)  # type: ignore[attr-defined]
        return stage

    def arm_means(self, weights: Traced) -> list[Traced]:
        if self.kind == "full":
            for level, arm in enumerate(self.study.exposure.arms):
                if not (used := raw(weights)[0, arm] > 0).all():
                    where = f"{self.study.exposure.describe(level)} and the weight is above 0"
                    self.outcome.require_followed(arm.start + np.flatnonzero(used), where, (self.outcome.time,))
        return super().arm_means(weights)

    def _weighted_means(self, weights: Traced) -> list[Traced]:
        weights = self.restored(weights)
        return [self._from_curve(*self.follow_up.incidence(arm, weights[:, arm])) for arm in self.study.exposure.arms]

    def censoring_weighted_means(self, weights: Traced, dropout: list[Hazards]) -> list[Traced]:
        """From each arm's curve under weights that change with time."""
        follow_up, outcome = self.follow_up, self.outcome
        event_times = np.unique(follow_up.stop[(follow_up.status != CENSORED) & (follow_up.stop <= outcome.time)])
        if not len(event_times):
            return self._weighted_means(weights)
        steps, weights, means = Steps(event_times, follow_up.stop[self.dropouts]), self.restored(weights), []
        for level in range(len(self.study.exposure.arms)):
            arm, in_steps = weighted_for_dropout(self, level, weights, dropout, steps)
            means.append(self._from_curve(*arm.incidence(slice(None), in_steps)))
        return means

    def _from_curve(self, times: np.ndarray, rises: Traced) -> Traced:
        return self.outcome.from_loss(total(rises, self.outcome.loss(times)))

    @property
    def has_other_censoring(self) -> bool:
        """Whether any row is censored before the horizon, other than those that are modelled on covariates."""
        follow_up = self.follow_up
        return bool(((follow_up.status == CENSORED) & (follow_up.stop < self.outcome.time) & ~self.dropouts).any())

    def other_censoring(self, level: int) -> Baseline:
        """Minus the logarithm of an arm's Kaplan-Meier curve of that censoring."""
        arm = self.study.exposure.arms[level]
        sets = self.follow_up.other_censoring_sets(arm, self.dropouts)
        return Baseline.of(sets.times, -log(clip(1 - sets.hazards(self.weights[:, arm]), 1e-12, 2)))

    @property
    def model_notes(self) -> list[Note]:
        texts = [f"There are no events where {arm}." for arm in self.outcome.arms_without_events(self.study)]
        return [*super().model_notes, *(Note("model", text) for text in texts), *self._entry_notes()]

    def _entry_notes(self) -> list[Note]:
        if (start := self.follow_up.start) is None:
            return []
        counted = ", and count that time as event-free" * self.outcome.loses_time
        text = (
            f"Nobody is followed before time {start.min():g}, so the estimates are for people who are event-free "
            f"until then{counted}."
        )
        return [Note("estimand", text)] * bool(start.min() > 0) + self._early_events()

    def _early_events(self) -> list[Note]:
        for level, arm in enumerate(self.study.exposure.arms):
            sets = self.outcome.follow_up.risk_sets(arm, "any event")
            sizes = sets.at_risk(np.ones((1, arm.stop - arm.start)))[0]
            if len(sizes) and (early := np.flatnonzero(sizes[: sizes.argmax()] < FEW_AT_RISK)).size:
                text = (
                    f"Where {self.study.exposure.describe(level)}, only {sizes[early[-1]]:.0f} had entered by the "
                    f"event at {sets.times[early[-1]]:g}, which then weighs on the whole curve. Start later."
                )
                return [Note("rows", text, warn=True)]
        return []
