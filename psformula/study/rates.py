"""The stage of a rate: an estimator is applied to the events and to the person-time, and their ratio taken."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from psformula.numerics.autodiff import Traced
from psformula.study.exposure import Point
from psformula.study.prediction import FittedRegression
from psformula.study.regressors import Regressors
from psformula.study.stage import Means, Stage


@dataclass(frozen=True)
class EventsRegression(FittedRegression):
    """It predicts events: the fitted rate, times the person-time that the like model predicts."""

    time: FittedRegression

    def predict(self, point: Point | None = None, extras: Sequence[Traced] = ()) -> Traced:
        return self.family.mean(self.index(point, extras)) * self.time.predict(point, extras)

    def marginal(self, dose: float) -> Traced:
        return super().marginal(dose) * self.time.marginal(dose)


class RateStage(Stage):
    @cached_property
    def _person_time(self) -> Stage:
        return self.of(self.outcome.person_time)

    def regress(self, key: Hashable, regressors: Regressors | None, weights: Traced = None, **options: Any) -> Any:
        if regressors is None or options.get("y") is not None:
            return super().regress(key, regressors, weights, **options)
        offset = np.log(self.outcome.time) + (0 if regressors.offset is None else regressors.offset)
        rate = self.glm(key, regressors, weights, None, None, options.get("extras", ()), offset)
        return EventsRegression(**vars(rate), time=self._person_time.regress(key, regressors, weights, **options))

    def estimate(self, means: Means) -> list[Traced]:
        """E[events(z)] / E[time(z)]."""
        events, time = means(self), self.outcome.time
        times = [time[0, :1]] * len(events) if np.ptp(time) == 0 else means(self._person_time)
        return [count / length for count, length in zip(events, times, strict=True)]

    def as_mean(self, means: Callable[[Stage], np.ndarray], weights: Any) -> tuple[Stage, np.ndarray]:
        """A rate r = Y / T varies, to first order, as the mean of r + (Y - rT) / E[T] does."""
        times, codes = means(self._person_time), self.study.exposure.codes
        rates = means(self) / times
        linear = rates[codes] + (self.y - rates[codes] * self.outcome.time) / times[codes]
        return self.of(self.outcome.with_values(linear, self.outcome.family)), rates
