"""The stages of a time to event. An arm's weighted "mean" is read from its curve, or from a Cox model of the arms."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np

from psformula.errors import PsformulaError, listing
from psformula.models.cox import Cox
from psformula.models.families import POISSON
from psformula.models.glm import ExtraColumns
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, clip, concatenate, exp, log, raw, running_totals, total
from psformula.study.outcome_models import OutcomeModels
from psformula.study.prediction import FittedRegression
from psformula.study.regressors import Regressors
from psformula.study.stage import Stage, by_level
from psformula.study.survival.follow_up import CENSORED, EVENT, Failure
from psformula.study.survival.hazards import Hazards

#: The normal deviate past which a trend in the hazard ratio is plain.
PLAIN_TREND = 3.0
FEW_AT_RISK = 5


class SurvivalStage(Stage):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._hazards: dict[Failure, Hazards] = {}

    def _cox(self, key: Hashable, regressors: Regressors, weights: Traced, by_arm: bool, failure: Failure) -> Hazards:
        runs = self.study.exposure.arms if by_arm else [slice(0, self.study.n)]
        strata = [(rows, self.outcome.follow_up.risk_sets(rows, failure)) for rows in runs]

        def no_solution(_: Any) -> PsformulaError:
            return PsformulaError(
                f"A Cox model of the {failure} has no solution.", "Its fit did not converge.", "Use fewer terms."
            )

        fit = self.fitter(corrected=False).fit(
            key, Cox(regressors.observed, raw(weights), strata), [weights], no_solution
        )
        return Hazards(
            FittedRegression(regressors, POISSON, fit, ExtraColumns(), None, self.population), weights, strata
        )

    def hazards(self, failure: Failure) -> Hazards:
        """The Cox model of the event, or of censoring. A bare formula gives one for each arm."""
        if failure not in self._hazards:
            models: OutcomeModels = self.outcome.models if failure == "event" else self.outcome.models.of_censoring
            weights = self.restored(self.weights)
            self._hazards[failure] = self._cox(failure, models.implied, weights, models.is_bare, failure)
        return self._hazards[failure]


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
        if self.outcome.formula.censoring is None:
            return self._weighted_means(weights)
        known = self.restored(weights) * self.censoring_weights
        return by_level(self.arm_totals(known * self.y) / self.arm_totals(known))

    def _weighted_means(self, weights: Traced) -> list[Traced]:
        """Aalen and Johansen's estimate, which is Kaplan and Meier's if no events compete."""
        outcome, weights, means = self.outcome, self.restored(weights), []
        for arm in self.study.exposure.arms:
            sets, own = outcome.follow_up.risk_sets(arm, "any event"), weights[:, arm]
            hazard = sets.hazards(own)
            log_staying = log(clip(1 - hazard, 1e-12, 2))
            free_before = exp(running_totals(log_staying) - log_staying)
            if outcome.follow_up.competes:
                hazard = sets.hazards(own, outcome.follow_up.status[arm] == EVENT)
            means.append(outcome.from_loss(total(free_before * hazard, outcome.loss(sets.times))))
        return means

    @property
    def censoring_weights(self) -> Traced:
        """For a row whose state at the horizon is known, 1 over its chance of staying uncensored until it was."""
        follow_up, time, model = self.outcome.follow_up, self.outcome.time, self.hazards("dropout")
        until, arms = np.minimum(follow_up.stop, time), enumerate(self.study.exposure.arms)
        cumulative = concatenate([model.baseline(level).before(until[arm]) for level, arm in arms], axis=1)
        return exp(model.relative * cumulative) * ((follow_up.status != CENSORED) | (follow_up.stop >= time))

    @property
    def model_notes(self) -> list[Note]:
        outcome, texts = self.outcome, []
        for failure, model in self._hazards.items():
            if model.regression.regressors and (drift := model.regression.fit.drift) is not None:
                terms = listing(model.regression.regressors.leading_terms(drift), 4, quote=False)
                texts.append(f"The Cox model of the {failure} gives some rows no hazard, through {terms}.")
        texts += [f"There are no events where {arm}." for arm in outcome.arms_without_events(self.study)]
        return [Note("model", text) for text in texts] + self._entry_notes()

    def _entry_notes(self) -> list[Note]:
        if self.outcome.follow_up.start is None:
            return []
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


class HazardStage(SurvivalStage):
    def _weighted_means(self, weights: Traced) -> list[Traced]:
        study, arms, weights = self.study, self.outcome.models.marginal, self.restored(weights)
        everyone = slice(0, study.n)
        equations = Cox(arms.observed, raw(weights), [(everyone, self.outcome.follow_up.risk_sets(everyone, "event"))])
        fit = self.fitter().unstored(equations, [weights])
        unbounded = np.zeros((len(fit.coef), 1), bool) if fit.drift is None else fit.drift.any(axis=1, keepdims=True)
        if self.kind == "full" and unbounded.any():
            raise PsformulaError(
                "The hazard ratio is 0 or infinite.",
                "Among the rows used, one arm has no events while another is at risk.",
                "Compare risks instead, by giving times=.",
            )
        coef = fit.coef + np.where(unbounded, np.nan, 0)
        return [exp(coef @ arms.row_at(level)) for level in range(len(study.exposure.arms))]

    def as_mean(self, means: Any, weights: Callable[[], np.ndarray]) -> tuple[Stage, np.ndarray]:
        """For two arms, whose rows push the ratio's logarithm in opposite directions."""
        hazards, influences = self._influences(weights(), lambda means: log(means[1] / means[0]))
        return self._linear(influences * (hazards * [-1, 1])[self.study.exposure.codes]), hazards

    def notes_on(self, weights: np.ndarray, hazards: np.ndarray) -> list[Note]:
        """A score test for a trend in the ratio over the ranks of time (Grambsch and Therneau 1994), with weights."""
        codes, sets = self.study.exposure.codes, self.outcome.follow_up.risk_sets(slice(0, self.study.n), "event")
        in_arm = np.equal.outer(range(len(hazards)), codes)
        at_risk = sets.at_risk(in_arm * weights * hazards[:, None])
        expected = np.nan_to_num(at_risk / at_risk.sum(axis=0))[:, sets.own_time]
        own, order = weights[sets.failing], np.cumsum(np.bincount(sets.own_time))[sets.own_time]
        information = own * expected * (1 - expected)
        centred = order - (information @ order / information.sum(axis=1))[:, None]
        terms = own * (in_arm[:, sets.failing] - expected) * centred
        if not (np.abs(terms.sum(axis=1)) > PLAIN_TREND * np.linalg.norm(terms, axis=1)).any():
            return []
        text = (
            "The hazards are plainly not proportional: the ratio changes with time, and this average of it depends on "
            "the length of follow-up. Report risks or restricted means, with times=."
        )
        return [Note("estimand", text)]
