"""The covariance of matching estimates, after Abadie and Imbens (2006, 2016).

Their papers give the variance of one contrast. Here each term is kept by level, so that any contrast follows.
"""

from functools import partial

import numpy as np

from psformula.estimators.base import OwnInference
from psformula.estimators.matching.matches import Matches
from psformula.models.glm import plain
from psformula.models.scores import effective_size
from psformula.notes import Note
from psformula.numerics.neighbours import Neighbours, nearest
from psformula.numerics.stacks import ridge_solved
from psformula.study.stage import Stage

# On thin data, an arm with fewer effective rows than this calls for Student's t.
FEW_ROWS = 10
KNOWN_SCORE = "a matching variance that takes the distance as given (Abadie and Imbens 2006)"
FITTED_SCORE = "a matching variance that allows for the fitted score (Abadie and Imbens 2016)"


def paired(stage: Stage, matches: Matches) -> OwnInference:
    """The covariance among the matched rows' outcomes, observed or imputed. Without replacement it is the whole."""
    arms, y = stage.study.exposure.arms, stage.y[0]
    outcomes = np.tile(y, (len(arms), 1))
    for level, found in matches.by_level.items():
        outcomes[level, found.query] = found.neighbours.mean(y[arms[level]])
    outcomes = outcomes[:, matches.matched]
    return OwnInference("matched_pairs", outcomes.mean(axis=1), np.cov(outcomes, bias=True) / outcomes.shape[1])


def abadie_imbens(stage: Stage, matches: Matches, fitted_score: bool, thin: bool) -> OwnInference:
    """The 2006 covariance, less what fitting the score gains where `fitted_score`.

    That gain is a sum of squares, which noise inflates by about one effective row's share of the covariance for each
    coefficient. On `thin` data this is given back, or no gain is claimed if coefficients outnumber those rows.
    """
    arms, pairs = stage.study.exposure.arms, paired(stage, matches)
    effective = min(effective_size(matches.weights[arm]) for arm in arms) if thin else np.inf
    noise = stage.study.propensity.observed.width / effective
    fitted_score = fitted_score and noise < 1
    df = effective if effective < FEW_ROWS else None
    result = partial(OwnInference, "abadie_imbens", pairs.means, df=df, source=KNOWN_SCORE)

    # Each row's two nearest of a level, itself included, stand in for that level's outcomes at its score.
    y, space = stage.y[0] - stage.y.mean(), next(iter(matches.by_level.values())).space
    if fitted_score:
        two_nearest = {level: nearest(space, slice(None), arm, 2) for level, arm in enumerate(arms)}
    else:
        two_nearest = {k: nearest(found.space, arms[k], arms[k], 2) for k, found in matches.by_level.items()}
    known_score = np.array(pairs.covariance)
    for level in matches.by_level:
        variances = _conditional_variances(two_nearest[level], y[arms[level]])[
            arms[level] if fitted_score else slice(None)
        ]
        known_score[level, level] += variances @ _reuse(matches, level, arms[level]) / matches.matched.sum() ** 2
    if not fitted_score:
        text = "Abadie and Imbens' (2006) error, which takes no credit for fitting the score."
        return result(known_score, notes=[Note("interval", text)])

    text = "Allowing for the fitted score gave a negative variance, so this is Abadie and Imbens' (2006) error."
    adjusted = (1 + noise) * known_score + _score_adjustment(
        stage, matches, two_nearest, y, pairs.means - stage.y.mean()
    )
    notes = [Note("interval", "Abadie and Imbens' (2016) error, enlarged for thin data.")] * thin
    source = FITTED_SCORE + ", enlarged for the few rows by a rule of psformula's own" * thin
    return result(adjusted, notes=notes, source=source, fallback=result(known_score, notes=[Note("interval", text)]))


def _conditional_variances(two_nearest: Neighbours, y: np.ndarray) -> np.ndarray:
    """σ²(X, W) of the 2006 paper: the sample variance of y among the nearest rows. A lone row gets its arm's."""
    size = two_nearest.size
    variances = (two_nearest.sum(y**2) - size * two_nearest.mean(y) ** 2) / np.maximum(size - 1, 1)
    return np.where(size > 1, variances, y.var(ddof=1))


