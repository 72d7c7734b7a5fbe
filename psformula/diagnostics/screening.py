"""What the main table must say of overlap and balance, in plain words."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from psformula.diagnostics import histories
from psformula.diagnostics.balance import IMBALANCE, worst_imbalance
from psformula.diagnostics.marks import Mark, score_marks
from psformula.errors import counted
from psformula.estimators.base import Estimator
from psformula.models.families import LOGIT
from psformula.models.scores import effective_size
from psformula.notes import Note
from psformula.numerics.autodiff import raw
from psformula.study.exposure import Dose, Exposure, Levels
from psformula.study.histories.exposure import History
from psformula.study.histories.stage import HistoryStage
from psformula.study.positivity import check_positivity
from psformula.study.scores import DoseScore, LevelScore, Score
from psformula.study.stage import Stage

SEVERE_IMBALANCE = 0.25
LEAST_SHARE, ROOTS_OF_ROWS = 0.35, 30
LEAST_ATO_SHARE = 0.2
#: The least effective size that the weights may turn out to have, as a share of the one that they must promise.
LEAST_OF_NEEDED = 0.1
FEW_CLUSTERS = 30
RARE_LEVEL = 20


class Screen(NamedTuple):
    """The notes for the table, and the marks for its rows."""

    notes: tuple[Note, ...] = ()
    marks: tuple[Mark, ...] = ()

    @property
    def has_poor_overlap(self) -> bool:
        return any(note.code == "overlap" for note in self.notes)


@singledispatch
def screen(stage: Stage, weighs: bool) -> Screen:
    """Refuse data without overlap. `weighs` says that some row divides by the score."""
    separation = check_positivity(stage.score, stage.study) if weighs or not stage.study.learns_score else []
    found = _overlap(stage.score, stage, weighs)
    marks = (*found.marks, *score_marks(stage.score, stage))
    is_checked = weighs and not marks  # Otherwise the weights are known to be wrong, and no further term would do.
    balance = balance_note(stage, raw(stage.followed(stage.balancing))[0], "weighting") if is_checked else []
    return Screen((*found.notes, *separation, *balance), marks)


@screen.register
def _(stage: HistoryStage, weighs: bool) -> Screen:
    histories.require_positivity(stage)
    visits = histories.visits_with_a_choice(stage.full)
    notes = [
        note
        for own, weights in visits
        for note in balance_note(own, weights, f"weighting, at {own.study.exposure.label}")
    ]
    if (found := histories.explosion(stage.full, needed_size)) is None:
        return Screen(tuple(notes))
    text = f"The weights explode over the times: {found}. The rows that use them cannot be trusted. See overlap()."
    mark = Mark(_untrusted("fewer times, commoner histories, or regression"), lambda estimator: estimator.uses_score)
    return Screen((Note("overlap", text, True),), (mark,))


def needed_size(rows: float) -> float:
    """The least expected effective size: 35% of the rows, falling as 30/√rows where the normal approximation copes."""
    return min(LEAST_SHARE * rows, ROOTS_OF_ROWS * np.sqrt(rows))


def _untrusted(instead: str) -> Note:
    return Note("mark", f"Poor overlap: it cannot be trusted. Prefer {instead}.")


@singledispatch
def _overlap(score: Score, stage: Stage, weighs: bool) -> Screen:
    """It goes by the effective size that the scores lead one to expect, which counts heavy rows that are absent too."""
    raise NotImplementedError


@_overlap.register
def _(score: DoseScore, stage: Stage, weighs: bool) -> Screen:
    case = stage.study.sampling.weights[0]
    explained = max(1 - raw(score.conditional.variance).item() / np.cov(score.doses, aweights=case, ddof=0), 0)
    # The normal model's E[w²] is (1 - R²) / sqrt(1 - 4R²), and infinite from R² = 1/4.
    expected = stage.study.n * np.sqrt(max(1 - 4 * explained, 0)) / max(1 - explained, 1e-12)
    if expected >= needed_size(stage.study.n):
        return Screen()
    text = (
        f"Poor overlap: the covariates explain {explained:.0%} of the dose's variance. The weights have an expected "
        f"effective size of {expected:,.0f} of {stage.study.n:,}, so the weighting rows cannot be trusted. Prefer "
        "ps_regression."
    )
    mark = Mark(_untrusted("ps_regression"), lambda estimator: estimator.support.weighting is not None)
    return Screen((Note("overlap", text, True),) * weighs, (mark,))


@_overlap.register
def _(score: LevelScore, stage: Stage, weighs: bool) -> Screen:
    exposure = score.exposure
    if score.target.overlap:  # Its weights are bounded, but it may describe only a few rows.
        combined = raw(stage.followed(stage.balanced_weights))[0]
        effective = np.array([effective_size(combined[arm]) for arm in exposure.arms])
        least = int(effective.argmin())
        size = f"{effective[least]:,.0f} of {exposure.counts[least]:,}"
        sizes = f"Where {exposure.describe(least)}, the weights have an effective size of {size}."
        few = bool(effective.min() < LEAST_ATO_SHARE * exposure.counts.min())
        return Screen((Note("overlap", f"Poor overlap: the ATO describes few of the rows. {sizes}", True),) * few)
    expected, needed = _effective_sizes(score, stage, score.target.focal)
    if (expected >= needed).all():
        return _dominant_weight(score, stage, needed) if weighs else Screen()
    choices = exposure.focal_choices().items()
    sound = [choice for choice, focal in choices if np.greater_equal(*_effective_sizes(score, stage, focal)).all()]
    instead = " or ".join([*sound, 'estimand="ATO"'])
    worst, trim = int((expected / needed).argmin()), 'trim="crump"' if stage.study.trimming is None else "trimming more"
    text = (
        f"Poor overlap: some rows have almost no chance of {exposure.describe(worst)}. That arm's weights have an "
        f"expected effective size of {expected[worst]:,.0f} of {exposure.counts[worst]:,}, where it needs "
        f"{np.ceil(needed[worst]):,.0f}. Even the doubly robust rows then lean on their outcome model. Try {instead} "
        f"or {trim}, and see overlap()."
    )
    mark = Mark(_untrusted(instead), lambda estimator: estimator.support.adjusts, spares_ato=True)
    return Screen((Note("overlap", text, True),), (mark,))


def _dominant_weight(score: LevelScore, stage: Stage, needed: np.ndarray) -> Screen:
    """Overlap can be good on the whole, while an outlier has an exposure that its score all but rules out."""
    weights, exposure = raw(stage.followed(stage.balanced_weights))[0], score.exposure
    for level, arm in enumerate(exposure.arms):
        sampled = effective_size(stage.study.sampling.weights[0, arm]) / exposure.counts[level]
        if (size := effective_size(weights[arm])) < LEAST_OF_NEEDED * needed[level] * sampled:
            text = (
                f"Poor overlap: one row has {weights[arm].max() / weights[arm].sum():.0%} of the weight where "
                f"{exposure.describe(level)}, which leaves an effective size of {size:,.0f} of "
                f"{exposure.counts[level]:,}. Look for an outlier among its covariates, and see weights()."
            )
            mark = Mark(_untrusted("a logarithm or a spline of that covariate, or trimming"), _divides_by_the_score)
            return Screen((Note("overlap", text, True),), (mark,))
    return Screen()


def _divides_by_the_score(estimator: Estimator) -> bool:
    return estimator.support.weighting == "inverse"


def _effective_sizes(score: LevelScore, stage: Stage, focal: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's expected effective size, and what it needs, if the population is `focal`'s arm or all rows.

    Sampling weights say what the population is like. How uneven they are is no matter of overlap.
    """
    counts, chances = score.exposure.counts, [raw(p)[0] for p in score.probabilities]
    case = observed = stage.study.sampling.weights[0]
    tilt = np.ones(stage.study.n) if focal is None else chances[focal]
    if stage.outcome is not None and stage.outcome.seen is not None:
        seen, fitted = stage.outcome.seen[0], stage.observation.fit.coef
        counts, observed = np.add.reduceat(seen, score.exposure.bounds[:-1]), case * seen
        model = stage.outcome.models.of_censoring.implied
        views = (model.at(level) if model.by_level else model.observed for level in range(len(chances)))
        chances = [
            chance * LOGIT.inverse(view.times(raw(fitted))[0]) for chance, view in zip(chances, views, strict=True)
        ]
    in_population = np.array([(case @ tilt) ** 2 / (case @ (tilt**2 / chance)) for chance in chances])
    expected = in_population * counts / np.add.reduceat(observed, score.exposure.bounds[:-1])
    return expected, np.array([needed_size(rows if focal is None else min(rows, counts[focal])) for rows in counts])


