"""The error of a comparison in a matched sample, whose weights are taken as given."""

import numpy as np

from psformula.estimators.base import Matcher, OwnInference
from psformula.inference.contrasts import values_and_slopes
from psformula.inference.estimate import Estimate
from psformula.inference.sandwich import from_own
from psformula.numerics.autodiff import gradient, raw
from psformula.study.leverage import Leverage
from psformula.study.stage import Stage

_BY_ROWS = "the sandwich variance in the matched sample, with the HC3 correction (MacKinnon and White 1985)"
_BY_DESIGN = "the survey's sandwich variance in the matched sample"
_BY_SETS = (
    "the sandwich variance in the matched sample, clustered by matched set (as proposed for least squares after "
    "matching without replacement by Abadie and Spiess 2022)"
)
_BOTH_WAYS = f"{_BY_SETS} and by cluster (Cameron, Gelbach and Miller 2011)"


def _covariance(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    totals = np.array([np.bincount(groups, row) for row in rows])
    count = np.count_nonzero(np.bincount(groups))
    return totals @ totals.T * count / (count - 1) if count > 1 else np.full((len(rows), len(rows)), np.nan)


def in_matched_sample(estimator: Matcher, stage: Stage, thin: bool) -> Estimate:
    """On a traced `stage`. If the data are `thin`, errors by sets or strata are corrected for leverage too."""
    sampling, weights = stage.study.sampling, estimator.implied_weights(stage)
    traced = stage.estimate(estimator.means)
    means = np.concatenate(list(map(raw, traced)))
    rows = np.concatenate([gradient(mean) for mean in traced]) * sampling.weights
    spare = 1 - Leverage(sampling, None).shares(sampling.weights * weights, stage.study.exposure.codes)

    def by_units(influences: np.ndarray, source: str) -> OwnInference:
        totals = sampling.by_unit(influences)
        return OwnInference("matched_sample", means, totals @ totals.T, source=source)

    sets = estimator.sets(stage) if estimator.has_independent_sets else None
    if sampling.df is not None:
        own = by_units(rows / np.sqrt(spare) if thin else rows, _BY_DESIGN)
    elif sets is None:
        own = by_units(rows / spare, _BY_ROWS)
    else:
        used = weights > 0
        coefficients = estimator.outcome_coefficients(stage) or len(means)
        scaled = (rows / np.sqrt(spare) if thin else rows)[:, used]
        scaled *= np.sqrt((used.sum() - 1) / max(used.sum() - coefficients, 1))
        unmatched = rows[:, ~used]  # They have influence through a model of censoring.
        own = OwnInference(
            "matched_sets", means, _covariance(scaled, sets[used]) + unmatched @ unmatched.T, source=_BY_SETS
        )
        if sampling.clustered:
            units, alone = sampling.units[used], by_units(rows / spare, _BY_ROWS)
            shared = np.unique(sets[used] * sampling.unit_count + units, return_inverse=True)[1]
            both = own.covariance + _covariance(scaled, units) - _covariance(scaled, shared)
            own = OwnInference("matched_sets", means, both, source=_BOTH_WAYS, fallback=alone)
    estimate = from_own(stage, own)
    slopes = values_and_slopes(means, stage.outcome.contrasts)[1]
    estimate.by_cluster = sampling.shared_with_other_subgroups(sampling.by_unit(slopes @ rows))
    return estimate