def _reuse(matches: Matches, level: int, arm: slice) -> np.ndarray:
    """What multiplies σ² in the 2006 variance: K² - K' and, for a row that is itself averaged, 2K.

    K is the paper's K_M(i) / M: the sum of 1/J over the sets of J matches that hold the row. K' sums 1/J².
    """
    found, uses = matches.by_level[level], matches.uses[arm]
    squared_shares = found.neighbours.spread(matches.matched[found.query] / np.maximum(found.neighbours.size, 1) ** 2)
    return uses**2 - squared_shares + 2 * uses * matches.matched[arm]


def _score_adjustment(
    stage: Stage, matches: Matches, two_nearest: dict[int, Neighbours], y: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """-c' I⁻¹ c for the ATE (2016, Theorem 1), plus ∂τ/∂θ' I⁻¹ ∂τ/∂θ for the ATT (Theorem 2).

    I is the information of the score's coefficients θ, and c the covariance of the estimate with their score.
    """
    regressors, fit, link = stage.score.linearisation
    focal, inverse_information = stage.study.target.focal, fit.inverse[0]
    scores = [p[0] for p in stage.score.probabilities]
    density = link.derivative(regressors.index(fit.coef)[0], scores[1])  # The paper's f(X'θ).
    score_slopes = [-density, density]

    terms_of_c = np.zeros((2, stage.study.n))
    for level, arm in enumerate(stage.study.exposure.arms):
        multiplier = score_slopes[level] * (1 if focal is None else scores[focal]) / scores[level]
        terms_of_c[level, arm] = _covariance_terms(two_nearest[level], y[arm], multiplier)
        if focal is not None:
            regression = _regression_on_score(matches, two_nearest[level], y, arm)
            terms_of_c[level] += score_slopes[focal] * (regression - means[level])
    c = regressors.observed.transposed_times(terms_of_c) / matches.matched.sum()
    gain = c @ inverse_information @ c.T
    if focal is None:
        return -gain

    # The focal level's mean is a plain mean, which the score leaves alone: for it the two terms cancel.
    estimand_slope = np.tile(c[focal], (2, 1))
    estimand_slope[1 - focal] -= _effect_slope(stage, y, means, score_slopes[focal]) / matches.matched.sum()
    return estimand_slope @ inverse_information @ estimand_slope.T - gain


def _covariance_terms(two_nearest: Neighbours, y: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
    """Numbers t for an arm's rows, such that Σ t x = Σ multiplier · cov(X, Y | score) over all rows."""
    share = multiplier / (two_nearest.size - 1)
    return y * two_nearest.spread(share) - two_nearest.spread(share * two_nearest.mean(y))


def _regression_on_score(matches: Matches, two_nearest: Neighbours, y: np.ndarray, arm: slice) -> np.ndarray:
    """The paper's μ(w, score) for every row: the mean y of the arm's two nearest rows, other than the row itself."""
    regression = two_nearest.mean(y[arm])
    with_itself = nearest(next(iter(matches.by_level.values())).space, arm, arm, 3)
    regression[arm] = (with_itself.sum(y[arm]) - y[arm]) / (with_itself.size - 1)
    return regression


def _effect_slope(stage: Stage, y: np.ndarray, means: np.ndarray, score_slope: np.ndarray) -> np.ndarray:
    """n₁ ∂τ/∂θ: how the ATT moves with θ. The paper matches again on the covariates; this regresses on them."""
    design, focal, in_focal = stage.study.propensity.observed, stage.study.target.focal, stage.study.in_target
    untreated, treated = (p[0] for p in stage.score.probabilities)
    variance, focal_score = plain(untreated * treated), (untreated, treated)[focal or 0]
    without_effect = y - (means[focal] - means[1 - (focal or 0)]) * in_focal
    coef = ridge_solved(design.gram(variance), design.transposed_times(variance * without_effect), 1e-12)
    residual = without_effect - design.times(coef)[0]
    return design.transposed_times(score_slope / variance * (in_focal - focal_score) * residual)[0]
