"""The estimators of an exposure at several times."""

from dataclasses import replace
from typing import Any

import numpy as np

from psformula.errors import PsformulaError, counted
from psformula.estimators.base import Estimator, Remarks, Support
from psformula.estimators.doubly_robust import TMLE, UnitScale
from psformula.estimators.regression import Naive, Regression
from psformula.estimators.weighting import IPW
from psformula.models.families import LOGIT
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, mean, raw
from psformula.study.histories.exposure import History
from psformula.study.histories.visits import setting, visit
from psformula.study.outcome import Event, Quantity

SUPPORT = Support(exposures=(History,), outcomes=(Quantity, Event), estimands=("ATE",))


class OfHistories(Estimator):
    def needs_followers(self, stage: Any) -> bool:
        """Whether it learns of a history only from those who kept to it, and not from a model of the others."""
        return True

    def groups(self, stage: Any) -> list[Any]:
        self.require_followers(stage)
        history = stage.history
        return history.groups if self.needs_followers(stage) else history.scarcest_steps

    def require_followers(self, stage: Any) -> None:
        for number, followers in enumerate(stage.history.groups) if self.needs_followers(stage) else ():
            if len(followers) < 2:
                raise PsformulaError(
                    "Too few people follow a history that was asked for.",
                    f"{counted(len(followers))} kept to {stage.history.describe(number)} until the outcome.",
                    "Ask for others with `at`, or give a smaller marginal model, as in y ~ I(a1 + a2 + a3).",
                )


class MarginalModel(OfHistories):
    """The outcome formula, fitted with some weights. Without one, the weighted mean of each history's followers."""

    def needs_followers(self, stage: Any) -> bool:
        history = stage.history
        if history.course.marginal is None:
            return True
        return (
            stage.coefficients("marginal") >= 2 ** len(history.paths) and not history.course.marginal_covariates.terms
        )

    def weighted_means(self, stage: Any, factors: Traced, population: Traced) -> list[Traced]:
        """`factors` multiply the case weights in the fit, and `population` those in the mean of its predictions."""
        self.require_followers(stage)
        history, end = stage.history, len(stage.times)
        if history.course.marginal is None:
            by_history = (stage.weights * factors * history.follows(point, end - 1) for point in stage.outcome.points)
            return [stage.corrected(mean(weights, stage.y), weights, stage.y) for weights in by_history]
        model = stage.regression_at(end, self, history.course.marginal, stage.y, factors)
        weights = visit(stage, end).own(stage.weights * population)
        return [mean(weights, model.predict(setting(stage, point, end))) for point in stage.outcome.points]


class UnadjustedHistories(MarginalModel, Naive):
    support = replace(SUPPORT, model="marginal", score=False, adjusts=False, needs_overlap=False)

    def means(self, stage: Any) -> list[Traced]:
        seen = stage.outcome.among_seen(np.ones((1, stage.study.n)))
        return self.weighted_means(stage, seen, 1)

    def remarks(self, stage: Any) -> Remarks:
        adjusted = stage.history.course.marginal_covariates.terms
        return Remarks((Note("estimand", "It adjusts only for the outcome formula's covariates."),) * bool(adjusted))


class MarginalStructuralModel(MarginalModel, IPW):
    support = replace(SUPPORT, model="marginal", weighting="inverse")

    def obstacle(self, stage: Any) -> str | None:
        return Estimator.obstacle(self, stage)

    def description(self) -> str:
        kind = "stabilised" if self.stabilise else "unstabilised"
        return f"a marginal structural model, fitted with {kind} inverse probability weights{self.truncation}"

    def untruncated(self, stage: Any) -> Traced:
        return (stage.stabilised if self.stabilise else stage.unstabilised)[-1]

    def limits(self, stage: Any) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.limits_among(raw(self.untruncated(stage.full))[0, stage.history.completers])
        return np.full(1, low), np.full(1, high)

    def means(self, stage: Any) -> list[Traced]:
        return self.weighted_means(stage, stage.followed(self.balancing(stage)), stage.followed(1))


class Iterated(OfHistories):
    """From the last time back to the first, each model is fitted to the predictions of the one after."""

    def improved(self, stage: Any, point: int, time: int, predicted: Traced, response: Traced) -> Traced:
        return predicted

    def means(self, stage: Any) -> list[Traced]:
        self.require_followers(stage)
        sides, last, means = stage.history.course.regressions, stage.times[-1], []
        final = stage.regression_at(last, "of the outcome", sides[last], stage.y)
        for point in stage.outcome.points:
            response = stage.y
            for time in reversed(stage.times):
                model = final if time == last else stage.regression_at(time, (self, point), sides[time], response)
                predicted = visit(stage, time).spread(model.predict(setting(stage, point, time)), stage.y[0, 0])
                response = self.improved(stage, point, time, predicted, response)
            means.append(stage.average(response))
        return means

    def remarks(self, stage: Any) -> Remarks:
        shaped = not MarginalModel().needs_followers(stage)
        text = "It does not use the shape of the marginal model: its regressions have the scores' terms."
        return Remarks((Note("unused", text),) * shaped)


class IteratedRegression(Iterated, Regression):
    title = "iterated conditional expectations"
    support = replace(SUPPORT, model="implied", score=False, needs_overlap=False)

    def needs_followers(self, stage: Any) -> bool:
        return False


class SequentialTMLE(Iterated, TMLE):
    """Each of the iterated regressions is moved until its residuals, weighted among a history's followers, sum to 0."""

    title, citation = "longitudinal targeted maximum likelihood", "van der Laan and Gruber 2012"
    support = replace(SUPPORT, model="implied", weighting="inverse")

    def improved(self, stage: Any, point: int, time: int, predicted: Traced, response: Traced) -> Traced:
        scale, weights = (
            UnitScale.of(stage),
            stage.weights * stage.history.follows(point, time) * stage.unstabilised[time],
        )
        weights, logits, ones = weights * stage.retained[time], scale.logit(predicted), [np.ones((1, stage.study.n))]
        key, share = (self, point, time), scale.share(response)
        shift = stage.glm(key, None, weights, share, LOGIT, ones, logits, from_zero=True)
        return scale.restored(logits + shift.index(point, ones))