def balance_note(stage: Stage, balancing: np.ndarray, method: str, first_try: str = "") -> list[Note]:
    worst, size, measure = worst_imbalance(stage, balancing)
    if worst is None or not size > IMBALANCE:
        return []
    remedy = "in the propensity formula" + ", or another learner" * stage.study.learns_score
    is_category = worst.categories is not None or np.isin(worst.data, (worst.data.min(), worst.data.max())).all()
    text = (
        f"Poor balance after {method}: {worst.name} keeps {measure} of {size:.2f}. See balance(), and try "
        f"{first_try}{'its' if is_category else 'squares or'} interactions {remedy}."
    )
    return [Note("balance", text, warn=size > SEVERE_IMBALANCE)]


def sample_notes(stage: Stage) -> list[Note]:
    sampling = stage.study.sampling
    text = f"Only {sampling.unit_count} clusters: with so few, the intervals are approximate at best."
    few_clusters = [Note("interval", text, warn=True)] * (
        sampling.clustered and sampling.unit_count < FEW_CLUSTERS and not sampling.df
    )
    return few_clusters + _exposure_notes(stage.study.exposure, stage)


@singledispatch
def _exposure_notes(exposure: Exposure, stage: Stage) -> list[Note]:
    raise NotImplementedError


@_exposure_notes.register
def _(exposure: Levels, stage: Stage) -> list[Note]:
    if (rarest := int(exposure.counts.min())) >= RARE_LEVEL:
        return []
    level = exposure.describe(int(exposure.counts.argmin()))
    remedy = "Merge it with another level." if len(exposure.levels) > 2 else "Keep the models small."
    return [
        Note("rows", f"A rare level: only {counted(rarest)} have {level}, so its results are fragile. {remedy}", True)
    ]


@_exposure_notes.register
def _(exposure: History, stage: Stage) -> list[Note]:
    return histories.follower_notes(exposure)


@_exposure_notes.register
def _(exposure: Dose, stage: Stage) -> list[Note]:
    low, high, points = (
        exposure.values.data.min(),
        exposure.values.data.max(),
        stage.outcome.points if stage.outcome else (),
    )
    outside = [f"{point:g}" for point in points if isinstance(point, float) and not low <= point <= high]
    where = f"in `at` lies outside the observed doses ({low:g} to {high:g})"
    text = f"{', '.join(outside[:6])} {where}: estimates there are extrapolation."
    is_a_line = any(isinstance(p, float) for p in points) and stage.outcome.models.is_straight_in_the_exposure
    shape = f"The formula makes the curve straight on its model's scale. Use ns({exposure.label}, 3) to bend it."
    return [*[Note("estimand", text, warn=True)] * bool(outside), *[Note("estimand", shape)] * is_a_line]
