"""Rates: an estimator is applied to the events and to the person-time, and one is divided by the other."""

from dataclasses import replace

import numpy as np

from psformula.estimators.base import Estimator, OwnInference, Sampling
from psformula.models.autodiff import Traced
from psformula.study.stage import Stage


def means_of(estimator: Estimator, stage: Stage) -> list[Traced]:
    """The average potential outcomes or, for a rate, E[events(z)] / E[time(z)]."""
    time = stage.study.time
    if time is None:
        return estimator.means(stage)
    events = estimator.event_means(stage)
    times = [time[0, :1]] * len(events) if np.ptp(time) == 0 else estimator.means(stage.person_time)
    return [count / length for count, length in zip(events, times, strict=True)]


def own_inference_of(estimator: Estimator, stage: Stage, sampling: Sampling) -> OwnInference | None:
    """A rate r = Y / T varies, to first order, as the mean of r + (Y - rT) / E[T] does."""
    study, own = stage.study, estimator.own_inference(stage, sampling)
    if own is None or study.time is None:
        return own
    times = estimator.own_inference(stage.person_time, sampling)
    assert times is not None
    rates = own.means / times.means
    rate, mean_time = rates[study.codes], times.means[study.codes]
    linear = study.with_outcome(rate + (study.y - rate * study.time) / mean_time)
    own = estimator.own_inference(Stage(linear), sampling)
    assert own is not None
    return replace(own, means=rates, fallback=own.fallback and replace(own.fallback, means=rates))
