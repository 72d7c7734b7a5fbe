"""A survival curve at every time of an event, from its estimates at some of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psformula.analysis.findings import Row
from psformula.estimators.base import ImpliesWeights
from psformula.study.stages import stage_of

#: Events that move a curve by less than this are drawn together with the next.
FINEST_STEP = 2e-4


def at_every_event(rows: Sequence[Row]) -> np.ndarray:
    """Times, estimates, lower and upper limits: of shape (4, times). The `rows` are one arm's, in order of time.

    Between two rows, each moves in step with the arm's weighted Kaplan-Meier curve. That is exact where the estimate
    is that curve. A band is exact only at the rows' own times.
    """
    part: Any = rows[0].part
    stage, estimator = stage_of(part.study, part.outcome), part.estimators[rows[0].estimator]
    arm, weights = part.study.exposure.arms[rows[0].comparison.point], stage.weights
    if isinstance(estimator, ImpliesWeights):
        weights = weights * estimator.implied_weights(stage)
    event_times, rises = part.outcome.follow_up.incidence(arm, weights[:, arm])
    known = np.transpose([(row.time, row.estimate, row.conf_low, row.conf_high) for row in rows])
    times = np.union1d(known[0], event_times[event_times <= known[0, -1]])
    risks = np.append(0, np.cumsum(rises))[np.searchsorted(event_times, times, "right")]
    is_known = np.append(True, np.isin(times, known[0]))
    times, risks = np.append(0, times), np.append(0, risks)  # The origin comes before any events at time 0.
    progress = risks + 1e-12 * np.arange(len(times))  # So that it rises even while the arm has no events.
    drawn = is_known | (np.diff(risks // FINEST_STEP, prepend=-1) > 0)
    values = (np.append(part.outcome.from_loss(0), own) for own in known[1:])
    return np.array([times[drawn], *(np.interp(progress[drawn], progress[is_known], own) for own in values)])
