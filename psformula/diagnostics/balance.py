"""Balance statistics, by cobalt's conventions."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psformula.diagnostics.covariates import Covariate, covariates
from psformula.numerics.autodiff import raw
from psformula.numerics.wide import dense
from psformula.study.exposure import Binary, Dose, Exposure, MultiValued
from psformula.study.histories.exposure import History
from psformula.study.stage import Stage
from psformula.study.study import Study

IMBALANCE = 0.1
VARIANCE_RATIO_LIMIT = 2.0
#: How many times smaller than the plain SD of all rows the screen allows an SMD's denominator to be.
WIDEST_SD_RATIO = 5


class Summary(NamedTuple):
    """Weighted means and variances, of shape (weightings, arms, rows of the table)."""

    means: np.ndarray
    variances: np.ndarray
    two_valued: bool


class Weightings:
    """Several sets of weights, of shape (E, n), each scaled to sum to 1 within each run of rows."""

    def __init__(self, weights: np.ndarray, runs: Sequence[slice]) -> None:
        self.runs = runs
        self.shares = np.concatenate(
            [weights[:, run] / weights[:, run].sum(axis=1, keepdims=True) for run in runs], axis=1
        )
        self.freedom = 1 - np.transpose([np.vecdot(self.shares[:, run], self.shares[:, run]) for run in runs])

    def means(self, covariate: Covariate, factor: np.ndarray | None = None) -> np.ndarray:
        """Of the covariate or of each category's indicator, times `factor`."""
        shares, data = self.shares if factor is None else self.shares * factor, covariate.data
        if covariate.categories is None:
            return np.transpose([shares[:, run] @ data[run] for run in self.runs])[:, :, None]
        return self.totals(data, len(covariate.categories), shares)

    def totals(self, codes: np.ndarray, count: int, shares: np.ndarray | None = None) -> np.ndarray:
        shares = self.shares if shares is None else shares
        return np.array([[np.bincount(codes[run], row[run], count) for run in self.runs] for row in shares])

    def summary(self, covariate: Covariate) -> Summary:
        data, low, high = covariate.data, 0, 1
        if covariate.categories is None:
            low, high = data.min(), data.max()
            if not _two_valued(data, low, high):
                centre = data.mean()
                centred = data - centre
                first, second = (self.means(Covariate("", values)) for values in (centred, centred * centred))
                return Summary(first + centre, np.maximum(second - first**2, 0) / self.freedom[:, :, None], False)
        means = np.clip(self.means(covariate), low, high)
        variances = (means - low) * (high - means)
        return Summary(means, np.where(variances > 1e-12 * (high - low) ** 2, variances, 0), True)


def is_imbalanced(measure: Any, variance_ratio: Any) -> Any:
    return (
        (np.abs(measure) > IMBALANCE)
        | (variance_ratio > VARIANCE_RATIO_LIMIT)
        | (variance_ratio < 1 / VARIANCE_RATIO_LIMIT)
    )


def _two_valued(data: np.ndarray, low: float, high: float) -> bool:
    return all(((part == low) | (part == high)).all() for part in (data[:50], data))


def balance_table(
    stage: Stage, covariates: Iterable[Covariate], weights: dict[str, np.ndarray], reference: int
) -> pd.DataFrame:
    """A row for each weighting ("unadjusted" first), covariate and pair of levels."""
    study = stage.study
    sets: list[np.ndarray] = [np.ones(study.n)]
    places = {"unadjusted": 0}
    for label, balancing in weights.items():
        same = [k for k, known in enumerate(sets) if k and np.array_equal(known, balancing)]
        places[label] = same[0] if same else len(sets)
        sets += [] if same else [balancing]
    statistics = statistics_for(study.exposure)(stage, sets, reference)
    found = [(covariate.name, covariate.categories or (None,), statistics.of(covariate)) for covariate in covariates]
    names = [(name, category) for name, categories, _ in found for category in categories]
    keys = [(label, *name, *pair) for label in places for pair in statistics.labels for name in names]
    table = pd.DataFrame(keys, columns=["estimator", "variable", "category", "level", "reference"])
    for column in statistics.columns:
        parts = [values[column] for *_, values in found]
        table[column] = np.concatenate(parts, axis=2)[list(places.values())].ravel() if parts else []
    return table


def _before(study: Study) -> str:
    return "survey-weighted" if study.sampling.weighted else "unweighted"


