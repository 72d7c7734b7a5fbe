"""Newton's method on many weightings of one problem at once. It is the package's only fitter."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from psformula.numerics.stacks import invert, times

# Sizes are Newton decrements, as a share of the deviance at the cold start.
FULL_DATA_TOLERANCE, REPLICATE_TOLERANCE, FRESH_TOLERANCE = 1e-18, 1e-13, 1e-12
RIDGE = 1e-13
MOST_STEPS, MOST_HALVINGS = 150, 30
LONGEST_MOVE = 5.0
#: From so many coefficients, a replicate's Hessian costs more than dozens of steps.
WIDE = 100


class Problem(Protocol):
    """Estimating equations in a linear predictor, `index`, for R sets of case weights."""

    @property
    def linear(self) -> bool: ...
    def index(self, coef: np.ndarray) -> np.ndarray: ...
    def score(self, index: np.ndarray) -> np.ndarray: ...
    def hessian(self, index: np.ndarray) -> np.ndarray: ...
    def take(self, replicates: np.ndarray) -> Self: ...


class Solution(NamedTuple):
    """`coef` is NaN where there is no solution. `last_step` stays large where the solution is at infinity.

    `gave_up_at` is where the search stood if it ran out of steps.
    """

    coef: np.ndarray
    last_step: np.ndarray
    inverse: np.ndarray
    gave_up_at: np.ndarray | None = None


def _newton_step(inverse: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    step = times(inverse, score)
    return step, np.abs(np.vecdot(step, score))


def solve(
    problem: Problem,
    start: np.ndarray,
    inverse: np.ndarray,
    ridge: np.ndarray,
    tolerance: float,
    scale: float,
    warm: bool = False,
) -> Solution:
    """Solve from `start`, with `inverse` as a first guess at the inverse Hessian.

    A Hessian is reused for as long as each step shrinks fast, so most steps cost O(np), not O(np²). A
    step is halved until the next one is shorter (Deuflhard's monotonicity test), which needs no likelihood.
    """
    index = problem.index(start)
    step, size = _newton_step(inverse, problem.score(index))
    coef, active = np.broadcast_to(start, step.shape), np.arange(len(step))
    found = Solution(np.full(step.shape, np.nan), np.zeros(step.shape), np.repeat(inverse[:1], len(step), axis=0))
    fresh = np.zeros(len(step), dtype=bool)
    slow_ratio = 0.01 if step.shape[1] <= 40 else 0.5 if warm and step.shape[1] >= WIDE else 0.05
    for _ in range(MOST_STEPS):
        done = size <= scale * np.where(fresh, FRESH_TOLERANCE, tolerance)
        leaving = done | ~np.isfinite(size)
        if leaving.any():
            found.coef[active[done]], found.last_step[active[done]] = (coef + step)[done], step[done]
            found.inverse[active[done]] = inverse if len(inverse) == 1 else inverse[done]
            if leaving.all():
                return found
            stay = np.flatnonzero(~leaving)
            problem, active = problem.take(stay), active[stay]
            coef, step, size, fresh = coef[stay], step[stay], size[stay], fresh[stay]
            index, inverse, ridge = (x if len(x) == 1 else x[stay] for x in (index, inverse, ridge))
        moved = problem.index(coef + step)
        length = np.ones(len(step))
        if not problem.linear and (fresh.any() or not warm) and np.abs(step).max() > 1e-3:
            # Long moves would saturate the link, from where Newton's method returns slowly.
            excess = np.abs(moved - index) / (LONGEST_MOVE + np.abs(index))
            length = 1 / np.maximum(excess.reshape(len(step), -1).max(axis=1), 1)
        for _ in range(MOST_HALVINGS):
            if (length < 1).any():
                moved = problem.index(coef + length[:, None] * step)
            score = problem.score(moved)
            next_step, next_size = _newton_step(inverse, score)
            worse = ~(next_size < np.maximum(size, scale * FRESH_TOLERANCE))
            if not worse.any():
                break
            length[worse] /= 2
        coef, index = coef + length[:, None] * step, moved
        fresh = ~worse & (next_size > slow_ratio * size) & (next_size > scale * tolerance)
        step, size = next_step, np.where(worse, np.nan, next_size)
        if fresh.any():
            if fresh.mean() > 0.5:
                fresh, inverse = ~worse, invert(problem.hessian(index) + ridge)
            else:
                inverse = np.array(np.broadcast_to(inverse, (len(step), *inverse.shape[1:])))
                hessian = problem.take(np.flatnonzero(fresh)).hessian(index[fresh])
                inverse[fresh] = invert(hessian + (ridge if len(ridge) == 1 else ridge[fresh]))
            step, size = _newton_step(inverse, score)
            size[worse] = np.nan
    return found._replace(gave_up_at=coef)
