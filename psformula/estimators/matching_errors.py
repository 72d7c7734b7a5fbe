"""The covariance of matching estimates, after Abadie and Imbens (2006, 2016)."""

from functools import partial

import numpy as np

from psformula.errors import Note
from psformula.estimators.base import OwnInference
from psformula.estimators.matches import Matches
from psformula.estimators.neighbours import Neighbours, nearest
from psformula.models.autodiff import raw
from psformula.models.glm import plain
from psformula.models.scores import effective_size
from psformula.study.stage import Stage

# On thin data, an arm with fewer effective rows than this calls for Student's t.
FEW_ROWS = 10


def imputed_outcomes(stage: Stage, matches: Matches) -> np.ndarray:
    """Each matched row's outcome at every level, observed or from its matches; of shape (K, matched)."""
    y = stage.study.y[0]
    outcomes = np.tile(y, (len(stage.study.arms), 1))
    for level, found in matches.by_level.items():
        outcomes[level, found.query] = found.neighbours.mean(y[stage.study.arms[level]])
    return outcomes[:, matches.matched]


def paired(stage: Stage, matches: Matches) -> OwnInference:
    """Without replacement, the matched sets are independent clusters."""
    outcomes = imputed_outcomes(stage, matches)
    return OwnInference("matched_pairs", outcomes.mean(axis=1), np.cov(outcomes, bias=True) / outcomes.shape[1])


def abadie_imbens(stage: Stage, matches: Matches, fitted_score: bool, thin: bool) -> OwnInference:
    """The 2006 covariance, less what fitting the score gains where `fitted_score`.

    That gain is a sum of squares, which noise inflates by about one effective row's share of the covariance for each
    coefficient. On `thin` data this is given back, or no gain is claimed if coefficients outnumber those rows.
    """
    study, pairs = stage.study, paired(stage, matches)
    effective = min(effective_size(matches.weights[arm]) for arm in study.arms) if thin else np.inf
    noise = study.propensity.observed.width / effective
    fitted_score = fitted_score and noise < 1
    result = partial(OwnInference, "abadie_imbens", pairs.means, df=effective if effective < FEW_ROWS else None)
    assert pairs.covariance is not None
    y, count = study.y[0] - study.y.mean(), matches.matched.sum()
    covariance, close = pairs.covariance.copy(), {}
    for level, found in matches.by_level.items():
        arm = study.arms[level]
        own = nearest(found.space, slice(None) if fitted_score else arm, arm, 2)
        close[level], rows = own, arm if fitted_score else slice(None)
        variance = (own.sum(y[arm] ** 2) - own.size * own.mean(y[arm]) ** 2) / np.maximum(own.size - 1, 1)
        variance = np.where(own.size > 1, variance, y[arm].var(ddof=1))[rows]
        uses = matches.uses[arm]
        squares = found.neighbours.spread(matches.matched[found.query] / np.maximum(found.neighbours.size, 1) ** 2)
        covariance[level, level] += variance @ (uses**2 - squares + 2 * uses * matches.matched[arm]) / count**2
    if not fitted_score:
        note = Note("Abadie and Imbens' (2006) error, which takes no credit for fitting the score.")
        return result(covariance, notes=[note])
    note = Note("Allowing for the fitted score gave a negative variance, so this is Abadie and Imbens' (2006) error.")
    unadjusted = result(covariance, notes=[note])
    adjusted = (1 + noise) * covariance + _score_adjustment(stage, matches, close, y, pairs.means - study.y.mean())
    notes = [Note("Abadie and Imbens' (2016) error, enlarged for thin data.")] * thin
    return result(adjusted, notes=notes, fallback=unadjusted)


def _score_adjustment(
    stage: Stage, matches: Matches, close: dict[int, Neighbours], y: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """-c'Ωc + g'Ωg, with c and g split by level so that any contrast follows."""
    study, focal, link = stage.study, stage.question.target.focal, stage.question.link
    design, omega = study.propensity.observed, stage.score_fit.inverse[0]
    scores = [raw(p)[0] for p in stage.score.probabilities]
    index = design.times(raw(stage.score_fit.coef))[0] + (
        0 if study.propensity.offset is None else study.propensity.offset
    )
    slope = link.derivative(index, scores[1])
    slopes, count = [-slope, slope], matches.matched.sum()
    space = next(iter(matches.by_level.values())).space
    tilt = 1 if focal is None else scores[focal]
    multipliers = np.zeros((2, study.n))
    for level, arm in enumerate(study.arms):
        two = close.get(level) or nearest(space, slice(None), arm, 2)
        # A weighted sum of the covariances of x and y within each row's two nearest, as a sum over rows.
        share, nearby = slopes[level] * tilt / scores[level] / (two.size - 1), two.mean(y[arm])
        multipliers[level, arm] = y[arm] * two.spread(share) - two.spread(share * nearby)
        if focal is not None:
            three = nearest(space, arm, arm, 3)
            nearby[arm] = (three.sum(y[arm]) - y[arm]) / (three.size - 1)
            multipliers[level] += slopes[focal] * (nearby - means[level])
    c = design.transposed_times(multipliers) / count
    if focal is None:
        return -c @ omega @ c.T
    in_focal, weights = study.codes == focal, scores[0] * scores[1]
    adjusted = y - (means[focal] - means[1 - focal]) * in_focal
    coef = np.linalg.lstsq(
        design.gram(plain(weights))[0], design.transposed_times(plain(weights * adjusted))[0], rcond=1e-10
    )[0]
    residual = adjusted - design.times(coef[None])[0]
    # The focal level's mean is a plain mean, which the score leaves alone: its g is its c.
    g = np.tile(c[focal], (2, 1))
    g[1 - focal] -= (
        design.transposed_times(plain(slopes[focal] / weights * (in_focal - scores[focal]) * residual))[0] / count
    )
    return g @ omega @ g.T - c @ omega @ c.T