class _Differences:
    """Under each of the `sets` of weights, the first being none, and `among` the rows that have a value."""

    columns = ("mean_level", "mean_reference", "smd", "variance_ratio", "ks", "imbalanced", "note")
    measure, in_words = "smd", "a standardised difference"

    def __init__(self, stage: Stage, sets: Sequence[np.ndarray], reference: int, among: Any = 1) -> None:
        self.study, case, levels = stage.study, stage.study.sampling.weights * among, stage.study.exposure.levels
        self.weightings = Weightings(np.array(sets) * case, stage.study.exposure.arms)
        order = sorted(range(len(levels)), key=lambda level: level != reference)
        self.pairs = [(second, first) for first, second in itertools.combinations(order, 2)]
        self.labels = [(levels[level], levels[reference]) for level, reference in self.pairs]
        self.whole = Weightings(case * (raw(stage.balancing) if stage.study.target.overlap else 1), [slice(None)])

    @staticmethod
    def denominator(study: Study) -> str:
        if study.target.overlap:
            return "the whole sample's SD under the overlap weights"
        if study.target.focal is None:
            return f"the pooled {_before(study)} SD (root of the mean of the arms' variances)"
        return f"the {_before(study)} SD where {study.exposure.describe(study.target.focal)}"

    @staticmethod
    def gaps(study: Study, weights: np.ndarray, mix: np.ndarray) -> np.ndarray:
        """The largest difference of means, for the columns that `mix` makes of the propensity basis."""
        arms = zip(study.propensity.basis.arms, study.exposure.arms, strict=True)
        return np.ptp(
            np.vstack([rows.transposed_times(weights[None, arm]) / weights[arm].sum() for rows, arm in arms]) @ mix,
            axis=0,
        )

    def sizes(self, covariate: Covariate, weighting: int = -1) -> np.ndarray:
        """Each category's largest absolute SMD."""
        means, variances, _ = self.weightings.summary(covariate)
        spread = self._spread(covariate, variances[0])
        return np.where(spread > 0, np.ptp(means[weighting], axis=0) / spread, 0)

    def of(self, covariate: Covariate) -> dict[str, np.ndarray]:
        """Each column, of shape (weightings, pairs, categories)."""
        means, variances, two_valued = self.weightings.summary(covariate)
        level, reference = map(list, zip(*self.pairs, strict=True))
        gaps, spread = means[:, level] - means[:, reference], self._spread(covariate, variances[0])
        smd = np.where(spread > 0, gaps / spread, 0)
        if two_valued:
            span = 1 if covariate.categories else np.ptp(covariate.data) or 1
            ratio, ks = np.full(gaps.shape, np.nan), np.abs(gaps) / span
        else:
            ratio, ks = variances[:, level] / variances[:, reference], self._ks(covariate.data)[:, :, None]
        one_sided = two_valued & ((variances[0, level] == 0) | (variances[0, reference] == 0)) & (np.abs(gaps[0]) > 0)
        note = np.where(spread == 0, "constant", np.where(one_sided, "seen in one arm only", ""))
        flagged = is_imbalanced(smd, ratio)
        flagged |= one_sided & (spread > 0) & (ks > 1e-6)
        values = (means[:, level], means[:, reference], smd, ratio, ks, flagged, np.broadcast_to(note, gaps.shape))
        return dict(zip(self.columns, values, strict=True))

    def _spread(self, covariate: Covariate, variances: np.ndarray) -> np.ndarray:
        """The stated denominator or, where that is 0, the pooled and then the whole sample's SD."""
        target = self.study.target
        variance = variances.mean(axis=0)
        if target.focal is not None:
            variance = np.where(variances[target.focal] > 0, variances[target.focal], variance)
        if target.overlap or not variance.all():
            whole = self.whole.summary(covariate).variances[0, 0]
            variance = np.where((whole > 1e-6 * variance) & (target.overlap | (variance == 0)), whole, variance)
        return np.sqrt(variance)

    def _ks(self, data: np.ndarray) -> np.ndarray:
        """The largest gap between weighted distribution functions; exact, although few rows are sorted.

        Histograms give the gap at each bin's edge, and a bound inside it. Only bins whose bound exceeds
        the largest gap at an edge need a closer look.
        """
        shares, count = self.weightings.shares, len(data) // 64 + 1
        level, reference = map(list, zip(*self.pairs, strict=True))
        bins = ((data - data.min()) * ((count - 0.5) / np.ptp(data))).astype(np.intp)
        masses = self.weightings.totals(bins, count)
        reached = np.cumsum(masses, axis=2)
        largest = np.abs(reached[:, level] - reached[:, reference]).max(axis=2)
        middle = reached - masses / 2
        bound = np.abs(middle[:, level] - middle[:, reference]) + (masses[:, level] + masses[:, reference]) / 2
        open_bins = (bound > largest[:, :, None]).any(axis=(0, 1))
        rows = np.flatnonzero(open_bins[bins])
        rows = rows[np.argsort(data[rows])]
        last_of_tie = np.flatnonzero(np.diff(data[rows], append=np.inf))
        skipped = np.cumsum(masses * ~open_bins, axis=2)[:, :, bins[rows[last_of_tie]]]
        codes = self.study.exposure.codes[rows]
        for gaps, share, cdf in zip(largest, shares[:, rows], skipped, strict=True):
            cdf += [np.cumsum(share * (codes == k))[last_of_tie] for k in range(len(cdf))]
            gaps[:] = np.maximum(gaps, [np.abs(cdf[a] - cdf[b]).max(initial=0) for a, b in self.pairs])
        return largest


