"""What the main table must say of overlap and balance, in plain words."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from psformula.diagnostics.balance import IMBALANCE, worst_imbalance
from psformula.errors import counted
from psformula.models.scores import effective_size
from psformula.notes import Note
from psformula.numerics.autodiff import raw
from psformula.study.exposure import Dose, Exposure, Levels
from psformula.study.positivity import check_positivity
from psformula.study.scores import DoseScore, LevelScore, Score
from psformula.study.stage import Stage

SEVERE_IMBALANCE = 0.25
LEAST_SHARE, ROOTS_OF_ROWS = 0.35, 30
LEAST_ATO_SHARE = 0.2
FEW_CLUSTERS = 30
RARE_LEVEL = 20


class Screen(NamedTuple):
    """The least effective size of an arm, the notes for the table and, if overlap is poor, the `mark` for its rows."""

    effective: float = np.inf
    notes: tuple[Note, ...] = ()
    mark: Note | None = None
    #: Whether an outcome model carries the doubly robust estimators through poor overlap.
    model_carries: bool = False


def screen(stage: Stage, weighs: bool) -> Screen:
    """Refuse data without overlap. `weighs` says that some row divides by the score."""
    separation = check_positivity(stage.score, stage.study)
    found = _overlap(stage.score, stage, weighs)
    balance = balance_note(stage, raw(stage.balancing)[0], "weighting") if weighs else []
    return found._replace(notes=(*separation, *found.notes, *balance))


def _needed(rows: int) -> float:
    """The least expected effective size: 35% of the rows, falling as 30/√rows where the normal approximation copes."""
    return min(LEAST_SHARE * rows, ROOTS_OF_ROWS * np.sqrt(rows))


def _mark(instead: str) -> Note:
    return Note("overlap", f"Poor overlap: this estimate and its interval cannot be trusted. Prefer {instead}.")


@singledispatch
def _overlap(score: Score, stage: Stage, weighs: bool) -> Screen:
    """It goes by the effective size that the scores lead one to expect, which counts heavy rows that are absent too."""
    raise NotImplementedError


@_overlap.register
def _(score: DoseScore, stage: Stage, weighs: bool) -> Screen:
    case, effective = stage.study.sampling.weights[0], effective_size(raw(stage.balanced_weights)[0])
    explained = max(1 - raw(score.conditional.variance).item() / np.cov(score.doses, aweights=case, ddof=0), 0)
    # The normal model's E[w²] is (1 - R²) / sqrt(1 - 4R²), and infinite from R² = 1/4.
    expected = effective_size(case) * np.sqrt(max(1 - 4 * explained, 0)) / max(1 - explained, 1e-12)
    if expected >= _needed(stage.study.n):
        return Screen(min(effective, expected))
    text = (
        f"Poor overlap: the covariates largely determine the dose. The weights leave an effective sample size of "
        f"{effective:,.0f} from {counted(stage.study.n)}, and the weighting rows cannot be trusted. Prefer "
        "ps_regression or g_estimation."
    )
    return Screen(
        min(effective, expected), (Note("overlap", text, True),) * weighs, _mark("ps_regression or g_estimation")
    )


@_overlap.register
def _(score: LevelScore, stage: Stage, weighs: bool) -> Screen:
    exposure, target, case = score.exposure, score.target, stage.study.sampling.weights[0]
    tilted, combined = case if score.tilt is None else case * raw(score.tilt)[0], raw(stage.balanced_weights)[0]
    squares = tilted * tilted
    expected = np.array([tilted.sum() ** 2 / (squares / raw(p)[0]).sum() for p in score.probabilities])
    effective = np.array([effective_size(combined[arm]) for arm in exposure.arms])
    by_arm = (
        f"{effective[k]:,.0f} of {rows:,} at {exposure.describe(k)}" for k, rows in enumerate(exposure.counts[:6])
    )
    sizes, least = f"Effective sample sizes after weighting: {'; '.join(by_arm)}.", min(*effective, *expected)
    if target.overlap:  # Its weights are bounded, but it may describe only a few rows.
        few = bool(effective.min() < LEAST_ATO_SHARE * exposure.counts.min())
        return Screen(
            least, (Note("overlap", f"Poor overlap: the ATO describes few of the rows. {sizes}", True),) * few
        )
    shares = expected / [_needed(min(rows, stage.study.in_target.sum())) for rows in exposure.counts]
    if shares.min() >= 1:
        return Screen(least)
    text = (
        f"Poor overlap: some rows have almost no chance of {exposure.describe(int(shares.argmin()))}. {sizes} Even the "
        'doubly robust rows then lean on their outcome model. Try estimand="ATO" or trim="crump", and see overlap().'
    )
    return Screen(
        least, (Note("overlap", text, True),), _mark('estimand="ATO", or aipw with a sound outcome model'), True
    )


def balance_note(stage: Stage, balancing: np.ndarray, method: str) -> list[Note]:
    name, size, measure = worst_imbalance(stage, balancing)
    if not size > IMBALANCE:
        return []
    text = (
        f"Poor balance after {method}: {name} keeps {measure} of {size:.2f}. See balance(), and try squares or "
        "interactions in the propensity formula."
    )
    return [Note("balance", text, warn=size > SEVERE_IMBALANCE)]


def sample_notes(stage: Stage) -> list[Note]:
    sampling = stage.study.sampling
    text = f"Only {sampling.unit_count} clusters: with so few, the intervals are approximate at best."
    few_clusters = [Note("interval", text, warn=True)] * (sampling.clustered and sampling.unit_count < FEW_CLUSTERS)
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
def _(exposure: Dose, stage: Stage) -> list[Note]:
    low, high, points = (
        exposure.values.data.min(),
        exposure.values.data.max(),
        stage.outcome.points if stage.outcome else (),
    )
    outside = [f"{point:g}" for point in points if isinstance(point, float) and not low <= point <= high]
    where = f"in `at` lies outside the observed doses ({low:g} to {high:g})"
    text = f"{', '.join(outside[:6])} {where}: estimates there are extrapolation."
    return [Note("estimand", text, warn=True)] * bool(outside)