class _Correlations:
    columns = ("correlation", "imbalanced", "note")
    labels = ((np.nan, np.nan),)
    measure, in_words = "correlation", "a correlation with the dose"

    def __init__(self, stage: Stage, sets: Sequence[np.ndarray], reference: int, among: Any = 1) -> None:
        self.weightings = Weightings(np.array(sets) * stage.study.sampling.weights * among, stage.study.exposure.arms)
        doses = stage.study.exposure.values.data
        summary = self.weightings.summary(Covariate("", doses))
        self.centred, self.variance = doses - summary.means[:, 0], summary.variances[0]

    @staticmethod
    def denominator(study: Study) -> str:
        return f"weighted covariance over the {_before(study)} SDs"

    @staticmethod
    def gaps(study: Study, weights: np.ndarray, mix: np.ndarray) -> np.ndarray:
        doses = study.exposure.values.data
        deviations = weights * (doses - np.average(doses, weights=weights)) / weights.sum()
        return np.abs(study.propensity.basis.whole.transposed_times(deviations[None])[0] @ mix) / doses.std()

    def sizes(self, covariate: Covariate, weighting: int = -1) -> np.ndarray:
        return np.abs(self.of(covariate)["correlation"][weighting, 0])

    def of(self, covariate: Covariate) -> dict[str, np.ndarray]:
        spread = np.sqrt(self.weightings.summary(covariate).variances[0] * self.variance)
        covariance = self.weightings.means(covariate, self.centred) / self.weightings.freedom[:, :, None]
        correlation = np.where(spread > 0, covariance / spread, 0)
        note = np.broadcast_to(np.where(spread == 0, "constant", ""), correlation.shape)
        return dict(zip(self.columns, (correlation, np.abs(correlation) > IMBALANCE, note), strict=True))


def statistics_for(exposure: Exposure) -> Any:
    return {Binary: _Differences, MultiValued: _Differences, History: _Differences, Dose: _Correlations}[type(exposure)]


def worst_imbalance(stage: Stage, balancing: np.ndarray) -> tuple[Covariate | None, float, str]:
    """The balance table's least balanced row, if any can be imbalanced, its SMD or correlation, and which that is."""
    study, worst, size = stage.study, None, 0.0
    statistics = statistics_for(study.exposure)
    balanced = set() if study.learns_score else _plainly_balanced(study, balancing)
    if suspects := list(covariates(study.encoder, study.terms, skipped=balanced)):
        statistics = statistics(stage, [np.ones(study.n), balancing], 0)
    for covariate in suspects:
        if (sizes := statistics.sizes(covariate)).max() > size:
            category = f": {covariate.categories[sizes.argmax()]}" if covariate.categories else ""
            worst, size = covariate._replace(name=covariate.name + category), float(sizes.max())
    return worst, size, statistics.in_words


def _plainly_balanced(study: Study, balancing: np.ndarray) -> set[str]:
    """The design's columns whose gap is far too small for the table to flag. One product finds them all."""
    model, constant = study.propensity, dense(study.propensity.basis.loadings[:, :1])
    mix = dense(model.mixes[0][:, model.others])
    centred = mix - constant @ (constant.T @ mix)
    gaps = statistics_for(study.exposure).gaps(study, study.sampling.weights[0] * balancing, centred)
    small = gaps <= IMBALANCE / WIDEST_SD_RATIO * np.linalg.norm(centred, axis=0)
    return {model.columns[k].name for k in model.others[small]}
